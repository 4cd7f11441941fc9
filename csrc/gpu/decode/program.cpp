#include "decode/program.h"

#include "checks/stamp.h"
#include "decode/decoder.h"
#include "decode/registers.h"

namespace kbuild::gpu {
namespace {

// An instruction's outputs, then its inputs, follow those of the one before.
void point_at_slots(Program& program, u32 first_pc, size_t first_slot) {
  const Slot* next = program.slots.data() + first_slot;
  for (u32 pc = first_pc; pc < program.code.size(); ++pc) {
    Instruction& instruction = program.code[pc];
    instruction.out = next, instruction.in = next + instruction.outputs;
    next = instruction.in + instruction.inputs;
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
    program.slots.insert(program.slots.end(), decoder.out.begin(), decoder.out.end());
    program.slots.insert(program.slots.end(), decoder.in.begin(), decoder.in.end());
  }
  routine.end = program.code.size();
  if (routine.end >> kPcBits) throw_unsupported({"kernels of over a million instructions"});
  point_at_slots(program, routine.entry, first_slot);
  find_dropped_values(program, routine, names.is_predicate.size());
  strengthen_seeds_of_swaps(program, routine);
  allocate_registers(program, routine, names.is_predicate);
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
