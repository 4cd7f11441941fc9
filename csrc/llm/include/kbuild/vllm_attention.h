/* Paged attention with a sliding window, soft-capping, sinks and ALiBi, in any combination.
 *
 * Each sequence has one query, that of its last token. For a sequence of length L and a head h:
 *
 *   logit[t] = scale * query . key[t]              for max(L - window, 0) <= t < L
 *   logit[t] = softcap * tanh(logit[t] / softcap)
 *   logit[t] += alibi_slopes[h] * (t - (L - 1))
 *   out = sum(exp(logit[t]) * value[t]) / (sum(exp(logit[t])) + exp(sinks[h]))
 *
 * A window or softcap of 0, and sinks or alibi_slopes of NULL, leave that step out. A sequence of
 * length 0, such as the padding of a captured batch, gives zeros.
 *
 * Blocks that lie wholly before the window are not read, and neither are their entries in the
 * table. Other slots outside the window may hold anything, NaN included.
 */
#ifndef KBUILD_VLLM_ATTENTION_H
#define KBUILD_VLLM_ATTENTION_H

#include <kbuild/vllm_paged_attention_ext.h> /* FerrumAttentionStatus */

#ifdef __cplusplus
extern "C" {
#endif

enum FerrumAttentionType { FERRUM_ATTENTION_F16 = 0, FERRUM_ATTENTION_BF16 = 1 };

/* Returns a FerrumAttentionStatus. Pointers are to the current device, and H is head_size.
 *
 *   type          a FerrumAttentionType: that of out, query and both caches
 *   out, query    [num_seqs, num_heads, H]
 *   key_cache     [blocks, num_kv_heads, H / 8, 16, 8]
 *   value_cache   [blocks, num_kv_heads, H, 16]
 *   block_tables  [num_seqs, max_num_blocks_per_seq]; entry i has the tokens from 16 i, whatever
 *                 the window
 *   seq_lens      [num_seqs], each at most max_seq_len, which the table must cover
 *   sinks, alibi_slopes
 *                 [num_heads]; 4-byte alignment is enough
 *   scratch       NULL for one pass (v1), which keeps S logits in shared memory. S is max_seq_len,
 *                 or window + 15 if that is less. Else the work is done in partitions (v2).
 *   scratch_size  in floats: at least P * (2 + H / 2), where P is num_seqs * num_heads *
 *                 ceil(S / 512), rounded up to a multiple of 4
 *   q_stride      in elements, from one sequence's query to the next: a multiple of 4
 *   kv_block_stride, kv_head_stride
 *                 in elements, the same for both caches: multiples of 16 bytes
 */
int ferrum_vllm_attention(int type, void* out, const void* query, const void* key_cache,
                          const void* value_cache, const int32_t* block_tables,
                          const int32_t* seq_lens, int32_t max_seq_len, float scale, int32_t window,
                          float softcap, const float* sinks, const float* alibi_slopes,
                          float* scratch, int64_t scratch_size, int32_t num_seqs, int32_t num_heads,
                          int32_t num_kv_heads, int32_t head_size, int32_t max_num_blocks_per_seq,
                          int32_t q_stride, int32_t kv_block_stride, int32_t kv_head_stride,
                          struct CUstream_st* stream);

/* The same with caches of FP8 E4M3, whose keys are [blocks, num_kv_heads, H / 16, 16, 16].
 * k_scale and v_scale are one float each, by which keys and values are multiplied. */
int ferrum_vllm_attention_fp8(int type, void* out, const void* query, const void* key_cache,
                              const void* value_cache, const float* k_scale, const float* v_scale,
                              const int32_t* block_tables, const int32_t* seq_lens,
                              int32_t max_seq_len, float scale, int32_t window, float softcap,
                              const float* sinks, const float* alibi_slopes, float* scratch,
                              int64_t scratch_size, int32_t num_seqs, int32_t num_heads,
                              int32_t num_kv_heads, int32_t head_size,
                              int32_t max_num_blocks_per_seq, int32_t q_stride,
                              int32_t kv_block_stride, int32_t kv_head_stride,
                              struct CUstream_st* stream);

const KbuildDescriptor* kbuild_vllm_attention_descriptor(void);

#ifdef __cplusplus
}
#endif

#endif
