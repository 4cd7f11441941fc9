// Eight exports for f16: v1 and v2, by table and by address, for two head sizes.
#include <kbuild/vllm_paged_attention_v2.h>

#include "attention/attention.h"

using namespace kbuild::units;

namespace {

// The arguments that all eight have.
struct Batch {
  void* out;
  const void* query;
  int num_kv_heads;
  float scale;
  const int* seq_lens;
  int num_seqs;
  int num_heads;
  int max_num_blocks_per_seq;
  int q_stride;
  int kv_block_stride;
  int kv_head_stride;
  int max_seq_len;
  cudaStream_t stream;
};

// Gathers an export's arguments into the general form of a call.
class Call {
 public:
  Call(int head_size, const Batch& batch) {
    call_.query_type = call_.cache_type = FERRUM_TYPE_F16;
    call_.head_size = head_size;
    call_.out = batch.out;
    call_.query = batch.query;
    call_.num_kv_heads = batch.num_kv_heads;
    call_.scale = batch.scale;
    call_.seq_lens = batch.seq_lens;
    call_.num_seqs = batch.num_seqs;
    call_.num_heads = batch.num_heads;
    call_.max_num_blocks_per_seq = batch.max_num_blocks_per_seq;
    call_.q_stride = batch.q_stride;
    call_.kv_block_stride = batch.kv_block_stride;
    call_.kv_head_stride = batch.kv_head_stride;
    call_.max_seq_len = batch.max_seq_len;
    call_.stream = batch.stream;
  }

  Call& by_table(const void* key_cache, const void* value_cache, const int* block_tables) {
    call_.key_cache = key_cache;
    call_.value_cache = value_cache;
    call_.block_tables = block_tables;
    return *this;
  }

  Call& by_address(const uint64_t* block_addresses) {
    call_.flags |= FERRUM_ATTENTION_ADDRESSED;
    call_.block_addresses = block_addresses;
    return *this;
  }

  Call& partitioned(float* exp_sums, float* max_logits, void* tmp_out) {
    call_.flags |= FERRUM_ATTENTION_PARTITIONED;
    call_.exp_sums = exp_sums;
    call_.max_logits = max_logits;
    call_.tmp_out = tmp_out;
    return *this;
  }

  void run(const char* name) const {
    run_void_export(name, [&] { paged_attention(call_); });
  }

 private:
  FerrumAttentionLaunch call_{};
};

}  // namespace

// How every export's parameters end, and its Batch.
#define TAIL                                                                                  \
  const int *seq_lens, int num_seqs, int num_heads, int max_num_blocks_per_seq, int q_stride, \
      int kv_block_stride, int kv_head_stride, int max_seq_len, cudaStream_t stream
#define BATCH                                                         \
  {out,      query,           num_kv_heads,   scale,                  \
   seq_lens, num_seqs,        num_heads,      max_num_blocks_per_seq, \
   q_stride, kv_block_stride, kv_head_stride, max_seq_len,            \
   stream}

void ferrum_vllm_paged_attention_v1_f16_h128_b16(void* out, const void* query,
                                                 const void* key_cache, const void* value_cache,
                                                 int num_kv_heads, float scale,
                                                 const int* block_tables, TAIL) {
  Call(128, BATCH).by_table(key_cache, value_cache, block_tables).run(__func__);
}

void ferrum_vllm_paged_attention_v1_f16_h256_b16(void* out, const void* query,
                                                 const void* key_cache, const void* value_cache,
                                                 int num_kv_heads, float scale,
                                                 const int* block_tables, TAIL) {
  Call(256, BATCH).by_table(key_cache, value_cache, block_tables).run(__func__);
}

void ferrum_vllm_paged_attention_v2_f16_h128_b16(void* out, float* exp_sums, float* max_logits,
                                                 void* tmp_out, const void* query,
                                                 const void* key_cache, const void* value_cache,
                                                 int num_kv_heads, float scale,
                                                 const int* block_tables, TAIL) {
  Call(128, BATCH)
      .by_table(key_cache, value_cache, block_tables)
      .partitioned(exp_sums, max_logits, tmp_out)
      .run(__func__);
}

void ferrum_vllm_paged_attention_v2_f16_h256_b16(void* out, float* exp_sums, float* max_logits,
                                                 void* tmp_out, const void* query,
                                                 const void* key_cache, const void* value_cache,
                                                 int num_kv_heads, float scale,
                                                 const int* block_tables, TAIL) {
  Call(256, BATCH)
      .by_table(key_cache, value_cache, block_tables)
      .partitioned(exp_sums, max_logits, tmp_out)
      .run(__func__);
}

void ferrum_vnext_vllm_paged_attention_v1_f16_h128_b16_addressed(void* out, const void* query,
                                                                 int num_kv_heads, float scale,
                                                                 const uint64_t* block_addresses,
                                                                 TAIL) {
  Call(128, BATCH).by_address(block_addresses).run(__func__);
}

void ferrum_vnext_vllm_paged_attention_v1_f16_h256_b16_addressed(void* out, const void* query,
                                                                 int num_kv_heads, float scale,
                                                                 const uint64_t* block_addresses,
                                                                 TAIL) {
  Call(256, BATCH).by_address(block_addresses).run(__func__);
}

void ferrum_vnext_vllm_paged_attention_v2_f16_h128_b16_addressed(
    void* out, float* exp_sums, float* max_logits, void* tmp_out, const void* query,
    int num_kv_heads, float scale, const uint64_t* block_addresses, TAIL) {
  Call(128, BATCH)
      .by_address(block_addresses)
      .partitioned(exp_sums, max_logits, tmp_out)
      .run(__func__);
}

void ferrum_vnext_vllm_paged_attention_v2_f16_h256_b16_addressed(
    void* out, float* exp_sums, float* max_logits, void* tmp_out, const void* query,
    int num_kv_heads, float scale, const uint64_t* block_addresses, TAIL) {
  Call(256, BATCH)
      .by_address(block_addresses)
      .partitioned(exp_sums, max_logits, tmp_out)
      .run(__func__);
}
