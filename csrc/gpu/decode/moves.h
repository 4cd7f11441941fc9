// PTX leaves it to ptxas to get rid of moves, which can be a fifth of a loop.
#pragma once

#include "decode/program.h"

namespace kbuild::gpu {

// Renames the registers of the last routine so that moves have nothing left to do, and takes those
// out. They still count, in the `weight` of the instruction before.
void remove_moves(Program& program, Routine& routine, size_t slot_count);

}  // namespace kbuild::gpu
