// Sorts a router's choices into the blocks that the experts' product works on.
#include "common/declared.h"
#include "libtorch_stable/moe/moe_align_sum_kernels.cu"

using namespace kbuild::units;
namespace moe = vllm::moe;

int ferrum_align_experts(const int* ids, int experts, int* sorted_token_ids, int* expert_ids,
                         int* padded_count, int block_size, int* scratch, int pairs, int length,
                         cudaStream_t stream) {
  // Only LoRA's masks need top_k, and no call has a map of experts.
  constexpr int kTopK = 1;
  constexpr int* kNoMap = nullptr;
  return run_call(__func__, [&] {
    // Upstream's choice. For few pairs and experts, each thread counts into a row of its own.
    if (pairs < 1024 && experts <= 64) {
      constexpr int kFillers = 256;
      const int counters = experts <= WARP_SIZE ? WARP_SIZE : 2 * WARP_SIZE;
      const int shared_bytes = ((counters + 2) * experts + 1) * sizeof(int);
      return launch(moe::moe_align_block_size_small_batch_expert_kernel<int, kFillers>,
                    {dim3(1), kFillers + counters, shared_bytes, stream}, ids, sorted_token_ids,
                    expert_ids, padded_count, kNoMap, experts, block_size, pairs, length, kTopK,
                    false);
    }
    // One block counts, and the other fills the table with padding.
    const int in_warps = CEILDIV(experts, WARP_SIZE) * WARP_SIZE;
    launch(moe::moe_align_block_size_kernel<int>,
           {dim3(2), 1024, static_cast<int>(in_warps * sizeof(int)), stream}, ids, sorted_token_ids,
           expert_ids, padded_count, kNoMap, experts, in_warps, WARP_SIZE, block_size, pairs,
           scratch, length, kTopK, false);
    constexpr int kSorters = 256;
    launch(moe::count_and_sort_expert_tokens_kernel<int>,
           {dim3(1, std::min(pairs / kSorters + 1, 65535)), kSorters, 0, stream}, ids,
           sorted_token_ids, scratch, kNoMap, pairs, experts, length, kTopK, false);
  });
}
