// The commonest `mma`: 16 rows of f16 or bf16, into f32. It follows the rule of scalar/products.h,
// and leaves a and c in the lanes that hold them.
//
// Four lanes, a quad, share a row of a and of c. For eight columns of a, lane i of a quad has the
// pair 2i and 2i + 1, in one slot for the upper eight rows and in the next for the lower. It has
// the same columns of c, in a slot each. Of b, a quad has a column.
#include <limits>

#include "scalar/products.h"
#include "vector/cutting.h"

namespace kbuild::gpu::VECTORS {
namespace {

// Exponents lie where a bf16 has its own, two in a word, so that the sum of a's and b's is the
// upper half of a power of two. That of zero keeps every product with it below the lowest top.
constexpr i16 kOne = 1 << 7, kOfNothing = -128 * kOne, kLowestTop = (127 - 88) * kOne;
constexpr u32 kWidestFactor = 40, kLowestAddend = 127 - 80, kHighestAddend = 127 + 100;

// The range of some numbers' sizes, without the zeros.
template <typename Element>
struct Range {
  using Vector [[gnu::vector_size(sizeof(Words))]] = Element;
  static constexpr Element kSizeBits = std::numeric_limits<Element>::max();

  Vector most = {}, below_least = Vector{} + kSizeBits;

  INLINE void add(Words bits) {
    const Vector sizes = Vector(bits) & kSizeBits, below = (sizes - 1) & kSizeBits;
    most = largest(most, sizes), below_least = below < below_least ? below : below_least;
  }

  INLINE bool is_within(Element first, Element end) const {
    const Vector outside =
        (Element(end - 1) - most) | (first ? below_least - Element(first - 1) : Vector{});
    return !signs_of(
        Integers(Words(outside) | (sizeof(Element) == 2 ? Words(outside) << 16 : Words{})));
  }
};

struct Pairs {
  Words values[2];  // as f32
  Words exponents;
};

template <Type kType, i16 kAddedBias>
INLINE Pairs unpacked(Words pairs) {
  constexpr bool kHalf = kType == Type::kF16;
  const Shorts sizes = Shorts(pairs) & 0x7FFF;
  const Shorts biased = kHalf ? largest(sizes >> 10 << 7, Shorts{} + kOne) : sizes & 0x7F80;
  constexpr i16 kToAdd = (kAddedBias - (kHalf ? 15 : 127)) * kOne;
  return {{kHalf ? Words(from_half(pairs)) : pairs << 16,
           kHalf ? Words(from_half(pairs >> 16)) : pairs & 0xFFFF0000},
          Words(sizes == 0 ? Shorts{} + kOfNothing : biased + kToAdd)};
}

// Eight rows of b. Each pair of rows has the even columns in one quad and the odd ones in the next.
struct Rows {
  Lanes values[2], exponents;
};

template <Type kType>
INLINE void read_rows(const Lanes& slot, Rows& rows) {
  Lanes sources, pairs;
  assign(sources, kAllLanes, [](u32 v) {
    const Words lane = lane_numbers(v), column = lane % 4 * 2 + lane / 4 % 2;
    return 4 * column + lane / 8;
  });
  gather(slot.at, sources, pairs);
  for (u32 v = 0; v < kVectors; ++v) {
    const Pairs some = unpacked<kType, 127>(vectors_of(pairs)[v]);
    for (u32 which = 0; which < 2; ++which) vectors_of(rows.values[which])[v] = some.values[which];
    vectors_of(rows.exponents)[v] = some.exponents;
  }
}

// A slot's vectors that go side by side, as far as the registers last: each sum is a long chain.
constexpr u32 kTogether = kWidth == 16 ? 2 : 1, kSums = 4 * kTogether;

#define FOR_ALL(i, count) _Pragma("GCC unroll 8") for (u32 i = 0; i < count; ++i)
// Unrolled, these would be sorted into one chain after the other.
#define FOR_PAIRS(pair) _Pragma("GCC unroll 1") for (size_t pair = 0; pair < 4; ++pair)

// Sum i is a vector of slot i % 4, and goes with `a[i / 2]` and the even or the odd columns of b.
template <u32 kEights>
INLINE void add_step(const Pairs (*a)[kSums / 2], const Rows* b, Floats* c, u32 fraction_bits) {
  Shorts tops[kSums];
  FOR_ALL (i, kSums) tops[i] = Shorts{} + kLowestTop;
  FOR_ALL (e, kEights) {
    FOR_PAIRS (pair) {
      FOR_ALL (i, kSums) {
        const Words right = in_every_quad(b[e].exponents.at + 8 * pair + i % 2 * 4);
        tops[i] = largest(tops[i], Shorts(from_quad(a[e][i / 2].exponents, pair)) + Shorts(right));
      }
    }
  }
  Floats scales[kSums];
  Integers sums[kEights][kSums] = {};
  FOR_ALL (i, kSums) {
    const Shorts of_products = largest(tops[i], Shorts(Words(tops[i]) << 16));
    const Words top = Words(largest(of_products, Shorts(Words(c[i]) & 0x7F800000))) & 0x7F800000;
    scales[i] = Floats(((254 + fraction_bits) << 23) - top);
    sums[0][i] = truncated(c[i] * scales[i]);
  }
  FOR_ALL (e, kEights) {
    FOR_PAIRS (pair) {
      FOR_ALL (which, 2) {
        FOR_ALL (i, kSums) {
          const Floats left = Floats(from_quad(a[e][i / 2].values[which], pair)),
                       right = Floats(in_every_quad(b[e].values[which].at + 8 * pair + i % 2 * 4));
          sums[e][i] += truncated(left * right * scales[i]);
        }
      }
    }
  }
  FOR_ALL (i, kSums) {
    const Floats unit = Floats((254u << 23) - Words(scales[i]));
    c[i] = unit * (kEights == 1 ? cut_to_single(sums[0][i])
                                : cut_to_single(sums[0][i], sums[kEights - 1][i]));
  }
}

// The instruction's `mode` is its fraction bits.
template <Type kType, u32 kEights, u32 kEightsOfStep>
void multiply(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (warp.marked_registers) mark_product(warp, instruction, lanes);
  const auto input = [&](u32 i) { return vectors_of(warp.read(instruction.in[i])); };
  Range<i16> factors;
  Range<i32> addends;
  Rows b[kEights];
  FOR_ALL (e, kEights) read_rows<kType>(warp.read(instruction.in[2 * kEights + e]), b[e]);
  FOR_ALL (v, kVectors) {
    FOR_ALL (i, 3 * kEights) factors.add(input(i)[v]);
    FOR_ALL (i, 4) addends.add(input(3 * kEights + i)[v]);
  }
  const bool ordinary = kType == Type::kF16 ? factors.is_within(0, 0x7C00)
                                            : factors.is_within((127 - kWidestFactor) * kOne,
                                                                (127 + kWidestFactor) * kOne);
  if (!ordinary || !addends.is_within(kLowestAddend << 23, kHighestAddend << 23))
    return multiply_any(warp, instruction, lanes);

#pragma GCC unroll 1
  for (u32 v = 0; v < kVectors; v += kTogether) {
    Pairs a[kEights][kSums / 2];
    Floats c[kSums];
    FOR_ALL (i, kEights * kSums / 2) {
      const u32 e = i / (kSums / 2), own = i % (kSums / 2);
      a[e][own] = unpacked<kType, 0>(input(2 * e + own % 2)[v + own / 2]);
    }
    FOR_ALL (i, kSums) c[i] = Floats(input(3 * kEights + i % 4)[v + i / 4]);
    FOR_ALL (step, kEights / kEightsOfStep)
      add_step<kEightsOfStep>(a + step, b + step, c, instruction.mode);
    FOR_ALL (i, kSums) {
      Words& to = vectors_of(warp.registers[instruction.out[i % 4]])[v + i / 4];
      to = lanes == kAllLanes ? Words(c[i]) : blend(lanes, v + i / 4, Words(c[i]), to);
    }
  }
}

template <Type kType>
Handler handler_for(const Product& product) {
  if (product.a.columns == 8) return multiply<kType, 1, 1>;
  return product.step == 8 ? multiply<kType, 2, 1> : multiply<kType, 2, 2>;
}

}  // namespace

Handler find_half_product(const Product& product) {
  const Type type = product.a.type;
  if (product.a.of_wmma || product.sparse || product.a.rows != 16 || product.a.columns < 8 ||
      product.a.columns > 16 || product.b.type != type || product.c.type != Type::kF32 ||
      product.d.type != Type::kF32)
    return nullptr;
  return type == Type::kF16    ? handler_for<Type::kF16>(product)
         : type == Type::kBf16 ? handler_for<Type::kBf16>(product)
                               : nullptr;
}

}  // namespace kbuild::gpu::VECTORS
