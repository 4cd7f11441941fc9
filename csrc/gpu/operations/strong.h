// Accesses that threads synchronise by: atomics, strong loads and stores, and mbarriers.
#pragma once

#include "memory/access.h"

namespace kbuild::gpu {

enum class Atomic : u32 {
  kAdd,
  kMin,
  kMax,
  kIncrement,
  kDecrement,
  kAnd,
  kOr,
  kXor,
  kExchange,
  kCompareAndSwap
};

// These take the place of the vector code's own, lane by lane.
void load_strongly(Warp& warp, const Instruction& instruction, Mask lanes, Payload& payload);
void store_strongly(Warp& warp, const Instruction& instruction, Mask lanes, const Payload& payload);

void run_atomic(Warp& warp, const Instruction& instruction, Mask lanes);

// The `mode` of an mbarrier instruction.
enum : u32 { kDropsOut = 1, kByParity = 1, kCountsItself = 1 };

void initialise_mbarrier(Warp& warp, const Instruction& instruction, Mask lanes);
void arrive_at_mbarrier(Warp& warp, const Instruction& instruction, Mask lanes);
void test_mbarrier(Warp& warp, const Instruction& instruction, Mask lanes);
void arrive_after_copies(Warp& warp, const Instruction& instruction, Mask lanes);
u64 pending_count_of(Operands& state);

}  // namespace kbuild::gpu
