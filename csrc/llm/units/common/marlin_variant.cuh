// Instantiates the Marlin template, included before this, for the variant that is being compiled.
#pragma once

#include <utility>

#include "common/marlin_kernels.h"

namespace kbuild::units {
namespace {

// The recipe's words for types.
namespace types {
constexpr auto f16 = vllm::kFloat16, bf16 = vllm::kBFloat16;
constexpr auto u4 = vllm::kU4, u4b8 = vllm::kU4B8, u8b128 = vllm::kU8B128;
constexpr auto fp8 = vllm::kFE4M3fn, nvfp4 = vllm::kFE2M1f, mxfp4 = vllm::kFE2M1f;
}  // namespace types

constexpr auto kActivation = types::KBUILD_ACTIVATION.id();
constexpr auto kWeight = types::KBUILD_WEIGHT.id();
// The two FP4 formats differ in their scales: E4M3 for groups of 16, E8M0 for groups of 32.
constexpr auto kFp4Scale = KBUILD_GROUP == 16 ? vllm::kFE4M3fn.id() : vllm::kFE8M0fnu.id();
constexpr auto kScale = kWeight == vllm::kFE2M1f.id() ? kFp4Scale : kActivation;
constexpr int kGroupBlocks = KBUILD_GROUP == -1 ? -1 : KBUILD_GROUP / 16;
constexpr int kStages = 4;  // what the launchers assume from sm_80 on

template <int kIndex>
const void* kernel_for_tile() {
  constexpr MarlinTile tile = kMarlinTiles[kIndex];
  return reinterpret_cast<const void*>(
      &MARLIN_NAMESPACE_NAME::Marlin<kActivation, kWeight, kActivation, kScale, tile.threads,
                                     tile.m_blocks, tile.n_blocks, tile.k_blocks, tile.eight_rows,
                                     kStages, kGroupBlocks, /*is_zp_float=*/false>);
}

template <int... kIndices>
MarlinKernels instantiate(std::integer_sequence<int, kIndices...>) {
  return {kActivation, kWeight, kScale, kGroupBlocks, {kernel_for_tile<kIndices>()...}};
}

const Variant<MarlinKernels> variant(
    KBUILD_VARIANT_NAME, instantiate(std::make_integer_sequence<int, kMarlinTileCount>()));

}  // namespace
}  // namespace kbuild::units
