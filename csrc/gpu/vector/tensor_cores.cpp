// The rule of scalar/products.h, for a column's rows at once. Where no exponent is extreme, every
// product and every scaled term is exact in an f32.
#include "scalar/formats.h"
#include "scalar/products.h"
#include "vector/cutting.h"

namespace kbuild::gpu::VECTORS {
namespace {

constexpr u32 kLargestOfFloats = 512, kLargestOfBytes = 1024;
constexpr i32 kLargestFactor = 50, kLargestAddend = 100;  // as exponents
constexpr i32 kOfZero = -1000;

INLINE Floats element_of(Words words, Type type, u32 index) {
  switch (type) {
    case Type::kF16: return from_half(words >> 16 * index);
    case Type::kBf16: return from_bfloat(words >> 16 * index);
    case Type::kTf32: return Floats(words & 0xFFFFE000);
    case Type::kE5m2: return from_half(words >> 8 * index << 8);
    case Type::kE4m3: {
      const Words byte = words >> 8 * index;
      const Floats value = from_half((byte & 0x80) << 8 | (byte & 0x7F) << 7) * 256.0f;
      return (byte & 0x7F) == 0x7F ? Floats{} + NAN : value;
    }
    case Type::kS8: return Floats(Integers(words << (24 - 8 * index)) >> 24);  // stay integers
    case Type::kU8: return Floats(words >> 8 * index & 0xFF);
    default: return Floats(words);
  }
}

// In the usual layouts, lane 4 * row + i of two slots has the upper and the lower half of column i.
constexpr u32 kQuad = 4, kTall = 16;
using Columns = u32[kQuad][kTall];

INLINE void into_columns(const Lanes& upper, const Lanes& lower, Columns& columns) {
  const Lanes both[] = {upper, lower};
#pragma GCC unroll 1
  for (u32 row = 0; row < kTall; ++row) {
    for (u32 i = 0; i < kQuad; ++i)
      columns[i][row] = reinterpret_cast<const u32*>(both)[kQuad * row + i];
  }
}

bool is_usual_accumulator(const Fragment& fragment) {
  return fragment.role == Fragment::kAccumulator && fragment.rows == kTall &&
         fragment.per_slot() == 1;
}

// Of an accumulator's four slots for eight columns, the first two are the upper half.
constexpr u32 first_column_of(u32 slot) { return slot / 4 * 8 + slot % 2; }

void unpack(const Warp& warp, const Fragment& fragment, const Slot* slots, u32* matrix) {
  const Type type = fragment.type;
  const u32 count = fragment.per_slot();
  alignas(64) Columns columns;
  if (is_usual_accumulator(fragment)) {
    for (u32 slot = 0; slot < fragment.slots; slot += slot % 2 ? 3 : 1) {
      into_columns(warp.read(slots[slot]), warp.read(slots[slot + 2]), columns);
      for (u32 i = 0; i < kQuad; ++i)
        std::memcpy(matrix + (first_column_of(slot) + 2 * i) * kTall, columns[i],
                    sizeof columns[i]);
    }
    return;
  }
  if (!fragment.of_wmma && fragment.role == Fragment::kA && fragment.rows == kTall) {
    auto* to = reinterpret_cast<Floats*>(matrix);
    for (u32 slot = 0; slot < fragment.slots; slot += 2) {
      into_columns(warp.read(slots[slot]), warp.read(slots[slot + 1]), columns);
      for (const auto& column : columns) {
        for (u32 index = 0; index < count; ++index) {
          for (u32 v = 0; v < kTall / kWidth; ++v)
            *to++ = element_of(reinterpret_cast<const Words*>(column)[v], type, index);
        }
      }
    }
    return;
  }
  if (fragment.rows < fragment.height) std::fill_n(matrix, fragment.height * fragment.columns, 0);
  const auto elements = [&](u32 slot, u32 index) {
    Lanes values;
    assign(values, kAllLanes,
           [&](u32 v) { return element_of(vectors_of(warp.read(slots[slot]))[v], type, index); });
    return values;
  };
  const u16* positions = fragment.positions.data();
  for (u32 slot = 0; slot < fragment.slots; ++slot) {
    if (!fragment.of_wmma && fragment.role == Fragment::kB &&
        count == 2) {  // a quad has eight of a column
      const Lanes even = elements(slot, 0), odd = elements(slot, 1);
      u32 pairs[2 * kLanes];
      FOR_LANES (lane) pairs[2 * lane] = even[lane], pairs[2 * lane + 1] = odd[lane];
      for (u32 column = 0; column < 8; ++column)
        std::memcpy(matrix + column * fragment.height + 8 * slot, pairs + 8 * column, 32);
      continue;
    }
    for (u32 index = 0; index < count; ++index, positions += kLanes) {
      const Lanes values = elements(slot, index);
#pragma GCC unroll 8
      for (u32 lane = 0; lane < kLanes; ++lane) matrix[positions[lane]] = values[lane];
    }
  }
}

// The largest and smallest exponents of finite numbers that are not zero.
struct Survey {
  Integers most = {}, least = {}, not_finite = {};

  // Gives their exponents.
  INLINE Integers add(Floats values) {
    const Integers exponents = exponents_of(values), is_zero = values == 0,
                   is_special = exponents == 128;
    const Integers counted = is_zero | is_special ? Integers{} : exponents;
    most = largest(most, counted), least = counted < least ? counted : least,
    not_finite |= is_special;
    return exponents;
  }

  INLINE bool exceeds(i32 exponent) const { return signs_of(largest(most, -least) > exponent); }
};

void pack(Warp& warp, const Fragment& fragment, const Slot* slots, Mask lanes, const u32* matrix) {
  if (is_usual_accumulator(fragment)) {
    for (u32 slot = 0; slot < fragment.slots; slot += slot % 2 ? 3 : 1) {
      const u32* first = matrix + first_column_of(slot) * kTall;
      Lanes both[2];
#pragma GCC unroll 1
      for (u32 row = 0; row < kTall; ++row) {
        for (u32 i = 0; i < kQuad; ++i)
          reinterpret_cast<u32*>(both)[kQuad * row + i] = first[2 * i * kTall + row];
      }
      write(warp.registers[slots[slot]], both[0], lanes);
      write(warp.registers[slots[slot + 2]], both[1], lanes);
    }
    return;
  }
  const auto element = [&](u32 index) {
    Lanes values;
    const u16* positions = &fragment.positions[index * kLanes];
#pragma GCC unroll 8
    for (u32 lane = 0; lane < kLanes; ++lane) values[lane] = matrix[positions[lane]];
    return values;
  };
  for (u32 slot = 0; slot < fragment.slots; ++slot) {
    if (fragment.type != Type::kF16) {
      write(warp.registers[slots[slot]], element(slot), lanes);
      continue;
    }
    const Lanes low = element(2 * slot), high = element(2 * slot + 1);
    assign(warp.registers[slots[slot]], lanes, [&](u32 v) {
      return to_half(Floats(vectors_of(low)[v])) | to_half(Floats(vectors_of(high)[v])) << 16;
    });
  }
}

struct Factor {
  alignas(64) u32 values[kLargestOfFloats];
  alignas(64) i32 exponents[kLargestOfFloats];

  INLINE void find_exponents(const Fragment& fragment, Survey& survey) {
    const Integers smallest = Integers{} + smallest_exponent(fragment.type);
    for (u32 at = 0; at < fragment.height * fragment.columns; at += kWidth) {
      const Floats some = *reinterpret_cast<const Floats*>(values + at);
      const Integers own = largest(survey.add(some), smallest);
      *reinterpret_cast<Integers*>(exponents + at) = some == 0 ? Integers{} + kOfZero : own;
    }
  }
};

template <u32 kStep>
INLINE void multiply_floats(const Product& product, const Factor& a, const Factor& b, u32* c,
                            bool all_finite) {
  const u32 height = product.a.height, depth = product.a.columns;
  const i32 fraction_bits = product.fraction_bits;
  for (u32 k = 0; k < depth; k += kStep) {
    for (u32 row = 0; row < product.a.rows; row += kWidth) {
      Floats left[kStep];
      Integers exponents[kStep];
      for (u32 i = 0; i < kStep; ++i) {
        left[i] = *reinterpret_cast<const Floats*>(a.values + (k + i) * height + row);
        exponents[i] = *reinterpret_cast<const Integers*>(a.exponents + (k + i) * height + row);
      }
      for (u32 column = 0; column < product.b.columns; ++column) {
        const u32 at = column * product.b.height + k;
        const auto term = [&](u32 i) { return left[i] * bit_cast<float>(b.values[at + i]); };
        Floats& sum = *reinterpret_cast<Floats*>(c + column * height + row);
        Integers top = largest(exponents_of(sum), Integers{} - kLargestAddend);
#pragma GCC unroll 16
        for (u32 i = 0; i < kStep; ++i) top = largest(top, exponents[i] + b.exponents[at + i]);
        const Floats scale = power_of_two(fraction_bits - top);
        Words parts[2] = {Words(truncated(sum * scale)), {}};
#pragma GCC unroll 16
        for (u32 i = 0; i < kStep; ++i) parts[i % 2] += Words(truncated(term(i) * scale));
        Floats result = cut_to_single(Integers(parts[0]), Integers(parts[1])) *
                        power_of_two(top - fraction_bits);
        if (!all_finite) {
          Floats plain = sum;
          for (u32 i = 0; i < kStep; ++i) plain += term(i);
          result = plain - plain == 0 ? result : Floats(canonical(plain));
        }
        sum = product.d.type == Type::kF16 ? from_half(to_half(result)) : result;
      }
    }
  }
}

void multiply_bytes(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Product& product = instruction.details<Product>();
  alignas(64) u32 a[kLargestOfBytes], b[kLargestOfBytes], c[kLargestOfFloats];

  unpack(warp, product.a, instruction.in, a);
  unpack(warp, product.b, instruction.in + product.a.slots, b);
  unpack(warp, product.c, instruction.in + product.a.slots + product.b.slots, c);
  for (u32 column = 0; column < product.b.columns; ++column) {
    for (u32 row = 0; row < product.a.rows; row += kWidth) {
      Words sum = {};
      for (u32 k = 0; k < product.a.columns; ++k)
        sum += *reinterpret_cast<const Words*>(a + k * product.a.height + row) *
               b[column * product.b.height + k];
      *reinterpret_cast<Words*>(c + column * product.a.height + row) += sum;
    }
  }
  pack(warp, product.d, instruction.out, lanes, c);
}

}  // namespace

void multiply_any(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Product& product = instruction.details<Product>();
  const u32 bits = bits_of(product.a.type);
  if (product.sparse || bits < 8 || bits > 32 || instruction.is(kStaysFinite))
    return multiply_by_elements(warp, instruction, lanes);
  if (!is_float(product.a.type)) return multiply_bytes(warp, instruction, lanes);

  Factor a, b;
  alignas(64) u32 c[kLargestOfFloats];
  unpack(warp, product.a, instruction.in, a.values);
  unpack(warp, product.b, instruction.in + product.a.slots, b.values);
  unpack(warp, product.c, instruction.in + product.a.slots + product.b.slots, c);
  Survey factors, addends;
  a.find_exponents(product.a, factors);
  b.find_exponents(product.b, factors);
  for (u32 at = 0; at < product.c.height * product.c.columns; at += kWidth)
    addends.add(*reinterpret_cast<const Floats*>(c + at));
  if (factors.exceeds(kLargestFactor) || addends.exceeds(kLargestAddend))
    return multiply_by_elements(warp, instruction, lanes);
  const bool all_finite =
      !signs_of(factors.not_finite | addends.not_finite) && product.d.type != Type::kF16;
  switch (product.step) {
    case 4: multiply_floats<4>(product, a, b, c, all_finite); break;
    case 8: multiply_floats<8>(product, a, b, c, all_finite); break;
    default: multiply_floats<16>(product, a, b, c, all_finite);
  }
  pack(warp, product.d, instruction.out, lanes, c);
}

Handler find_product(const Product& product) {
  if (const Handler handler = find_half_product(product)) return handler;
  return [](Warp& warp, const Instruction& instruction, Mask lanes) {
    if (warp.marked_registers) mark_product(warp, instruction, lanes);
    multiply_any(warp, instruction, lanes);
  };
}

}  // namespace kbuild::gpu::VECTORS
