// What follows from the flow of values through one function.
#pragma once

#include <vector>

#include "decode/program.h"

namespace kbuild::gpu {

// Flags the loads that some path never uses, and the atomics whose result none does.
void find_dropped_values(Program& program, const Routine& routine, size_t slot_count);

// The registers that moves can take such a load's value to. Flags the instructions that have one.
std::vector<bool> find_holders_of_loads(Program& program, const Routine& routine,
                                        size_t slot_count);

// A loop around a compare-and-swap usually starts with a plain load, as the toolkit's own atomics
// do. A stale value only costs it a turn, so that load counts as strong.
void strengthen_seeds_of_swaps(Program& program, const Routine& routine);

// PTX has a register for every value, which would not fit the processor's caches. This lets values
// that are never alive together share a slot. Holders of loads share only among themselves, since
// no other instruction would clear their tags.
void allocate_registers(Program& program, Routine& routine, const std::vector<bool>& is_predicate,
                        const std::vector<bool>& holds_load);

}  // namespace kbuild::gpu
