// One head size and pair of types: the one pass, the partitions, and their reduction.
#include "common/variant.h"
#include "libtorch_stable/attention/softmax_kernels.cuh"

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

#define CONFIGURATION \
  Scalar, Cached, kHeadSize, kBlockTokens, kAttentionThreads, kCacheFormat, false

void attend(const FerrumAttentionLaunch& call, const Softmax& softmax,
            const AttentionPasses& passes) {
  using namespace vllm::edited;
  const auto run_with = [&](auto* kernel, auto... outputs) {
    // The five zeros configure block-sparse attention, which is compiled out.
    run(kernel, passes.attend, outputs..., static_cast<const Scalar*>(call.query),
        static_cast<const Cached*>(call.key_cache), static_cast<const Cached*>(call.value_cache),
        call.num_kv_heads, call.scale, call.block_tables, call.seq_lens,
        call.max_num_blocks_per_seq, softmax.alibi_slopes, call.q_stride, call.kv_block_stride,
        call.kv_head_stride, call.k_scale, call.v_scale, softmax, 0, 0, 0, 0, 0);
  };
  auto *out = static_cast<Scalar*>(call.out), *parts = static_cast<Scalar*>(call.tmp_out);
  if (!passes.reduce) return run_with(paged_attention_v1_kernel<CONFIGURATION>, out);
  run_with(paged_attention_v2_kernel<CONFIGURATION, kPartitionTokens>, call.exp_sums,
           call.max_logits, parts);
  run(paged_attention_v2_reduce_kernel<Scalar, kHeadSize, kAttentionThreads, kPartitionTokens>,
      *passes.reduce, out, call.exp_sums, call.max_logits, parts, call.seq_lens, passes.partitions,
      softmax);
}

const Variant<SoftmaxKernels> variant(KBUILD_VARIANT_NAME, attend);

}  // namespace
}  // namespace kbuild::units
