#include "attention/passes.h"

#include <cmath>

#include "common/arguments.h"

namespace kbuild::units {
namespace {

constexpr int kMaxGridExtent = 65535;  // of y and z
constexpr int kFloatBytes = sizeof(float);
constexpr int kWarps = kAttentionThreads / 32;
constexpr int kReductionBytes = 2 * kWarps * kFloatBytes;  // static, in every kernel

int ceil_div(int value, int divisor) { return (value - 1) / divisor + 1; }

bool has_fp8_cache(const FerrumAttentionLaunch& call) {
  return call.cache_type == FERRUM_TYPE_FE4M3FN;
}

int partition_count(const FerrumAttentionLaunch& call, int span) {
  return has(call, FERRUM_ATTENTION_PARTITIONED) ? ceil_div(span, kPartitionTokens) : 1;
}

// The stride of an axis of one element is never used, so it need not span that element.
void require_strides(const FerrumAttentionLaunch& call) {
  const int head_elements = kBlockTokens * call.head_size;
  const int per_16_bytes = has_fp8_cache(call) ? 16 : 8;
  require_range("q_stride", call.q_stride, call.num_seqs > 1 ? call.num_heads * call.head_size : 0);
  require_multiple("q_stride", call.q_stride, 4);
  require_range("kv_block_stride", call.kv_block_stride, head_elements);
  require_multiple("kv_block_stride", call.kv_block_stride, per_16_bytes);
  require_range("kv_head_stride", call.kv_head_stride, call.num_kv_heads > 1 ? head_elements : 0);
  require_multiple("kv_head_stride", call.kv_head_stride, per_16_bytes);
  require_int32_product("num_seqs * q_stride", {call.num_seqs, call.q_stride});
  require_int32_product("num_kv_heads * kv_head_stride", {call.num_kv_heads, call.kv_head_stride});
}

void require_pointers(const FerrumAttentionLaunch& call) {
  require_pointer("out", call.out);
  require_pointer("query", call.query);
  require_pointer("seq_lens", call.seq_lens);
  if (has(call, FERRUM_ATTENTION_PARTITIONED)) {
    require_pointer("exp_sums", call.exp_sums);
    require_pointer("max_logits", call.max_logits);
    require_pointer("tmp_out", call.tmp_out);
  }
  if (has(call, FERRUM_ATTENTION_ADDRESSED)) {
    require_pointer("block_addresses", call.block_addresses);
  } else {
    require_pointer("key_cache", call.key_cache);
    require_pointer("value_cache", call.value_cache);
    require_pointer("block_tables", call.block_tables);
  }
  require_pointer_iff(has_fp8_cache(call), "k_scale", call.k_scale, "an FP8 cache");
  require_pointer_iff(has_fp8_cache(call), "v_scale", call.v_scale, "an FP8 cache");
}

// Shared memory holds a block's logits, and after them the outputs of half its warps.
AttentionPass attend_pass(const FerrumAttentionLaunch& call, int span) {
  const int tokens = has(call, FERRUM_ATTENTION_PARTITIONED)
                         ? kPartitionTokens
                         : ceil_div(span, kBlockTokens) * kBlockTokens;
  const int shared_bytes = kFloatBytes * std::max(tokens, kWarps / 2 * call.head_size);
  const int query_bytes = 2 * call.head_size;
  return {{dim3(call.num_heads, call.num_seqs, partition_count(call, span)), kAttentionThreads,
           shared_bytes, call.stream},
          query_bytes + kReductionBytes};
}

AttentionPass reduce_pass(const FerrumAttentionLaunch& call, int partitions) {
  return {{dim3(call.num_heads, call.num_seqs), kAttentionThreads, 2 * kFloatBytes * partitions,
           call.stream},
          kReductionBytes};
}

void require_shared_memory(const AttentionPass& pass, int max_seq_len, const char* remedy) {
  const int needed = pass.grid.shared_bytes + pass.static_bytes;
  if (needed <= kPlainSharedBytes) return;
  const int limit = shared_memory_limit(current_device());
  require(needed <= limit, "max_seq_len ", max_seq_len, " needs ", needed,
          " bytes of shared memory, and this GPU has ", limit, remedy);
}

}  // namespace

std::string variant_name(const FerrumAttentionLaunch& call) {
  const char* query_type = type_name("query_type", call.query_type);
  return text(query_type, "_kv", type_name("cache_type", call.cache_type), "_h", call.head_size);
}

void require_attention_sizes(const FerrumAttentionLaunch& call) {
  require_range("num_seqs", call.num_seqs, 0, kMaxGridExtent);
  require_range("num_heads", call.num_heads, 1);
  require_range("num_kv_heads", call.num_kv_heads, 1);
  require(call.num_heads % call.num_kv_heads == 0, "num_heads is ", call.num_heads,
          "; it must be a multiple of num_kv_heads, ", call.num_kv_heads);
  require_range("max_num_blocks_per_seq", call.max_num_blocks_per_seq, 1);
  require_range("max_seq_len", call.max_seq_len, 1, kMaxGridExtent * kPartitionTokens);
  require(ceil_div(call.max_seq_len, kBlockTokens) <= call.max_num_blocks_per_seq,
          "max_seq_len is ", call.max_seq_len, "; max_num_blocks_per_seq, ",
          call.max_num_blocks_per_seq, ", covers 16 tokens each");
  require(std::isfinite(call.scale), "scale is not finite");
  require_int32_product("num_seqs * max_num_blocks_per_seq",
                        {call.num_seqs, call.max_num_blocks_per_seq});
}

AttentionPasses checked_passes(const FerrumAttentionLaunch& call, int span) {
  const int partitions = partition_count(call, span);
  require_int32_product("num_seqs * num_heads * partitions * head size",
                        {call.num_seqs, call.num_heads, partitions, call.head_size});
  require_strides(call);
  require_pointers(call);

  AttentionPasses passes{attend_pass(call, span), std::nullopt, partitions};
  if (has(call, FERRUM_ATTENTION_PARTITIONED)) {
    passes.reduce = reduce_pass(call, partitions);
    require_shared_memory(*passes.reduce, call.max_seq_len, "");
  } else {
    require_shared_memory(passes.attend, call.max_seq_len, "; use v2, which partitions it");
  }
  return passes;
}

}  // namespace kbuild::units
