// The quantised product of the vllm_marlin unit.
#include "operations.h"
#include "weight.h"

namespace kbuild {
namespace {

const WeightKind kLinearWeight{
    {Format::kU4B8, Format::kU4, Format::kU8B128, Format::kFp8, Format::kNvfp4},
    /*stacked=*/false,
    /*bias=*/true,
    /*act_order=*/true};

// The scratch holds the partial sums, then, under act-order, the reordered activations.
std::int64_t partial_sums(int multiprocessors, int rows) {
  return multiprocessors * std::min<std::int64_t>(round_up(rows, 16), 64) * 256;
}

Sizes linear_needs(const Weight& weight, int multiprocessors, int rows) {
  const std::int64_t reordered = weight.perm ? std::int64_t{rows} * weight.k / 2 : 0;
  return {multiprocessors, partial_sums(multiprocessors, rows) + reordered};
}

py::object linear_sizes(const BuiltInBundle& bundle, py::handle packed, std::int64_t rows) {
  const CudaRuntime& runtime = bundle.exports.ferrum_marlin_mm.runtime();
  Call call;
  const Weight weight(call, packed, kLinearWeight);
  return to_python(
      linear_needs(weight, runtime.multiprocessors(call.device()), in_range("rows", rows, 0)));
}

std::uint32_t flags_for(const Weight& weight) {
  return (weight.bias ? FERRUM_MARLIN_HAS_BIAS : 0) |
         (weight.perm ? FERRUM_MARLIN_HAS_ACT_ORDER : 0) |
         (weight.group_size != 0 ? FERRUM_MARLIN_IS_K_FULL : 0) |
         (weight.zeros ? FERRUM_MARLIN_HAS_ZERO_POINTS : 0);
}

py::object linear(const BuiltInBundle& bundle, py::handle input, py::handle packed,
                  py::object output, py::handle locks, py::handle temporary, bool atomic_add,
                  bool fp32_reduce, py::handle stream) {
  const auto& multiply = bundle.exports.ferrum_marlin_mm;
  const CudaRuntime& runtime = multiply.runtime();
  Call call(bundle, stream);
  const Tensor a = call.read("a", input, {kFloat16, kBfloat16}, {"rows", "K"}, kSpacedRows);
  const Weight weight(call, packed, kLinearWeight);
  weight.expect_input(a);
  const int rows = a.extent(0);
  const Tensor out = call.write("out", output, {a.type()}, {rows, weight.n});
  const int multiprocessors = runtime.multiprocessors(call.device());
  const Sizes needs = linear_needs(weight, multiprocessors, rows);
  const Tensor workspace = call.buffer("workspace", locks, kInt32, needs.workspace, "linear_sizes");
  const Tensor scratch = call.buffer("scratch", temporary, kFloat32, needs.scratch, "linear_sizes");
  if (rows == 0) return output;

  FerrumMarlinLaunch launch{};
  launch.abi_version = FERRUM_MARLIN_ABI_VERSION;
  launch.struct_size = sizeof(launch);
  launch.a = a.data();
  launch.b = weight.values.data();
  launch.c = out.data();
  launch.c_tmp = scratch.data();
  launch.b_bias = weight.bias.data();
  launch.b_scales = weight.scales.data();
  launch.global_scale = weight.global_scale.data();
  launch.zero_points = weight.zeros.data();
  launch.group_index = weight.g_idx.data();
  launch.permutation = weight.perm.data();
  if (weight.perm) launch.a_tmp = scratch.data<float>() + partial_sums(multiprocessors, rows);
  launch.workspace = workspace.data();
  launch.stream = call.stream();
  launch.prob_m = rows;
  launch.prob_n = weight.n;
  launch.prob_k = weight.k;
  launch.lda = a.stride(0);
  launch.a_type = launch.c_type = scalar_type(a.type());
  launch.b_type = weight.value_type;
  launch.scale_type = scalar_type(weight.scales.type());
  launch.num_groups = weight.groups;
  launch.group_size = weight.group_size;
  launch.device = call.device();
  launch.thread_k_init = launch.thread_n_init = kAutomatic;
  launch.sms = multiprocessors;
  launch.flags = flags_for(weight) | (atomic_add ? FERRUM_MARLIN_USE_ATOMIC_ADD : 0) |
                 (fp32_reduce ? FERRUM_MARLIN_USE_FP32_REDUCE : 0);
  multiply(&launch);
  return output;
}

}  // namespace

void define_linear(BundleClass& bundle) {
  bundle.def("linear_sizes", linear_sizes, "weight"_a, "rows"_a,
             "The buffers that `linear` needs for up to this many rows.");
  bundle.def("linear", linear, "a"_a, "weight"_a, "out"_a, "workspace"_a, "scratch"_a,
             py::kw_only(), "atomic_add"_a = false, "fp32_reduce"_a = true, "stream"_a = py::none(),
             "out [rows, N] = a [rows, K] @ weight + its bias.");
}

}  // namespace kbuild
