/* vLLM's Marlin product for quantised linear layers, and the repacks that prepare its weights. */
#ifndef KBUILD_VLLM_MARLIN_H
#define KBUILD_VLLM_MARLIN_H

#include <kbuild/ferrum_types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRUM_MARLIN_ABI_VERSION 1

enum FerrumMarlinFlag {
  FERRUM_MARLIN_HAS_BIAS = 1,
  FERRUM_MARLIN_HAS_ACT_ORDER = 2,
  FERRUM_MARLIN_IS_K_FULL = 4,
  FERRUM_MARLIN_HAS_ZERO_POINTS = 8,
  FERRUM_MARLIN_USE_ATOMIC_ADD = 16,
  FERRUM_MARLIN_USE_FP32_REDUCE = 32,
  FERRUM_MARLIN_ZERO_POINTS_ARE_FLOAT = 64
};

/* One product, c [M, N] = a [M, K] x b. The struct is in host memory, what it points to on the
 * device. Pointers that the flags and types leave unused may be NULL. */
typedef struct FerrumMarlinLaunch {
  uint32_t abi_version; /* FERRUM_MARLIN_ABI_VERSION */
  uint32_t struct_size; /* sizeof(FerrumMarlinLaunch) */
  const void* a;
  const void* b;
  void* c;
  void* c_tmp; /* USE_FP32_REDUCE: sms * min(roundup(M, 16), 64) * 256 floats */
  const void* b_bias;
  const void* a_scales; /* S8 activations only */
  const void* b_scales;
  const void* global_scale; /* NVFP4 only: one float */
  const void* zero_points;  /* U4 only */
  const void* group_index;  /* act-order: int32 [K], sorted */
  const void* permutation;  /* act-order: int32 [K] */
  void* a_tmp;              /* act-order: [M, K] */
  void* workspace;          /* sms zeroed int32; left zeroed */
  struct CUstream_st* stream;
  int32_t prob_m;
  int32_t prob_n;
  int32_t prob_k;
  int32_t lda;    /* elements from one row of a to the next */
  int32_t a_type; /* this and the next three: a FerrumScalarType */
  int32_t b_type;
  int32_t c_type;
  int32_t scale_type;
  int32_t num_groups; /* rows of b_scales */
  int32_t group_size; /* -1: one group; 0: act-order without IS_K_FULL */
  int32_t device;
  int32_t thread_k_init; /* -1 in this and the next two chooses automatically */
  int32_t thread_n_init;
  int32_t sms;
  uint32_t flags;    /* FerrumMarlinFlag bits */
  uint32_t reserved; /* 0 */
} FerrumMarlinLaunch;

FERRUM_ASSERT_SIZE(FerrumMarlinLaunch, 184);
FERRUM_ASSERT_OFFSET(FerrumMarlinLaunch, a, 8);
FERRUM_ASSERT_OFFSET(FerrumMarlinLaunch, prob_m, 120);
FERRUM_ASSERT_OFFSET(FerrumMarlinLaunch, flags, 176);

/* A failure is the thread's last error (see the descriptor), and a line on stderr. */
void ferrum_marlin_mm(const FerrumMarlinLaunch* launch);

/* ferrum_marlin_mm for f16 activations and U4B8 weights, without bias. */
void ferrum_marlin_mm_f16_u4b8(const void* A, const void* B, void* C, void* C_tmp, void* a_s,
                               void* b_s, void* g_idx, void* perm, void* a_tmp, int prob_m,
                               int prob_n, int prob_k, int lda, void* workspace, bool has_act_order,
                               bool is_k_full, int num_groups, int group_size, int dev,
                               struct CUstream_st* stream, int thread_k_init, int thread_n_init,
                               int sms, bool use_atomic_add, bool use_fp32_reduce);

enum FerrumRepackStatus {
  FERRUM_REPACK_OK = 0,
  FERRUM_REPACK_BAD_K = 1,
  FERRUM_REPACK_BAD_N = 2,
  FERRUM_REPACK_BAD_BITS = 3,
  FERRUM_REPACK_CUDA_ERROR = 4, /* also a null or misaligned pointer */
  FERRUM_REPACK_NO_KERNEL = 5
};

/* GPTQ's uint32 [K * num_bits / 32, N] to Marlin's tiles; with has_perm, row k comes from row
 * perm_in[k]. K is a multiple of 16, N of 64, and num_bits 4 or 8. Returns a FerrumRepackStatus. */
int ferrum_vllm_gptq_marlin_repack(const void* qweight_in, const void* perm_in, void* qweight_out,
                                   int size_k, int size_n, int num_bits, int has_perm, int dev,
                                   struct CUstream_st* stream);

/* E4M3 bytes [N, K] to 8-bit Marlin tiles, on the current device. K and N are positive multiples
 * of 128. Returns a FerrumRepackStatus. */
int ferrum_block_fp8_group128_repack(const void* row_major, void* marlin_packed, int size_k,
                                     int size_n, struct CUstream_st* stream);

/* bf16 block scales [N / 128, K / 128] to the f16 [K / 128, N] that the product takes: times 256,
 * and permuted. Returns a FerrumRepackStatus. */
int ferrum_block_fp8_group128_scales(const void* inverse_scales_bf16, void* marlin_scales_f16,
                                     int size_k, int size_n, struct CUstream_st* stream);

const KbuildDescriptor* kbuild_vllm_marlin_descriptor(void);

#ifdef __cplusplus
}
#endif

#endif
