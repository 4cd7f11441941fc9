#include "decode/program.h"

#include "base/settings.h"
#include "checks/stamp.h"
#include "decode/decoder.h"
#include "decode/lifetimes.h"
#include "decode/moves.h"
#include "decode/prelude.h"
#include "decode/registers.h"

namespace kbuild::gpu {
namespace {

u32 padded_slots(const Instruction& instruction) {
  return round_up(std::max(instruction.outputs + instruction.inputs, 1), kSlotsAtOnce);
}

// An instruction's outputs, its inputs and its padding follow those of the one before.
void point_at_slots(Program& program, u32 first_pc, size_t first_slot) {
  const Slot* next = program.slots.data() + first_slot;
  for (u32 pc = first_pc; pc < program.code.size(); ++pc) {
    Instruction& instruction = program.code[pc];
    instruction.out = next, instruction.in = next + instruction.outputs;
    next += padded_slots(instruction);
  }
}

// Leaves out the slots of the instructions that are gone.
void close_up_slots(Program& program, const Routine& routine, size_t first_slot) {
  std::vector<Slot> kept;
  for (u32 pc = routine.entry; pc < routine.end; ++pc)
    kept.insert(kept.end(), program.code[pc].out,
                program.code[pc].out + padded_slots(program.code[pc]));
  program.slots.resize(first_slot);
  program.slots.insert(program.slots.end(), kept.begin(), kept.end());
  point_at_slots(program, routine.entry, first_slot);
}

// A stretch ends where lanes may join it, and after whatever may fail or bring in a mark.
void find_straight_stretches(Program& program, const Routine& routine) {
  const std::vector<bool> starts = starts_of_blocks(program, routine);
  for (u32 pc = routine.end - 1; pc-- > routine.entry;) {
    Instruction &at = program.code[pc], &next = program.code[pc + 1];
    if (at.guard != kNoSlot || at.flow != Flow::kNext || at.is(kMayHoldLoad)) continue;
    const bool goes_on =
        at.only_computes() && !starts[pc + 1 - routine.entry] && next.straight < UINT8_MAX;
    at.straight = 1 + (goes_on ? next.straight : 0);
    at.straight_weight = at.weight + (goes_on ? next.straight_weight : 0);
  }
}

void decode_routine(Linker& linker, Routine& routine) {
  Program& program = linker.program;
  Body body = parse_body(*routine.function, program.module->syntax);
  Statement last;
  last.name = "ret", last.line = routine.function->line;
  body.statements.push_back(last);

  const size_t first_slot = program.slots.size();
  routine.entry = program.code.size();
  Names names(linker, routine, body);
  Decoder decoder(linker, names, routine);
  for (const Statement& statement : body.statements) {
    if (statement.kind == Statement::kOpen) names.open();
    if (statement.kind == Statement::kClose) names.close(statement.line);
    if (statement.kind == Statement::kVariable) names.declare(body.variables[statement.variable]);
    if (statement.kind != Statement::kInstruction) continue;
    decoder.decode(statement);
    program.code.push_back(decoder.made);
    program.origins.push_back({statement.name, statement.line, statement.place});
    const size_t end = program.slots.size() + padded_slots(decoder.made);
    program.slots.insert(program.slots.end(), decoder.out.begin(), decoder.out.end());
    program.slots.insert(program.slots.end(), decoder.in.begin(), decoder.in.end());
    program.slots.resize(end, linker.constant(0));
  }
  routine.end = program.code.size();
  if (routine.end >> kPcBits) throw_unsupported({"kernels of over a million instructions"});
  point_at_slots(program, routine.entry, first_slot);
  const size_t registers = names.is_predicate.size();
  if (settings().vectors != "none") {
    remove_moves(program, routine, registers);
    if (!routine.entry) gather_prelude(program, routine, registers);
  }
  close_up_slots(program, routine, first_slot);
  find_dropped_values(program, routine, registers);
  strengthen_seeds_of_swaps(program, routine);
  allocate_registers(program, routine, names.is_predicate,
                     find_holders_of_loads(program, routine, registers));
  find_straight_stretches(program, routine);
}

// The special registers follow the others, and the constants follow those.
void place_remaining_slots(Program& program) {
  const u32 first_special = program.register_count;
  program.register_count += program.specials.size();
  const auto place = [&](Slot& slot) {
    if (slot & kConstantSlot) slot = slot - kConstantSlot + program.register_count;
    if (slot & kSpecialSlot) slot = slot - kSpecialSlot + first_special;
  };
  for (Slot& slot : program.slots) place(slot);
  for (auto& special : program.specials) place(special.first);
}

}  // namespace

std::unique_ptr<Program> decode(const Module& module, const Function& kernel) {
  auto program = std::make_unique<Program>();
  program->module = &module;
  program->name = demangled(kernel.name);
  program->shared.push_back({"dynamic shared memory", 0});
  Linker linker(*program);
  linker.routine_of(kernel);
  try {
    for (size_t i = 0; i < program->routines.size(); ++i)
      decode_routine(linker, program->routines[i]);
  } catch (Fault& fault) {
    fault.finding.kernel = program->name;
    throw;
  }
  point_at_slots(*program, 0, 0);
  place_remaining_slots(*program);
  return program;
}

std::string Program::where(u32 pc) const {
  const auto& [opcode, ptx_line, place] = origins[pc];
  if (!place.line) return text({"line ", ptx_line, " of the PTX (", opcode, ")"});
  return text({module->syntax.files.at(place.file).path, ":", place.line, " (", opcode, ")"});
}

Finding Program::finding_at(u32 pc, Kind kind, std::string message) const {
  const Place place = origins[pc].place;
  return {kind, std::move(message), name,
          place.line ? module->syntax.files.at(place.file).path : "", place.line};
}

}  // namespace kbuild::gpu
