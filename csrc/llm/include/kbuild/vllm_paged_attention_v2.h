/* vLLM's paged attention in f16, for one query token a sequence and head sizes H of 128 and 256.
 *
 * out and query are [num_seqs, num_heads, H]. In blocks of 16 tokens, keys are
 * [blocks, num_kv_heads, H / 8, 16, 8] and values [blocks, num_kv_heads, H, 16]. Tables are
 * [num_seqs, max_num_blocks_per_seq]. Strides count elements. No seq_lens entry may pass
 * max_seq_len.
 *
 * A failure is the thread's last error (see the descriptor), and a line on stderr. */
#ifndef KBUILD_VLLM_PAGED_ATTENTION_V2_H
#define KBUILD_VLLM_PAGED_ATTENTION_V2_H

#include <kbuild/ferrum_types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* v1 holds a whole sequence's logits in shared memory, which bounds max_seq_len. */
void ferrum_vllm_paged_attention_v1_f16_h128_b16(
    void* out, const void* query, const void* key_cache, const void* value_cache, int num_kv_heads,
    float scale, const int* block_tables, const int* seq_lens, int num_seqs, int num_heads,
    int max_num_blocks_per_seq, int q_stride, int kv_block_stride, int kv_head_stride,
    int max_seq_len, struct CUstream_st* stream);
void ferrum_vllm_paged_attention_v1_f16_h256_b16(
    void* out, const void* query, const void* key_cache, const void* value_cache, int num_kv_heads,
    float scale, const int* block_tables, const int* seq_lens, int num_seqs, int num_heads,
    int max_num_blocks_per_seq, int q_stride, int kv_block_stride, int kv_head_stride,
    int max_seq_len, struct CUstream_st* stream);

/* v2 works in P = ceil(max_seq_len / 512) partitions. exp_sums and max_logits are
 * [num_seqs, num_heads, P], and tmp_out is [num_seqs, num_heads, P, H]. */
void ferrum_vllm_paged_attention_v2_f16_h128_b16(
    void* out, float* exp_sums, float* max_logits, void* tmp_out, const void* query,
    const void* key_cache, const void* value_cache, int num_kv_heads, float scale,
    const int* block_tables, const int* seq_lens, int num_seqs, int num_heads,
    int max_num_blocks_per_seq, int q_stride, int kv_block_stride, int kv_head_stride,
    int max_seq_len, struct CUstream_st* stream);
void ferrum_vllm_paged_attention_v2_f16_h256_b16(
    void* out, float* exp_sums, float* max_logits, void* tmp_out, const void* query,
    const void* key_cache, const void* value_cache, int num_kv_heads, float scale,
    const int* block_tables, const int* seq_lens, int num_seqs, int num_heads,
    int max_num_blocks_per_seq, int q_stride, int kv_block_stride, int kv_head_stride,
    int max_seq_len, struct CUstream_st* stream);

/* The addressed forms take each block's keys by their device address, a multiple of 16. The
 * block's values begin kv_block_stride elements after it. */
void ferrum_vnext_vllm_paged_attention_v1_f16_h128_b16_addressed(
    void* out, const void* query, int num_kv_heads, float scale, const uint64_t* block_addresses,
    const int* seq_lens, int num_seqs, int num_heads, int max_num_blocks_per_seq, int q_stride,
    int kv_block_stride, int kv_head_stride, int max_seq_len, struct CUstream_st* stream);
void ferrum_vnext_vllm_paged_attention_v1_f16_h256_b16_addressed(
    void* out, const void* query, int num_kv_heads, float scale, const uint64_t* block_addresses,
    const int* seq_lens, int num_seqs, int num_heads, int max_num_blocks_per_seq, int q_stride,
    int kv_block_stride, int kv_head_stride, int max_seq_len, struct CUstream_st* stream);
void ferrum_vnext_vllm_paged_attention_v2_f16_h128_b16_addressed(
    void* out, float* exp_sums, float* max_logits, void* tmp_out, const void* query,
    int num_kv_heads, float scale, const uint64_t* block_addresses, const int* seq_lens,
    int num_seqs, int num_heads, int max_num_blocks_per_seq, int q_stride, int kv_block_stride,
    int kv_head_stride, int max_seq_len, struct CUstream_st* stream);
void ferrum_vnext_vllm_paged_attention_v2_f16_h256_b16_addressed(
    void* out, float* exp_sums, float* max_logits, void* tmp_out, const void* query,
    int num_kv_heads, float scale, const uint64_t* block_addresses, const int* seq_lens,
    int num_seqs, int num_heads, int max_num_blocks_per_seq, int q_stride, int kv_block_stride,
    int kv_head_stride, int max_seq_len, struct CUstream_st* stream);

const KbuildDescriptor* kbuild_vllm_paged_attention_v2_descriptor(void);

#ifdef __cplusplus
}
#endif

#endif
