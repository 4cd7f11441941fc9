// Paged attention for one query token a sequence, by block tables or by block addresses.
#include "operations.h"
#include "vllm_attention/scratch.h"
#include "weight.h"

#include <cmath>

namespace kbuild {
namespace {

constexpr int kBlockTokens = 16, kPartitionTokens = 512;
constexpr Layout kQueryLayout{16, 1, 8}, kCacheLayout{16, 2};

// The arguments that both forms take.
struct AttentionOptions {
  py::handle seq_lens, out, scratch;
  std::int64_t max_seq_len;
  std::optional<float> scale;
  py::handle k_scale, v_scale;
  std::optional<std::int64_t> version;
};

// What only the unit vllm_attention computes. Zero or null leaves one out.
struct Features {
  int window = 0;
  float softcap = 0;
  const float *sinks = nullptr, *alibi_slopes = nullptr;
};

int read_window(std::optional<std::int64_t> window) {
  return window ? in_range("window", *window, 1) : 0;
}

float read_softcap(std::optional<float> cap) {
  if (!cap) return 0;
  if (!std::isfinite(*cap) || *cap <= 0) {
    refuse("softcap", "a finite number above 0, or None",
           py::repr(py::float_(*cap)).cast<std::string>());
  }
  return *cap;
}

const float* read_per_head(Call& call, const char* name, py::handle object, int heads) {
  if (object.is_none()) return nullptr;
  return call.read(name, object, {kFloat32}, {heads}, Layout{sizeof(float)}).data<float>();
}

Tensor read_query(Call& call, py::handle object) {
  const Tensor query = call.read("query", object, {kFloat16, kBfloat16},
                                 {"sequences", "heads", "head_size"}, kQueryLayout);
  if (query.extent(0) > 65535 || query.extent(1) == 0 || query.extent(2) == 0 ||
      query.extent(2) % 8) {
    query.refuse_shape("at most 65535 sequences, some heads, and a head size that 8 divides");
  }
  return query;
}

units::AttentionScratch scratch_for(const Tensor& query, int max_seq_len, int window) {
  return {std::int64_t{query.extent(0)} * query.extent(1), query.extent(2),
          units::attention_span(max_seq_len, window)};
}

// vLLM's rule. Partitions pay only while the heads alone leave the GPU idle, or once the logits
// would crowd shared memory.
int better_version(const FerrumAttentionLaunch& launch, int window) {
  constexpr int kHeadsThatFillAGpu = 512, kLongestForV1 = 8192;
  const bool filled = std::int64_t{launch.num_seqs} * launch.num_heads > kHeadsThatFillAGpu;
  const int tokens = window ? std::min(window, launch.max_seq_len) : launch.max_seq_len;
  return tokens <= (filled ? kLongestForV1 : kPartitionTokens) ? 1 : 2;
}

// The unit vllm_paged_attention_v2 has an export for each of these; all others are the extension's.
bool is_in_v2_unit(const FerrumAttentionLaunch& launch) {
  return launch.cache_type == FERRUM_TYPE_F16 &&
         (launch.head_size == 128 || launch.head_size == 256);
}

// Upstream's own kernels are taken wherever the bundle has them and they compute the same.
bool needs_vllm_attention(const BuiltInBundle& bundle, const FerrumAttentionLaunch& launch,
                          const Features& features) {
  const bool slides = features.window && features.window < launch.max_seq_len;
  if (slides || features.softcap > 0 || features.sinks || features.alibi_slopes) return true;
  if (launch.flags & FERRUM_ATTENTION_ADDRESSED) return false;
  const std::string type = launch.query_type == FERRUM_TYPE_F16 ? "f16" : "bf16";
  const std::string variant =
      type + "_kv" + (launch.k_scale ? "fp8" : type) + "_h" + std::to_string(launch.head_size);
  const Exports& exports = bundle.exports;
  return !bundle.has_variant(exports.ferrum_vllm_paged_attention_v1_f16_h128_b16, variant) &&
         !bundle.has_variant(exports.ferrum_vllm_paged_attention_ext, variant) &&
         bundle.has_variant(exports.ferrum_vllm_attention, variant);
}

void run_vllm_attention(const Exports& exports, const FerrumAttentionLaunch& launch,
                        const Features& features, std::int64_t scratch_size, int device) {
  const auto run = [&](const auto& attend, auto... scales) {
    const OnDevice current(attend.runtime(), device);
    attend(launch.query_type == FERRUM_TYPE_F16 ? FERRUM_ATTENTION_F16 : FERRUM_ATTENTION_BF16,
           launch.out, launch.query, launch.key_cache, launch.value_cache, scales...,
           launch.block_tables, launch.seq_lens, launch.max_seq_len, launch.scale, features.window,
           features.softcap, features.sinks, features.alibi_slopes, launch.exp_sums, scratch_size,
           launch.num_seqs, launch.num_heads, launch.num_kv_heads, launch.head_size,
           launch.max_num_blocks_per_seq, launch.q_stride, launch.kv_block_stride,
           launch.kv_head_stride, launch.stream);
  };
  if (launch.cache_type == FERRUM_TYPE_FE4M3FN) {
    run(exports.ferrum_vllm_attention_fp8, launch.k_scale, launch.v_scale);
  } else {
    run(exports.ferrum_vllm_attention);
  }
}

void run_upstream(const Exports& exports, const FerrumAttentionLaunch& launch, int device) {
  const auto run = [&](const auto& for_128, const auto& for_256, auto... head) {
    const auto& attend = launch.head_size == 128 ? for_128 : for_256;
    const OnDevice current(attend.runtime(), device);
    attend(launch.out, head..., launch.seq_lens, launch.num_seqs, launch.num_heads,
           launch.max_num_blocks_per_seq, launch.q_stride, launch.kv_block_stride,
           launch.kv_head_stride, launch.max_seq_len, launch.stream);
  };
  if (!is_in_v2_unit(launch)) {
    const OnDevice current(exports.ferrum_vllm_paged_attention_ext.runtime(), device);
    exports.ferrum_vllm_paged_attention_ext(&launch);
  } else if (launch.flags == 0) {
    run(exports.ferrum_vllm_paged_attention_v1_f16_h128_b16,
        exports.ferrum_vllm_paged_attention_v1_f16_h256_b16, launch.query, launch.key_cache,
        launch.value_cache, launch.num_kv_heads, launch.scale, launch.block_tables);
  } else if (launch.flags == FERRUM_ATTENTION_PARTITIONED) {
    run(exports.ferrum_vllm_paged_attention_v2_f16_h128_b16,
        exports.ferrum_vllm_paged_attention_v2_f16_h256_b16, launch.exp_sums, launch.max_logits,
        launch.tmp_out, launch.query, launch.key_cache, launch.value_cache, launch.num_kv_heads,
        launch.scale, launch.block_tables);
  } else if (launch.flags == FERRUM_ATTENTION_ADDRESSED) {
    run(exports.ferrum_vnext_vllm_paged_attention_v1_f16_h128_b16_addressed,
        exports.ferrum_vnext_vllm_paged_attention_v1_f16_h256_b16_addressed, launch.query,
        launch.num_kv_heads, launch.scale, launch.block_addresses);
  } else {
    run(exports.ferrum_vnext_vllm_paged_attention_v2_f16_h128_b16_addressed,
        exports.ferrum_vnext_vllm_paged_attention_v2_f16_h256_b16_addressed, launch.exp_sums,
        launch.max_logits, launch.tmp_out, launch.query, launch.num_kv_heads, launch.scale,
        launch.block_addresses);
  }
}

// Completes a launch whose cache and table are filled in, and runs it.
void attend(const BuiltInBundle& bundle, Call& call, const Tensor& query,
            FerrumAttentionLaunch launch, const AttentionOptions& options,
            const Features& features = {}) {
  launch.abi_version = FERRUM_ATTENTION_ABI_VERSION;
  launch.struct_size = sizeof(launch);
  launch.stream = call.stream();
  launch.query = query.data();
  launch.query_type = scalar_type(query.type());
  launch.q_stride = query.stride(0);
  launch.num_seqs = query.extent(0);
  launch.num_heads = query.extent(1);
  launch.head_size = query.extent(2);
  launch.scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(launch.head_size)));
  launch.seq_lens =
      call.read("seq_lens", options.seq_lens, {kInt32}, {launch.num_seqs}).data<int>();
  launch.out = call.write("out", options.out, {query.type()},
                          {launch.num_seqs, launch.num_heads, launch.head_size})
                   .data();
  const std::int64_t table_tokens = std::int64_t{kBlockTokens} * launch.max_num_blocks_per_seq;
  launch.max_seq_len = in_range("max_seq_len", options.max_seq_len, 1,
                                std::min<std::int64_t>(table_tokens, INT_MAX));
  if (launch.cache_type == FERRUM_TYPE_FE4M3FN) {
    launch.k_scale = call.read("k_scale", options.k_scale, {kFloat32}, {1}).data<float>();
    launch.v_scale = call.read("v_scale", options.v_scale, {kFloat32}, {1}).data<float>();
  } else {
    expect_none("k_scale", options.k_scale, "the cache is not FP8");
    expect_none("v_scale", options.v_scale, "the cache is not FP8");
  }

  const auto scratch = scratch_for(query, launch.max_seq_len, features.window);
  const auto version = options.version.value_or(better_version(launch, features.window));
  if (in_range("version", version, 1, 2) == 2) {
    if (options.scratch.is_none()) {
      refuse("scratch", "a tensor for v2 (see attention_sizes)", "None");
    }
    launch.flags |= FERRUM_ATTENTION_PARTITIONED;
    launch.exp_sums =
        call.buffer("scratch", options.scratch, kFloat32, scratch.size, "attention_sizes")
            .data<float>();
    launch.max_logits = launch.exp_sums + scratch.maxima_at;
    launch.tmp_out = launch.exp_sums + scratch.outputs_at;
  }
  if (launch.num_seqs == 0) return;
  if (needs_vllm_attention(bundle, launch, features)) {
    run_vllm_attention(bundle.exports, launch, features, scratch.size, call.device());
  } else {
    run_upstream(bundle.exports, launch, call.device());
  }
}

py::object attention(const BuiltInBundle& bundle, py::handle queries, py::handle key_cache,
                     py::handle value_cache, py::handle block_tables, py::handle seq_lens,
                     py::object out, py::handle scratch, std::int64_t max_seq_len,
                     std::optional<float> scale, py::handle k_scale, py::handle v_scale,
                     std::optional<std::int64_t> version, std::optional<std::int64_t> window,
                     std::optional<float> softcap, py::handle sinks, py::handle alibi_slopes,
                     py::handle stream) {
  Call call(bundle, stream);
  const Tensor query = read_query(call, queries);
  const int head_size = query.extent(2);
  const Tensor values = call.read("value_cache", value_cache, {query.type(), kE4M3, kUint8},
                                  {"blocks", "kv_heads", head_size, kBlockTokens}, kCacheLayout);
  const int kv_heads = values.extent(1), per_16_bytes = 128 / values.type().bits;
  if (kv_heads == 0 || query.extent(1) % kv_heads) {
    values.refuse_shape("kv_heads that divide the query's " + std::to_string(query.extent(1)));
  }
  if (head_size % per_16_bytes) query.refuse_shape("a head size that 16 divides, for an FP8 cache");
  const Tensor keys =
      call.read("key_cache", key_cache, {values.type()},
                {values.extent(0), kv_heads, head_size / per_16_bytes, kBlockTokens, per_16_bytes},
                kCacheLayout);
  for (const int axis : {0, 1}) {
    if (keys.stride(axis) == values.stride(axis)) continue;
    refuse("key_cache",
           "value_cache's stride of " + std::to_string(values.stride(axis)) + " on axis " +
               std::to_string(axis),
           std::to_string(keys.stride(axis)));
  }
  const Tensor table =
      call.read("block_tables", block_tables, {kInt32}, {query.extent(0), "blocks"});

  FerrumAttentionLaunch launch{};
  launch.key_cache = keys.data();
  launch.value_cache = values.data();
  launch.cache_type = scalar_type(values.type());
  launch.num_kv_heads = kv_heads;
  launch.kv_block_stride = keys.stride(0);
  launch.kv_head_stride = keys.stride(1);
  launch.block_tables = table.data<int>();
  launch.max_num_blocks_per_seq = table.extent(1);
  attend(bundle, call, query, launch,
         {seq_lens, out, scratch, max_seq_len, scale, k_scale, v_scale, version},
         {read_window(window), read_softcap(softcap),
          read_per_head(call, "sinks", sinks, query.extent(1)),
          read_per_head(call, "alibi_slopes", alibi_slopes, query.extent(1))});
  return out;
}

py::object attention_addressed(const BuiltInBundle& bundle, py::handle queries,
                               py::handle block_addresses, py::handle seq_lens, py::object out,
                               py::handle scratch, std::int64_t kv_heads, std::int64_t max_seq_len,
                               std::optional<float> scale, py::handle k_scale, py::handle v_scale,
                               std::optional<std::int64_t> version, py::handle stream) {
  Call call(bundle, stream);
  const Tensor query = read_query(call, queries);
  if (kv_heads < 1 || query.extent(1) % kv_heads) {
    refuse("kv_heads", "a divisor of the query's " + std::to_string(query.extent(1)) + " heads",
           std::to_string(kv_heads));
  }
  const Tensor table =
      call.read("block_addresses", block_addresses, {kUint64, kInt64}, {query.extent(0), "blocks"});

  FerrumAttentionLaunch launch{};
  launch.flags = FERRUM_ATTENTION_ADDRESSED;
  launch.cache_type = scalar_type(k_scale.is_none() ? query.type() : kE4M3);
  launch.num_kv_heads = static_cast<int>(kv_heads);
  launch.kv_block_stride = in_range("a block's keys", kv_heads * query.extent(2) * kBlockTokens, 1);
  launch.kv_head_stride = launch.kv_block_stride / launch.num_kv_heads;
  launch.block_addresses = table.data<std::uint64_t>();
  launch.max_num_blocks_per_seq = table.extent(1);
  attend(bundle, call, query, launch,
         {seq_lens, out, scratch, max_seq_len, scale, k_scale, v_scale, version});
  return out;
}

py::object attention_sizes(const BuiltInBundle&, py::handle queries, std::int64_t max_seq_len,
                           std::optional<std::int64_t> window) {
  Call call;
  const Tensor query = read_query(call, queries);
  const int longest = in_range("max_seq_len", max_seq_len, 1);
  return to_python({0, scratch_for(query, longest, read_window(window)).size});
}

}  // namespace

void define_attention(BundleClass& bundle) {
  bundle.def("attention_sizes", attention_sizes, "query"_a, "max_seq_len"_a, py::kw_only(),
             "window"_a = py::none(),
             "The scratch that v2 needs for queries and lengths up to these.");
  bundle.def("attention", attention, "query"_a, "key_cache"_a, "value_cache"_a, "block_tables"_a,
             "seq_lens"_a, "out"_a, "scratch"_a = py::none(), py::kw_only(), "max_seq_len"_a,
             "scale"_a = py::none(), "k_scale"_a = py::none(), "v_scale"_a = py::none(),
             "version"_a = py::none(), "window"_a = py::none(), "softcap"_a = py::none(),
             "sinks"_a = py::none(), "alibi_slopes"_a = py::none(), "stream"_a = py::none(),
             "Attention over a paged cache, whose blocks are found by their numbers.");
  bundle.def("attention_addressed", attention_addressed, "query"_a, "block_addresses"_a,
             "seq_lens"_a, "out"_a, "scratch"_a = py::none(), py::kw_only(), "kv_heads"_a,
             "max_seq_len"_a, "scale"_a = py::none(), "k_scale"_a = py::none(),
             "v_scale"_a = py::none(), "version"_a = py::none(), "stream"_a = py::none(),
             "Attention over blocks, each its keys then its values, found by their addresses.");
}

}  // namespace kbuild
