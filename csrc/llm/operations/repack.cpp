// The repacks that run on the GPU, for weights that are there already.
#include "operations.h"

namespace kbuild {
namespace {

constexpr int kFp8Block = 128;

py::object repack_gptq(const BuiltInBundle& bundle, py::handle qweight, py::object output,
                       std::int64_t bits, py::handle perm, py::handle stream) {
  if (bits != 4 && bits != 8) refuse("bits", "4 or 8", std::to_string(bits));
  Call call(bundle, stream);
  const Tensor words = call.read("qweight", qweight, {kInt32}, {"K * bits / 32", "N"});
  const int k = in_range("qweight's K", words.extent(0) * (32 / bits), 0), n = words.extent(1);
  if (words.size() == 0 || k % 16 || n % 64) {
    words.refuse_shape("K in steps of 16, N in steps of 64");
  }
  const Tensor order = perm.is_none() ? Tensor() : call.read("perm", perm, {kInt32}, {k});
  const Tensor out = call.write("out", output, {kInt32}, {k / 16, n * bits / 2});
  bundle.exports.ferrum_vllm_gptq_marlin_repack(words.data(), order.data(), out.data(), k, n,
                                                static_cast<int>(bits), static_cast<bool>(order),
                                                call.device(), call.stream());
  return output;
}

py::object repack_block_fp8(const BuiltInBundle& bundle, py::handle weight, py::object output,
                            py::handle stream) {
  Call call(bundle, stream);
  const Tensor bytes = call.read("weight", weight, {kE4M3, kUint8}, {"N", "K"});
  const int n = bytes.extent(0), k = bytes.extent(1);
  if (bytes.size() == 0 || n % kFp8Block || k % kFp8Block) {
    bytes.refuse_shape("N and K in steps of 128");
  }
  const Tensor out = call.write("out", output, {kInt32}, {k / 16, std::int64_t{4} * n});
  const auto& repack = bundle.exports.ferrum_block_fp8_group128_repack;
  const OnDevice current(repack.runtime(), call.device());
  repack(bytes.data(), out.data(), k, n, call.stream());
  return output;
}

py::object repack_block_fp8_scales(const BuiltInBundle& bundle, py::handle scales,
                                   py::object output, py::handle stream) {
  Call call(bundle, stream);
  const Tensor blocks = call.read("scales", scales, {kBfloat16}, {"N / 128", "K / 128"});
  const int n = in_range("scales' N", std::int64_t{kFp8Block} * blocks.extent(0), 1);
  const int k = in_range("scales' K", std::int64_t{kFp8Block} * blocks.extent(1), 1);
  const Tensor out = call.write("out", output, {kFloat16}, {k / kFp8Block, n});
  const auto& repack = bundle.exports.ferrum_block_fp8_group128_scales;
  const OnDevice current(repack.runtime(), call.device());
  repack(blocks.data(), out.data(), k, n, call.stream());
  return output;
}

}  // namespace

void define_repacks(BundleClass& bundle) {
  bundle.def("repack_gptq", repack_gptq, "qweight"_a, "out"_a, py::kw_only(), "bits"_a = 4,
             "perm"_a = py::none(), "stream"_a = py::none(),
             "GPTQ's qweight to the `values` of a Weight.");
  bundle.def("repack_block_fp8", repack_block_fp8, "weight"_a, "out"_a, py::kw_only(),
             "stream"_a = py::none(), "E4M3 [N, K] to the `values` of a Weight.");
  bundle.def("repack_block_fp8_scales", repack_block_fp8_scales, "scales"_a, "out"_a, py::kw_only(),
             "stream"_a = py::none(), "Block scales in bfloat16 to the `scales` of a Weight.");
}

}  // namespace kbuild
