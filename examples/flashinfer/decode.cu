// One token's attention over a sequence's keys and values, by FlashInfer's decoding kernel.
#include <flashinfer/attention/decode.cuh>
#include <flashinfer/attention/default_decode_params.cuh>
#include <flashinfer/attention/variants.cuh>

using namespace flashinfer;

extern "C" int attend(void* o, const void* q, const void* k, const void* v, int tokens,
                      int kv_heads, int group, cudaStream_t stream) {
  constexpr int kHeadSize = 128;
  using Plain = DefaultAttention<false, false, false, false>;  // no mask, window, cap or ALiBi
  const auto halves = [](const void* data) { return static_cast<half*>(const_cast<void*>(data)); };
  const SingleDecodeParams<half, half, half> params(
      halves(q), halves(k), halves(v), halves(o), nullptr, tokens, kv_heads * group, kv_heads,
      QKVLayout::kNHD, kHeadSize, -1, 0, 1 / std::sqrt(float{kHeadSize}), 1, 1e4);
  return SingleDecodeWithKVCacheDispatched<kHeadSize, PosEncodingMode::kNone, Plain>(
      params, nullptr, stream);
}
