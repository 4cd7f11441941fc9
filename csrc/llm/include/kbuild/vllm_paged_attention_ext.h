/* Paged attention beyond vllm_paged_attention_v2.h: bf16, an FP8 cache, and other head sizes.
 *
 * The layouts are that header's, except that FP8 keys are [blocks, num_kv_heads, H / 16, 16, 16].
 */
#ifndef KBUILD_VLLM_PAGED_ATTENTION_EXT_H
#define KBUILD_VLLM_PAGED_ATTENTION_EXT_H

#include <kbuild/ferrum_types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRUM_ATTENTION_ABI_VERSION 1

enum FerrumAttentionFlag {
  FERRUM_ATTENTION_PARTITIONED = 1, /* v2, in partitions of 512 tokens; else v1 */
  FERRUM_ATTENTION_ADDRESSED = 2    /* by block_addresses; else by the caches and block_tables */
};

enum FerrumAttentionStatus {
  FERRUM_ATTENTION_OK = 0,
  FERRUM_ATTENTION_BAD_ARGUMENT = 1,
  FERRUM_ATTENTION_NO_KERNEL = 2, /* for these types and this head size */
  FERRUM_ATTENTION_CUDA_ERROR = 3
};

/* The struct is in host memory, what it points to on the current device. Pointers that the flags
 * and types leave unused may be NULL. */
typedef struct FerrumAttentionLaunch {
  uint32_t abi_version; /* FERRUM_ATTENTION_ABI_VERSION */
  uint32_t struct_size; /* sizeof(FerrumAttentionLaunch) */
  void* out;
  float* exp_sums; /* this and the next two: PARTITIONED */
  float* max_logits;
  void* tmp_out;
  const void* query;
  const void* key_cache; /* this and the next two: not ADDRESSED */
  const void* value_cache;
  const int32_t* block_tables;
  const uint64_t* block_addresses; /* ADDRESSED */
  const int32_t* seq_lens;
  const float* k_scale; /* FP8 cache: one float each, by which keys and values are multiplied */
  const float* v_scale;
  struct CUstream_st* stream;
  int32_t query_type; /* FERRUM_TYPE_F16 or BF16; also the type of out and tmp_out */
  int32_t cache_type; /* query_type, or FERRUM_TYPE_FE4M3FN */
  int32_t head_size;
  int32_t num_seqs;
  int32_t num_heads;
  int32_t num_kv_heads;
  int32_t max_num_blocks_per_seq;
  int32_t q_stride;        /* in elements: a multiple of 4 */
  int32_t kv_block_stride; /* this and the next in elements of the cache: multiples of 16 bytes */
  int32_t kv_head_stride;
  int32_t max_seq_len;
  float scale;
  uint32_t flags;    /* FerrumAttentionFlag bits */
  uint32_t reserved; /* 0 */
} FerrumAttentionLaunch;

FERRUM_ASSERT_SIZE(FerrumAttentionLaunch, 168);
FERRUM_ASSERT_OFFSET(FerrumAttentionLaunch, out, 8);
FERRUM_ASSERT_OFFSET(FerrumAttentionLaunch, query_type, 112);
FERRUM_ASSERT_OFFSET(FerrumAttentionLaunch, flags, 160);

/* Returns a FerrumAttentionStatus. */
int ferrum_vllm_paged_attention_ext(const FerrumAttentionLaunch* launch);

const KbuildDescriptor* kbuild_vllm_paged_attention_ext_descriptor(void);

#ifdef __cplusplus
}
#endif

#endif
