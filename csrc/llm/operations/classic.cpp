// The original Marlin product, for one matrix and for a group of them.
#include "operations.h"
#include "weight.h"

namespace kbuild {
namespace {

const WeightKind kClassicWeight{{Format::kU4B8}};
const WeightKind kGroupedWeight{{Format::kU4B8}, true};
constexpr int kParallelSlabs = 16;

int locks_per_matrix(const Weight& weight) { return std::max(weight.n / 128, 1) * kParallelSlabs; }

// What the two products share: `out` covers a slice of the weight's columns, or all of them.
struct ClassicProduct {
  ClassicProduct(Call& call, py::handle input, py::handle packed, py::handle output,
                 py::handle locks, std::int64_t first_column, const WeightKind& kind)
      : a(call.read("a", input, {kFloat16}, {"rows", "K"})), weight(call, packed, kind) {
    weight.expect_input(a);
    out = call.write("out", output, {kFloat16}, {a.extent(0), "columns"});
    const int first = in_range("first_column", first_column, 0, weight.n - 1);
    if (first % 64) refuse("first_column", "a multiple of 64", std::to_string(first));
    if (out.extent(1) > weight.n - first || !fits_tiles(weight.k, out.extent(1))) {
      out.refuse_shape("at most " + std::to_string(weight.n - first) + " columns, in steps of " +
                       (fits_tiles(weight.k, 64) ? "64" : "128"));
    }
    workspace = call.buffer("workspace", locks, kInt32,
                            std::int64_t{weight.experts} * locks_per_matrix(weight),
                            kind.stacked ? "grouped_sizes" : "classic_sizes");
    // A row of tiles holds two words for each column.
    values = weight.values.data<std::int32_t>() + 2 * first;
    scales = weight.scales.data<std::uint16_t>() + first;
  }

  Tensor a;
  Weight weight;
  Tensor out, workspace;
  void* values;
  void* scales;
};

py::object classic_needs(py::handle packed, const WeightKind& kind) {
  Call call;
  const Weight weight(call, packed, kind);
  return to_python({std::int64_t{weight.experts} * locks_per_matrix(weight), 0});
}

py::object classic_linear(const BuiltInBundle& bundle, py::handle input, py::handle packed,
                          py::object output, py::handle locks, std::int64_t first_column,
                          py::handle stream) {
  Call call(bundle, stream);
  const auto [a, weight, out, workspace, values, scales] =
      ClassicProduct(call, input, packed, output, locks, first_column, kClassicWeight);
  if (a.extent(0) == 0) return output;
  bundle.exports.marlin_cuda(a.data(), values, out.data(), scales, a.extent(0), out.extent(1),
                             weight.k, workspace.data(), weight.group_size, call.device(),
                             call.stream(), kAutomatic, kAutomatic, kAutomatic, kParallelSlabs,
                             weight.n);
  return output;
}

py::object grouped_linear(const BuiltInBundle& bundle, py::handle input, py::handle packed,
                          py::object output, py::handle locks, py::handle row_offsets,
                          py::handle row_counts, std::int64_t max_rows, py::handle active_experts,
                          std::int64_t first_column, py::handle stream) {
  Call call(bundle, stream);
  const auto [a, weight, out, workspace, values, scales] =
      ClassicProduct(call, input, packed, output, locks, first_column, kGroupedWeight);
  const Tensor offsets = call.read("row_offsets", row_offsets, {kInt32}, {weight.experts});
  const Tensor counts = call.read("row_counts", row_counts, {kInt32}, {weight.experts});
  const int block_rows = static_cast<int>(round_up(in_range("max_rows", max_rows, 1, 64), 16));
  Tensor active;
  if (!active_experts.is_none()) {
    active = call.read("active_experts", active_experts, {kInt32}, {"count"});
    if (active.extent(0) > weight.experts) active.refuse_shape("at most one entry for each expert");
  }
  const int expert_count = active ? active.extent(0) : weight.experts;
  if (a.extent(0) == 0 || expert_count == 0) return output;

  // The export counts the distance between experts in units of 16 bytes.
  const int values_stride =
      in_range("an expert's size / 16", std::int64_t{weight.k} * weight.n / 32, 1);
  const int scales_stride = weight.groups * (weight.n / 8);
  bundle.exports.marlin_cuda_moe(
      a.data(), values, out.data(), scales, block_rows, out.extent(1), weight.k, workspace.data(),
      offsets.data<int>(), counts.data<int>(), active.data<int>(), expert_count, values_stride,
      scales_stride, locks_per_matrix(weight), weight.group_size, call.device(), call.stream(),
      kAutomatic, kAutomatic, kAutomatic, weight.n);
  return output;
}

}  // namespace

void define_classic(BundleClass& bundle) {
  bundle.def(
      "classic_sizes",
      [](const BuiltInBundle&, py::handle weight) { return classic_needs(weight, kClassicWeight); },
      "weight"_a, "The workspace that `classic_linear` needs.");
  bundle.def(
      "grouped_sizes",
      [](const BuiltInBundle&, py::handle weight) { return classic_needs(weight, kGroupedWeight); },
      "weight"_a, "The workspace that `grouped_linear` needs.");
  bundle.def("classic_linear", classic_linear, "a"_a, "weight"_a, "out"_a, "workspace"_a,
             py::kw_only(), "first_column"_a = 0, "stream"_a = py::none(),
             "out = a @ the weight's columns from `first_column`, by the original Marlin kernel.");
  bundle.def("grouped_linear", grouped_linear, "a"_a, "weight"_a, "out"_a, "workspace"_a,
             "row_offsets"_a, "row_counts"_a, py::kw_only(), "max_rows"_a = 64,
             "active_experts"_a = py::none(), "first_column"_a = 0, "stream"_a = py::none(),
             "The classic product of each expert with its own run of rows, in one launch.");
}

}  // namespace kbuild
