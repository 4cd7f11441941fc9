// Instructions of the tensor cores, and the layouts of their fragments.
#include <algorithm>
#include <cstdio>
#include <tuple>

#include "base/settings.h"
#include "decode/decoder.h"
#include "decode/fragments.h"
#include "scalar/products.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

struct Shape {
  u32 m, n, k;
};

Shape take_shape(Decoder& decoder) {
  Shape shape{};
  const std::string spelling(decoder.take_starting("m"));
  if (std::sscanf(spelling.c_str(), "%3un%3uk%3u", &shape.m, &shape.n, &shape.k) != 3)
    decoder.unsupported();
  const bool known = count_of(shape.m) == 1 && count_of(shape.n) == 1 && count_of(shape.k) == 1 &&
                     shape.m >= 8 && shape.n >= 8 && shape.m * shape.n <= 256 && shape.k >= 4;
  if (!known) decoder.unsupported();
  return shape;
}

void converge(Decoder& decoder, Handler run, Spread spread, u32 flags = 0) {
  decoder.made.flow = Flow::kConverge, decoder.made.run = run;
  decoder.made.spread = spread, decoder.made.flags |= flags;
}

Fragment take_fragment(Decoder& decoder, Fragment::Role role, Type type, u32 rows, u32 columns,
                       bool is_result) {
  const bool of_wmma = decoder.opcode == "wmma";
  const u32 bits = rows * columns * bits_of(type);
  // Each of wmma's f16 factors takes eight registers, however small it is.
  const u32 slots =
      of_wmma && type == Type::kF16 && role != Fragment::kAccumulator ? 8 : bits / 32 / kLanes;
  const bool known =
      bits % (32 * kLanes) == 0 && slots <= 8 && !is_pair(type) && type != Type::kPred &&
      bits_of(type) <= 64 &&
      (role != Fragment::kAccumulator ? std::max(rows, 16u) * columns <= 512 || bits_of(type) < 8
                                      : bits_of(type) >= 16);
  if (!known) decoder.unsupported();
  const Type holder = bits_of(type) == 64 ? Type::kF64 : type == Type::kF32 ? type : Type::kB32;
  const std::vector<Operand> registers = decoder.next_list();
  if (registers.size() * slots_of(holder) != slots) {
    decoder.invalid({"needs ", slots / slots_of(holder), " registers for a fragment, and has ",
                     registers.size()});
  }
  for (const Operand& each : registers)
    is_result ? decoder.write(each, holder) : decoder.read(each, holder);
  return make_fragment(role, type, rows, columns, slots, of_wmma);
}

void decode_product(Decoder& decoder) {
  const bool of_wmma = decoder.opcode == "wmma";
  Product product;
  product.sparse = decoder.take_one_of({"sp", "sp::ordered_metadata"}) >= 0;
  const auto [m, n, k] = take_shape(decoder);
  const int a_layout = decoder.need_one_of({"row", "col"}),
            b_layout = decoder.need_one_of({"row", "col"});
  decoder.take_flag("satfinite", kStaysFinite);
  product.combine = Product::Combine(decoder.take_one_of({"and", "xor"}) + 1);
  if (product.combine) decoder.take("popc");
  decoder.take("rn");
  const Type d = decoder.take_type();
  Type a = Type::kF16, b = a, c = decoder.take_type();
  if (!of_wmma || decoder.peek_type()) a = c, b = decoder.take_type(), c = decoder.take_type();
  const u32 depth = product.sparse ? k / 2 : k;
  const auto accumulates = [&](Type type) {
    return a == Type::kF64 ? type == a
           : is_float(a)   ? type == Type::kF32 || type == Type::kF16
                           : type == Type::kS32;
  };
  const bool laid_out = of_wmma || (a_layout == 0 && b_layout == 1 && m <= 16 && n == 8);
  if (!laid_out || bits_of(a) != bits_of(b) || is_float(a) != is_float(b) || !accumulates(c) ||
      !accumulates(d) || k > 256 ||
      (product.sparse && (of_wmma || m != 16 || bits_of(a) < 4 || bits_of(a) > 32))) {
    decoder.unsupported();
  }
  product.d = take_fragment(decoder, Fragment::kAccumulator, d, m, n, true);
  product.a = take_fragment(decoder, Fragment::kA, a, m, depth, false);
  product.b = take_fragment(decoder, Fragment::kB, b, k, n, false);
  product.c = take_fragment(decoder, Fragment::kAccumulator, c, m, n, false);
  if (product.sparse) {
    decoder.read(decoder.next(), Type::kB32);
    product.selector = decoder.next_integer();
    const u32 choices = (bits_of(a) >= 16 ? 512 : 256) / (depth * bits_of(a));
    if (product.selector >= choices) decoder.invalid({"has no metadata number ", product.selector});
  }
  // As measured on an A100 and an H100.
  const bool hopper = settings().capability >= 90;
  product.fraction_bits = hopper ? 25 : 24;
  product.step = a == Type::kF64 ? 1 : std::min({depth, 16u, (hopper ? 256 : 128) / bits_of(a)});
  decoder.made.mode = product.fraction_bits;
  const Handler slowly = [](Warp& warp, const Instruction& instruction, Mask lanes) {
    if (warp.marked_registers) mark_product(warp, instruction, lanes);
    multiply_by_elements(warp, instruction, lanes);
  };
  converge(decoder, settings().vectors == "none" ? slowly : vector_unit().product(product),
           Spread::kByHandler);
  decoder.add_detail(std::move(product));
}

void decode_fragment_transfer(Decoder& decoder, bool loads) {
  Instruction& made = decoder.made;
  const auto role = Fragment::Role(std::min(decoder.need_one_of({"a", "b", "c", "d"}), 2));
  const bool by_rows = decoder.need_one_of({"col", "row"});
  const auto [m, n, k] = take_shape(decoder);
  made.space = decoder.take_space();
  const Type type = decoder.take_type();
  const u32 rows = role == Fragment::kB ? k : m, columns = role == Fragment::kA ? k : n;
  if (bits_of(type) < 8 && by_rows == (role == Fragment::kB)) decoder.unsupported();
  if (!loads) made.offset = decoder.read_address(decoder.next()), decoder.read_constant(0);
  decoder.add_detail(
      FragmentTransfer{take_fragment(decoder, role, type, rows, columns, loads), by_rows});
  if (loads) made.offset = decoder.read_address(decoder.next()), decoder.read_constant(0);
  decoder.has_operand() ? decoder.read(decoder.next(), Type::kB32)
                        : decoder.read_constant(by_rows ? columns : rows);
  decoder.in[2] = decoder.in.back();
  decoder.in.pop_back();
  made.data_arguments = 3;
  converge(decoder, loads ? vector_unit().load_fragment : vector_unit().store_fragment,
           Spread::kAccess, loads ? kReads : kWrites);
}

void decode_matrix_transfer(Decoder& decoder) {
  Instruction& made = decoder.made;
  decoder.need_one_of({"m8n8"});
  decoder.need_one_of({"b16"});
  decoder.take_flag("trans", kTransposes);
  if (decoder.opcode == "movmatrix") {
    decoder.write(decoder.next(), Type::kB32);
    decoder.read(decoder.next(), Type::kB32);
    return converge(decoder, vector_unit().transpose_matrix, Spread::kByHandler);
  }
  const bool loads = decoder.opcode == "ldmatrix";
  const size_t count = 1 << decoder.need_one_of({"x1", "x2", "x4"});
  made.space = decoder.take_space();
  if (!loads) made.offset = decoder.read_address(decoder.next()), made.data_arguments = 2;
  const std::vector<Operand> registers = decoder.next_list();
  if (registers.size() != count)
    decoder.invalid({"needs ", count, " registers, and has ", registers.size()});
  for (const Operand& each : registers)
    loads ? decoder.write(each, Type::kB32) : decoder.read(each, Type::kB32);
  if (loads) made.offset = decoder.read_address(decoder.next());
  converge(decoder, loads ? vector_unit().load_matrices : vector_unit().store_matrices,
           Spread::kAccess, kOfWholeWarp | (loads ? kReads : kWrites));
}

}  // namespace

Fragment make_fragment(Fragment::Role role, Type type, u32 rows, u32 columns, u32 slots,
                       bool of_wmma) {
  Fragment fragment{role, type, rows, columns, slots, {}, std::max(rows, 16u), of_wmma};
  const u32 elements = slots * 32 / bits_of(type), per_slot = fragment.per_slot();
  const u32 depth = role == Fragment::kA ? columns : rows;
  for (u32 element = 0; element < elements; ++element) {
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const u32 group = lane / 4, member = lane % 4;
      u32 row, column;  // of b, the other way round
      if (role == Fragment::kAccumulator) {
        row = group + 8 * (element / 2 % (rows / 8));
        column = 2 * member + element % 2 + 8 * (element / 2 / (rows / 8));
      } else if (of_wmma) {
        const u32 index = (lane * elements + element) % (rows * columns);
        row = index / depth, column = index % depth;
      } else {
        const u32 tiles = role == Fragment::kA ? rows / 8 : 1, holder = element / per_slot;
        row = group + 8 * (holder % tiles);
        column = (holder / tiles * 4 + member) * per_slot + element % per_slot;
      }
      if (role == Fragment::kB) std::swap(row, column);
      fragment.positions.push_back(column * fragment.height + row);
    }
  }
  return fragment;
}

bool decode_matrix(Decoder& decoder) {
  const std::string_view opcode = decoder.opcode;
  const bool transfers = opcode == "ldmatrix" || opcode == "stmatrix" || opcode == "movmatrix";
  if (!transfers && opcode != "mma" && opcode != "wmma") return false;
  decoder.take("sync"), decoder.take("aligned");
  if (transfers) {
    decode_matrix_transfer(decoder);
  } else if (opcode == "mma" || decoder.take("mma")) {
    decode_product(decoder);
  } else {
    decode_fragment_transfer(decoder, decoder.need_one_of({"store", "load"}));
  }
  return true;
}

}  // namespace kbuild::gpu
