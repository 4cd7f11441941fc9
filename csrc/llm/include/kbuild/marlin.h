/* The original Marlin product: f16 activations times symmetric int4 weights. */
#ifndef KBUILD_MARLIN_H
#define KBUILD_MARLIN_H

#include <kbuild/ferrum_types.h>

#ifdef __cplusplus
extern "C" {
#endif

enum FerrumMarlinStatus {
  FERRUM_MARLIN_OK = 0,
  FERRUM_MARLIN_BAD_SHAPE = 1, /* also a null or misaligned pointer, or a bad count */
  FERRUM_MARLIN_NO_KERNEL = 2, /* for this tile or group size */
  FERRUM_MARLIN_CUDA_ERROR = 3
};

/* C [M, N] = A [M, K] x B. Returns a FerrumMarlinStatus.
 *
 * groupsize is -1 or 128. workspace holds max(N / 128, 1) * max_par zeroed int32, and is left
 * zeroed. -1 in thread_k, thread_n or sms chooses automatically. With prob_n_full >= 0, B and s
 * point into a matrix of that many columns, of which the call covers N; C stays N wide. */
int marlin_cuda(const void* A, const void* B, void* C, void* s, int prob_m, int prob_n, int prob_k,
                void* workspace, int groupsize, int dev, struct CUstream_st* stream, int thread_k,
                int thread_n, int sms, int max_par, int prob_n_full);

/* The same product for many experts in one launch. Returns a FerrumMarlinStatus.
 *
 * Expert e owns tokens_per_expert[e] rows of A and C, from row A_row_offsets[e]; prob_m (16, 32,
 * 48 or 64) bounds that count. active_expert_ids lists the expert_count experts to run, or is
 * NULL for 0 to expert_count - 1. The strides of B and s count 16-byte units. workspace is
 * [experts, locks_i32_per_expert] zeroed int32, with a lock for each column tile. */
int marlin_cuda_moe(const void* A, const void* B, void* C, void* s, int prob_m, int prob_n,
                    int prob_k, void* workspace, const int* A_row_offsets,
                    const int* tokens_per_expert, const int* active_expert_ids, int expert_count,
                    int b_int4_per_expert, int s_int4_per_expert, int locks_i32_per_expert,
                    int groupsize, int dev, struct CUstream_st* stream, int thread_k, int thread_n,
                    int sms, int prob_n_full);

const KbuildDescriptor* kbuild_marlin_descriptor(void);

#ifdef __cplusplus
}
#endif

#endif
