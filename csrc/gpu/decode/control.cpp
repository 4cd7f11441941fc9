// Instructions that branch, call, or bring threads together.
#include "decode/decoder.h"
#include "operations/barriers.h"
#include "operations/calls.h"
#include "operations/collectives.h"

namespace kbuild::gpu {
namespace {

void trap(Warp& warp, const Instruction& instruction, Mask lanes) {
  throw_fault(warp, lowest(lanes), instruction, Kind::kTrap, {"traps"});
}

void read_active_mask(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const u32 lane : Each(lanes)) warp.registers[instruction.out[0]][lane] = lanes;
}

void steer_by_inputs(Decoder& decoder, Flow flow) {
  decoder.made.flow = flow;
  decoder.made.spread = Spread::kAccess, decoder.made.data_arguments = decoder.in.size();
}

u32 branch_target(Decoder& decoder, const Operand& label) {
  const u32 target = decoder.names.label(label.name, decoder.line());
  if (target <= decoder.made.pc) decoder.linker.program.has_loop = true;
  return target;
}

void decode_indexed_branch(Decoder& decoder) {
  decoder.need_one_of({"idx"});
  decoder.read(decoder.next(), Type::kB32);
  const Statement* list = decoder.names.label_statement(decoder.next().name);
  if (!list || list->kind != Statement::kTargets)
    decoder.invalid({"needs a list of `.branchtargets`"});
  auto& targets = decoder.add_detail(std::vector<u32>());
  for (const Operand& label : list->operands) targets.push_back(branch_target(decoder, label));
  steer_by_inputs(decoder, Flow::kIndexedBranch);
}

std::vector<Extent> take_parameters(Decoder& decoder) {
  std::vector<Extent> extents;
  if (!decoder.has_operand() || decoder.peek().kind != Operand::kList) return extents;
  for (const Operand& operand : decoder.next().items) {
    const auto symbol = decoder.symbol_of(operand);
    if (!symbol || symbol->space != Space::kParameter || symbol->offset >> 32 != kLocalWindow ||
        operand.value) {
      throw_unsupported({"calls whose arguments are not `.param` variables"});
    }
    extents.push_back({u32(symbol->offset & low_bits(kLocalStretchBits)), symbol->size});
  }
  return extents;
}

void decode_call(Decoder& decoder) {
  const auto& functions = decoder.linker.program.module->syntax.functions;
  Call& call = decoder.add_detail(Call{});
  call.results = take_parameters(decoder);
  const Operand& callee = decoder.next();
  call.arguments = take_parameters(decoder);
  if (decoder.names.find_register(callee.name)) {
    decoder.read(callee, Type::kB64);
    decoder.next();
    for (const auto& [name, function] : functions) {
      if (function.is_defined && !function.is_kernel) decoder.linker.routine_of(function);
    }
    return steer_by_inputs(decoder, Flow::kCall);
  }
  const auto found = functions.find(callee.name);
  if (found == functions.end() || found->second.is_kernel)
    decoder.invalid({"names no function: `", callee.name, "`"});
  if (found->second.is_defined) {
    decoder.made.mode = decoder.linker.routine_of(found->second);
    return steer_by_inputs(decoder, Flow::kCall);
  }
  decoder.made.run = supplied_function(callee.name);
  if (!decoder.made.run)
    throw_unsupported({"the function ", demangled(callee.name), " in kernels"});
}

void decode_alloca(Decoder& decoder) {
  decoder.need_one_of({"u64"});
  decoder.write(decoder.next(), Type::kU64);
  decoder.read(decoder.next(), Type::kU64);
  if (decoder.has_operand()) decoder.next_integer();  // every local variable is aligned
  decoder.made.run = grow_frame, decoder.linker.program.grows_frames = true;
}

// The mask comes last. It may be left out only for targets before sm_70.
void meet(Decoder& decoder, Collective collective) {
  if (!decoder.take("sync")) decoder.unsupported();
  decoder.read(decoder.next(), Type::kB32);
  decoder.made.flow = Flow::kMeet, decoder.made.collective = collective;
  decoder.made.spread = Spread::kByHandler;
}

void decode_barrier(Decoder& decoder) {
  Instruction& made = decoder.made;
  Program& program = decoder.linker.program;
  if (decoder.take("warp")) return meet(decoder, synchronise_lanes);
  decoder.take("cta");
  if (decoder.take("aligned") || decoder.opcode == "bar") made.flags |= kAligned;
  made.mode = decoder.need_one_of({"sync", "arrive", "red"});
  const bool reduces = BarrierUse(made.mode) == BarrierUse::kCount;
  if (reduces) {
    made.mode += decoder.need_one_of({"popc", "and", "or"});
    decoder.need_one_of({"u32", "pred"});
    decoder.write(decoder.next(),
                  BarrierUse(made.mode) == BarrierUse::kCount ? Type::kU32 : Type::kPred);
  }
  decoder.read(decoder.next(), Type::kB32);
  std::vector<Operand> rest;
  while (decoder.has_operand() && rest.size() < 1u + reduces) rest.push_back(decoder.next());
  if (reduces && rest.empty()) decoder.invalid({"has too few operands"});
  const bool counts = rest.size() > reduces;
  counts ? decoder.read(rest[0], Type::kB32) : decoder.read_constant(0);
  if (reduces) decoder.argument(rest.back(), Type::kPred);
  program.orders_part_of_block |= counts;
  const bool is_usual = BarrierUse(made.mode) == BarrierUse::kSync && !counts &&
                        decoder.in[0] == decoder.linker.constant(0);
  steer_by_inputs(decoder, is_usual ? Flow::kSyncThreads : Flow::kBarrier);
}

// `d` or `d|p`.
void write_value_and_predicate(Decoder& decoder) {
  const Operand& target = decoder.next();
  decoder.write(target.kind == Operand::kPair ? target.items[0] : target, Type::kB32);
  if (target.kind == Operand::kPair) decoder.write(target.items[1], Type::kPred);
}

bool decode_collective(Decoder& decoder) {
  Instruction& made = decoder.made;
  if (decoder.opcode == "shfl") {
    made.mode = decoder.need_one_of({"up", "down", "bfly", "idx"});
    decoder.need_one_of({"b32"});
    write_value_and_predicate(decoder);
    for (int i = 0; i < 3; ++i) decoder.read(decoder.next(), Type::kB32);
    meet(decoder, shuffle);
  } else if (decoder.opcode == "vote") {
    made.mode = decoder.need_one_of({"all", "any", "uni", "ballot"});
    decoder.need_one_of({"pred", "b32"});
    decoder.write(decoder.next(), Vote(made.mode) == Vote::kBallot ? Type::kB32 : Type::kPred);
    decoder.argument(decoder.next(), Type::kPred);
    meet(decoder, vote);
  } else if (decoder.opcode == "match") {
    made.mode = decoder.need_one_of({"any", "all"});
    const Type type = decoder.need_one_of({"b32", "b64"}) ? Type::kB64 : Type::kB32;
    write_value_and_predicate(decoder);
    decoder.read(decoder.next(), type);
    meet(decoder, match);
  } else if (decoder.opcode == "redux") {
    made.mode = decoder.need_one_of({"add", "min", "max", "and", "or", "xor"});
    made.type = decoder.need_one_of({"s32", "u32", "b32"}) ? Type::kU32 : Type::kS32;
    decoder.write(decoder.next(), made.type);
    decoder.read(decoder.next(), made.type);
    meet(decoder, reduce);
  } else if (decoder.opcode == "activemask") {
    decoder.need_one_of({"b32"});
    decoder.write(decoder.next(), Type::kB32);
    made.run = read_active_mask;
  } else {
    return false;
  }
  return true;
}

}  // namespace

bool decode_control(Decoder& decoder) {
  Instruction& made = decoder.made;
  const std::string_view opcode = decoder.opcode;
  if (opcode == "bra" || opcode == "brx" || opcode == "call" || opcode == "ret")
    decoder.take("uni");
  if (opcode == "bra") {
    made.flow = Flow::kBranch, made.offset = branch_target(decoder, decoder.next());
  } else if (opcode == "brx") {
    decode_indexed_branch(decoder);
  } else if (opcode == "call") {
    decode_call(decoder);
  } else if (opcode == "alloca") {
    decode_alloca(decoder);
  } else if (opcode == "ret" || opcode == "exit") {
    made.flow =
        opcode == "exit" || decoder.routine.function->is_kernel ? Flow::kExit : Flow::kReturn;
  } else if (opcode == "trap" || opcode == "brkpt") {
    made.run = trap;
  } else if (opcode == "bar" || opcode == "barrier") {
    decode_barrier(decoder);
  } else if (opcode ==
             "griddepcontrol") {  // launches never overlap, so there is nothing to wait for
    decoder.need_one_of({"wait", "launch_dependents"});
    made.run = do_nothing;
  } else {
    return decode_collective(decoder);
  }
  return true;
}

}  // namespace kbuild::gpu
