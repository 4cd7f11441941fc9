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
using Shorts = i16 __attribute__((vector_size(4 * kWidth), may_alias));
using Halves = u16 __attribute__((vector_size(2 * kWidth), aligned(2), may_alias));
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

// Those that any of the words has.
INLINE u32 any_bits(Words words) {
  u32 each[kWidth], any = 0;
  std::memcpy(each, &words, sizeof each);
#pragma GCC unroll 1
  for (const u32 word : each) any |= word;
  return any;
}

// `holds(vector)` is a comparison of vectors.
template <typename Holds>
INLINE Mask mask_where(Holds holds) {
  Mask mask = 0;
#pragma GCC unroll 4
  for (u32 v = 0; v < kVectors; ++v) mask |= signs_of(holds(v)) << v * kWidth;
  return mask;
}

// The same for `value(vector) <= limit`, in fewer steps.
template <typename Value>
INLINE Mask lanes_at_most(u32 limit, Value value) {
#ifdef __AVX512F__
  const auto half = [&](u32 v) {
    return _mm512_cmple_epu32_mask(__m512i(value(v)), _mm512_set1_epi32(limit));
  };
  return _mm512_kunpackw(half(1), half(0));
#else
  return mask_where([&](u32 v) { return value(v) <= limit; });
#endif
}

// Sets these lanes to `value(vector)`.
template <typename Value>
INLINE void assign(Lanes& to, Mask lanes, Value value) {
  Words* vectors = vectors_of(to);
  if (__builtin_expect(lanes == kAllLanes, true)) {  // a load waits longer for a masked store
#pragma GCC unroll 4
    for (u32 v = 0; v < kVectors; ++v) vectors[v] = Words(value(v));
    return;
  }
#pragma GCC unroll 4
  for (u32 v = 0; v < kVectors; ++v) vectors[v] = blend(lanes, v, Words(value(v)), vectors[v]);
}

INLINE void write(Lanes& to, const Lanes& from, Mask lanes) {
  assign(to, lanes, [&](u32 v) { return vectors_of(from)[v]; });
}

// Each four lanes take two of their words in `one`, and the same two in `other`.
template <u32 kFirst, u32 kSecond>
INLINE Words from_quads(Words one, Words other) {
  [[maybe_unused]] constexpr int kPicks = (kFirst | kSecond << 2) * 0x11;
#if defined(__AVX512F__)
  return Words(_mm512_maskz_shuffle_ps(0xFFFF, Floats(one), Floats(other), kPicks));
#elif defined(__AVX2__)
  return Words(_mm256_shuffle_ps(Floats(one), Floats(other), kPicks));
#else
  return Words{one[kFirst], one[kSecond], other[kFirst], other[kSecond]};
#endif
}

// Each four lanes take the same four words.
INLINE Words in_every_quad(const u32* four) {
#if defined(__AVX512F__)
  return Words(_mm512_maskz_broadcast_i32x4(0xFFFF, *reinterpret_cast<const __m128i*>(four)));
#elif defined(__AVX2__)
  return Words(_mm256_broadcastsi128_si256(*reinterpret_cast<const __m128i*>(four)));
#else
  return *reinterpret_cast<const Words*>(four);
#endif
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

template <typename Vector>
INLINE Vector largest(Vector a, Vector b) {
  return a > b ? a : b;
}

// Adds one to `high` where the sum of `low` and something has wrapped around.
INLINE Words carried(Words high, Words sum, Words low) {
  return kWidth == 16 ? (sum < low ? high + 1 : high) : high - Words(sum < low);
}

// NaNs are rare, and no result has to wait for a branch that is foreseen.
INLINE bool has_nan(Floats one, Floats other) {
#ifdef __AVX512F__
  return __builtin_expect(_mm512_cmp_ps_mask(one, other, _CMP_UNORD_Q) != 0, false);
#else
  return __builtin_expect(signs_of((one != one) | (other != other)) != 0, false);
#endif
}

// The first or the second half of a vector's 16-bit elements, each in a word.
INLINE Words widened(const Words& pairs, u32 which) {
  return __builtin_convertvector(reinterpret_cast<const Halves*>(&pairs)[which], Words);
}

// Each lane's f16, in its lower half, as an f32.
INLINE Floats from_half(Words halves) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xFFFF, _mm512_maskz_cvtepi32_epi16(0xFFFF, __m512i(halves)));
#elif defined(__F16C__)
  const __m256i low = __m256i(halves & 0xFFFF);
  return _mm256_cvtph_ps(
      _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
#else
  const Words shifted = (halves & 0x7FFF) << 13, exponent = shifted & 0x0F800000;
  const Words normal =
      shifted + (exponent == 0x0F800000 ? Words{} + (224 << 23) : Words{} + (112 << 23));
  const Words subnormal = Words(Floats(shifted + (113 << 23)) - 0x1p-14f);
  return Floats((exponent == 0 ? subnormal : normal) | (halves & 0x8000) << 16);
#endif
}

// Both f16 of each lane.
INLINE void from_halves(Words pairs, Floats& lower, Floats& upper) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m256i by_half = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  const __m256i apart =
      _mm256_permute4x64_epi64(_mm256_shuffle_epi8(__m256i(pairs), by_half), 0xD8);
  lower = _mm256_cvtph_ps(_mm256_castsi256_si128(apart));
  upper = _mm256_cvtph_ps(_mm256_extracti128_si256(apart, 1));
#else
  lower = from_half(pairs), upper = from_half(pairs >> 16);
#endif
}

// Rounded to the nearest.
INLINE Words to_half(Floats values) {
#if defined(__AVX512F__)
  const Words half =
      Words(_mm512_maskz_cvtepu16_epi32(0xFFFF, _mm512_maskz_cvtps_ph(0xFFFF, values, 0)));
#elif defined(__F16C__)
  const Words half = Words(_mm256_cvtepu16_epi32(_mm256_cvtps_ph(values, 0)));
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

// The first or the second half of a vector's f16, in the order of memory.
INLINE Floats from_packed_halves(const Words& pairs, u32 which) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xFFFF, reinterpret_cast<const __m256i*>(&pairs)[which]);
#elif defined(__F16C__)
  return _mm256_cvtph_ps(reinterpret_cast<const __m128i*>(&pairs)[which]);
#else
  return from_half(widened(pairs, which));
#endif
}

INLINE Words to_packed_halves(Floats first, Floats second) {
#if defined(__AVX512F__)
  const Shorts halves =
      Shorts(_mm512_inserti32x8(_mm512_castsi256_si512(_mm512_maskz_cvtps_ph(0xFFFF, first, 0)),
                                _mm512_maskz_cvtps_ph(0xFFFF, second, 0), 1));
#elif defined(__F16C__)
  const Shorts halves =
      Shorts(_mm256_set_m128i(_mm256_cvtps_ph(second, 0), _mm256_cvtps_ph(first, 0)));
#else
  const Halves parts[] = {__builtin_convertvector(to_half(first), Halves),
                          __builtin_convertvector(to_half(second), Halves)};
  const Shorts halves = *reinterpret_cast<const Shorts*>(parts);
#endif
  if (!has_nan(first, second)) return Words(halves);
  return Words((halves & 0x7FFF) > 0x7C00 ? Shorts{} + 0x7FFF : halves);
}

INLINE Floats from_bfloat(Words halves) { return Floats(halves << 16); }

INLINE Words to_bfloat(Floats values) {
  const Words bits = Words(values);
  return values == values ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : Words{} + 0x7FFF;
}

INLINE Words canonical(Floats values) {
  if (!has_nan(values, values)) return Words(values);
  return values == values ? Words(values) : Words{} + 0x7FFFFFFF;
}

// arithmetic.cpp
Handler find_arithmetic(std::string_view key);
void copy(Warp& warp, const Instruction& instruction, Mask lanes);

// accesses.cpp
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

// copies.cpp
void end_copy(Block& block, u32 warp, const PendingCopy& copy, Mask lanes, Tick tick);

// half_products.cpp; null for other products
Handler find_half_product(const Product& product);

// tensor_cores.cpp; it leaves the marks alone
void multiply_any(Warp& warp, const Instruction& instruction, Mask lanes);
Handler find_product(const Product& product);

}  // namespace kbuild::gpu::VECTORS
