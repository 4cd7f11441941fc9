// Loops over the 32 lanes, written for the vectoriser, and the few steps that it cannot find.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "vector/unit.h"

#define INLINE inline __attribute__((always_inline))
// A loop that was unrolled first is no longer vectorised.
#define FOR_LANES(lane) _Pragma("GCC unroll 1") for (u32 lane = 0; lane < kLanes; ++lane)

namespace kbuild::gpu::VECTORS {

#if defined(__AVX512F__)
constexpr u32 kWidth = 16;
#elif defined(__AVX2__)
constexpr u32 kWidth = 8;
#else
constexpr u32 kWidth = 4;
#endif

using Words = u32 __attribute__((vector_size(4 * kWidth), may_alias));
using Integers = i32 __attribute__((vector_size(4 * kWidth), may_alias));
using Floats = float __attribute__((vector_size(4 * kWidth), may_alias));
constexpr u32 kVectors = kLanes / kWidth;

INLINE Words* vectors_of(Lanes& lanes) { return reinterpret_cast<Words*>(lanes.at); }
INLINE const Words* vectors_of(const Lanes& lanes) {
  return reinterpret_cast<const Words*>(lanes.at);
}

INLINE Words lane_numbers(u32 vector) {
  static constexpr Lanes kNumbers = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
                                     11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                                     22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
  return vectors_of(kNumbers)[vector];
}

// Of one vector: `one` in the lanes of the mask, and `other` in the rest.
INLINE Words blend(Mask lanes, u32 vector, Words one, Words other) {
#ifdef __AVX512F__
  return Words(_mm512_mask_blend_epi32(lanes >> vector * kWidth, __m512i(other), __m512i(one)));
#else
  const Words bits = (Words{} + 1) << lane_numbers(0);
  return (bits & lanes >> vector * kWidth) != 0 ? one : other;
#endif
}

INLINE Mask signs_of(Integers vector) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(__m512i(vector));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(vector));
#elif defined(__x86_64__)
  return _mm_movemask_ps(__m128(vector));
#else
  Mask signs = 0;
  for (u32 i = 0; i < kWidth; ++i) signs |= Mask{vector[i] < 0} << i;
  return signs;
#endif
}

// `holds(vector)` is a comparison of vectors.
template <typename Holds>
INLINE Mask mask_where(Holds holds) {
  Mask mask = 0;
#pragma GCC unroll 2
  for (u32 v = 0; v < kVectors; ++v) mask |= signs_of(holds(v)) << v * kWidth;
  return mask;
}

// Sets these lanes to `value(vector)`.
template <typename Value>
INLINE void assign(Lanes& to, Mask lanes, Value value) {
  Words* vectors = vectors_of(to);
#pragma GCC unroll 2
  for (u32 v = 0; v < kVectors; ++v) {
    const Words result = Words(value(v));
    vectors[v] = __builtin_constant_p(lanes) && lanes == kAllLanes
                     ? result
                     : blend(lanes, v, result, vectors[v]);
  }
}

INLINE void write(Lanes& to, const Lanes& from, Mask lanes) {
  assign(to, lanes, [&](u32 v) { return vectors_of(from)[v]; });
}

// Each lane picks one of 32 words.
INLINE void gather(const u32* words, const Lanes& indices, Lanes& picked) {
#ifdef __AVX512F__
  const __m512i low = _mm512_loadu_si512(words), high = _mm512_loadu_si512(words + kWidth);
  assign(picked, kAllLanes, [&](u32 v) {
    return _mm512_permutex2var_epi32(low, __m512i(vectors_of(indices)[v]), high);
  });
#else
  FOR_LANES (lane) picked[lane] = words[indices[lane]];
#endif
}

INLINE Integers largest(Integers a, Integers b) { return a > b ? a : b; }

// Each lane's f16, in its lower half, as an f32.
INLINE Floats from_half(Words halves) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xFFFF, _mm512_maskz_cvtepi32_epi16(0xFFFF, __m512i(halves)));
#else
  const Words shifted = (halves & 0x7FFF) << 13, exponent = shifted & 0x0F800000;
  const Words normal =
      shifted + (exponent == 0x0F800000 ? Words{} + (224 << 23) : Words{} + (112 << 23));
  const Words subnormal = Words(Floats(shifted + (113 << 23)) - 0x1p-14f);
  return Floats((exponent == 0 ? subnormal : normal) | (halves & 0x8000) << 16);
#endif
}

// Rounded to the nearest.
INLINE Words to_half(Floats values) {
#if defined(__AVX512F__)
  const Words half =
      Words(_mm512_maskz_cvtepu16_epi32(0xFFFF, _mm512_maskz_cvtps_ph(0xFFFF, values, 0)));
#else
  const Words size = Words(values) & 0x7FFFFFFF;
  const Words subnormal = Words(Floats(size) + 0.5f) - 0x3F000000;
  const Words normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  const Words finite = Integers(size) < (113 << 23) ? subnormal : normal;
  const Words half =
      (Integers(size) >= (143 << 23) ? Words{} + 0x7C00 : finite) | (Words(values) >> 16 & 0x8000);
#endif
  return values == values ? half : Words{} + 0x7FFF;
}

INLINE Floats from_bfloat(Words halves) { return Floats(halves << 16); }

INLINE Words to_bfloat(Floats values) {
  const Words bits = Words(values);
  return values == values ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : Words{} + 0x7FFF;
}

INLINE Words canonical(Floats values) {
  return values == values ? Words(values) : Words{} + 0x7FFFFFFF;
}

// arithmetic.cpp
Handler find_arithmetic(std::string_view key);
void copy(Warp& warp, const Instruction& instruction, Mask lanes);

// accesses.cpp
void find_addresses(const Warp& warp, const Instruction& instruction, const Slot* base, Space space,
                    Addresses& addresses);
void read_memory(Warp& warp, const Instruction& instruction, Mask lanes, const Addresses& addresses,
                 u32 size, Payload& payload);
void write_memory(Warp& warp, const Instruction& instruction, Mask lanes,
                  const Addresses& addresses, u32 size, const Payload& payload);
void stamp_logged_reads(Block& block, const Spot& spot);

// transfers.cpp
void load(Warp& warp, const Instruction& instruction, Mask lanes);
void load_parameter(Warp& warp, const Instruction& instruction, Mask lanes);
void store(Warp& warp, const Instruction& instruction, Mask lanes);
void copy_asynchronously(Warp& warp, const Instruction& instruction, Mask lanes);
void load_matrices(Warp& warp, const Instruction& instruction, Mask lanes);
void store_matrices(Warp& warp, const Instruction& instruction, Mask lanes);
void transpose_matrix(Warp& warp, const Instruction& instruction, Mask lanes);
void load_fragment(Warp& warp, const Instruction& instruction, Mask lanes);
void store_fragment(Warp& warp, const Instruction& instruction, Mask lanes);

// tensor_cores.cpp
void multiply_matrices(Warp& warp, const Instruction& instruction, Mask lanes);

}  // namespace kbuild::gpu::VECTORS
