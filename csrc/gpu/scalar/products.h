// Tensor cores, an element at a time.
//
// They add floats as Khattak and Mikaitis measured: products are exact and not normalised; each
// term is cut toward zero a fixed number of bits after the largest exponent; and so is their sum,
// to an f32. A long product is a chain of such steps.
#pragma once

#include "decode/fragments.h"
#include "machine/state.h"

namespace kbuild::gpu {

// Any product. The vector code has a faster form for dense floats of ordinary sizes.
void multiply_by_elements(Warp& warp, const Instruction& instruction, Mask lanes);

// Marks just the rows and columns that marked inputs reach.
void mark_product(Warp& warp, const Instruction& instruction, Mask lanes);

}  // namespace kbuild::gpu
