#include "weight.h"

namespace kbuild {
namespace {

struct FormatFacts {
  const char* name;
  FerrumScalarType value_type;
  int bits;
};

// In the order of enum Format.
constexpr FormatFacts kFormats[] = {
    {"u4b8", FERRUM_TYPE_U4B8, 4},     {"u4", FERRUM_TYPE_U4, 4},
    {"u8b128", FERRUM_TYPE_U8B128, 8}, {"fp8", FERRUM_TYPE_FE4M3FN, 8},
    {"nvfp4", FERRUM_TYPE_FE2M1F, 4},  {"mxfp4", FERRUM_TYPE_FE2M1F, 4},
};

const FormatFacts& facts_of(Format format) { return kFormats[static_cast<int>(format)]; }

bool is_text(py::handle object, const char* text) {
  return PyUnicode_Check(object.ptr()) && PyUnicode_CompareWithASCIIString(object.ptr(), text) == 0;
}

Format read_format(py::handle name, const WeightKind& kind) {
  for (const Format format : kind.formats) {
    if (is_text(name, facts_of(format).name)) return format;
  }
  std::string allowed;
  for (const Format format : kind.formats) {
    allowed += (allowed.empty() ? "'" : " or '") + std::string(facts_of(format).name) + "'";
  }
  refuse("weight.format", allowed, py::repr(name).cast<std::string>());
}

DataType read_activation(py::handle name) {
  if (is_text(name, "float16")) return kFloat16;
  if (is_text(name, "bfloat16")) return kBfloat16;
  refuse("weight.dtype", "'float16' or 'bfloat16'", py::repr(name).cast<std::string>());
}

int read_group_size(py::handle object, int k, bool act_order) {
  const std::int64_t size = whole_number("weight.group_size", object);
  const bool whole_groups = size > 0 && k % size == 0;
  if (!whole_groups && size != (act_order ? 0 : -1)) {
    refuse("weight.group_size",
           (act_order ? "0" : "-1") + (" or a divisor of K = " + std::to_string(k)),
           std::to_string(size));
  }
  return static_cast<int>(size);
}

}  // namespace

Weight::Weight(Call& call, py::handle weight, const WeightKind& kind) {
  static PackingClass weight_class("Weight");
  weight_class.expect_instance("weight", weight);
  format = read_format(field(weight, "format"), kind);
  value_type = facts_of(format).value_type;
  activation = read_activation(field(weight, "dtype"));

  // Shapes are written with the experts' axis, which a single matrix lacks.
  const auto each = [&](Shape shape) { return Shape(shape.begin() + !kind.stacked, shape.end()); };
  const int bits = facts_of(format).bits;
  values = call.read("weight.values", field(weight, "values"), {kInt32},
                     each({"experts", "K / 16", bits == 4 ? "2 * N" : "4 * N"}));
  experts = kind.stacked ? values.extent(0) : 1;
  k = in_range("the weight's K", std::int64_t{16} * values.extent(-2), 0);
  n = values.extent(-1) / (bits / 2);
  if (experts == 0 || values.extent(-1) % (bits / 2) || !fits_tiles(k, n)) {
    values.refuse_shape(std::string("the tiles of ") + kTileRule);
  }

  // A tensor that the format needs must be there, and any other must not.
  const auto part = [&](const char* name, bool needed, Types types, const Shape& shape) {
    const py::object object = field(weight, name + sizeof("weight.") - 1);
    if (needed) return call.read(name, object, types, shape);
    expect_none(name, object, "this product would ignore it");
    return Tensor();
  };
  const bool act_order = kind.act_order && !field(weight, "perm").is_none();
  perm = part("weight.perm", act_order, {kInt32}, {k});
  g_idx = part("weight.g_idx", act_order, {kInt32}, {k});

  group_size = read_group_size(field(weight, "group_size"), k, act_order);
  const Extent rows = group_size == 0 ? Extent("groups") : group_size < 0 ? 1 : k / group_size;
  if (format == Format::kMxfp4 || format == Format::kNvfp4) {
    const DataType byte_type = format == Format::kMxfp4 ? kE8M0 : kE4M3;
    scales = part("weight.scales", true, {kUint8, byte_type}, each({experts, rows, n}));
  } else {
    scales = part("weight.scales", true, {activation}, each({experts, rows, n}));
  }
  groups = scales.extent(-2);
  zeros = part("weight.zeros", format == Format::kU4, {kInt32}, each({experts, groups, n / 8}));
  const bool has_bias = format == Format::kMxfp4 || (kind.bias && !field(weight, "bias").is_none());
  bias = part("weight.bias", has_bias, {activation}, each({experts, n}));
  global_scale =
      part("weight.global_scale", format == Format::kNvfp4, {kFloat32}, each({experts, 1}));
}

void Weight::expect_input(const Tensor& a) const {
  if (!(a.type() == activation)) {
    refuse(a.name(), "element type " + spell_type(activation) + ", which the weight was packed for",
           spell_type(a.type()));
  }
  a.expect_shape({"rows", k});
}

}  // namespace kbuild
