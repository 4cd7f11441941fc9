#include "host/launches.h"

#include "base/settings.h"
#include "host/properties.h"
#include "machine/scheduler.h"

namespace kbuild::gpu {
namespace {

bool fits(Dim3 shape, Dim3 largest) {
  return shape.x - 1 < largest.x && shape.y - 1 < largest.y && shape.z - 1 < largest.z;
}

std::vector<u8> gather_arguments(const Program& program, const LaunchRequest& request) {
  std::vector<u8> bytes(program.parameter_bytes);
  if (bytes.empty()) return bytes;
  if (request.arguments) {
    for (size_t i = 0; i < program.parameters.size(); ++i) {
      require(request.arguments[i]);
      std::memcpy(bytes.data() + program.parameters[i].offset, request.arguments[i],
                  program.parameters[i].size);
    }
    return bytes;
  }
  const void* entries[3] = {};  // by their keys: the end, the buffer, and its size
  for (void** entry = request.extra; entry && entry[0]; entry += 2) {
    const auto key = reinterpret_cast<uintptr_t>(entry[0]);
    require(key < 3);
    entries[key] = entry[1];
  }
  require(entries[1] && entries[2] && *static_cast<const size_t*>(entries[2]) >= bytes.size());
  std::memcpy(bytes.data(), entries[1], bytes.size());
  return bytes;
}

}  // namespace

void LaunchRequest::apply(const LaunchAttribute* attributes, u32 count) {
  constexpr int kCooperative = 2, kClusterShape = 4, kEvent = 7, kCompletionEvent = 12;
  for (const LaunchAttribute* each = attributes; each < attributes + count; ++each) {
    if (each->id == kCooperative) cooperative = each->value[0];
    if (each->id == kClusterShape && each->value[0] * each->value[1] * each->value[2] > 1)
      throw_unsupported({"clusters of blocks"});
    if (each->id == kEvent || each->id == kCompletionEvent)
      throw_unsupported({"events that a launch records itself"});
  }
}

Work launch_work(Kernel& kernel, const LaunchRequest& request) {
  const Program& program = kernel.program();
  const Function& function = program.kernel();
  if (!function.unsupported.empty())
    throw_unsupported({"the directive ", function.unsupported, " of ", program.name});
  const Dim3 block = request.block, required = function.required_block;
  require(fits(request.grid, kLargestGrid) && fits(block, kLargestBlock) &&
              block.volume() <= kMostThreads,
          kInvalidConfiguration);
  require(!required.x || (block.x == required.x && block.y == required.y && block.z == required.z));
  require(!function.most_threads || block.volume() <= function.most_threads);
  require(request.dynamic_shared <= kernel.dynamic_shared_limit() &&
          program.static_shared <= kDefaultShared);
  const u32 resident = settings().multiprocessors *
                       kernel.blocks_per_multiprocessor(block.volume(), request.dynamic_shared);
  require(resident, kOutOfResources);
  require(!request.cooperative || request.grid.volume() <= resident, kCooperativeLaunchTooLarge);
  Launch launch{&program,
                request.grid,
                block,
                u32(request.dynamic_shared),
                resident,
                request.cooperative,
                gather_arguments(program, request)};
  if (launch_watcher) {
    const Dim3 shapes[] = {launch.grid, block};
    const int status = launch_watcher(kernel.symbol.c_str(), shapes, launch.dynamic_shared,
                                      request.stream, program.parameters.data(),
                                      program.parameters.size(), launch.arguments.data());
    require(!status, Status(status));
  }
  return {{0, &program, nullptr, request.grid, block},
          [launch = std::move(launch)] { run_launch(launch); }};
}

void launch_kernel(Kernel& kernel, const LaunchRequest& request) {
  Stream& stream = stream_at(request.stream);
  submit(stream, launch_work(kernel, request));
}

}  // namespace kbuild::gpu
