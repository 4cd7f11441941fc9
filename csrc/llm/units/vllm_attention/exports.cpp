#include <kbuild/vllm_attention.h>

#include "common/arguments.h"
#include "vllm_attention/scratch.h"
#include "vllm_attention/softmax.h"

using namespace kbuild::units;

namespace {

int status_of(Cause cause) {
  if (cause.fault == Fault::kBadArgument) return FERRUM_ATTENTION_BAD_ARGUMENT;
  return cause.fault == Fault::kNoKernel ? FERRUM_ATTENTION_NO_KERNEL : FERRUM_ATTENTION_CUDA_ERROR;
}

void require_softmax(const Softmax& softmax) {
  require_range("window", softmax.window, 0);
  require(std::isfinite(softmax.cap) && softmax.cap >= 0, "softcap is negative or not finite");
  const auto is_aligned = [](const float* p) { return reinterpret_cast<uintptr_t>(p) % 4 == 0; };
  require(is_aligned(softmax.sinks), "sinks is not 4-byte aligned");
  require(is_aligned(softmax.alibi_slopes), "alibi_slopes is not 4-byte aligned");
}

void use_partitions(FerrumAttentionLaunch& call, float* scratch, int64_t scratch_size, int span) {
  require_pointer("scratch", scratch);
  const AttentionScratch layout(int64_t{call.num_seqs} * call.num_heads, call.head_size, span);
  require_range("scratch_size", scratch_size, layout.size, INT64_MAX);
  call.flags = FERRUM_ATTENTION_PARTITIONED;
  call.exp_sums = scratch;
  call.max_logits = scratch + layout.maxima_at;
  call.tmp_out = scratch + layout.outputs_at;
}

int attend(const char* name, bool fp8_cache, int type, void* out, const void* query,
           const void* key_cache, const void* value_cache, const float* k_scale,
           const float* v_scale, const int32_t* block_tables, const int32_t* seq_lens,
           int32_t max_seq_len, float scale, const Softmax& softmax, float* scratch,
           int64_t scratch_size, int32_t num_seqs, int32_t num_heads, int32_t num_kv_heads,
           int32_t head_size, int32_t max_num_blocks_per_seq, int32_t q_stride,
           int32_t kv_block_stride, int32_t kv_head_stride, cudaStream_t stream) {
  return run_export(name, status_of, [&] {
    require_one_of("type", type, {FERRUM_ATTENTION_F16, FERRUM_ATTENTION_BF16});
    if (num_seqs == 0) return;
    FerrumAttentionLaunch call{};
    call.out = out;
    call.query = query;
    call.key_cache = key_cache;
    call.value_cache = value_cache;
    call.block_tables = block_tables;
    call.seq_lens = seq_lens;
    call.k_scale = k_scale;
    call.v_scale = v_scale;
    call.stream = stream;
    call.query_type = type == FERRUM_ATTENTION_F16 ? FERRUM_TYPE_F16 : FERRUM_TYPE_BF16;
    call.cache_type = fp8_cache ? FERRUM_TYPE_FE4M3FN : call.query_type;
    call.head_size = head_size;
    call.num_seqs = num_seqs;
    call.num_heads = num_heads;
    call.num_kv_heads = num_kv_heads;
    call.max_num_blocks_per_seq = max_num_blocks_per_seq;
    call.q_stride = q_stride;
    call.kv_block_stride = kv_block_stride;
    call.kv_head_stride = kv_head_stride;
    call.max_seq_len = max_seq_len;
    call.scale = scale;

    const SoftmaxKernels kernels = require_variant<SoftmaxKernels>(variant_name(call));
    require_softmax(softmax);
    require_attention_sizes(call);
    const int span = attention_span(max_seq_len, softmax.window);
    if (scratch) use_partitions(call, scratch, scratch_size, span);
    kernels(call, softmax, checked_passes(call, span));
  });
}

}  // namespace

int ferrum_vllm_attention(int type, void* out, const void* query, const void* key_cache,
                          const void* value_cache, const int32_t* block_tables,
                          const int32_t* seq_lens, int32_t max_seq_len, float scale, int32_t window,
                          float softcap, const float* sinks, const float* alibi_slopes,
                          float* scratch, int64_t scratch_size, int32_t num_seqs, int32_t num_heads,
                          int32_t num_kv_heads, int32_t head_size, int32_t max_num_blocks_per_seq,
                          int32_t q_stride, int32_t kv_block_stride, int32_t kv_head_stride,
                          cudaStream_t stream) {
  return attend(__func__, false, type, out, query, key_cache, value_cache, nullptr, nullptr,
                block_tables, seq_lens, max_seq_len, scale, {window, softcap, sinks, alibi_slopes},
                scratch, scratch_size, num_seqs, num_heads, num_kv_heads, head_size,
                max_num_blocks_per_seq, q_stride, kv_block_stride, kv_head_stride, stream);
}

int ferrum_vllm_attention_fp8(int type, void* out, const void* query, const void* key_cache,
                              const void* value_cache, const float* k_scale, const float* v_scale,
                              const int32_t* block_tables, const int32_t* seq_lens,
                              int32_t max_seq_len, float scale, int32_t window, float softcap,
                              const float* sinks, const float* alibi_slopes, float* scratch,
                              int64_t scratch_size, int32_t num_seqs, int32_t num_heads,
                              int32_t num_kv_heads, int32_t head_size,
                              int32_t max_num_blocks_per_seq, int32_t q_stride,
                              int32_t kv_block_stride, int32_t kv_head_stride,
                              cudaStream_t stream) {
  return attend(__func__, true, type, out, query, key_cache, value_cache, k_scale, v_scale,
                block_tables, seq_lens, max_seq_len, scale, {window, softcap, sinks, alibi_slopes},
                scratch, scratch_size, num_seqs, num_heads, num_kv_heads, head_size,
                max_num_blocks_per_seq, q_stride, kv_block_stride, kv_head_stride, stream);
}
