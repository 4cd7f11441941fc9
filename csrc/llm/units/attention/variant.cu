// One head size and pair of types: v1 and v2, each by table and by address, and v2's reduction.
#include "attention/attention.h"
#include "common/variant.h"
#include "libtorch_stable/attention/addressed_kernels.cuh"
#include "libtorch_stable/attention/attention_kernels.cuh"

namespace kbuild::units {
namespace {

// The recipe's words for types, and how upstream holds each.
namespace types {
using f16 = std::uint16_t;
using bf16 = __nv_bfloat16;
using fp8 = std::uint8_t;
}  // namespace types

using Scalar = types::KBUILD_ACTIVATION;
using Cached = types::KBUILD_KV;
constexpr int kHeadSize = KBUILD_HEAD_SIZE;
constexpr auto kCacheFormat = std::is_same_v<Cached, types::fp8>
                                  ? vllm::Fp8KVCacheDataType::kFp8E4M3
                                  : vllm::Fp8KVCacheDataType::kAuto;

static_assert(kHeadSize * sizeof(Cached) % 16 == 0, "keys are stored in pieces of 16 bytes");

template <typename Kernel, typename... Arguments>
void run(Kernel* kernel, const AttentionPass& pass, Arguments... arguments) {
  if (pass.grid.shared_bytes + pass.static_bytes > kPlainSharedBytes) {
    allow_shared_memory(kernel, current_device(), pass.grid.shared_bytes, pass.static_bytes);
  }
  launch(kernel, pass.grid, arguments...);
}

// Block i of a sequence has its keys at keys + table[i] * stride, and its values likewise.
template <typename Entry>
struct Blocks {
  const Cached* keys;
  const Cached* values;
  const Entry* table;
  int stride;
};

template <typename V1, typename V2, typename Entry>
void attend_to(const Blocks<Entry>& blocks, V1* v1, V2* v2, const FerrumAttentionLaunch& call,
               const AttentionPass& pass) {
  const auto run_with = [&](auto* kernel, auto... outputs) {
    // The five zeros configure block-sparse attention, which is compiled out.
    run(kernel, pass, outputs..., static_cast<const Scalar*>(call.query), blocks.keys,
        blocks.values, call.num_kv_heads, call.scale, blocks.table, call.seq_lens,
        call.max_num_blocks_per_seq, /*alibi_slopes=*/nullptr, call.q_stride, blocks.stride,
        call.kv_head_stride, call.k_scale, call.v_scale, 0, 0, 0, 0, 0);
  };
  if (has(call, FERRUM_ATTENTION_PARTITIONED)) {
    run_with(v2, call.exp_sums, call.max_logits, static_cast<Scalar*>(call.tmp_out));
  } else {
    run_with(v1, static_cast<Scalar*>(call.out));
  }
}

#define CONFIGURATION \
  Scalar, Cached, kHeadSize, kBlockTokens, kAttentionThreads, kCacheFormat, false

void attend(const FerrumAttentionLaunch& call, const AttentionPass& pass) {
  if (has(call, FERRUM_ATTENTION_ADDRESSED)) {
    // These kernels take an address as a count of elements from address 0.
    const auto* values = reinterpret_cast<const Cached*>(call.kv_block_stride * sizeof(Cached));
    attend_to(Blocks<std::uint64_t>{nullptr, values, call.block_addresses, 1},
              vllm::addressed::paged_attention_v1_kernel<CONFIGURATION>,
              vllm::addressed::paged_attention_v2_kernel<CONFIGURATION, kPartitionTokens>, call,
              pass);
  } else {
    attend_to(Blocks<int>{static_cast<const Cached*>(call.key_cache),
                          static_cast<const Cached*>(call.value_cache), call.block_tables,
                          call.kv_block_stride},
              vllm::paged_attention_v1_kernel<CONFIGURATION>,
              vllm::paged_attention_v2_kernel<CONFIGURATION, kPartitionTokens>, call, pass);
  }
}

void reduce(const FerrumAttentionLaunch& call, const AttentionPass& pass, int partitions) {
  run(vllm::paged_attention_v2_reduce_kernel<Scalar, kHeadSize, kAttentionThreads,
                                             kPartitionTokens>,
      pass, static_cast<Scalar*>(call.out), call.exp_sums, call.max_logits,
      static_cast<const Scalar*>(call.tmp_out), call.seq_lens, partitions);
}

const Variant<AttentionKernels> variant(KBUILD_VARIANT_NAME, {attend, reduce});

}  // namespace
}  // namespace kbuild::units
