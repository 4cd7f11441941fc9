// Between f32 and the integers that tensor cores add, always toward zero.
#pragma once

#include "vector/lanes.h"

namespace kbuild::gpu::VECTORS {

INLINE Integers exponents_of(Floats values) { return Integers(Words(values) >> 23 & 0xFF) - 127; }
INLINE Floats power_of_two(Integers exponents) { return Floats((exponents + 127) << 23); }
INLINE Integers truncated(Floats values) { return __builtin_convertvector(values, Integers); }

INLINE Floats cut_to_single(Integers whole) {
#ifdef __AVX512F__
  return _mm512_maskz_cvt_roundepi32_ps(0xFFFF, __m512i(whole),
                                        _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
#else
  // Without the first bit that does not fit, the nearest is the one below.
  const Integers size = largest(whole, -whole);
  const Floats kept = __builtin_convertvector(size & ~(size >> 24), Floats);
  return Floats(Words(kept) | (Words(whole) & 0x80000000));
#endif
}

// Of two partial sums, which together may not fit 32 bits with their sign.
INLINE Floats cut_to_single(Integers one, Integers other) {
  const Words sum = Words(one) + Words(other);
  const Integers negative = ((one ^ other) < 0 ? Integers(sum) : one) < 0;
  const Words size = negative ? 0 - sum : sum;
  const Integers excess =
      largest(exponents_of(__builtin_convertvector(Integers(size >> 24), Floats)) + 1, Integers{});
  const Floats kept =
      __builtin_convertvector(Integers(size >> Words(excess)), Floats) * power_of_two(excess);
  return negative ? -kept : kept;
}

}  // namespace kbuild::gpu::VECTORS
