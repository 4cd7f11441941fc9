// A router's choice: each token's best experts, and their weights.
#include "common/declared.h"
#include "libtorch_stable/moe/topk_softmax_kernels.cu"

using namespace kbuild::units;
namespace moe = vllm::moe;

namespace {

struct Choice {
  float* weights;
  int* ids;
  float* scratch;
  const float* bias;
  bool renormalize;
  int tokens, experts, top_k;
  cudaStream_t stream;
};

// One launch, in which some lanes of a warp hold a token's scores. False for other `experts`.
template <int kExperts, moe::ScoringFunc kScoring, typename T>
bool choose_in_registers(const T* logits, const Choice& choice) {
  if (choice.experts != kExperts) return false;
  constexpr int kWarps = 4, kLoadBytes = 16;
  using Shares = moe::detail::TopkConstants<kExperts, kLoadBytes, WARP_SIZE, T>;
  const int blocks = (choice.tokens - 1) / (kWarps * Shares::ROWS_PER_WARP) + 1;
  launch(moe::topkGating<Shares::VPT, kExperts, kWarps, kLoadBytes, WARP_SIZE, int, T, kScoring>,
         {dim3(blocks), kWarps * WARP_SIZE, 0, choice.stream}, logits, /*finished=*/nullptr,
         choice.weights, choice.tokens, choice.ids, /*source_rows=*/nullptr, choice.top_k, 0,
         kExperts, choice.renormalize, choice.bias);
  return true;
}

template <moe::ScoringFunc kScoring, typename T>
void choose_through_scratch(const T* logits, const Choice& choice) {
  constexpr int kThreads = 64;
  const Grid grid{dim3(choice.tokens), kThreads, 0, choice.stream};
  launch(kScoring == moe::SCORING_SOFTMAX ? moe::moeSoftmax<kThreads, T>
                                          : moe::moeSigmoid<kThreads, T>,
         grid, logits, /*finished=*/nullptr, choice.scratch, choice.experts);
  launch(moe::moeTopK<kThreads, int>, grid, choice.scratch, /*finished=*/nullptr, choice.weights,
         choice.ids, /*source_rows=*/nullptr, choice.experts, choice.top_k, 0, choice.experts,
         choice.renormalize, choice.bias);
}

template <moe::ScoringFunc kScoring, int... kUsualExperts>
int choose(const char* name, int type, const void* untyped, const Choice& choice) {
  return run_typed_call<__half, __nv_bfloat16, float>(name, type, [&](auto element) {
    if (choice.tokens == 0) return;
    require_int32_product("logits", {choice.tokens, choice.experts});
    const auto* logits = static_cast<const decltype(element)*>(untyped);
    if (!(choose_in_registers<kUsualExperts, kScoring>(logits, choice) || ...)) {
      choose_through_scratch<kScoring>(logits, choice);
    }
  });
}

}  // namespace

int ferrum_top_k_softmax(int type, const void* logits, float* weights, int* ids, float* scratch,
                         const float* bias, bool renormalize, int tokens, int experts, int top_k,
                         cudaStream_t stream) {
  const Choice choice{weights, ids, scratch, bias, renormalize, tokens, experts, top_k, stream};
  return choose<moe::SCORING_SOFTMAX, 8, 16, 32, 64, 128>(__func__, type, logits, choice);
}

int ferrum_top_k_sigmoid(int type, const void* logits, float* weights, int* ids, float* scratch,
                         const float* bias, bool renormalize, int tokens, int experts, int top_k,
                         cudaStream_t stream) {
  const Choice choice{weights, ids, scratch, bias, renormalize, tokens, experts, top_k, stream};
  return choose<moe::SCORING_SIGMOID, 128, 256>(__func__, type, logits, choice);
}
