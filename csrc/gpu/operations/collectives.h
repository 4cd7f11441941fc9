// What the lanes of a mask do together. The mask is each instruction's last input.
#pragma once

#include "machine/state.h"

namespace kbuild::gpu {

enum class Shuffle : u32 { kUp, kDown, kButterfly, kIndex };
enum class Vote : u32 { kAll, kAny, kUniform, kBallot };
enum class Match : u32 { kAny, kAll };
enum class Reduction : u32 { kAdd, kMin, kMax, kAnd, kOr, kXor };

void synchronise_lanes(Warp& warp, const Meeting& meeting);
void shuffle(Warp& warp, const Meeting& meeting);
void vote(Warp& warp, const Meeting& meeting);
void match(Warp& warp, const Meeting& meeting);
void reduce(Warp& warp, const Meeting& meeting);

// These lanes have reached a collective. True if that was all that they waited for, and it has run.
bool meet_at_once(Warp& warp, const Instruction& instruction, Mask lanes);
// Runs each collective whose lanes are all waiting at it, and lets them go on.
void hold_meetings(Warp& warp);

}  // namespace kbuild::gpu
