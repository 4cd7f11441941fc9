#include "scalar/products.h"

#include <algorithm>
#include <cmath>

#include "checks/marks.h"
#include "scalar/formats.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

using Matrix = std::vector<u64>;

Matrix read_matrix(const Warp& warp, const Fragment& fragment, const Slot* slots) {
  Matrix matrix(fragment.height * fragment.columns);
  for (u32 element = 0; element < fragment.elements(); ++element) {
    const Slot* slot = slots + fragment.slot(element);
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const u64 bits =
          fragment.type == Type::kF64 ? wide_operand(warp, slot, lane) : warp.read(*slot)[lane];
      matrix[fragment.position(element, lane)] =
          extended(bits >> element * bits_of(fragment.type) % 32, fragment.type);
    }
  }
  return matrix;
}

// Which row of b an element of a sparse a goes with. Of each four, the metadata names two.
u32 sparse_index(const Product& product, const Lanes& metadata, u32 row, u32 k) {
  const u32 bits = bits_of(product.a.type);
  const u32 entry = bits == 32 ? 2 * k : bits == 4 ? k / 2 : k;  // of two bits, in its row
  const u32 group = 4 * (row % 8);
  u32 index;
  if (bits >= 16) {  // a lane has eight entries for each of two rows
    const u32 lanes = product.a.columns * bits / 128;
    index = metadata[group + product.selector * lanes + entry / 8] >>
            (16 * (row / 8) + 2 * (entry % 8));
  } else {  // or sixteen for one
    index = metadata[group + 2 * product.selector + 2 * (entry / 16) + row / 8] >> 2 * (entry % 16);
  }
  const u32 chosen = entry / 2 * 4 + index % 4;
  return bits == 32 ? chosen / 2 : bits == 4 ? 2 * chosen + k % 2 : chosen;
}

int exponent_of(double value, Type type) {
  return std::max(std::ilogb(value), smallest_exponent(type));
}

double add_one_step(const Product& product, const double* a, const double* b, u32 count, double c) {
  double plain = c;
  for (u32 k = 0; k < count; ++k) plain += a[k] * b[k];
  if (!std::isfinite(plain)) return plain;
  int largest = c ? exponent_of(c, Type::kF32) : -1000;
  for (u32 k = 0; k < count; ++k) {
    if (a[k] && b[k])
      largest =
          std::max(largest, exponent_of(a[k], product.a.type) + exponent_of(b[k], product.b.type));
  }
  const int shift = int(product.fraction_bits) - largest;
  i64 sum = std::ldexp(c, shift);
  for (u32 k = 0; k < count; ++k) sum += i64(std::ldexp(a[k] * b[k], shift));
  const double exact = std::ldexp(double(sum), -shift);
  const double single = std::abs(exact) >= 0x1p128
                            ? exact * INFINITY
                            : value_of(encode(exact, Type::kF32, Rounding::kZero), Type::kF32);
  return value_of(encode(single, product.d.type), product.d.type);
}

u64 dot(const Instruction& instruction, const u64* a, const u64* b, u64 c) {
  const Product& product = instruction.details<Product>();
  const u32 count = product.a.columns;
  if (!is_float(product.a.type)) {
    i64 sum = c;
    for (u32 k = 0; k < count; ++k)
      sum += product.combine == Product::kXor ? a[k] ^ b[k] : a[k] * b[k];
    return instruction.is(kStaysFinite) ? std::clamp<i64>(sum, INT32_MIN, INT32_MAX) : sum;
  }
  double left[64], right[64], sum = value_of(c, product.c.type);
  for (u32 k = 0; k < count; ++k)
    left[k] = value_of(a[k], product.a.type), right[k] = value_of(b[k], product.b.type);
  for (u32 k = 0; k < count; k += product.step) {
    sum = product.a.type == Type::kF64
              ? std::fma(left[k], right[k], sum)
              : add_one_step(product, left + k, right + k, product.step, sum);
  }
  return encode(sum, product.d.type);
}

}  // namespace

void multiply_by_elements(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Product& product = instruction.details<Product>();
  const Slot *b_slots = instruction.in + product.a.slots, *c_slots = b_slots + product.b.slots;
  const Matrix a = read_matrix(warp, product.a, instruction.in),
               b = read_matrix(warp, product.b, b_slots);
  const Matrix c = read_matrix(warp, product.c, c_slots);
  const Lanes metadata = warp.read(instruction.in[instruction.inputs - 1]);
  const Fragment& d = product.d;
  for (const u32 lane : Each(lanes)) {
    u32 words[8] = {};
    for (u32 element = 0; element < d.elements(); ++element) {
      const u32 row = d.row(element, lane), column = d.column(element, lane);
      u64 left[256], right[256];
      for (u32 k = 0; k < product.a.columns; ++k) {
        left[k] = a[k * product.a.height + row];
        right[k] = b[column * product.b.height +
                     (product.sparse ? sparse_index(product, metadata, row, k) : k)];
      }
      const u64 bits = dot(instruction, left, right, c[d.position(element, lane)]);
      std::memcpy(reinterpret_cast<u8*>(words) + element * bytes_of(d.type), &bits,
                  bytes_of(d.type));
    }
    for (u32 i = 0; i < d.slots; ++i) warp.registers[instruction.out[i]][lane] = words[i];
  }
}

void mark_product(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Product& product = instruction.details<Product>();
  Mask any = 0;
  for (u32 i = 0; i < instruction.inputs; ++i) any |= warp.tags[instruction.in[i]].marked;
  if (!any) {
    for (u32 i = 0; i < instruction.outputs; ++i) clear_marks(warp, instruction.out[i], lanes);
    return;
  }
  // All that a slot holds for a lane lies in one row of a, or one column of b.
  Mark rows[kMostRows] = {}, columns[kMostRows] = {};
  const Slot* slot = instruction.in;
  for (const Fragment* factor : {&product.a, &product.b}) {
    const u32 shift = lowest(factor->height);
    for (u32 i = 0; i < factor->slots; ++i, ++slot) {
      const u16* positions = &factor->positions[i * 32 / bits_of(factor->type) * kLanes];
      for (const u32 lane : Each(warp.tags[*slot].marked)) {
        (factor == &product.a ? rows[positions[lane] & low_bits(shift)]
                              : columns[positions[lane] >> shift]) = warp.marks[*slot][lane];
      }
    }
  }
  const Fragment &c = product.c, &d = product.d;
  const u32 shift = lowest(d.height), bytes = std::min(bytes_of(d.type), 4u),
            own_bytes = std::min(bytes_of(c.type), 4u);
  Lanes marks[8] = {};
  for (u32 element = 0; element < d.elements(); ++element) {
    const Slot own = slot[c.slot(element)];
    const u32 own_part = low_bits(own_bytes) << element * own_bytes % 4,
              part = low_bits(bytes) << element * bytes % 4;
    Lanes& into = marks[d.slot(element)];
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const u32 position = d.position(element, lane), before = mark_in(warp, own, lane);
      const Mark mark = bytes_marked(before) & own_part ? before
                                                        : std::max(rows[position & low_bits(shift)],
                                                                   columns[position >> shift]);
      if (mark) into[lane] = lane_mark(mark, bytes_marked(into[lane]) | part);
    }
  }
  for (u32 i = 0; i < d.slots; ++i) {
    const Lanes& result = warp.marks[instruction.out[i]] =
        marks[d.type == Type::kF64 ? i & ~1u : i];
    warp.set_marked(instruction.out[i], lanes & ~vector_unit().lanes_equal(result, 0));
  }
}

}  // namespace kbuild::gpu
