#include "host/properties.h"

#include <charconv>

#include "base/finding.h"
#include "base/settings.h"

namespace kbuild::gpu {
namespace {

constexpr int kLastAttribute = 160;

struct Properties {
  char name[256], uuid[16], luid[8];
  u32 luid_mask;
  size_t memory, shared;
  int registers, warp;
  size_t pitch;
  int threads, block[3], grid[3];
  size_t constant;
  int major, minor;
  size_t texture_alignment, texture_pitch_alignment;
  int multiprocessors, integrated, maps_host_memory, texture_limits[39];
  size_t surface_alignment;
  int concurrent_kernels, ecc, bus, device, domain, tcc, copy_engines, unified_addressing;
  int bus_width, l2, persisting_l2, threads_per_multiprocessor, priorities, global_l1, local_l1;
  size_t shared_per_multiprocessor;
  int registers_per_multiprocessor, managed, multi_gpu, board, host_atomics, pageable;
  int concurrent_managed, preemption, host_pointer_of_registered, cooperative;
  size_t shared_on_request;
  int host_page_tables, direct_managed, blocks_per_multiprocessor, policy_window;
  size_t reserved_shared;
  int host_register, sparse, register_read_only, timeline_semaphores, pools, others[71];
};

}  // namespace

u32 shared_of_a_block() {
  return settings().shared_per_multiprocessor - (settings().capability >= 80 ? kReservedShared : 0);
}

u32 number_of_target(std::string_view target) {
  u32 number = 0;
  std::from_chars(target.begin() + (target.find('_') + 1), target.end(), number);
  return number;
}

bool runs_target(std::string_view target) {
  const u32 number = number_of_target(target);
  return target.back() == 'a' ? number == settings().capability
                              : number && number <= settings().capability;
}

int device_attribute(int attribute) {
  const Settings& gpu = settings();
  switch (attribute) {
    case 1: return kMostThreads;
    case 2: return kLargestBlock.x;
    case 3: return kLargestBlock.y;
    case 4: return kLargestBlock.z;
    case 5: return kLargestGrid.x;
    case 6: return kLargestGrid.y;
    case 7: return kLargestGrid.z;
    case 8: return kDefaultShared;
    case 9: return 64 << 10;  // constant memory
    case 10: return kLanes;
    case 11: return INT32_MAX;  // the largest pitch
    case 12:
    case 82: return kRegisterFile;
    case 13:
    case 36: return 1'000'000;  // clocks, in kHz
    case 14:
    case 30: return 512;  // alignments of textures and surfaces
    case 16: return gpu.multiprocessors;
    case 37: return 1024;      // the memory bus
    case 38: return 32 << 20;  // the L2 cache
    case 39: return gpu.threads_per_multiprocessor;
    case 40: return 2;   // copy engines
    case 51: return 32;  // alignment of a pitch
    case 75: return gpu.capability / 10;
    case 76: return gpu.capability % 10;
    case 81: return gpu.shared_per_multiprocessor;
    case 97: return shared_of_a_block();
    case 106: return gpu.blocks_per_multiprocessor;
    case 111: return gpu.shared_per_multiprocessor - shared_of_a_block();
    case 15:   // copies overlap kernels
    case 19:   // mapped host memory
    case 31:   // concurrent kernels
    case 41:   // unified addressing
    case 78:   // priorities of streams
    case 79:   // global memory in L1
    case 80:   // local memory in L1
    case 83:   // managed memory
    case 89:   // which the host may use meanwhile
    case 90:   // preemption
    case 91:   // registered memory keeps its address
    case 95:   // cooperative launches
    case 99:   // registering memory
    case 115:  // asynchronous allocation
      return 1;
    default: require(attribute > 0 && attribute <= kLastAttribute); return 0;
  }
}

void fill_properties(void* properties) {
  Properties& p = *static_cast<Properties*>(properties) = {};
  const auto of = device_attribute;
  settings().name.copy(p.name, sizeof p.name - 1);
  std::memcpy(p.uuid, kUuid, sizeof p.uuid);
  p.memory = settings().memory;
  p.threads = of(1);
  for (int i = 0; i < 3; ++i) p.block[i] = of(2 + i), p.grid[i] = of(5 + i);
  p.shared = of(8), p.constant = of(9), p.warp = of(10), p.pitch = of(11), p.registers = of(12);
  p.texture_alignment = of(14), p.multiprocessors = of(16), p.maps_host_memory = of(19);
  p.surface_alignment = of(30), p.concurrent_kernels = of(31), p.bus_width = of(37), p.l2 = of(38);
  p.threads_per_multiprocessor = of(39), p.copy_engines = of(40), p.unified_addressing = of(41);
  p.texture_pitch_alignment = of(51), p.major = of(75), p.minor = of(76), p.priorities = of(78);
  p.global_l1 = of(79), p.local_l1 = of(80), p.shared_per_multiprocessor = of(81);
  p.registers_per_multiprocessor = of(82), p.managed = of(83), p.concurrent_managed = of(89);
  p.preemption = of(90), p.host_pointer_of_registered = of(91), p.cooperative = of(95);
  p.shared_on_request = of(97), p.host_register = of(99), p.blocks_per_multiprocessor = of(106);
  p.reserved_shared = of(111), p.pools = of(115);
}

}  // namespace kbuild::gpu
