#include "decode/names.h"

#include <algorithm>
#include <charconv>

namespace kbuild::gpu {
namespace {

constexpr u64 kLargestLocal = 512 << 10, kLargestShared = 255 << 10, kLargestParameters = 32764;
constexpr u32 kMostVariables = 4000, kDriversShared = 1024;

}  // namespace

Slot Linker::constant(u32 value) {
  const auto [entry, is_new] =
      constants_.try_emplace(value, kConstantSlot | program.constants.size());
  if (is_new) std::fill_n(program.constants.emplace_back().at, kLanes, value);
  return entry->second;
}

Slot Linker::special(Special which) {
  for (const auto& [slot, known] : program.specials) {
    if (known == which) return slot;
  }
  return program.specials.emplace_back(kSpecialSlot | program.specials.size(), which).first;
}

u32 Linker::routine_of(const Function& function) {
  for (u32 i = 0; i < program.routines.size(); ++i) {
    if (program.routines[i].function == &function) return i;
  }
  program.routines.emplace_back().function = &function;
  return program.routines.size() - 1;
}

Symbol Linker::add_shared(std::string name, u64 size) {
  if (size > kLargestShared || program.shared.size() == kMostVariables) {
    throw_unsupported({"as much shared memory as ", name, " needs"});
  }
  program.shared.push_back({std::move(name), u32(size)});
  program.static_shared += size;
  return {Space::kShared, constant(0), program.shared.size() << kSharedStretchBits, u32(size)};
}

Symbol Linker::reserved_shared() {
  if (!shared_.count("")) {
    shared_[""] = add_shared("the driver's shared memory", kDriversShared);
    program.static_shared -= kDriversShared;
    program.shared.back().is_reserved = true;
  }
  return shared_[""];
}

std::optional<Symbol> Linker::module_symbol(std::string_view name) {
  const Module& module = *program.module;
  if (const auto known = module.addresses.find(name); known != module.addresses.end()) {
    return Symbol{Space::kGlobal, constant(0), known->second, 0};
  }
  if (shared_.count(name)) return shared_[name];
  for (const Variable& variable : module.syntax.variables) {
    if (variable.name != name) continue;
    if (variable.space != Space::kShared)
      throw_unsupported({"linking to ", name, " in another module"});
    if (variable.external) return Symbol{Space::kShared, constant(0), 1 << kSharedStretchBits, 0};
    return shared_[name] = add_shared(demangled(name), variable.size);
  }
  return {};
}

Names::Names(Linker& linker, Routine& routine, const Body& body)
    : linker_(linker), routine_(routine) {
  std::vector<u32> open_scopes = {0};
  u32 pc = routine.entry, scopes = 0;
  for (const Statement& statement : body.statements) {
    if (statement.kind == Statement::kInstruction) ++pc;
    if (statement.kind == Statement::kOpen) open_scopes.push_back(++scopes);
    if (statement.kind == Statement::kClose && open_scopes.size() > 1) open_scopes.pop_back();
    if (statement.kind != Statement::kLabel && statement.kind != Statement::kTargets) continue;
    if (!labels_.try_emplace({open_scopes.back(), statement.name}, Label{pc, &statement}).second) {
      throw_invalid_ptx(statement.line, {"the label ", statement.name, " is defined twice"});
    }
  }

  const Function& function = *routine.function;
  scopes_.push_back({0, 0});
  routine.locals.push_back({text({"the parameters in ", demangled(function.name)}), 0});
  routine.frame = function.is_kernel ? linker.constant(0) : new_register(Type::kB32).slot;
  for (const Variable& result : function.results) routine.results.push_back(add_parameter(result));
  for (const Variable& parameter : function.parameters) {
    if (!function.is_kernel) {
      routine.parameters.push_back(add_parameter(parameter));
      continue;
    }
    Program& program = linker.program;
    const u64 offset = round_up(program.parameter_bytes, parameter.alignment);
    if (offset + parameter.size > kLargestParameters) {
      throw_invalid_ptx(parameter.line,
                        {"the parameters take more than ", kLargestParameters, " bytes"});
    }
    program.parameters.push_back({u32(offset), u32(parameter.size)});
    program.parameter_bytes = offset + parameter.size;
    scopes_[0].symbols[parameter.name] = {Space::kParameter, linker.constant(0),
                                          u64{kParameterWindow} << 32 | offset,
                                          u32(parameter.size)};
  }
}

void Names::open() { scopes_.push_back({++scope_count_, scopes_.back().parameters_end}); }

void Names::close(u32 line) {
  if (scopes_.size() == 1) throw_invalid_ptx(line, {"a `}` closes nothing"});
  scopes_.pop_back();
}

Symbol Names::add_local(u32 index, u32 offset, u32 size, Space space) const {
  const u64 window = space == Space::kParameter ? u64{kLocalWindow} << 32 : 0;
  return {space, routine_.frame, window | (((index + 1) << kLocalStretchBits) + offset), size};
}

Extent Names::add_parameter(const Variable& variable) {
  if (variable.space != Space::kParameter) throw_unsupported({"parameters in registers"});
  Scope& scope = scopes_.back();
  const u64 offset = round_up(scope.parameters_end, std::max(variable.alignment, 16u));
  if (offset + variable.size > kLargestLocal)
    throw_invalid_ptx(variable.line, {variable.name, " is too large"});
  scope.parameters_end = offset + variable.size;
  routine_.locals[0].size = std::max(routine_.locals[0].size, scope.parameters_end);
  scope.symbols[variable.name] = add_local(0, offset, variable.size, Space::kParameter);
  return {u32(offset), u32(variable.size)};
}

void Names::declare(const Variable& variable) {
  Scope& scope = scopes_.back();
  if (variable.space == Space::kRegister) {
    if (variable.size != bytes_of(variable.type))
      throw_unsupported({"vector registers, such as ", variable.name});
    if (variable.numbered) scope.numbered[variable.name] = &variable;
    if (!variable.numbered) scope.registers[variable.name] = new_register(variable.type);
  } else if (variable.space == Space::kParameter) {
    add_parameter(variable);
  } else if (variable.space == Space::kShared) {
    scope.symbols[variable.name] = linker_.add_shared(demangled(variable.name), variable.size);
  } else if (variable.space == Space::kLocal) {
    u64 total = variable.size;
    for (const NamedSize& local : routine_.locals) total += local.size;
    if (total > kLargestLocal || routine_.locals.size() == kMostVariables) {
      throw_invalid_ptx(variable.line,
                        {"a thread has at most ", kLargestLocal, " bytes of local memory"});
    }
    scope.symbols[variable.name] =
        add_local(routine_.locals.size(), 0, variable.size, Space::kLocal);
    routine_.locals.push_back({starts_with(variable.name, "__local_depot")
                                   ? "its local frame"
                                   : std::string(variable.name),
                               u32(variable.size)});
  } else {
    throw_unsupported({"global variables that a function declares, such as ", variable.name});
  }
}

std::optional<Register> Names::find_register(std::string_view name) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto known = scope->registers.find(name); known != scope->registers.end())
      return known->second;
    if (scope->numbered.empty()) continue;
    for (size_t digits = name.find_last_not_of("0123456789") + 1; digits < name.size(); ++digits) {
      const auto family = scope->numbered.find(name.substr(0, digits));
      u32 number = ~0u;
      std::from_chars(name.begin() + digits, name.end(), number);
      if (family != scope->numbered.end() && number < family->second->numbered) {
        return scope->registers[name] = new_register(family->second->type);
      }
    }
  }
  return {};
}

std::optional<Symbol> Names::find_symbol(std::string_view name) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto known = scope->symbols.find(name); known != scope->symbols.end())
      return known->second;
  }
  return linker_.module_symbol(name);
}

const Names::Label* Names::find_label(std::string_view name) const {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto known = labels_.find({scope->number, name}); known != labels_.end())
      return &known->second;
  }
  return nullptr;
}

u32 Names::label(std::string_view name, u32 line) const {
  const Label* found = find_label(name);
  if (!found) throw_invalid_ptx(line, {"there is no label `", name, "`"});
  return found->pc;
}

const Statement* Names::label_statement(std::string_view name) const {
  const Label* found = find_label(name);
  return found ? found->statement : nullptr;
}

Register Names::new_register(Type type) {
  const Slot slot = is_predicate.size();
  is_predicate.resize(slot + slots_of(type), type == Type::kPred);
  return {slot, type};
}

Slot Names::carry() { return carry_ != kNoSlot ? carry_ : carry_ = new_register(Type::kB32).slot; }

}  // namespace kbuild::gpu
