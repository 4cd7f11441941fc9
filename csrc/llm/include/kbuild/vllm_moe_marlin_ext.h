/* The experts' product beyond vllm_moe_marlin.h: bf16 activations, 8-bit integers and NVFP4.
 *
 *   b_type               activations  group_size           beside b_scales
 *   FERRUM_TYPE_U4B8     bf16         -1, 32, 64 or 128
 *   FERRUM_TYPE_U4       bf16         -1, 32, 64 or 128    b_zeros
 *   FERRUM_TYPE_U8B128   f16, bf16    -1, 32, 64 or 128
 *   FERRUM_TYPE_FE4M3FN  bf16         -1 or 128
 *   FERRUM_TYPE_FE2M1F   f16, bf16    16                   global_scales
 *
 * The routing tables, the sizes of the buffers and the statuses are that header's. Each expert's
 * tensors are laid out as a linear layer's in vllm_marlin.h. */
#ifndef KBUILD_VLLM_MOE_MARLIN_EXT_H
#define KBUILD_VLLM_MOE_MARLIN_EXT_H

#include <kbuild/vllm_moe_marlin.h>

#ifdef __cplusplus
extern "C" {
#endif

enum FerrumMoeElement { FERRUM_MOE_F16 = 0, FERRUM_MOE_BF16 = 1, FERRUM_MOE_BYTES = 2 };

/* For each pair p = token * top_k + slot, with e its expert:
 * C[p] = (A[token] x B[e] + b_bias[e]) * topk_weights[p]. NVFP4 takes b_bias or topk_weights, but
 * not both. */
int ferrum_vllm_marlin_moe_ext(
    int a_type,                            /* FERRUM_MOE_F16 or BF16: of A, C and b_bias */
    int32_t b_type,                        /* a FerrumScalarType */
    int scale_type,                        /* a_type; for NVFP4, FERRUM_MOE_BYTES */
    int32_t group_size,                    /* -1: one group */
    const void* A,                         /* [M, K] */
    const int32_t* B,                      /* [experts, K / 16, N * bits / 2]: below 32 GiB */
    void* C,                               /* [M, top_k, N] */
    const void* b_scales,                  /* [experts, groups, N] */
    const float* global_scales,            /* [experts] for NVFP4, else NULL */
    const int32_t* b_zeros,                /* [experts, groups, N / 8] for U4, else NULL */
    const void* b_bias,                    /* [experts, N], or NULL */
    const int32_t* sorted_token_ids,       /* [num_slots] */
    const int32_t* expert_ids,             /* one for each block of slots */
    const int32_t* num_tokens_past_padded, /* [1]: the slots that are in use */
    const float* topk_weights,             /* [M, top_k], or NULL */
    int32_t moe_block_size,                /* 8, 16, 32, 48 or 64 */
    int32_t* workspace,                    /* zeros, and left so */
    float* C_tmp,                          /* for use_fp32_reduce without use_atomic_add */
    int32_t prob_m, int32_t prob_n, int32_t prob_k, int32_t top_k, int32_t num_experts,
    int32_t num_slots,
    int64_t workspace_size, /* this and the next in elements; too small a buffer is refused */
    int64_t C_tmp_size, bool use_atomic_add, bool use_fp32_reduce, int dev,
    struct CUstream_st* stream);

const KbuildDescriptor* kbuild_vllm_moe_marlin_ext_descriptor(void);

#ifdef __cplusplus
}
#endif

#endif
