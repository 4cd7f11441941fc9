/* vLLM's Marlin product for a mixture of experts.
 *
 * For each pair p = token * top_k + slot, C[p] = A[token] x B[expert of p], times topk_weights[p]
 * if mul_topk_weights. sorted_token_ids lists the pairs expert by expert, each expert's padded to
 * whole blocks of moe_block_size (8, 16, 32, 48 or 64) with ids of M * top_k or more. expert_ids
 * names each block's expert, or is -1 to leave that block's rows of C alone.
 *
 * workspace holds 4 zeroed int32 for each multiprocessor. With use_fp32_reduce, C_tmp holds
 * min(N * length of sorted_token_ids, 4 * multiprocessors * moe_block_size * 256) floats, and
 * twice that for blocks of 8.
 *
 * Each product returns 0, or a FerrumMoeStage << 16 with a cudaError_t in the low half. */
#ifndef KBUILD_VLLM_MOE_MARLIN_H
#define KBUILD_VLLM_MOE_MARLIN_H

#include <kbuild/ferrum_types.h>

#ifdef __cplusplus
extern "C" {
#endif

enum FerrumMoeStage {
  FERRUM_MOE_STAGE_MULTIPROCESSOR_COUNT = 1,
  FERRUM_MOE_STAGE_SHARED_MEMORY = 2,
  FERRUM_MOE_STAGE_ACT_ORDER = 3, /* never returned: no export takes act-order */
  FERRUM_MOE_STAGE_BLOCKS_PER_MULTIPROCESSOR = 4,
  FERRUM_MOE_STAGE_FUNCTION_ATTRIBUTE = 5,
  FERRUM_MOE_STAGE_LAUNCH = 6
};

/* cudaErrorInvalidValue at the launch stage. */
#define FERRUM_MOE_BAD_ARGUMENT 0x60001

/* f16 times int4 in groups of -1, 32, 64 or 128: U4 and b_zeros with has_zp, else U4B8. */
int ferrum_vllm_marlin_moe_f16(const void* A, const void* B, void* C, void* C_tmp,
                               const void* b_scales, const void* b_zeros, void* workspace,
                               const int* sorted_token_ids, const int* expert_ids,
                               const int* num_tokens_past_padded, const float* topk_weights,
                               int moe_block_size, int top_k, int mul_topk_weights, int is_ep,
                               int prob_m, int prob_n, int prob_k, int group_size, int has_zp,
                               int dev, struct CUstream_st* stream, int use_atomic_add,
                               int use_fp32_reduce);

/* f16 times E4M3 in groups of -1 or 128. The scales are times 256, and has_zp is 0. */
int ferrum_vllm_marlin_moe_fp8_f16(const void* A, const void* B, void* C, void* C_tmp,
                                   const void* b_scales, const void* b_zeros, void* workspace,
                                   const int* sorted_token_ids, const int* expert_ids,
                                   const int* num_tokens_past_padded, const float* topk_weights,
                                   int moe_block_size, int top_k, int mul_topk_weights, int is_ep,
                                   int prob_m, int prob_n, int prob_k, int group_size, int has_zp,
                                   int dev, struct CUstream_st* stream, int use_atomic_add,
                                   int use_fp32_reduce);

/* bf16 times MXFP4 in groups of 32, with E8M0 scales and a bf16 bias [experts, N]. */
int ferrum_vllm_marlin_moe_mxfp4_bf16(const void* A, const void* B, void* C, void* C_tmp,
                                      const void* b_bias, const void* b_scales, void* workspace,
                                      const int* sorted_token_ids, const int* expert_ids,
                                      const int* num_tokens_past_padded, const float* topk_weights,
                                      int moe_block_size, int top_k, int mul_topk_weights,
                                      int is_ep, int prob_m, int prob_n, int prob_k, int group_size,
                                      int dev, struct CUstream_st* stream, int use_atomic_add,
                                      int use_fp32_reduce);

/* While a path is set and FERRUM_VLLM_MOE_LOG_CONFIG is in the environment, each launch appends
 * a line of JSON to it, up to FERRUM_VLLM_MOE_LOG_CONFIG_LIMIT lines (64). The strings are
 * copied, and any may be NULL. */
void ferrum_vllm_marlin_moe_set_profile_config(const char* path, const char* commit_sha,
                                               const char* env_hash, const char* model,
                                               int concurrency, const char* runtime_flags_json);
void ferrum_vllm_marlin_moe_clear_profile_config(void);

const KbuildDescriptor* kbuild_vllm_moe_marlin_descriptor(void);

#ifdef __cplusplus
}
#endif

#endif
