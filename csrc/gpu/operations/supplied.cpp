// The functions that the driver supplies to kernels: printf, assert, malloc and free.
#include <algorithm>
#include <cstdio>

#include "checks/marks.h"
#include "machine/crew.h"
#include "memory/heap.h"
#include "operations/calls.h"

namespace kbuild::gpu {
namespace {

constexpr u64 kDeviceHeap = 1 << 30;
constexpr int kWidestField = 1 << 16;

// One lane's call.
class Caller {
 public:
  Caller(Warp& warp, const Instruction& instruction, u32 lane, const char* use)
      : warp_(warp), instruction_(instruction), lane_(lane), use_(use) {}

  u64 argument(u32 index) {
    const auto& arguments = instruction_.details<Call>().arguments;
    if (index >= arguments.size()) {
      throw_fault(warp_, lane_, instruction_, Kind::kInvalidPtx, {"passes too few arguments"});
    }
    return load(address_of(arguments[index]), arguments[index].size < 8 ? 4 : 8);
  }

  void give(u64 value) {
    for (const Extent& result : instruction_.details<Call>().results) {
      store_lane(warp_, instruction_, lane_, address_of(result), result.size < 8 ? 4 : 8,
                 reinterpret_cast<const u8*>(&value), nullptr);
    }
  }

  u64 load(u64 address, u32 size) {
    u64 value = 0;
    Mark marks[sizeof value];
    if (load_lane(warp_, instruction_, lane_, address, size, reinterpret_cast<u8*>(&value),
                  marks)) {
      report_use(warp_, lane_, instruction_, *std::max_element(marks, marks + size), use_);
    }
    return value;
  }

  std::string string_at(u64 address, size_t longest = std::string::npos) {
    if (!address) return "(null)";
    std::string string;
    while (string.size() < longest) {
      const char next = load(address++, 1);
      if (!next) break;
      string += next;
    }
    return string;
  }

 private:
  u64 address_of(Extent parameter) const {
    const u32 variable = warp_.stacks[lane_].frames.back().first_variable;
    return as_generic(((variable + 1) << kLocalStretchBits) + parameter.offset, Space::kLocal);
  }

  Warp& warp_;
  const Instruction& instruction_;
  const u32 lane_;
  const char* const use_;
};

template <typename Value>
void append_formatted(std::string& line, const std::string& conversion, Value value) {
  std::string field(std::max(0, std::snprintf(nullptr, 0, conversion.c_str(), value)), '\0');
  std::snprintf(field.data(), field.size() + 1, conversion.c_str(), value);
  line += field;
}

// Gives the number of arguments.
u32 format_line(Caller& caller, std::string& line) {
  const std::string format = caller.string_at(caller.argument(0));
  u64 values = caller.argument(1);
  u32 count = 0;
  const auto next = [&](u32 size) {
    values = round_up(values, size) + size, ++count;
    return caller.load(values - size, size);
  };
  for (const char* at = format.c_str(); *at;) {
    const char* start = at++;
    if (*start != '%' || *at == '%') {
      line += *start, at += *start == '%';
      continue;
    }
    const auto number = [&] {
      char* end = nullptr;
      const long value = *at == '*' ? i32(next(4)) : std::strtol(at, &end, 10);
      at = end ? end : at + 1;
      return std::clamp<long>(value, -kWidestField, kWidestField);
    };
    std::string conversion = "%";
    while (*at && std::strchr("-+ #0", *at)) conversion += *at++;
    if (const long width = number()) conversion += text({width});
    const long precision = *at == '.' ? (++at, number()) : -1;
    if (precision >= 0) conversion += text({".", precision});
    u32 size = 4;
    for (; *at && std::strchr("hlzjt", *at); ++at) size = *at == 'h' ? std::max(size / 2, 1u) : 8;
    const char kind = *at ? *at++ : '?';
    if (std::strchr("diuoxX", kind)) {
      const u32 unused = 64 - 8 * size;
      const u64 top = next(std::max(size, 4u)) << unused;
      const long long value = kind == 'd' || kind == 'i' ? i64(top) >> unused : top >> unused;
      append_formatted(line, conversion + "ll" + kind, value);
    } else if (std::strchr("fFeEgGaA", kind)) {
      append_formatted(line, conversion + kind, bit_cast<double>(next(8)));
    } else if (kind == 's') {
      append_formatted(line, conversion + kind, caller.string_at(next(8), precision).c_str());
    } else if (kind == 'c') {
      append_formatted(line, conversion + kind, int(next(4)));
    } else if (kind == 'p') {
      append_formatted(line, conversion + kind, reinterpret_cast<void*>(next(8)));
    } else {
      line.append(start, at);
    }
  }
  return count;
}

void print(Warp& warp, const Instruction& instruction, Mask lanes) {
  Worker& worker = *warp.worker;
  wait_for_turn(*warp.block);
  for (const u32 lane : Each(lanes)) {
    Caller caller(warp, instruction, lane, "prints it");
    caller.give(format_line(caller, worker.crew ? worker.crew->printed : worker.printed));
  }
}

void fail_assertion(Warp& warp, const Instruction& instruction, Mask lanes) {
  const u32 lane = lowest(lanes);
  Caller caller(warp, instruction, lane, "prints it");
  const std::string condition = caller.string_at(caller.argument(0));
  const std::string file = caller.string_at(caller.argument(1));
  const std::string message = text({describe_thread(warp, lane), " fails the assertion `",
                                    condition, "`, at ", file, ":", caller.argument(2)});
  throw Fault{warp.worker->program.finding_at(instruction.pc, Kind::kTrap, message), kAssertFailed};
}

void allocate(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (warp.worker->crew) throw Crew::Abandon{};
  for (const u32 lane : Each(lanes)) {
    Caller caller(warp, instruction, lane, "allocates that many bytes");
    const u64 size = caller.argument(0);
    caller.give(size <= kDeviceHeap ? heap().allocate(Region::kDevice, size).address : 0);
  }
}

void deallocate(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (warp.worker->crew) throw Crew::Abandon{};
  for (const u32 lane : Each(lanes)) {
    const u64 address = Caller(warp, instruction, lane, "frees it").argument(0);
    if (!address) continue;
    Region* region = heap().near(address);
    if (!region || region->address != address || region->kind != Region::kDevice) {
      throw_fault(warp, lane, instruction, Kind::kOutOfBounds, {"frees what malloc did not give"});
    }
    if (region->freed) {
      throw_fault(warp, lane, instruction, Kind::kUseAfterFree,
                  {"frees ", region->describe(), " again"});
    }
    heap().free(*region);
    warp.worker->recent_regions = {};
  }
}

}  // namespace

Handler supplied_function(std::string_view name) {
  if (name == "vprintf") return print;
  if (name == "__assertfail") return fail_assertion;
  if (name == "malloc" || name == "__nv_aligned_device_malloc") return allocate;
  return name == "free" ? deallocate : nullptr;
}

}  // namespace kbuild::gpu
