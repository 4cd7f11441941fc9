// A PTX module as it is written. Names point into its text.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/types.h"

namespace kbuild::gpu {

struct Operand {
  enum Kind : u8 {
    kName,     // `name`, `name+value` or `!name`
    kInteger,  // value
    kSingle,   // the bits of a float, in value
    kDouble,
    kList,     // `{items}` or `(items)`
    kPair,     // `item|item`
    kAddress,  // `[items]`
  };

  Kind kind = kName;
  bool negated = false;
  std::string_view name;
  i64 value = 0;
  std::vector<Operand> items;
};

// A part of an initialiser that is known only once the module is loaded.
struct Relocation {
  u64 at;
  std::string_view symbol;
  i64 addend;
  u32 first_byte, bytes;  // which of the address
};

struct Variable {
  std::string_view name;
  Space space = Space::kGlobal;
  Type type = Type::kB8;
  u64 size = 0;
  u32 alignment = 0;
  u32 numbered = 0;  // the 13 of `%r<13>`
  u32 vector = 1;
  u32 line = 0;
  bool external = false, managed = false;
  std::string initial;  // the rest is zero
  std::vector<Relocation> relocations;
};

struct Place {
  u32 file = 0, line = 0;  // no place has line 0
};

struct Statement {
  enum Kind : u8 { kInstruction, kLabel, kTargets, kVariable, kOpen, kClose };

  Kind kind = kInstruction;
  std::string_view name;  // an opcode with its modifiers, or a label
  std::string_view guard;
  bool guard_negated = false;
  std::vector<Operand> operands;
  u32 variable = 0;
  u32 line = 0;
  Place place;
};

struct Body {
  std::vector<Statement> statements;
  std::vector<Variable> variables;
};

struct Function {
  std::string_view name;
  bool is_kernel = false, is_defined = false;
  std::vector<Variable> results, parameters;
  u64 most_threads = 0;
  Dim3 required_block = {};
  std::string_view unsupported;  // a directive that it cannot run without
  std::string_view body;         // parsed when it is needed: a library holds hundreds
  u32 line = 0;
};

struct SourceFile {
  std::string path;
  bool of_toolkit = false;
};

struct Syntax {
  std::string_view target;
  std::vector<Variable> variables;
  std::map<std::string_view, Function> functions;
  std::map<u32, SourceFile> files;
};

Syntax parse_module(std::string_view source);
Body parse_body(const Function& function, const Syntax& module);

// A literal as an operand of this type holds it.
u64 bits_of_literal(const Operand& literal, Type type);

}  // namespace kbuild::gpu
