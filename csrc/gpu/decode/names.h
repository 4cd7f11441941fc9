// What the names in a function stand for, and the slots that they get.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "decode/program.h"

namespace kbuild::gpu {

// Until registers are allocated, a slot is a number within its kind.
constexpr Slot kConstantSlot = 1 << 30, kSpecialSlot = 1 << 29;

struct Register {
  Slot slot;  // the first, if it takes several
  Type type;
};

// A variable or function, which lies at `base + offset` within its window.
struct Symbol {
  Space space;
  Slot base;
  u64 offset;
  u32 size;
};

// What all the functions of a program share.
class Linker {
 public:
  explicit Linker(Program& program) : program(program) {}

  Program& program;

  Slot constant(u32 value);
  Slot special(Special which);
  u32 routine_of(const Function& function);
  Symbol add_shared(std::string name, u64 size);
  Symbol reserved_shared();
  std::optional<Symbol> module_symbol(std::string_view name);

 private:
  std::unordered_map<u32, Slot> constants_;
  std::map<std::string_view, Symbol> shared_;
};

class Names {
 public:
  Names(Linker& linker, Routine& routine, const Body& body);

  void open();
  void close(u32 line);
  void declare(const Variable& variable);

  std::optional<Register> find_register(std::string_view name);
  std::optional<Symbol> find_symbol(std::string_view name);
  u32 label(std::string_view name, u32 line) const;
  const Statement* label_statement(std::string_view name) const;

  Register new_register(Type type);
  Slot carry();

  std::vector<bool> is_predicate;  // of each slot

 private:
  struct Label {
    u32 pc;
    const Statement* statement;
  };

  struct Scope {
    u32 number;
    u32 parameters_end;
    std::unordered_map<std::string_view, Register> registers = {};
    std::map<std::string_view, const Variable*> numbered = {};
    std::map<std::string_view, Symbol> symbols = {};
  };

  const Label* find_label(std::string_view name) const;
  Symbol add_local(u32 index, u32 offset, u32 size, Space space) const;
  Extent add_parameter(const Variable& variable);

  Linker& linker_;
  Routine& routine_;
  std::vector<Scope> scopes_;
  u32 scope_count_ = 0;
  std::map<std::pair<u32, std::string_view>, Label> labels_;
  Slot carry_ = kNoSlot;
};

}  // namespace kbuild::gpu
