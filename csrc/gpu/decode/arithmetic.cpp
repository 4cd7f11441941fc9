// Instructions that compute registers from registers.
#include <algorithm>

#include "base/settings.h"
#include "decode/decoder.h"
#include "scalar/formulas.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

constexpr u32 kCyclesOfAReading = 1000;

// Takes the vector code for the first of these keys that has any, and else the formula.
void choose_code(Decoder& decoder, std::initializer_list<std::string> keys) {
  Instruction& made = decoder.made;
  made.run = run_formula;
  if (made.flags & ~kFlushes || made.rounding != Rounding::kNearest || settings().vectors == "none")
    return;
  for (const std::string& key : keys) {
    if (const Handler handler = vector_unit().arithmetic(key)) return void(made.run = handler);
  }
}

void make_copy(Decoder& decoder) {
  decoder.made.run = vector_unit().copy;
  decoder.made.spread = Spread::kCopy;
}

void take_float_modifiers(Decoder& decoder) {
  decoder.take_one_of({"approx", "full"});
  decoder.made.rounding =
      Rounding(std::max(decoder.take_one_of({"rn", "rz", "rm", "rp", "rna"}), 0));
  decoder.take_flag("ftz", kFlushes);
  decoder.take_flag("satfinite", kStaysFinite);
  decoder.take_flag("NaN", kKeepsNan);
  if (decoder.take("xorsign") && decoder.take("abs")) decoder.made.flags |= kXorSign;
}

const char* flushing(const Instruction& made) { return made.is(kFlushes) ? ".ftz." : "."; }

bool is_plain_integer(Type type) {
  return is_integer(type) && bits_of(type) >= 8 && bits_of(type) <= 64;
}

// Takes the modifiers that are part of this name, if the instruction has it.
bool take_name(Decoder& decoder, std::string_view name) {
  const size_t dot = std::min(name.find('.'), name.size());
  if (name.substr(0, dot) != decoder.opcode) return false;
  for (const bool taking : {false, true}) {
    for (std::string_view rest = name.substr(dot); !rest.empty();) {
      const std::string_view part = rest.substr(1, rest.find('.', 1) - 1);
      if (!(taking ? decoder.take(part) : decoder.has(part))) return false;
      rest.remove_prefix(part.size() + 1);
    }
  }
  return true;
}

bool decode_by_table(Decoder& decoder) {
  Instruction& made = decoder.made;
  const auto peeked = decoder.peek_type();
  const auto& table = peeked && is_float(*peeked) ? float_arithmetic() : integer_arithmetic();
  const auto entry = std::find_if(table.begin(), table.end(), [&](const Arithmetic& each) {
    return take_name(decoder, each.name);
  });
  if (entry == table.end()) return false;
  const Type type = made.type = decoder.take_type();
  const Type second = contains(entry->signature, "2") ? decoder.take_type() : type;
  const bool widens = contains(entry->signature, "w");
  if (type == Type::kPred ? entry->spread != Spread::kLogic
                          : bits_of(type) < 16 || (widens && bits_of(type) > 32))
    decoder.unsupported();
  decoder.take_flag("sat", kSaturates);
  decoder.take_flag("relu", kRelu);
  if (is_float(type)) take_float_modifiers(decoder);
  made.formula = entry->formula, made.mode = entry->mode,
  made.data_arguments = entry->data_arguments;
  made.spread = is_pair(type) ? Spread::kHalves : entry->spread;
  const auto type_for = [&](char letter) {
    return letter == 't'   ? type
           : letter == '2' ? second
           : letter == 'w' ? Type(int(type) + 1)
           : letter == 'p' ? Type::kPred
                           : Type::kU32;
  };
  decoder.result(decoder.next(), type_for(entry->signature[0]));
  for (const char letter : entry->signature.substr(2))
    decoder.argument(decoder.next(), type_for(letter));
  if (entry->name == "lop3") made.mode = u8(decoder.next_integer());

  const std::string_view name = entry->name == "mad" ? "fma" : entry->name;
  choose_code(
      decoder,
      {type == Type::kPred ? "logic.pred" : text({name, flushing(made), name_of(element_of(type))}),
       is_float(type) ? "" : text({name, bits_of(type) == 64 ? ".64" : ".32"})});
  return true;
}

void decode_carrying(Decoder& decoder) {
  Instruction& made = decoder.made;
  const bool carries_in = decoder.opcode.size() == 4, carries_out = decoder.take("cc");
  const bool multiplies = starts_with(decoder.opcode, "mad");
  made.mode = multiplies ? u32(Carrying::kMultiplyLow) + decoder.need_one_of({"lo", "hi"})
                         : starts_with(decoder.opcode, "sub");
  made.type = decoder.take_type();
  if (!is_plain_integer(made.type)) decoder.unsupported();
  decoder.result(decoder.next(), made.type);
  for (int i = 0; i < 2 + multiplies; ++i) decoder.argument(decoder.next(), made.type);
  decoder.in.push_back(carries_in
                           ? decoder.names.carry()
                           : decoder.linker.constant(Carrying(made.mode) == Carrying::kSubtract));
  made.argument_types[made.arguments++] = Type::kU32;
  if (carries_out)
    decoder.out.push_back(decoder.names.carry()), made.result_types[made.results++] = Type::kU32;
  made.formula = compute_with_carry, made.run = run_formula;
}

u32 take_comparison(Decoder& decoder) {
  constexpr u32 kOrdered[] = {kEqual,         kLess | kGreater, kLess,
                              kLess | kEqual, kGreater,         kGreater | kEqual};
  if (const int i = decoder.take_one_of({"eq", "ne", "lt", "le", "gt", "ge"}); i >= 0)
    return kOrdered[i];
  if (const int i = decoder.take_one_of({"lo", "ls", "hi", "hs"}); i >= 0) return kOrdered[i + 2];
  if (const int i = decoder.take_one_of({"equ", "neu", "ltu", "leu", "gtu", "geu"}); i >= 0)
    return kOrdered[i] | kUnordered;
  return decoder.need_one_of({"nan", "num"}) ? kLess | kEqual | kGreater : kUnordered;
}

void decode_comparison(Decoder& decoder) {
  Instruction& made = decoder.made;
  made.mode =
      take_comparison(decoder) | kAndPredicate * (decoder.take_one_of({"and", "or", "xor"}) + 1);
  decoder.take_flag("ftz", kFlushes);
  const Type result = decoder.opcode == "set" ? decoder.take_type() : Type::kPred;
  const Type type = made.type = decoder.take_type();
  const Operand& target = decoder.next();
  if (target.kind == Operand::kPair && result == Type::kPred) {
    for (const Operand& each : target.items) decoder.result(each, result);
  } else {
    decoder.result(target, result);
  }
  for (int i = 0; i < 2; ++i) decoder.argument(decoder.next(), type);
  if (made.mode >= kAndPredicate) decoder.argument(decoder.next(), Type::kPred);
  made.formula = result == Type::kPred ? compare_into_predicates : compare_into_value;
  if (is_pair(type) && result != Type::kPred && made.arguments == 2) made.spread = Spread::kHalves;
  const std::string kind = is_integer(type) && !is_signed(type) ? text({"u", bits_of(type)})
                                                                : std::string(name_of(type));
  // Of integers, two outcomes are the opposite of the third.
  const u32 outcome =
      count_of(made.mode) == 1 ? made.mode : made.mode ^ (kLess | kEqual | kGreater);
  choose_code(decoder, {made.results == 1 ? text({decoder.opcode, ".", outcome, ".", kind}) : "",
                        text({decoder.opcode, flushing(made), kind})});
}

void decode_selection(Decoder& decoder) {
  Instruction& made = decoder.made;
  decoder.take_flag("ftz", kFlushes);
  const Type type = made.type = decoder.take_type();
  const Type chooser = decoder.opcode == "selp" ? Type::kPred : decoder.take_type();
  if (type == Type::kPred) decoder.unsupported();
  decoder.result(decoder.next(), type);
  for (const Type each : {type, type, chooser}) decoder.argument(decoder.next(), each);
  made.formula = choose, made.data_arguments = 2;
  made.spread = chooser == Type::kPred ? Spread::kSelect : Spread::kRearrange;
  choose_code(decoder, {std::string(decoder.opcode)});
}

void decode_packing_conversion(Decoder& decoder) {
  Instruction& made = decoder.made;
  decoder.take("sat");
  made.type = decoder.take_type();
  made.mode = bits_of(made.type);
  if (made.mode > 16 || !decoder.take("s32")) decoder.unsupported();
  const bool shifts_in = decoder.take("b32");
  decoder.result(decoder.next(), Type::kB32);
  for (int i = 0; i < 2 + shifts_in; ++i) decoder.argument(decoder.next(), Type::kS32);
  made.formula = convert_and_pack, made.run = run_formula;
}

void decode_conversion(Decoder& decoder) {
  if (decoder.take("pack")) return decode_packing_conversion(decoder);
  Instruction& made = decoder.made;
  take_float_modifiers(decoder);
  decoder.take_flag("sat", kSaturates);
  decoder.take_flag("relu", kRelu);
  const int whole = decoder.take_one_of({"rni", "rzi", "rmi", "rpi"});
  const Type to = made.type = decoder.take_type(), from = decoder.take_type();
  if (bits_of(to) < 8 || bits_of(from) < 8 || (is_pair(from) && !is_pair(to)))
    decoder.unsupported();
  const bool into_wider = bits_of(to) < 64 && decoder.is_wide_register(decoder.peek());
  decoder.result(decoder.next(), into_wider ? Type::kB64 : to);
  for (int i = 0; i < 1 + (is_pair(to) && !is_pair(from)); ++i)
    decoder.argument(decoder.next(), from);
  made.formula = convert;
  if (is_pair(to)) made.spread = is_pair(from) ? Spread::kHalves : Spread::kIntoHalves;
  if (is_integer(to) && is_integer(from) && !made.flags) {
    made.spread = Spread::kRearrange, made.data_arguments = 1;
    if (bits_of(from) == 64 && bits_of(to) == 64) return make_copy(decoder);
    choose_code(decoder, {into_wider ? "" : bits_of(to) == 64 ? "cvt.64" : "cvt.32"});
    return;
  }
  // Flushing changes no conversion to an integer toward zero, nor any between f16 and f32.
  const bool flush_matters =
      made.is(kFlushes) && whole != int(Rounding::kZero) && to != Type::kF16 && from != Type::kF16;
  const char* rounding = whole < 0 ? "" : whole == int(Rounding::kZero) ? "rzi." : "whole.";
  choose_code(decoder, {into_wider || flush_matters
                            ? ""
                            : text({"cvt.", rounding, name_of(to), ".", name_of(from)})});
  if (whole >= 0) made.rounding = Rounding(whole), made.flags |= kToInteger;
}

// Time passes only when it is read, so that a run repeats.
void read_clock(Warp& warp, const Instruction& instruction, Mask lanes) {
  const u64 now = (warp.clock += kCyclesOfAReading) >> instruction.mode;
  for (u32 i = 0; i < instruction.outputs; ++i) {
    for (const u32 lane : Each(lanes))
      warp.registers[instruction.out[i]][lane] = now >> 32 * i % 64;
  }
}

// A function's locals lie wherever its frame does.
void take_address(Decoder& decoder, const Symbol& symbol, u64 window) {
  Instruction& made = decoder.made;
  decoder.result(decoder.next(), made.type = bits_of(made.type) == 64 ? Type::kU64 : Type::kU32);
  decoder.next();
  decoder.in.push_back(symbol.base);
  if (made.type == Type::kU64) decoder.read_constant(0);
  made.argument_types[made.arguments++] = made.type;
  decoder.argument({Operand::kInteger, false, {}, i64(symbol.offset | window), {}}, made.type);
  made.formula = integer_arithmetic().front().formula;
  choose_code(decoder, {made.type == Type::kU64 ? "add.64" : "add.32"});
}

void decode_repacking(Decoder& decoder, const Operand& target, const Operand& source) {
  Instruction& made = decoder.made;
  const bool splits = target.kind == Operand::kList && target.items.size() > 1;
  const auto& parts = splits ? target.items : source.items;
  const auto part = type_named(text({"b", bits_of(made.type) / parts.size()}));
  if (!part || bits_of(*part) < 8 || bits_of(*part) * parts.size() != bits_of(made.type)) {
    decoder.invalid({"cannot be made of ", parts.size(), " parts"});
  }
  if (bits_of(*part) >= 32) {
    splits ? decoder.read(source, made.type) : decoder.write(target, made.type);
    for (const Operand& each : parts)
      splits ? decoder.write(each, *part) : decoder.read(each, *part);
    return make_copy(decoder);
  }
  splits ? decoder.argument(source, made.type) : decoder.result(target, made.type);
  for (const Operand& each : parts)
    splits ? decoder.result(each, *part) : decoder.argument(each, *part);
  made.formula = splits ? split_into_parts : join_parts;
  made.spread = Spread::kRepack, made.data_arguments = made.arguments;
  choose_code(decoder, {parts.size() == 2 && part == Type::kB16 ? splits ? "split" : "join" : ""});
}

void decode_move(Decoder& decoder) {
  Instruction& made = decoder.made;
  made.type = decoder.take_type();
  if (const auto symbol = decoder.symbol_of(decoder.peek(1)))
    return take_address(decoder, *symbol, 0);
  const Operand &target = decoder.next(), &source = decoder.next();
  const auto is_parts = [](const Operand& each) {
    return each.kind == Operand::kList && each.items.size() > 1;
  };
  if (is_parts(target) || is_parts(source)) return decode_repacking(decoder, target, source);
  if (made.type == Type::kPred) {
    decoder.result(target, made.type), decoder.argument(source, made.type);
    made.formula = look_up_bits, made.spread = Spread::kLogic, made.mode = 0xF0;
    return choose_code(decoder, {"logic.pred"});
  }
  decoder.write(target, made.type);
  if (starts_with(source.name, "%clock") || starts_with(source.name, "%globaltimer")) {
    made.run = read_clock, made.mode = contains(source.name, "_hi") ? 32 : 0;
    return;
  }
  decoder.read(source, made.type);
  make_copy(decoder);
}

void decode_address_conversion(Decoder& decoder) {
  const bool to_space = decoder.take("to");
  const u64 window = as_generic(0, decoder.take_space());
  decoder.made.type = decoder.take_type();
  if (bits_of(decoder.made.type) != 64) decoder.unsupported();
  const auto symbol = decoder.symbol_of(decoder.peek(1));
  if (symbol) return take_address(decoder, *symbol, to_space ? 0 : window);
  decoder.write(decoder.next(), Type::kB64);
  decoder.read(decoder.next(), window ? Type::kB32 : Type::kB64);
  if (window) decoder.read_constant(to_space ? 0 : window >> 32);
  make_copy(decoder);
}

// Only the forms on whole registers, which are what CUDA's intrinsics use.
bool decode_video(Decoder& decoder) {
  constexpr std::string_view kNames[] = {"vadd", "vsub", "vavrg", "vabsdiff",
                                         "vmin", "vmax", "vset"};
  const std::string_view opcode = decoder.opcode,
                         stem = opcode.substr(0, opcode.find_first_of("24"));
  const auto* name = std::find(std::begin(kNames), std::end(kNames), stem);
  if (name == std::end(kNames)) return false;
  Instruction& made = decoder.made;
  made.mode = (name - kNames) | (stem == opcode         ? kVideoWhole
                                 : opcode.back() == '2' ? kVideoHalves
                                                        : 0u);
  const bool compares = stem == "vset", sums = decoder.take("add");
  if (compares) made.mode |= take_comparison(decoder) << kVideoOutcomeShift;
  if (sums) made.mode |= kVideoSums;
  decoder.take_flag("sat", kSaturates);
  const Type result = compares ? Type::kU32 : decoder.take_type(), a = decoder.take_type(),
             b = decoder.take_type();
  for (u32 i = 0; i < 3; ++i) {
    if (contains(decoder.peek(i).name, ".")) decoder.unsupported();
  }
  decoder.result(decoder.next(), result);
  decoder.argument(decoder.next(), a);
  decoder.argument(decoder.next(), b);
  if (stem != opcode || sums) decoder.argument(decoder.next(), Type::kU32);
  made.formula = compute_video, made.run = run_formula;
  return true;
}

}  // namespace

bool decode_arithmetic(Decoder& decoder) {
  const std::string_view opcode = decoder.opcode;
  if (opcode == "mov") {
    decode_move(decoder);
  } else if (opcode == "cvt") {
    decode_conversion(decoder);
  } else if (opcode == "cvta") {
    decode_address_conversion(decoder);
  } else if (opcode == "setp" || opcode == "set") {
    decode_comparison(decoder);
  } else if (opcode == "selp" || opcode == "slct") {
    decode_selection(decoder);
  } else if (opcode == "addc" || opcode == "subc" || opcode == "madc" ||
             ((opcode == "add" || opcode == "sub" || opcode == "mad") && decoder.has("cc"))) {
    decode_carrying(decoder);
  } else if (opcode == "isspacep") {
    decoder.made.space = decoder.take_space();
    decoder.result(decoder.next(), Type::kPred);
    decoder.argument(decoder.next(), Type::kB64);
    decoder.made.formula = is_in_space, decoder.made.run = run_formula;
  } else {
    return decode_by_table(decoder) || decode_video(decoder);
  }
  return true;
}

}  // namespace kbuild::gpu
