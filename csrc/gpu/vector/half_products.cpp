// The commonest `mma`: 16 rows of f16 or bf16, into f32. It follows the rule of scalar/products.h.
//
// Four lanes, a quad, share a row of a and of c. For eight columns of a, lane i of a quad has the
// pair 2i and 2i + 1, in one slot for the upper eight rows and in the next for the lower. It has
// the same columns of c, in a slot each. Of b, a quad has a column.
//
// Here a and c are transposed, so that a vector has a column and meets one element of b at a time.
#include <limits>

#include "scalar/products.h"
#include "vector/cutting.h"

namespace kbuild::gpu::VECTORS {
namespace {

// Exponents lie where a bf16 has its own, two in a word, so that the sum of a's and b's is the
// upper half of a power of two. That of zero keeps every product with it below the lowest top.
constexpr i16 kOne = 1 << 7, kOfNothing = -128 * kOne, kLowestTop = (127 - 88) * kOne;
constexpr u32 kWidestFactor = 40, kLowestAddend = 127 - 80, kHighestAddend = 127 + 100;

#define FOR_ALL(i, count) _Pragma("GCC unroll 8") for (u32 i = 0; i < count; ++i)
// Unrolled, these would be sorted into one chain after the other.
#define FOR_PAIRS(pair) _Pragma("GCC unroll 1") for (size_t pair = 0; pair < 4; ++pair)

// The range of some numbers' sizes, without the zeros.
template <typename Element>
struct Range {
  using Vector [[gnu::vector_size(sizeof(Words))]] = Element;
  static constexpr Element kSizeBits = std::numeric_limits<Element>::max();

  Vector most = {}, below_least = Vector{} + kSizeBits;

  INLINE void add(const Warp& warp, const Slot* slots, u32 count) {
#pragma GCC unroll 1
    for (u32 i = 0; i < count; ++i) {
      FOR_ALL (v, kVectors) {
        const Vector sizes = Vector(vectors_of(warp.read(slots[i]))[v]) & kSizeBits,
                     below = (sizes - 1) & kSizeBits;
        most = largest(most, sizes), below_least = below < below_least ? below : below_least;
      }
    }
  }

  INLINE bool is_within(Element first, Element end) const {
    const Vector outside =
        (Element(end - 1) - most) | (first ? below_least - Element(first - 1) : Vector{});
    return !signs_of(
        Integers(Words(outside) | (sizeof(Element) == 2 ? Words(outside) << 16 : Words{})));
  }
};

template <Type kType, i16 kAddedBias>
INLINE Words exponents_of_pairs(Words pairs) {
  constexpr bool kHalf = kType == Type::kF16;
  const Shorts sizes = Shorts(pairs) & 0x7FFF;
  const Shorts biased = kHalf ? largest(sizes >> 10 << 7, Shorts{} + kOne) : sizes & 0x7F80;
  constexpr i16 kToAdd = (kAddedBias - (kHalf ? 15 : 127)) * kOne;
  return Words(sizes == 0 ? Shorts{} + kOfNothing : biased + kToAdd);
}

// Two columns of a.
struct Pair {
  Floats values[2];
  Words exponents;

  template <Type kType>
  INLINE void read(Words pairs) {
    if (kType == Type::kF16) {
      from_halves(pairs, values[0], values[1]);
    } else {
      values[0] = from_bfloat(pairs), values[1] = Floats(pairs & 0xFFFF0000);
    }
    exponents = exponents_of_pairs<kType, 0>(pairs);
  }
};

// Eight rows of b, by columns.
struct Rows {
  alignas(Lanes) float values[8][8];
  Lanes exponents;

  template <Type kType>
  INLINE void read(const Lanes& slot) {
    FOR_ALL (i, 2 * kVectors) {
      const Words& pairs = vectors_of(slot)[i / 2];
      reinterpret_cast<Floats*>(values)[i] = kType == Type::kF16
                                                 ? from_packed_halves(pairs, i % 2)
                                                 : from_bfloat(widened(pairs, i % 2));
    }
    assign(exponents, kAllLanes,
           [&](u32 v) { return exponents_of_pairs<kType, 127>(vectors_of(slot)[v]); });
  }
};

// Afterwards vector i has word i of every quad. Doing it again undoes it.
INLINE void transpose_quads(Words (&four)[4]) {
  const Words a = from_quads<0, 1>(four[0], four[1]), b = from_quads<0, 1>(four[2], four[3]),
              c = from_quads<2, 3>(four[0], four[1]), d = from_quads<2, 3>(four[2], four[3]);
  four[0] = from_quads<0, 2>(a, b), four[1] = from_quads<1, 3>(a, b);
  four[2] = from_quads<0, 2>(c, d), four[3] = from_quads<1, 3>(c, d);
}

// All of c's columns go side by side, since each sum is a long chain.
template <u32 kEights>
INLINE void add_step(const Pair (*a)[4], const Rows* b, Floats (&c)[8], u32 fraction_bits) {
  Shorts tops[8];
  FOR_ALL (i, 8) tops[i] = Shorts{} + kLowestTop;
  FOR_ALL (e, kEights) {
    FOR_PAIRS (pair) {
      FOR_ALL (i, 8) {
        const Words right = Words{} + b[e].exponents.at[4 * i + pair];
        tops[i] = largest(tops[i], Shorts(a[e][pair].exponents) + Shorts(right));
      }
    }
  }
  Floats scales[8];
  Integers sums[kEights][8] = {};
  FOR_ALL (i, 8) {
    const Shorts of_products = largest(tops[i], Shorts(Words(tops[i]) << 16));
    const Words top = Words(largest(of_products, Shorts(Words(c[i]) & 0x7F800000))) & 0x7F800000;
    scales[i] = Floats(((254 + fraction_bits) << 23) - top);
    sums[0][i] = truncated(c[i] * scales[i]);
  }
  FOR_ALL (e, kEights) {
    FOR_PAIRS (pair) {
      FOR_ALL (which, 2) {
        const Floats left = a[e][pair].values[which];
        FOR_ALL (i, 8) sums[e][i] += truncated(left * b[e].values[i][2 * pair + which] * scales[i]);
      }
    }
  }
  FOR_ALL (i, 8) {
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
  factors.add(warp, instruction.in, 3 * kEights);
  addends.add(warp, instruction.in + 3 * kEights, 4);
  const bool ordinary = kType == Type::kF16 ? factors.is_within(0, 0x7C00)
                                            : factors.is_within((127 - kWidestFactor) * kOne,
                                                                (127 + kWidestFactor) * kOne);
  if (!ordinary || !addends.is_within(kLowestAddend << 23, kHighestAddend << 23))
    return multiply_any(warp, instruction, lanes);

  Rows b[kEights];
  FOR_ALL (e, kEights) b[e].template read<kType>(warp.read(instruction.in[2 * kEights + e]));
  Lanes results[4];
  // Four vectors at a time, of the upper rows' slot and then the lower rows'.
#pragma GCC unroll 1
  for (u32 first = 0; first < 2 * kVectors; first += 4) {
    const auto half = [&](u32 i) { return (first + i) / kVectors; };
    const auto part = [&](u32 i) { return (first + i) % kVectors; };
    Words four[4];
    Pair a[kEights][4];
    FOR_ALL (e, kEights) {
      FOR_ALL (i, 4) four[i] = input(2 * e + half(i))[part(i)];
      transpose_quads(four);
      FOR_ALL (i, 4) a[e][i].template read<kType>(four[i]);
    }
    Floats c[8];
    FOR_ALL (odd, 2) {
      FOR_ALL (i, 4) four[i] = input(3 * kEights + 2 * half(i) + odd)[part(i)];
      transpose_quads(four);
      FOR_ALL (i, 4) c[2 * i + odd] = Floats(four[i]);
    }
    FOR_ALL (step, kEights / kEightsOfStep)
      add_step<kEightsOfStep>(a + step, b + step, c, instruction.mode);
    FOR_ALL (odd, 2) {
      FOR_ALL (i, 4) four[i] = Words(c[2 * i + odd]);
      transpose_quads(four);
      FOR_ALL (i, 4) vectors_of(results[2 * half(i) + odd])[part(i)] = four[i];
    }
  }
  FOR_ALL (i, 4) write(warp.registers[instruction.out[i]], results[i], lanes);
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
