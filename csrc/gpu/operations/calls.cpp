#include "operations/calls.h"

#include <algorithm>

#include "checks/marks.h"
#include "scalar/formulas.h"

namespace kbuild::gpu {
namespace {

constexpr u32 kMostLocalVariables = (1 << (32 - kLocalStretchBits)) - 2;
constexpr u32 kLargestStack = 512 << 10;

void push_frame(ThreadStack& stack, const Routine& routine, u32 call, bool saved_registers) {
  stack.frames.push_back({&routine, call, u32(stack.variables.size()), saved_registers});
  u32 end = stack.bytes.size();
  for (const NamedSize& local : routine.locals) {
    stack.variables.push_back({end, local.size});
    end += local.size;
  }
  // Callers leave the padding of a structure unwritten, so parameters start clean.
  stack.marks.resize(stack.bytes.size() + routine.locals[0].size, kClean);
  stack.marks.resize(end, kNeverWritten);
  stack.bytes.resize(end, kFreshByte);
}

void pass(ThreadStack& stack, const ThreadStack::Frame& from_frame, const std::vector<Extent>& from,
          const ThreadStack::Frame& to_frame, const std::vector<Extent>& to) {
  for (size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
    const u32 source = stack.variables[from_frame.first_variable].offset + from[i].offset;
    const u32 target = stack.variables[to_frame.first_variable].offset + to[i].offset;
    const u32 size = std::min(from[i].size, to[i].size);
    std::copy_n(stack.bytes.begin() + source, size, stack.bytes.begin() + target);
    std::copy_n(stack.marks.begin() + source, size, stack.marks.begin() + target);
  }
}

void save_registers(Warp& warp, u32 lane, const Routine& routine) {
  std::vector<u32>& saved = warp.stacks[lane].saved;
  for (Slot slot = routine.first_slot; slot < routine.end_slot; ++slot) {
    const Lanes& value = warp.registers[slot];
    saved.push_back(slot < routine.first_predicate ? value[lane] : value[0]);
    saved.push_back(mark_in(warp, slot, lane));
  }
}

void restore_registers(Warp& warp, u32 lane, const Routine& routine) {
  std::vector<u32>& saved = warp.stacks[lane].saved;
  for (Slot slot = routine.end_slot; slot-- > routine.first_slot; saved.resize(saved.size() - 2)) {
    const u32 value = saved.end()[-2];
    if (slot < routine.first_predicate) {
      warp.registers[slot][lane] = value;
    } else {
      warp.set_predicate(slot, value, bit(lane));
    }
    set_mark(warp, slot, lane, saved.back());
    warp.tags[slot].unused &= ~bit(lane);
  }
}

const Routine& callee_of(Warp& warp, const Instruction& instruction, u32 lane) {
  const Program& program = warp.worker->program;
  if (!instruction.inputs) return program.routines[instruction.mode];
  const u64 address = wide_operand(warp, instruction.in, lane);
  const auto& addressed = program.module->addressed;
  if (address >> 32 == kFunctionWindow && u32(address) / 16 < addressed.size()) {
    for (const Routine& routine : program.routines) {
      if (routine.function == addressed[u32(address) / 16] && routine.entry) return routine;
    }
  }
  throw_fault(warp, lane, instruction, Kind::kOutOfBounds,
              {"calls an address that is no function of this module"});
}

}  // namespace

void start_stacks(Warp& warp) {
  warp.stacks.resize(kLanes);
  for (const u32 lane : Each(warp.present)) {
    ThreadStack& stack = warp.stacks[lane];
    stack.bytes.clear(), stack.marks.clear(), stack.variables.clear();
    stack.frames.clear(), stack.saved.clear();
    push_frame(stack, warp.worker->program.routines.front(), 0, false);
  }
}

void call(Warp& warp, const Instruction& instruction, Mask lanes) {
  warp.probe.calls = true;
  for (const u32 lane : Each(lanes)) {
    const Routine& callee = callee_of(warp, instruction, lane);
    ThreadStack& stack = warp.stacks[lane];
    if (stack.variables.size() + callee.locals.size() > kMostLocalVariables ||
        stack.bytes.size() > kLargestStack) {
      throw_fault(warp, lane, instruction, Kind::kOutOfBounds,
                  {"overflows its stack, ", stack.frames.size(), " calls deep"});
    }
    const bool recurses = std::any_of(stack.frames.rbegin(), stack.frames.rend(),
                                      [&](const auto& frame) { return frame.routine == &callee; });
    if (recurses) save_registers(warp, lane, callee);
    push_frame(stack, callee, instruction.pc, recurses);
    pass(stack, stack.frames.end()[-2], instruction.details<Call>().arguments, stack.frames.back(),
         callee.parameters);
    warp.registers[callee.frame][lane] = stack.frames.back().first_variable << kLocalStretchBits;
    warp.add_group(callee.entry, bit(lane), Group::kReady);
  }
}

void grow_frame(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const u32 lane : Each(lanes)) {
    ThreadStack& stack = warp.stacks[lane];
    const u64 size = wide_operand(warp, instruction.in, lane), end = stack.bytes.size();
    if (stack.variables.size() >= kMostLocalVariables || size > kLargestStack ||
        end + size > kLargestStack) {
      throw_fault(warp, lane, instruction, Kind::kOutOfBounds,
                  {"overflows its stack, asking for ", size, " bytes"});
    }
    stack.variables.push_back({u32(end), u32(size)});
    stack.marks.resize(end + size, kNeverWritten), stack.bytes.resize(end + size, kFreshByte);
    warp.registers[instruction.out[0]][lane] = stack.variables.size() << kLocalStretchBits;
    warp.registers[instruction.out[1]][lane] = 0;
  }
}

void return_from_call(Warp& warp, Mask lanes) {
  warp.probe.calls = true;
  for (const u32 lane : Each(lanes)) {
    ThreadStack& stack = warp.stacks[lane];
    const ThreadStack::Frame frame = stack.frames.back();
    stack.frames.pop_back();
    const Call& made = warp.worker->program.code[frame.call].details<Call>();
    pass(stack, frame, frame.routine->results, stack.frames.back(), made.results);
    if (frame.saved_registers) restore_registers(warp, lane, *frame.routine);
    stack.bytes.resize(stack.variables[frame.first_variable].offset);
    stack.marks.resize(stack.bytes.size());
    stack.variables.resize(frame.first_variable);
    warp.add_group(frame.call + 1, bit(lane), Group::kReady);
  }
}

}  // namespace kbuild::gpu
