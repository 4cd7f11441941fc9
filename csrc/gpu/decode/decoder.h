// From one statement to one instruction. Each family of opcodes takes the modifiers that it knows,
// and then the operands. A modifier that is left over makes the instruction unsupported.
#pragma once

#include <initializer_list>

#include "decode/names.h"

namespace kbuild::gpu {

class Decoder {
 public:
  using Words = std::initializer_list<std::string_view>;

  Decoder(Linker& linker, Names& names, const Routine& routine)
      : linker(linker), names(names), routine(routine) {}

  Linker& linker;
  Names& names;
  const Routine& routine;
  std::string_view opcode;
  Instruction made;
  std::vector<Slot> in, out;

  void decode(const Statement& statement);

  // Modifiers
  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  int take_one_of(Words modifiers);  // its index, or -1
  int need_one_of(Words modifiers);
  void take_flag(std::string_view modifier, Flag flag) { made.flags |= take(modifier) ? flag : 0u; }
  std::string_view take_starting(std::string_view prefix);  // the rest of it
  std::optional<Type> peek_type() const;
  Type take_type();
  Space take_space();

  // Operands
  bool has_operand() const { return next_ < statement_->operands.size(); }
  const Operand& peek(size_t ahead = 0) const;
  const Operand& next();
  i64 next_integer();
  // A list's items, or a lone operand.
  std::vector<Operand> next_list();

  void read(const Operand& operand, Type type);
  void write(const Operand& operand, Type type);
  bool is_wide_register(const Operand& operand);
  std::optional<Symbol> symbol_of(const Operand& operand);
  i64 read_address(const Operand& operand);
  void read_constant(u32 value) { in.push_back(linker.constant(value)); }

  // As a formula's, too.
  void argument(const Operand& operand, Type type);
  void result(const Operand& operand, Type type);

  template <typename Detail>
  Detail& add_detail(Detail detail) {
    auto kept = std::make_shared<Detail>(std::move(detail));
    linker.program.details.push_back(kept);
    made.detail = kept.get();
    return *kept;
  }

  u32 line() const { return statement_->line; }
  [[noreturn]] void invalid(Pieces why) const;
  [[noreturn]] void unsupported() const;

 private:
  Register find_register(const Operand& operand, Type type);
  bool read_special(std::string_view name, Type type);

  const Statement* statement_ = nullptr;
  std::vector<std::string_view> modifiers_;
  size_t next_ = 0;
};

// Each is false if the opcode is not of its family.
bool decode_arithmetic(Decoder& decoder);
bool decode_access(Decoder& decoder);
bool decode_control(Decoder& decoder);
bool decode_matrix(Decoder& decoder);

void do_nothing(Warp&, const Instruction&, Mask);

}  // namespace kbuild::gpu
