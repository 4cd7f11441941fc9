// Floating-point formats, from FP8 to f64. A double holds every value of each.
#pragma once

#include "decode/program.h"

namespace kbuild::gpu {

double value_of(u64 bits, Type type);
// A NaN becomes the one that the GPU makes.
u64 encode(double value, Type type, Rounding rounding = Rounding::kNearest,
           bool stays_finite = false);
// With a subnormal number made a zero of its sign.
u64 flushed(u64 bits, Type type);
int smallest_exponent(Type type);

}  // namespace kbuild::gpu
