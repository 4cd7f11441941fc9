// The common arithmetic. A 16-bit register's upper half means nothing, so most 32-bit code serves.
#include <array>

#include "scalar/formulas.h"
#include "vector/lanes.h"

namespace kbuild::gpu::VECTORS {
namespace {

// One vector of an instruction's input slots.
struct Inputs {
  const Warp& warp;
  const Instruction& instruction;
  u32 vector;

  INLINE const Words& operator[](u32 i) const {
    return vectors_of(warp.read(instruction.in[i]))[vector];
  }
  INLINE Integers integer(u32 i) const { return Integers((*this)[i]); }
};

struct Wide {
  Words low, high;
};

// Every input is read before any output is written, which may be the same register.
template <typename Compute>
INLINE void by_vectors(Warp& warp, const Instruction& instruction, Mask lanes, Compute compute) {
  decltype(compute(std::declval<Inputs>())) results[kVectors];
#pragma GCC unroll 4
  for (u32 v = 0; v < kVectors; ++v) results[v] = compute(Inputs{warp, instruction, v});
  Lanes& first = warp.registers[instruction.out[0]];
  if constexpr (std::is_same_v<decltype(results), Wide[kVectors]>) {
    Lanes& second = warp.registers[instruction.out[1]];
    assign(first, lanes, [&](u32 v) { return results[v].low; });
    assign(second, lanes, [&](u32 v) { return results[v].high; });
  } else {
    assign(first, lanes, [&](u32 v) { return results[v]; });
  }
}

// For what GCC's vector types cannot say, a loop over lanes that its vectoriser can.
template <typename T>
struct Column {
  const Lanes &low, &high;

  Column(const Warp& warp, const Slot* slots)
      : low(warp.read(slots[0])), high(warp.read(slots[sizeof(T) / 8])) {}
  INLINE T operator[](u32 lane) const {
    if constexpr (sizeof(T) == 8)
      return bit_cast<T>(u64{high[lane]} << 32 | low[lane]);
    else
      return bit_cast<T>(low[lane]);
  }
};

template <typename A, typename B, typename C, u32 kCount, typename Compute>
INLINE void by_lanes(Warp& warp, const Instruction& instruction, Mask lanes, Compute compute) {
  const Column<A> a(warp, instruction.in);
  const Column<B> b(warp, instruction.in + (kCount > 1) * sizeof(A) / 4);
  const Column<C> c(warp, instruction.in + (kCount > 2) * (sizeof(A) + sizeof(B)) / 4);
  using Result = decltype(compute(A(), B(), C()));
  Lanes low, high;
  FOR_LANES (lane) {
    const auto bits = bit_cast<std::conditional_t<sizeof(Result) == 8, u64, u32>>(
        compute(a[lane], b[lane], c[lane]));
    low[lane] = bits, high[lane] = u64{bits} >> 32;
  }
  write(warp.registers[instruction.out[0]], low, lanes);
  if (sizeof(Result) == 8) write(warp.registers[instruction.out[1]], high, lanes);
}

// Integers

INLINE Wide add_wide(Words a_low, Words a_high, Words b_low, Words b_high) {
  const Words low = a_low + b_low, high = a_high + b_high;
  return {low, carried(high, low, a_low)};
}

INLINE Wide subtract_wide(Words a_low, Words a_high, Words b_low, Words b_high) {
  return {a_low - b_low, a_high - b_high + Words(a_low < b_low)};
}

INLINE Words at_most(Words value, u32 limit) { return value < limit ? value : Words{} + limit; }
INLINE Words shift_left(Words value, Words by) { return by < 32 ? value << (by & 31) : Words{}; }
INLINE Words shift_right(Words value, Words by) { return by < 32 ? value >> (by & 31) : Words{}; }
INLINE Integers shift_right(Integers value, Words by) { return value >> Integers(at_most(by, 31)); }
INLINE Words field_of(Words length) { return ~shift_left(~Words{}, length & 255); }

INLINE Words extend(Words value, Type type) {
  const u32 unused = 32 - std::min(bits_of(type), 32u);
  return is_signed(type) ? Words(Integers(value << unused) >> unused) : value << unused >> unused;
}

INLINE Words between_integers(Inputs x) {
  return extend(extend(x[0], x.instruction.argument_types[0]), x.instruction.type);
}

INLINE Wide widen_integer(Inputs x) {
  const Type from = x.instruction.argument_types[0];
  const Words low = extend(x[0], from);
  return {low, is_signed(from) ? Words(Integers(low) >> 31) : Words{}};
}

INLINE Words permute_bytes(Inputs x) {
  Words result = {};
  for (u32 i = 0; i < 4; ++i) {
    const Words selector = x[2] >> 4 * i;
    const Words byte = ((selector & 4) != 0 ? x[1] : x[0]) >> (selector & 3) * 8 & 255;
    result |= ((selector & 8) != 0 ? (0 - (byte >> 7)) & 255 : byte) << 8 * i;
  }
  return result;
}

// The rows of each truth table, as whole words.
constexpr auto kTruthTables = [] {
  std::array<std::array<u32, 8>, 256> tables = {};
  for (u32 table = 0; table < 256; ++table) {
    for (u32 row = 0; row < 8; ++row) tables[table][row] = has(table, row) ? ~0u : 0;
  }
  return tables;
}();

INLINE Words look_up(Inputs x) {
  if (x.instruction.mode == 0xEA) return (x[0] & x[1]) | x[2];  // how weights are unpacked
  const u32* rows = kTruthTables[x.instruction.mode].data();
  return by_rows([rows](u32 row) { return Words{} + rows[row]; }, x[0], x[1], x[2]);
}

INLINE Words dot_product(Inputs x) {
  const auto byte = [&](u32 k, u32 i) {
    return extend(x[k] >> 8 * i,
                  is_signed(x.instruction.argument_types[k]) ? Type::kS8 : Type::kU8);
  };
  return x[2] + byte(0, 0) * byte(1, 0) + byte(0, 1) * byte(1, 1) + byte(0, 2) * byte(1, 2) +
         byte(0, 3) * byte(1, 3);
}

// A double's quotient of two such integers is never rounded up to the next whole number.
template <typename T>
INLINE u32 quotient(T a, T b) {
  return b ? u32(i64(double(a) / double(b ? b : 1))) : ~0u;
}

// Floats

template <bool kFlushes>
INLINE Floats single(Words bits) {
  return Floats(kFlushes ? ((bits & 0x7F800000) == 0 ? bits & 0x80000000 : bits) : bits);
}

INLINE Floats fused(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__FMA__)
  return _mm256_fmadd_ps(a, b, c);
#else
  for (u32 i = 0; i < kWidth; ++i) a[i] = std::fma(a[i], b[i], c[i]);
  return a;
#endif
}

// Of two zeros the negative is the less, and a NaN loses.
INLINE Floats extreme(Floats a, Floats b, bool least) {
  const Floats either = Floats(least ? Words(a) | Words(b) : Words(a) & Words(b));
  return a == b ? either : (least ? a < b : a > b) | (b != b) ? a : b;
}

template <typename Compute>
INLINE Floats in_doubles(Floats values, Compute compute) {
  float each[kWidth];
  std::memcpy(each, &values, sizeof each);
  for (float& value : each) value = compute(value);
  std::memcpy(&values, each, sizeof each);
  return values;
}

template <bool kFlushes, typename Compute>
INLINE Words of_singles(Inputs x, Compute compute) {
  const auto argument = [&](u32 i) { return single<kFlushes>(x[i]); };
  return Words(single<kFlushes>(canonical(compute(argument))));
}

// An inexact sum is made odd, so that rounding it again to 16 bits cannot take it for a tie.
INLINE Floats sum_to_odd(Floats a, Floats b) {
#ifdef __AVX512F__
  const Floats down = _mm512_maskz_add_round_ps(0xFFFF, a, b,
                                                _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC),
               up = _mm512_maskz_add_round_ps(0xFFFF, a, b,
                                              _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
  return (Words(down) & 1) != 0 ? down : up;
#else
  const Floats sum = a + b, part = sum - a, error = (a - (sum - part)) + (b - part);
  const Words bits = Words(sum), toward_zero = bits - ((bits ^ Words(error)) >> 31);
  return (error < 0) | (error > 0) ? Floats(toward_zero | 1) : sum;
#endif
}

template <typename Compute>
INLINE Words of_halves(Inputs x, Compute compute) {
  const auto part = [&](u32 which) {
    return compute([&](u32 i) { return from_packed_halves(x[i], which); });
  };
  return to_packed_halves(part(0), part(1));
}

template <typename Compute>
INLINE Words of_bfloats(Inputs x, Compute compute) {
  const auto half = [&](u32 shift) {
    return to_bfloat(compute([&](u32 i) { return from_bfloat(x[i] >> shift); }));
  };
  return half(0) | half(16) << 16;
}

INLINE Wide both_halves(Words pairs) {
  Floats lower, upper;
  from_halves(pairs, lower, upper);
  if (has_nan(lower, upper)) return {canonical(lower), canonical(upper)};
  return {Words(lower), Words(upper)};
}

// The product of two bf16 may be too large or too small for an f32.
void fuse_bfloats(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Mask exotic = mask_where([&](u32 v) {
    const Inputs x{warp, instruction, v};
    const auto is_exotic = [&](u32 shift) {
      const Words a = x[0] >> shift & 0x7FFF, b = x[1] >> shift & 0x7FFF,
                  exponents = (a >> 7) + (b >> 7);
      return (a != 0) & (b != 0) & (a < 0x7F80) & (b < 0x7F80) & (exponents - 144 > 230);
    };
    return is_exotic(0) | is_exotic(16);
  });
  if (exotic & lanes) run_formula(warp, instruction, exotic & lanes);
  by_vectors(warp, instruction, lanes & ~exotic, [](Inputs x) {
    return of_bfloats(x, [](auto f) { return sum_to_odd(f(0) * f(1), f(2)); });
  });
}

INLINE Integers truncate_to_integer(Floats value) {
  const Floats safe = (value < 0x1p31f) & (value > -0x1p31f) ? value : Floats{};
  const Integers whole = __builtin_convertvector(safe, Integers);
  return value >= 0x1p31f    ? Integers{} + INT32_MAX
         : value <= -0x1p31f ? Integers{} + INT32_MIN
                             : whole;
}

// Predicates

Mask predicate(const Warp& warp, const Instruction& instruction, u32 input, u32 argument) {
  return warp.read(instruction.in[input])[0] ^
         (has(instruction.negated_arguments, argument) ? kAllLanes : 0);
}

void logic_of_predicates(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Mask a = predicate(warp, instruction, 0, 0),
             b = instruction.inputs > 1 ? predicate(warp, instruction, 1, 1) : 0;
  warp.set_predicate(instruction.out[0], by_truth_table(instruction.mode, a, b, 0u), lanes);
}

INLINE void set_outcome(Warp& warp, const Instruction& instruction, Mask lanes, Mask less,
                        Mask equal, Mask greater) {
  const u32 mode = instruction.mode;
  const auto where = [mode](u32 outcome, Mask mask) { return mode & outcome ? mask : 0; };
  const Mask holds = where(kLess, less) | where(kEqual, equal) | where(kGreater, greater) |
                     where(kUnordered, ~(less | equal | greater));
  if (mode < kAndPredicate && instruction.outputs == 1)
    return warp.set_predicate(instruction.out[0], holds, lanes);
  const Mask other =
      mode < kAndPredicate ? 0 : predicate(warp, instruction, instruction.inputs - 1, 2);
  warp.set_predicate(instruction.out[0], join_predicate(mode, holds, other), lanes);
  if (instruction.outputs > 1)
    warp.set_predicate(instruction.out[1], join_predicate(mode, ~holds, other), lanes);
}

template <typename Vector, u32 kShift = 0, bool kFlushes = false>
void compare(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Words *first = vectors_of(warp.read(instruction.in[0])),
              *second = vectors_of(warp.read(instruction.in[1]));
  const auto a = [&](u32 v) { return Vector(single<kFlushes>(first[v] << kShift)); };
  const auto b = [&](u32 v) { return Vector(single<kFlushes>(second[v] << kShift)); };
  const Mask less = mask_where([&](u32 v) { return a(v) < b(v); }),
             equal = mask_where([&](u32 v) { return a(v) == b(v); });
  set_outcome(warp, instruction, lanes, less, equal,
              std::is_same_v<decltype(a(0)[0] + 0), float>
                  ? mask_where([&](u32 v) { return a(v) > b(v); })
                  : ~(less | equal));
}

// The commonest: one predicate from two 32-bit integers.
template <typename Vector, u32 kOutcomes>
void compare_plainly(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes &a = warp.read(instruction.in[0]), &b = warp.read(instruction.in[1]);
  const Mask holds = mask_where([&](u32 v) {
    const Vector x = Vector(vectors_of(a)[v]), y = Vector(vectors_of(b)[v]);
    return kOutcomes == kLess ? x < y : kOutcomes == kEqual ? x == y : x > y;
  });
  warp.set_predicate(instruction.out[0], instruction.mode == kOutcomes ? holds : ~holds, lanes);
}

template <typename High>
void compare_wide(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto x = [&](u32 v) { return Inputs{warp, instruction, v}; };
  const Mask level = mask_where([&](u32 v) { return x(v)[1] == x(v)[3]; });
  const Mask less = mask_where([&](u32 v) { return High(x(v)[1]) < High(x(v)[3]); }) |
                    (level & mask_where([&](u32 v) { return x(v)[0] < x(v)[2]; }));
  const Mask equal = level & mask_where([&](u32 v) { return x(v)[0] == x(v)[2]; });
  set_outcome(warp, instruction, lanes, less, equal, ~(less | equal));
}

void select(Warp& warp, const Instruction& instruction, Mask lanes) {
  const u32 count = instruction.outputs;
  const Mask first = predicate(warp, instruction, 2 * count, 2);
  for (u32 i = 0; i < count; ++i) {
    const Words *a = vectors_of(warp.read(instruction.in[i])),
                *b = vectors_of(warp.read(instruction.in[count + i]));
    assign(warp.registers[instruction.out[i]], lanes,
           [&](u32 v) { return blend(first, v, a[v], b[v]); });
  }
}

#define HANDLER(...) [](Warp& warp, const Instruction& instruction, Mask lanes) { __VA_ARGS__; }
#define VECTOR(...) \
  HANDLER(by_vectors(warp, instruction, lanes, [](Inputs x) { return __VA_ARGS__; }))
#define LANES(A, B, C, count, ...)  \
  HANDLER(by_lanes<A, B, C, count>( \
      warp, instruction, lanes,     \
      [](A a, [[maybe_unused]] B b, [[maybe_unused]] C c) { return __VA_ARGS__; }))
#define SINGLES(name, ...)                                                           \
  {name ".f32", VECTOR(of_singles<false>(x, [](auto f) { return __VA_ARGS__; }))}, { \
    name ".ftz.f32", VECTOR(of_singles<true>(x, [](auto f) { return __VA_ARGS__; })) \
  }
#define HALVES(name, ...)                                                    \
  {name ".f16", VECTOR(of_halves(x, [](auto f) { return __VA_ARGS__; }))}, { \
    name ".bf16", VECTOR(of_bfloats(x, [](auto f) { return __VA_ARGS__; }))  \
  }

// Where the sign does not matter, a key has only the width, and 32 also stands for 16.
const struct {
  std::string_view key;
  Handler handler;
} kHandlers[] = {
    {"add.32", VECTOR(x[0] + x[1])},
    {"sub.32", VECTOR(x[0] - x[1])},
    {"neg.32", VECTOR(0 - x[0])},
    {"mul.lo.32", VECTOR(x[0] * x[1])},
    {"mad.lo.32", VECTOR(x[0] * x[1] + x[2])},
    {"and.32", VECTOR(x[0] & x[1])},
    {"or.32", VECTOR(x[0] | x[1])},
    {"xor.32", VECTOR(x[0] ^ x[1])},
    {"not.32", VECTOR(~x[0])},
    {"shl.32", VECTOR(shift_left(x[0], x[1]))},
    {"lop3.b32", VECTOR(look_up(x))},
    {"shr.u32", VECTOR(shift_right(x[0], x[1]))},
    {"shr.s32", VECTOR(shift_right(x.integer(0), x[1]))},
    {"shr.u16", VECTOR(shift_right(x[0] & 0xFFFF, x[1]))},
    {"shr.s16", VECTOR(shift_right(Integers(x[0] << 16) >> 16, x[1]))},
    {"min.u32", VECTOR(x[0] < x[1] ? x[0] : x[1])},
    {"max.u32", VECTOR(x[0] > x[1] ? x[0] : x[1])},
    {"min.s32", VECTOR(x.integer(0) < x.integer(1) ? x[0] : x[1])},
    {"max.s32", VECTOR(x.integer(0) > x.integer(1) ? x[0] : x[1])},
    {"abs.s32", VECTOR(x.integer(0) < 0 ? 0 - x[0] : x[0])},
    {"bfe.u32", VECTOR(shift_right(x[0], x[1] & 255) & field_of(x[2]))},
    {"bfi.b32", VECTOR(x[1] ^ ((x[1] ^ shift_left(x[0], x[2] & 255)) &
                               shift_left(field_of(x[3]), x[2] & 255)))},
    {"shf.l.wrap.b32", VECTOR(x[1] << (x[2] & 31) | shift_right(x[0], 32 - (x[2] & 31)))},
    {"shf.r.wrap.b32", VECTOR(x[0] >> (x[2] & 31) | shift_left(x[1], 32 - (x[2] & 31)))},
    {"prmt.b32", VECTOR(permute_bytes(x))},
    {"dp4a.32", VECTOR(dot_product(x))},
    {"mul.wide.u16", VECTOR((x[0] & 0xFFFF) * (x[1] & 0xFFFF))},
    {"popc.b32", LANES(u32, u32, u32, 1, count_of(a))},
    {"mul.hi.u32", LANES(u32, u32, u32, 2, u32(u64{a} * b >> 32))},
    {"mul.hi.s32", LANES(i32, i32, i32, 2, u32(i64{a} * b >> 32))},
    {"mul.wide.u32", LANES(u32, u32, u32, 2, u64{a} * b)},
    {"mul.wide.s32", LANES(i32, i32, i32, 2, i64{a} * b)},
    {"mad.wide.u32", LANES(u32, u32, u64, 3, u64{a} * b + c)},
    {"mad.wide.s32", LANES(i32, i32, u64, 3, i64{a} * b + c)},
    {"div.u32", LANES(u32, u32, u32, 2, quotient(a, b))},
    {"div.s32", LANES(i32, i32, i32, 2, quotient(a, b))},
    {"rem.u32", LANES(u32, u32, u32, 2, b ? a - quotient(a, b) * b : ~0u)},
    {"rem.s32", LANES(i32, i32, i32, 2, b ? a - quotient(a, b) * b : ~0u)},

    {"add.64", VECTOR(add_wide(x[0], x[1], x[2], x[3]))},
    {"sub.64", VECTOR(subtract_wide(x[0], x[1], x[2], x[3]))},
    {"neg.64", VECTOR(subtract_wide(Words{}, Words{}, x[0], x[1]))},
    {"and.64", VECTOR(Wide{x[0] & x[2], x[1] & x[3]})},
    {"or.64", VECTOR(Wide{x[0] | x[2], x[1] | x[3]})},
    {"xor.64", VECTOR(Wide{x[0] ^ x[2], x[1] ^ x[3]})},
    {"shl.64",
     VECTOR(Wide{shift_left(x[0], x[2]), shift_left(x[1], x[2]) | shift_right(x[0], 32 - x[2]) |
                                             shift_left(x[0], x[2] - 32)})},
    {"shr.u64", VECTOR(Wide{shift_right(x[0], x[2]) | shift_left(x[1], 32 - x[2]) |
                                shift_right(x[1], x[2] - 32),
                            shift_right(x[1], x[2])})},
    {"shr.s64", LANES(i64, u32, u32, 2, a >> std::min(b, 63u))},
    {"mul.lo.64", LANES(u64, u64, u64, 2, a* b)},
    {"mad.lo.64", LANES(u64, u64, u64, 3, a* b + c)},

    SINGLES("add", f(0) + f(1)),
    SINGLES("sub", f(0) - f(1)),
    SINGLES("mul", f(0) * f(1)),
    SINGLES("fma", fused(f(0), f(1), f(2))),
    SINGLES("div", f(0) / f(1)),
    SINGLES("rcp", 1.0f / f(0)),
    SINGLES("sqrt", in_doubles(f(0), [](double x) { return std::sqrt(x); })),
    SINGLES("rsqrt", in_doubles(f(0), [](double x) { return 1 / std::sqrt(x); })),
    SINGLES("ex2", in_doubles(f(0), [](double x) { return std::exp2(x); })),
    SINGLES("lg2", in_doubles(f(0), [](double x) { return std::log2(x); })),
    SINGLES("min", extreme(f(0), f(1), true)),
    SINGLES("max", extreme(f(0), f(1), false)),
    {"neg.f32", VECTOR(x[0] ^ 0x80000000)},
    {"abs.f32", VECTOR(x[0] & 0x7FFFFFFF)},
    HALVES("add", f(0) + f(1)),
    HALVES("sub", f(0) - f(1)),
    HALVES("mul", f(0) * f(1)),
    {"fma.f16", VECTOR(of_halves(x, [](auto f) { return sum_to_odd(f(0) * f(1), f(2)); }))},
    {"fma.bf16", fuse_bfloats},
    {"add.f64", LANES(double, double, double, 2, a + b)},
    {"sub.f64", LANES(double, double, double, 2, a - b)},
    {"mul.f64", LANES(double, double, double, 2, a* b)},
    {"fma.f64", LANES(double, double, double, 3, std::fma(a, b, c))},

    {"cvt.32", VECTOR(between_integers(x))},
    {"cvt.64", VECTOR(widen_integer(x))},
    {"cvt.f32.s32", VECTOR(__builtin_convertvector(x.integer(0), Floats))},
    {"cvt.f32.u32", VECTOR(__builtin_convertvector(x[0], Floats))},
    {"cvt.rzi.s32.f32", VECTOR(truncate_to_integer(Floats(x[0])))},
    {"cvt.f32.f16", VECTOR(canonical(from_half(x[0])))},
    {"cvt.f32.upper.f16", VECTOR(canonical(from_half(x[0] >> 16)))},
    {"cvt.f32.both.f16", VECTOR(both_halves(x[0]))},
    {"cvt.f32.bf16", VECTOR(canonical(from_bfloat(x[0])))},
    {"cvt.f16.f32", VECTOR(to_half(Floats(x[0])))},
    {"cvt.bf16.f32", VECTOR(to_bfloat(Floats(x[0])))},
    {"cvt.f16x2.f32", VECTOR(to_half(Floats(x[0])) << 16 | to_half(Floats(x[1])))},
    {"cvt.bf16x2.f32", VECTOR(to_bfloat(Floats(x[0])) << 16 | to_bfloat(Floats(x[1])))},
    {"join", VECTOR((x[0] & 0xFFFF) | x[1] << 16)},
    {"split", VECTOR(Wide{x[0] & 0xFFFF, x[0] >> 16})},

    {"logic.pred", logic_of_predicates},
    {"selp", select},
    {"setp.1.u32", compare_plainly<Words, kLess>},
    {"setp.1.s32", compare_plainly<Integers, kLess>},
    {"setp.2.u32", compare_plainly<Words, kEqual>},
    {"setp.2.s32", compare_plainly<Words, kEqual>},
    {"setp.4.u32", compare_plainly<Words, kGreater>},
    {"setp.4.s32", compare_plainly<Integers, kGreater>},
    {"setp.u32", compare<Words>},
    {"setp.s32", compare<Integers>},
    {"setp.u16", compare<Words, 16>},
    {"setp.s16", compare<Integers, 16>},
    {"setp.u64", compare_wide<Words>},
    {"setp.s64", compare_wide<Integers>},
    {"setp.f32", compare<Floats>},
    {"setp.ftz.f32", compare<Floats, 0, true>},
};

}  // namespace

Handler find_arithmetic(std::string_view key) {
  for (const auto& entry : kHandlers) {
    if (entry.key == key) return entry.handler;
  }
  return nullptr;
}

void copy(Warp& warp, const Instruction& instruction, Mask lanes) {
  write(warp.registers[instruction.out[0]], warp.read(instruction.in[0]), lanes);
  for (u32 i = 1; __builtin_expect(i < instruction.outputs, false); ++i)
    write(warp.registers[instruction.out[i]], warp.read(instruction.in[i]), lanes);
}

}  // namespace kbuild::gpu::VECTORS
