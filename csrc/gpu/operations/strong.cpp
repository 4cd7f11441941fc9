#include "operations/strong.h"

#include <algorithm>
#include <utility>

#include "checks/marks.h"
#include "checks/ordering.h"
#include "checks/races.h"
#include "machine/crew.h"
#include "operations/async_copies.h"
#include "scalar/formats.h"
#include "scalar/formulas.h"

namespace kbuild::gpu {
namespace {

bool is_global_address(u64 address) {
  return address >> 32 != kSharedWindow && address >> 32 != kLocalWindow;
}

void note_poll(Warp& warp, const Instruction& instruction, u64 address, u64 value) {
  warp.polls = mix(mix(warp.polls, address), value) | 1;
  warp.last_poll = &instruction;
  if (is_global_address(address)) warp.polls_global = warp.block->read_from_others = true;
}

bool holds_strong_write(const Spot& spot) {
  const Page& page = spot.page();
  return page.planes[Page::kWrite] &&
         page.planes[Page::kWrite][spot.offset >> page.grain] & kStrongStamp;
}

struct Value {
  u64 bits = 0;
  Mark mark = kClean;
};

// Replaces a lane's word by what `change` makes of it, and gives the old one.
template <typename Change>
Value modify(Warp& warp, const Instruction& instruction, u32 lane, u64 address, Change change) {
  Worker& worker = *warp.worker;
  const u32 size = instruction.size;
  if (address >> 32 == kLocalWindow) {
    throw_fault(warp, lane, instruction, Kind::kOutOfBounds,
                {"makes an atomic access to local memory"});
  }
  if (is_global_address(address)) wait_for_turn(*warp.block);
  const Spot spot = locate(warp, instruction, lane, address, size, true);
  const OpenPage open(worker, *spot.region, spot.index, true);
  const Page& page = spot.page();
  Value old;
  Mark marks[8];
  std::memcpy(&old.bits, spot.bytes() + spot.offset, size);
  if (page.unclean && load_marks(warp, instruction, page.marks + spot.offset, size, marks)) {
    old.mark = *std::max_element(marks, marks + size);
  }
  const Value value = change(old);
  if (worker.checks) {
    const bool continues = holds_strong_write(spot);
    check_write(warp, instruction, lane, spot, size, reinterpret_cast<const u8*>(&value.bits));
    std::fill_n(marks, size, value.mark);
    if (old.mark || value.mark)
      store_marks(warp, instruction, lane, spot, size, value.mark ? marks : nullptr);
    publish(warp, instruction, lane, address, continues);
    if (instruction.is(kReads) && continues) observe(warp, instruction, lane, address);
  }
  if ((value.bits ^ old.bits) & low_bits(8 * size)) worker.probing = false;
  std::memcpy(spot.bytes() + spot.offset, &value.bits, size);
  return old;
}

Value read_value(const Warp& warp, const Slot* slots, Type type, u32 lane) {
  Value value;
  for (u32 i = 0; i < slots_of(type); ++i) {
    value.bits |= u64{warp.read(slots[i])[lane]} << 32 * i;
    value.mark = std::max<Mark>(value.mark, mark_in(warp, slots[i], lane));
  }
  value.bits = extended(value.bits, type);
  return value;
}

void write_value(Warp& warp, const Instruction& instruction, u32 lane, Value value) {
  for (u32 i = 0; i < instruction.outputs; ++i) {
    warp.registers[instruction.out[i]][lane] = value.bits >> 32 * i;
    if (value.mark || warp.marked_registers) {
      set_mark(warp, instruction.out[i], lane, lane_mark(value.mark, value.mark ? kAllBytes : 0));
    }
  }
}

u64 float_sum(Type type, u64 a, u64 b, bool flushes) {
  if (is_pair(type)) {
    const Type half = element_of(type);
    return float_sum(half, u16(a), u16(b), false) | float_sum(half, a >> 16, b >> 16, false) << 16;
  }
  const auto flush = [&](u64 bits) { return flushes ? flushed(bits, type) : bits; };
  return flush(encode(value_of(flush(a), type) + value_of(flush(b), type), type));
}

u64 combine(Atomic operation, Type type, u64 old, u64 b, u64 c, bool global) {
  const bool less = is_signed(type) ? i64(b) < i64(old) : b < old;
  switch (operation) {
    case Atomic::kAdd:
      return is_float(type) ? float_sum(type, old, b, global && type == Type::kF32) : old + b;
    case Atomic::kMin: return less ? b : old;
    case Atomic::kMax: return less ? old : b;
    case Atomic::kIncrement: return old >= b ? 0 : old + 1;
    case Atomic::kDecrement: return old == 0 || old > b ? b : old - 1;
    case Atomic::kAnd: return old & b;
    case Atomic::kOr: return old | b;
    case Atomic::kXor: return old ^ b;
    case Atomic::kExchange: return b;
    case Atomic::kCompareAndSwap: return old == b ? c : old;
  }
  return old;
}

// The 64 bits of an mbarrier, and of the state that arriving gives.
struct Phase {
  u64 pending : 21, expected : 21, number : 22;
};

u64 mbarrier_address(Warp& warp, const Instruction& instruction, u32 lane) {
  const u64 address = address_of(warp, instruction, lane);
  if (address >> 32 != kSharedWindow) {
    throw_fault(warp, lane, instruction, Kind::kOutOfBounds,
                {"uses an mbarrier outside shared memory"});
  }
  return address;
}

// Gives the state before.
Value count_arrivals(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 count,
                     bool drops) {
  return modify(warp, instruction, lane, address, [&](Value old) {
    if (old.mark) report_use(warp, lane, instruction, old.mark, "takes it for an mbarrier");
    Phase phase = bit_cast<Phase>(old.bits);
    if (drops) phase.expected -= count;
    if (count > phase.pending) {
      throw_fault(warp, lane, instruction, Kind::kTrap,
                  {"arrives more often than the mbarrier expects"});
    }
    if (!(phase.pending -= count)) {
      phase.pending = phase.expected, ++phase.number;
      PhaseOrder& order = warp.block->phases[address];
      order.completed.join(std::exchange(order.current, {}));
      order.completed_copies.insert(order.completed_copies.end(), order.current_copies.begin(),
                                    order.current_copies.end());
      order.current_copies.clear();
    }
    return Value{bit_cast<u64>(phase)};
  });
}

}  // namespace

void load_strongly(Warp& warp, const Instruction& instruction, Mask lanes, Payload& payload) {
  const u32 size = instruction.size;
  for (const u32 lane : Each(lanes)) {
    const u64 address = address_of(warp, instruction, lane);
    if (is_global_address(address)) wait_for_turn(*warp.block);
    u8* bytes = payload.bytes + lane * size;
    if (load_lane(warp, instruction, lane, address, size, bytes, payload.marks + lane * size)) {
      payload.marked |= bit(lane);
    }
    if (address >> 32 == kLocalWindow) continue;
    u64 value = 0;
    std::memcpy(&value, bytes, std::min(size, 8u));
    note_poll(warp, instruction, address, value);
    if (warp.worker->checks && warp.worker->program.orders_memory &&
        holds_strong_write(locate(warp, instruction, lane, address, size, false))) {
      observe(warp, instruction, lane, address);
    }
  }
}

void store_strongly(Warp& warp, const Instruction& instruction, Mask lanes,
                    const Payload& payload) {
  const u32 size = instruction.size;
  for (const u32 lane : Each(lanes)) {
    const u64 address = address_of(warp, instruction, lane);
    if (is_global_address(address)) wait_for_turn(*warp.block);
    store_lane(warp, instruction, lane, address, size, payload.bytes + lane * size,
               payload.marks_of(lane, size));
    if (warp.worker->checks && address >> 32 != kLocalWindow)
      publish(warp, instruction, lane, address, false);
  }
}

void run_atomic(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Type type = instruction.type;
  const auto operation = Atomic(instruction.mode);
  for (u32 i = 0; warp.marked_registers && i < 2; ++i) {
    require_clean(warp, instruction, instruction.in[i], lanes, "forms an address from it");
  }
  for (const u32 lane : Each(lanes)) {
    const u64 address = address_of(warp, instruction, lane);
    const Value b = read_value(warp, instruction.in + 2, type, lane);
    const Value c = operation == Atomic::kCompareAndSwap
                        ? read_value(warp, instruction.in + 2 + slots_of(type), type, lane)
                        : Value{};
    const Value old = modify(warp, instruction, lane, address, [&](Value old) {
      const Mark inherited = operation == Atomic::kExchange ? kClean : old.mark;
      return Value{combine(operation, type, extended(old.bits, type), b.bits, c.bits,
                           is_global_address(address)),
                   inherited ? inherited
                   : b.mark  ? b.mark
                             : c.mark};
    });
    write_value(warp, instruction, lane, old);
    if (!instruction.is(kResultUnused)) note_poll(warp, instruction, address, old.bits);
  }
}

void initialise_mbarrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const u32 lane : Each(lanes)) {
    const u64 address = mbarrier_address(warp, instruction, lane);
    const u32 count = instruction.inputs > 2 ? warp.read(instruction.in[2])[lane] : 0;
    const Phase phase{count, count, 0};
    store_lane(warp, instruction, lane, address, sizeof phase, reinterpret_cast<const u8*>(&phase),
               nullptr);
    PhaseOrder& order = warp.block->phases[address];
    order.current = order.completed = {};
  }
}

void arrive_at_mbarrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  // The arrival is itself among what it orders, so it is stamped before the clock moves on.
  for (const u32 lane : Each(lanes)) {
    const u64 address = mbarrier_address(warp, instruction, lane);
    const Value before =
        count_arrivals(warp, instruction, lane, address, warp.read(instruction.in[2])[lane],
                       instruction.mode == kDropsOut);
    write_value(warp, instruction, lane, before);
    if (!warp.worker->checks) continue;
    PhaseOrder& order = warp.block->phases[address];
    const bool completes =
        bit_cast<Phase>(before.bits).pending == warp.read(instruction.in[2])[lane];
    give_order(warp, bit(lane), completes ? order.completed : order.current);
  }
}

void test_mbarrier(Warp& warp, const Instruction& instruction, Mask lanes) {
  Mask complete = 0;
  for (const u32 lane : Each(lanes)) {
    const u64 address = mbarrier_address(warp, instruction, lane);
    u64 bits;
    Mark marks[sizeof bits];
    if (load_lane(warp, instruction, lane, address, sizeof bits, reinterpret_cast<u8*>(&bits),
                  marks)) {
      report_use(warp, lane, instruction, *std::max_element(marks, marks + sizeof bits),
                 "takes it for an mbarrier");
    }
    const u64 current = bit_cast<Phase>(bits).number;
    const bool over =
        instruction.mode == kByParity
            ? (current ^ warp.read(instruction.in[2])[lane]) & 1
            : current != bit_cast<Phase>(wide_operand(warp, instruction.in + 2, lane)).number;
    if (over) complete |= bit(lane);
    if (!over) note_poll(warp, instruction, address, current);
  }
  for (Mask left = warp.worker->checks ? complete : 0; left;) {
    const u64 address = address_of(warp, instruction, lowest(left));
    Mask same = 0;
    for (const u32 lane : Each(left))
      same |= address_of(warp, instruction, lane) == address ? bit(lane) : 0;
    PhaseOrder& order = warp.block->phases[address];
    end_awaited_copies(*warp.block, order.completed_copies);
    take_order(warp, same, order.completed);
    left &= ~same;
  }
  warp.set_predicate(instruction.out[0], complete, lanes);
}

void arrive_after_copies(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const u32 lane : Each(lanes)) {
    const u64 address = mbarrier_address(warp, instruction, lane);
    if (warp.worker->checks) await_copies(warp, lane, warp.block->phases[address]);
    // Unless told not to, it first raises the count that its arrival then lowers.
    if (instruction.mode != kCountsItself)
      count_arrivals(warp, instruction, lane, address, 1, false);
  }
}

u64 pending_count_of(Operands& state) { return bit_cast<Phase>(state.in[0]).pending; }

}  // namespace kbuild::gpu
