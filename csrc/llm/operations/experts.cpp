// The routed mixture-of-experts products, and their profile log.
#include "operations.h"
#include "vllm_moe_marlin/scratch.h"
#include "weight.h"

namespace kbuild {
namespace {

const WeightKind kExpertWeight{
    {Format::kU4B8, Format::kU4, Format::kU8B128, Format::kFp8, Format::kNvfp4, Format::kMxfp4},
    /*stacked=*/true,
    /*bias=*/true};

// Whether vllm_moe_marlin_ext has its format, and not vllm_moe_marlin.
bool is_extended(const Weight& weight) {
  if (weight.format == Format::kU8B128 || weight.format == Format::kNvfp4) return true;
  return weight.activation == kBfloat16 && weight.format != Format::kMxfp4;
}

const CudaRuntime& runtime_for(const Weight& weight, const Exports& exports) {
  return is_extended(weight) ? exports.ferrum_vllm_marlin_moe_ext.runtime()
                             : exports.ferrum_vllm_marlin_moe_f16.runtime();
}

void expect_served(const Weight& weight) {
  if (weight.format == Format::kMxfp4) {
    if (weight.activation == kBfloat16) return;
    refuse("weight.dtype", spell_type(kBfloat16) + ", the only type for experts of this format",
           spell_type(weight.activation));
  }
  if (weight.bias && !is_extended(weight)) {
    refuse("weight.bias", "None, since these experts take no bias in float16", "a tensor");
  }
}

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
  return {expert_locks(multiprocessors),
          expert_partial_sums(weight.n, routing.pairs.size(), routing.block_size, multiprocessors)};
}

py::object experts_sizes(const BuiltInBundle& bundle, py::handle packed, py::handle tables) {
  Call call;
  const Weight weight(call, packed, kExpertWeight);
  const CudaRuntime& runtime = runtime_for(weight, bundle.exports);
  Routing routing(call, tables);
  // For fewer tokens `route` takes blocks of 8, which alone can need more than larger ones do.
  if (routing.block_size == 16) routing.block_size = 8;
  return to_python(experts_needs(weight, routing, runtime.multiprocessors(call.device())));
}

py::object experts(const BuiltInBundle& bundle, py::handle input, py::handle packed,
                   py::handle tables, py::object output, py::handle locks, py::handle temporary,
                   py::handle topk_weights, bool atomic_add, bool fp32_reduce, py::handle stream) {
  const Exports& exports = bundle.exports;
  Call call(bundle, stream);
  const Tensor a = call.read("a", input, {kFloat16, kBfloat16}, {"rows", "K"});
  const Weight weight(call, packed, kExpertWeight);
  const CudaRuntime& runtime = runtime_for(weight, exports);
  expect_served(weight);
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

  if (is_extended(weight)) {
    const int type = a.type() == kFloat16 ? FERRUM_MOE_F16 : FERRUM_MOE_BF16;
    exports.ferrum_vllm_marlin_moe_ext(
        type, weight.value_type, weight.global_scale ? FERRUM_MOE_BYTES : type, weight.group_size,
        a.data(), weight.values.data<int>(), out.data(), weight.scales.data(),
        weight.global_scale.data<float>(), weight.zeros.data<int>(), weight.bias.data(),
        routing.pairs.data<int>(), routing.experts.data<int>(), routing.count.data<int>(),
        factors.data<float>(), routing.block_size, workspace.data<int>(), scratch.data<float>(),
        rows, weight.n, weight.k, routing.top_k, weight.experts, routing.pairs.extent(0),
        needs.workspace, needs.scratch, atomic_add, fp32_reduce, call.device(), call.stream());
    return output;
  }

  // The other three exports differ in their two pointers after the scratch, and in has_zp.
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
