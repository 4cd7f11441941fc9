#include "checks/marks.h"

#include <algorithm>
#include <mutex>

#include "checks/races.h"
#include "scalar/formulas.h"

namespace kbuild::gpu {
namespace {

// Where each mark began. Programs live as long as the process.
struct Beginnings {
  using Site = std::pair<const Program*, u32>;

  std::mutex mutex;
  std::vector<Site> sites = {{}};
  std::map<Site, Mark> marks;
};

Beginnings& beginnings() {
  static Beginnings* const instance = new Beginnings;
  return *instance;
}

// The marked bits of an operand's lane.
struct Taint {
  u64 bits = 0;
  Mark mark = kClean;

  void add(u64 more, Mark from) {
    if (!bits) mark = from;
    bits |= more;
  }
};

Taint taint_of(const Warp& warp, const Slot* slots, Type type, u32 lane) {
  Taint taint;
  for (u32 i = 0; i < slots_of(type); ++i) {
    const u32 mark = mark_in(warp, slots[i], lane);
    const u64 bits = u64{(bytes_marked(mark) * 0x204081 & 0x01010101) * 0xFF} << 32 * i;
    taint.add(bits & low_bits(bits_of(type)), Mark(mark));
  }
  return taint;
}

void set_taint(Warp& warp, const Slot* slots, Type type, u32 lane, Taint taint) {
  for (u32 i = 0; i < slots_of(type); ++i) {
    u32 bytes = 0;
    for (u32 byte = 0; byte < 4; ++byte)
      bytes |= u32(u8(taint.bits >> (32 * i + 8 * byte)) != 0) << byte;
    set_mark(warp, slots[i], lane, lane_mark(taint.mark, bytes));
  }
}

// The bits of a logical operation that its marked bits can change.
u64 undecided_bits(const Operands& values, const Taint* taints, u32 table) {
  u64 can_be[2] = {};
  for (u32 row = 0; row < 8; ++row) {
    u64 possible = ~u64{0};
    for (u32 i = 0; i < 3; ++i) {
      possible &= taints[i].bits | (has(row, 2 - i) ? values.in[i] : ~values.in[i]);
    }
    can_be[has(table, row)] |= possible;
  }
  return can_be[0] & can_be[1];
}

void spread_in_lane(Warp& warp, const Instruction& instruction, u32 lane) {
  Taint in[4], out[4], any;
  const Slot* slot = instruction.in;
  for (u32 i = 0; i < instruction.arguments; slot += slots_of(instruction.argument_types[i++])) {
    in[i] = taint_of(warp, slot, instruction.argument_types[i], lane);
    any.add(in[i].bits, in[i].mark);
  }
  const u32 half = bits_of(instruction.result_types[0]) / 2;
  const auto add_half = [&](u32 which, u64 bits, Mark mark) {
    if (bits) out[0].add(low_bits(half) << which * half, mark);
  };
  const auto add_everywhere = [&](Taint taint) {
    for (Taint& each : out) each.add(taint.bits ? ~u64{0} : 0, taint.mark);
  };
  switch (instruction.spread) {
    case Spread::kHalves:
      for (u32 i = 0; i < instruction.arguments; ++i) {
        const u32 own_half = bits_of(instruction.argument_types[i]) / 2;
        add_half(0, in[i].bits & low_bits(own_half), in[i].mark);
        add_half(1, in[i].bits >> own_half, in[i].mark);
      }
      break;
    case Spread::kIntoHalves:
      add_half(1, in[0].bits, in[0].mark);
      add_half(0, in[1].bits, in[1].mark);
      break;
    case Spread::kFromHalves:
      for (u32 i = 0; i < instruction.results; ++i) {
        const bool upper = i + 1 == instruction.results;
        if (u16(in[0].bits >> 16 * upper)) out[i].add(~u64{0}, in[0].mark);
      }
      break;
    case Spread::kLogic:
      out[0].add(undecided_bits(operands_of(warp, instruction, lane), in, instruction.mode),
                 any.mark);
      break;
    case Spread::kSelect:
    case Spread::kRepack:
    case Spread::kRearrange:
      for (u32 i = 0; i < instruction.arguments; ++i) {
        if (i >= instruction.data_arguments) add_everywhere(in[i]);
        if (i >= instruction.data_arguments || !in[i].bits) continue;
        // Where the formula puts this argument's marked bits.
        Operands probe = operands_of(warp, instruction, lane);
        std::fill_n(probe.in, instruction.data_arguments, 0);
        probe.in[i] = extended(in[i].bits, instruction.argument_types[i]);
        probe.out[0] = instruction.formula(probe);
        for (u32 k = 0; k < instruction.results; ++k) out[k].add(probe.out[k], in[i].mark);
      }
      break;
    default: add_everywhere(any);
  }
  slot = instruction.out;
  for (u32 i = 0; i < instruction.results; slot += slots_of(instruction.result_types[i++])) {
    out[i].bits &= low_bits(bits_of(instruction.result_types[i]));
    set_taint(warp, slot, instruction.result_types[i], lane, out[i]);
  }
}

void copy_lanes(Lanes& to, const Lanes& from, Mask lanes) {
  if (lanes == kAllLanes) {
    to = from;
  } else {
    for (const u32 lane : Each(lanes)) to[lane] = from[lane];
  }
}

void copy_marks(Warp& warp, Slot to, Slot from, Mask lanes) {
  const Mask moved = warp.tags[from].marked & lanes;
  if (moved) copy_lanes(warp.marks[to], warp.marks[from], moved);
  warp.set_marked(to, (warp.tags[to].marked & ~lanes) | moved);
}

// Each element of a vector access has its own register, or two.
template <typename Visit>
void each_register(const Instruction& instruction, const Slot* slots, Visit visit) {
  const u32 element = bytes_of(instruction.type);
  for (u32 at = 0; at < instruction.size; at += std::min(element, 4u), ++slots) {
    visit(*slots, at, std::min(element, 4u));
    if (element < 8 && instruction.is(kWideRegisters)) ++slots;
  }
}

}  // namespace

Mark mark_beginning_at(Worker& worker, const Instruction& instruction) {
  if (worker.marks.empty()) worker.marks.resize(worker.program.code.size());
  Mark& mark = worker.marks[instruction.pc];
  if (mark) return mark;
  Beginnings& all = beginnings();
  const std::lock_guard lock(all.mutex);
  Mark& known = all.marks[{&worker.program, instruction.pc}];
  if (!known) {
    if (all.sites.size() == kNeverWritten) {
      throw_unsupported({"more than 65534 instructions that load uninitialised data"});
    }
    known = all.sites.size();
    all.sites.emplace_back(&worker.program, instruction.pc);
  }
  return mark = known;
}

Finding finding_for(Mark mark, std::string_view use) {
  const std::lock_guard lock(beginnings().mutex);
  const auto [program, pc] = beginnings().sites[mark];
  const bool shuffles = program->code[pc].flow == Flow::kMeet;
  return program->finding_at(
      pc, Kind::kUninitializedRead,
      text({program->where(pc),
            shuffles ? " reads a lane that takes no part" : " reads memory that was never written",
            ", and ", use}));
}

void report_use(Warp& warp, u32 lane, const Instruction& at, Mark mark, const char* use) {
  Worker& worker = *warp.worker;
  if (!worker.raced.insert({~0u, mark}).second) return;
  worker.report(finding_for(
      mark, text({describe_thread(warp, lane), " ", use, ", at ", worker.program.where(at.pc)})));
}

void require_clean(Warp& warp, const Instruction& at, Slot slot, Mask lanes, const char* use) {
  Mark last = kClean;
  for (const u32 lane : Each(warp.tags[slot].marked & lanes)) {
    const Mark mark = warp.marks[slot][lane];
    if (mark != last) report_use(warp, lane, at, last = mark, use);
  }
}

void mark_loaded(Warp& warp, const Instruction& instruction, const Payload& payload) {
  each_register(instruction, instruction.out, [&](Slot slot, u32 at, u32 count) {
    for (const u32 lane : Each(payload.marked)) {
      set_mark(warp, slot, lane,
               mark_from_bytes(payload.marks + lane * instruction.size + at, count));
    }
  });
}

void mark_stored(const Warp& warp, const Instruction& instruction, Mask lanes, Payload& payload) {
  Mask tagged = 0;
  for (u32 i = 2; i < instruction.inputs; ++i)
    tagged |= warp.tags[instruction.in[i]].marked & lanes;
  if (!tagged) return;
  each_register(instruction, instruction.in + 2, [&](Slot slot, u32 at, u32 count) {
    for (const u32 lane : Each(tagged)) {
      const u32 mark = mark_in(warp, slot, lane);
      mark_to_bytes(mark, count, payload.marks + lane * instruction.size + at);
      if (bytes_marked(mark) & low_bits(count)) payload.marked |= bit(lane);
    }
  });
}

void follow_marks(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Slot *in = instruction.in, *out = instruction.out;
  if (instruction.spread == Spread::kByHandler) return;
  if (instruction.spread == Spread::kCopy) {
    for (u32 i = 0; i < instruction.outputs; ++i) copy_marks(warp, out[i], in[i], lanes);
    return;
  }
  if (instruction.spread == Spread::kSelect) {
    const Mask first = chosen_first(warp, instruction);
    for (u32 i = 0; i < instruction.outputs; ++i) {
      copy_marks(warp, out[i], in[i], lanes & first);
      copy_marks(warp, out[i], in[instruction.outputs + i], lanes & ~first);
    }
    for (const u32 lane : Each(warp.tags[in[instruction.inputs - 1]].marked & lanes))
      spread_in_lane(warp, instruction, lane);
    return;
  }

  Mask marked = 0;
  for (u32 i = 0; i < instruction.inputs; ++i) marked |= warp.tags[in[i]].marked & lanes;
  if (instruction.spread == Spread::kAccess) {
    const char* use =
        instruction.is(kReads | kWrites) ? "forms an address from it" : "steers by it";
    for (u32 i = 0; marked && i < instruction.data_arguments; ++i) {
      require_clean(warp, instruction, in[i], lanes, use);
    }
    marked = 0;
  }
  for (const u32 lane : Each(marked)) spread_in_lane(warp, instruction, lane);
  for (u32 i = 0; i < instruction.outputs; ++i) clear_marks(warp, out[i], lanes & ~marked);
}

}  // namespace kbuild::gpu
