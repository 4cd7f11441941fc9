#include "decode/decoder.h"

#include <algorithm>
#include <utility>

#include "machine/state.h"

namespace kbuild::gpu {
namespace {

constexpr std::pair<std::string_view, Special> kSpecials[] = {
    {"%tid.x", Special::kThreadX},
    {"%tid.y", Special::kThreadY},
    {"%tid.z", Special::kThreadZ},
    {"%ctaid.x", Special::kBlockX},
    {"%ctaid.y", Special::kBlockY},
    {"%ctaid.z", Special::kBlockZ},
    {"%ntid.x", Special::kBlockSizeX},
    {"%ntid.y", Special::kBlockSizeY},
    {"%ntid.z", Special::kBlockSizeZ},
    {"%nctaid.x", Special::kGridX},
    {"%nctaid.y", Special::kGridY},
    {"%nctaid.z", Special::kGridZ},
    {"%laneid", Special::kLane},
    {"%warpid", Special::kWarp},
    {"%lanemask_eq", Special::kLanesEqual},
    {"%lanemask_lt", Special::kLanesBelow},
    {"%lanemask_le", Special::kLanesUpTo},
    {"%lanemask_gt", Special::kLanesAbove},
    {"%lanemask_ge", Special::kLanesFrom},
    {"%smid", Special::kMultiprocessor},
    {"%nsmid", Special::kMultiprocessors},
    {"%dynamic_smem_size", Special::kDynamicShared},
    {"%total_smem_size", Special::kTotalShared},
    {"%envreg1", Special::kWorkspaceHigh},
    {"%envreg2", Special::kWorkspaceLow},
};

constexpr u32 kWarpsOfMultiprocessor = 64;

void refuse(Warp& warp, const Instruction& instruction, Mask) {
  const Program& program = warp.worker->program;
  const std::string message =
      text({instruction.details<std::string>(), ", at ", program.where(instruction.pc)});
  throw Fault{program.finding_at(instruction.pc, Kind::kUnsupported, message), kNotSupported};
}

}  // namespace

void do_nothing(Warp&, const Instruction&, Mask) {}

void Decoder::decode(const Statement& statement) {
  statement_ = &statement, next_ = 0;
  modifiers_.clear(), in.clear(), out.clear();
  for (std::string_view rest = statement.name; !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    modifiers_.push_back(part.substr(0, part.find_first_of(" \t\r\n")));
  }
  opcode = modifiers_.front();
  modifiers_.erase(modifiers_.begin());
  made = {};
  made.pc = linker.program.code.size();
  if (!statement.guard.empty()) {
    made.guard = find_register({Operand::kName, false, statement.guard, 0, {}}, Type::kPred).slot;
    made.guard_flip = statement.guard_negated ? kAllLanes : 0;
  }
  const Instruction blank = made;
  try {
    const bool known = decode_access(*this) || decode_control(*this) || decode_matrix(*this) ||
                       decode_arithmetic(*this);
    if (!known || !modifiers_.empty()) unsupported();
    if (has_operand()) invalid({"has too many operands"});
  } catch (const Fault& fault) {
    if (fault.finding.kind != Kind::kUnsupported) throw;
    made = blank, made.run = refuse;
    in.clear(), out.clear();
    add_detail(fault.finding.message);
  }
  made.inputs = in.size(), made.outputs = out.size();
}

void Decoder::invalid(Pieces why) const {
  if (!modifiers_.empty()) unsupported();  // they may be what calls for other operands
  throw_invalid_ptx(line(), {"`", statement_->name, "` ", text(why)});
}

void Decoder::unsupported() const {
  throw_unsupported({"the instruction `", statement_->name, "`"});
}

bool Decoder::has(std::string_view modifier) const {
  return std::find(modifiers_.begin(), modifiers_.end(), modifier) != modifiers_.end();
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  return found != modifiers_.end() && (modifiers_.erase(found), true);
}

int Decoder::take_one_of(Words words) {
  for (const std::string_view modifier : modifiers_) {
    const auto* word = std::find(words.begin(), words.end(), modifier);
    if (word != words.end()) return take(modifier), word - words.begin();
  }
  return -1;
}

int Decoder::need_one_of(Words words) {
  const int index = take_one_of(words);
  if (index < 0) unsupported();
  return index;
}

std::string_view Decoder::take_starting(std::string_view prefix) {
  for (const std::string_view modifier : modifiers_) {
    if (starts_with(modifier, prefix)) return take(modifier), modifier.substr(prefix.size());
  }
  return {};
}

std::optional<Type> Decoder::peek_type() const {
  for (const std::string_view modifier : modifiers_) {
    if (const auto type = type_named(modifier)) return type;
  }
  return {};
}

Type Decoder::take_type() {
  const auto type = peek_type();
  if (!type) invalid({"lacks a type"});
  take(name_of(*type));
  return *type;
}

Space Decoder::take_space() {
  for (const std::string_view modifier : modifiers_) {
    const auto space = space_named(modifier);
    if (space && space != Space::kRegister) return take(modifier), *space;
  }
  return Space::kGeneric;
}

const Operand& Decoder::peek(size_t ahead) const {
  if (next_ + ahead >= statement_->operands.size()) invalid({"has too few operands"});
  return statement_->operands[next_ + ahead];
}

const Operand& Decoder::next() {
  const Operand& operand = peek();
  ++next_;
  return operand;
}

i64 Decoder::next_integer() {
  if (peek().kind != Operand::kInteger) invalid({"needs a number as operand ", next_ + 1});
  return next().value;
}

std::vector<Operand> Decoder::next_list() {
  const Operand& operand = next();
  return operand.kind == Operand::kList ? operand.items : std::vector{operand};
}

Register Decoder::find_register(const Operand& operand, Type type) {
  if (operand.kind != Operand::kName || operand.value)
    invalid({"needs a register where it has none"});
  const auto found = names.find_register(operand.name);
  if (!found) throw_invalid_ptx(line(), {"there is no register `", operand.name, "`"});
  if ((found->type == Type::kPred) != (type == Type::kPred) ||
      slots_of(found->type) < slots_of(type)) {
    throw_invalid_ptx(line(), {operand.name, " is a .", name_of(found->type),
                               " register, and cannot hold a .", name_of(type)});
  }
  return *found;
}

bool Decoder::read_special(std::string_view name, Type type) {
  const auto* known = std::find_if(std::begin(kSpecials), std::end(kSpecials),
                                   [&](const auto& each) { return each.first == name; });
  if (known != std::end(kSpecials)) {
    in.push_back(linker.special(known->second));
  } else if (name == "%reserved_smem_offset_1") {
    read_constant(linker.reserved_shared().offset);
  } else if (name == "%nwarpid") {
    read_constant(kWarpsOfMultiprocessor);
  } else {
    for (const char* start : {"%cluster", "%ncluster", "%is_explicit", "%pm", "%envreg", "%gridid",
                              "%aggr_", "%reserved_", "%current_graph", "%clock", "%globaltimer"}) {
      if (starts_with(name, start)) throw_unsupported({"the special register ", name});
    }
    return false;
  }
  for (u32 i = 1; i < slots_of(type); ++i) read_constant(0);
  return true;
}

std::optional<Symbol> Decoder::symbol_of(const Operand& operand) {
  if (operand.kind != Operand::kName || names.find_register(operand.name)) return {};
  auto symbol = names.find_symbol(operand.name);
  if (symbol) symbol->offset += operand.value;
  return symbol;
}

void Decoder::read(const Operand& operand, Type type) {
  if (operand.kind == Operand::kList && operand.items.size() == 1)
    return read(operand.items[0], type);
  const bool is_literal = operand.kind >= Operand::kInteger && operand.kind <= Operand::kDouble;
  const auto symbol = symbol_of(operand);
  if (is_literal || (symbol && symbol->base & kConstantSlot)) {
    u64 bits = symbol ? symbol->offset : bits_of_literal(operand, type);
    for (u32 i = 0; i < slots_of(type); ++i, bits >>= 32) read_constant(bits);
  } else if (names.find_register(operand.name) || !read_special(operand.name, type)) {
    const Register found = find_register(operand, type);
    for (u32 i = 0; i < slots_of(type); ++i) in.push_back(found.slot + i);
  }
}

void Decoder::write(const Operand& operand, Type type) {
  if (operand.kind == Operand::kList && operand.items.size() == 1)
    return write(operand.items[0], type);
  const Register found =
      operand.name == "_" ? names.new_register(type) : find_register(operand, type);
  for (u32 i = 0; i < slots_of(type); ++i) out.push_back(found.slot + i);
}

bool Decoder::is_wide_register(const Operand& operand) {
  const auto found = names.find_register(operand.name);
  return found && bits_of(found->type) == 64;
}

i64 Decoder::read_address(const Operand& address) {
  if (address.kind != Operand::kAddress || address.items.size() != 1)
    invalid({"needs an address in brackets"});
  Operand base = address.items[0];
  if (const auto symbol = symbol_of(base)) {
    in.push_back(symbol->base);
    read_constant(symbol->space == Space::kShared  ? kSharedWindow
                  : symbol->space == Space::kLocal ? kLocalWindow
                                                   : 0u);
    return symbol->offset;
  }
  const i64 offset = std::exchange(base.value, 0);
  const bool wide = is_wide_register(base);
  read(base, wide ? Type::kB64 : Type::kB32);
  if (!wide) read_constant(0);
  return offset;
}

void Decoder::argument(const Operand& operand, Type type) {
  if (bits_of(type) > 64 || made.arguments == 4) unsupported();
  read(operand, type);
  made.negated_arguments |= operand.negated << made.arguments;
  made.argument_types[made.arguments++] = type;
}

void Decoder::result(const Operand& operand, Type type) {
  if (bits_of(type) > 64 || made.results == 4) unsupported();
  write(operand, type);
  made.result_types[made.results++] = type;
}

}  // namespace kbuild::gpu
