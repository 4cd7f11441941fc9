// The routed mixture-of-experts products, and their profile log.
#include "operations.h"
#include "weight.h"

namespace kbuild {
namespace {

const WeightKind kExpertWeight{{Format::kU4B8, Format::kU4, Format::kFp8, Format::kMxfp4}, true};

// A kbuild.packing.Routing.
struct Routing {
  Routing(Call& call, py::handle routing) {
    static PackingClass routing_class("Routing");
    routing_class.expect_instance("routing", routing);
    top_k = in_range("routing.top_k", whole_number("routing.top_k", field(routing, "top_k")), 1);
    const std::int64_t size = whole_number("routing.block_size", field(routing, "block_size"));
    if (size != 8 && (size < 16 || size > 64 || size % 16)) {
      refuse("routing.block_size", "8, 16, 32, 48 or 64", std::to_string(size));
    }
    block_size = static_cast<int>(size);
    pairs = call.read("routing.sorted_token_ids", field(routing, "sorted_token_ids"), {kInt32},
                      {"length"});
    experts = call.read("routing.expert_ids", field(routing, "expert_ids"), {kInt32}, {"blocks"});
    experts.expect_at_least(pairs.extent(0) / block_size, "kbuild.packing.route");
    count = call.read("routing.padded_count", field(routing, "padded_count"), {kInt32}, {1});
  }

  int top_k, block_size;
  Tensor pairs, experts, count;
};

Sizes experts_needs(const Weight& weight, const Routing& routing, int multiprocessors) {
  const std::int64_t blocks = std::int64_t{4} * multiprocessors;
  const std::int64_t partial_sums =
      std::min(weight.n * routing.pairs.size(), blocks * routing.block_size * 256);
  return {blocks, routing.block_size == 8 ? 2 * partial_sums : partial_sums};
}

py::object experts_sizes(const BuiltInBundle& bundle, py::handle packed, py::handle tables) {
  const CudaRuntime& runtime = bundle.exports.ferrum_vllm_marlin_moe_f16.runtime();
  Call call;
  const Weight weight(call, packed, kExpertWeight);
  Routing routing(call, tables);
  // For fewer tokens `route` takes blocks of 8, which alone can need more than larger ones do.
  if (routing.block_size == 16) routing.block_size = 8;
  return to_python(experts_needs(weight, routing, runtime.multiprocessors(call.device())));
}

py::object experts(const BuiltInBundle& bundle, py::handle input, py::handle packed,
                   py::handle tables, py::object output, py::handle locks, py::handle temporary,
                   py::handle topk_weights, bool atomic_add, bool fp32_reduce, py::handle stream) {
  const Exports& exports = bundle.exports;
  const CudaRuntime& runtime = exports.ferrum_vllm_marlin_moe_f16.runtime();
  Call call(bundle, stream);
  const Tensor a = call.read("a", input, {kFloat16, kBfloat16}, {"rows", "K"});
  const Weight weight(call, packed, kExpertWeight);
  const DataType served = weight.format == Format::kMxfp4 ? kBfloat16 : kFloat16;
  if (!(weight.activation == served)) {
    refuse("weight.dtype", spell_type(served) + ", the only type for experts of this format",
           spell_type(weight.activation));
  }
  weight.expect_input(a);
  const Routing routing(call, tables);
  const int rows = a.extent(0);
  const std::int64_t pairs = std::int64_t{rows} * routing.top_k;
  routing.pairs.expect_at_least(pairs, "kbuild.packing.route");
  const Tensor out = call.write("out", output, {a.type()}, {pairs, weight.n});
  const Sizes needs = experts_needs(weight, routing, runtime.multiprocessors(call.device()));
  const Tensor workspace =
      call.buffer("workspace", locks, kInt32, needs.workspace, "experts_sizes");
  const Tensor scratch =
      call.buffer("scratch", temporary, kFloat32, needs.scratch, "experts_sizes");
  Tensor factors;
  if (!topk_weights.is_none()) {
    factors = call.read("topk_weights", topk_weights, {kFloat32}, {rows, routing.top_k});
  }
  if (rows == 0) return output;

  // The three exports differ in their two pointers after the scratch, and in has_zp.
  const auto launch = [&](const auto& multiply, const Tensor& first, const Tensor& second,
                          auto... has_zero_points) {
    constexpr int kSkipAbsentExperts = 1;
    multiply(a.data(), weight.values.data(), out.data(), scratch.data(), first.data(),
             second.data(), workspace.data(), routing.pairs.data<int>(),
             routing.experts.data<int>(), routing.count.data<int>(), factors.data<float>(),
             routing.block_size, routing.top_k, static_cast<bool>(factors), kSkipAbsentExperts,
             rows, weight.n, weight.k, weight.group_size, has_zero_points..., call.device(),
             call.stream(), atomic_add, fp32_reduce);
  };
  if (weight.format == Format::kMxfp4) {
    launch(exports.ferrum_vllm_marlin_moe_mxfp4_bf16, weight.bias, weight.scales);
  } else {
    launch(weight.format == Format::kFp8 ? exports.ferrum_vllm_marlin_moe_fp8_f16
                                         : exports.ferrum_vllm_marlin_moe_f16,
           weight.scales, weight.zeros, weight.format == Format::kU4);
  }
  return output;
}

void set_profile(const BuiltInBundle& bundle, py::handle path, const char* commit_sha,
                 const char* env_hash, const char* model, std::int64_t concurrency,
                 const char* runtime_flags_json) {
  const auto file = py::module_::import("os").attr("fsencode")(path).cast<std::string>();
  if (file.find('\0') != std::string::npos) refuse("path", "a file's name", "one with a NUL");
  bundle.exports.ferrum_vllm_marlin_moe_set_profile_config(
      file.c_str(), commit_sha, env_hash, model, in_range("concurrency", concurrency, 1),
      runtime_flags_json);
}

void clear_profile(const BuiltInBundle& bundle) {
  bundle.exports.ferrum_vllm_marlin_moe_clear_profile_config();
}

}  // namespace

void define_experts(BundleClass& bundle) {
  bundle.def("experts_sizes", experts_sizes, "weight"_a, "routing"_a,
             "The buffers that `experts` needs for tables up to this size.");
  bundle.def("experts", experts, "a"_a, "weight"_a, "routing"_a, "out"_a, "workspace"_a,
             "scratch"_a, py::kw_only(), "topk_weights"_a = py::none(), "atomic_add"_a = false,
             "fp32_reduce"_a = true, "stream"_a = py::none(),
             "out[token * top_k + slot] = a[token] @ the weight of the expert in that slot.");
  bundle.def("set_profile", set_profile, "path"_a, py::kw_only(), "commit_sha"_a = py::none(),
             "env_hash"_a = py::none(), "model"_a = py::none(), "concurrency"_a = 1,
             "runtime_flags_json"_a = py::none(),
             "Name the file and the labels of the launch log.");
  bundle.def("clear_profile", clear_profile, "Stop the launch log.");
}

}  // namespace kbuild
