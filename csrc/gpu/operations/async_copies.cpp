#include "operations/async_copies.h"

#include <algorithm>
#include <utility>

#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

// Gives each copy those of its lanes that `choose` picks, and takes them off the list.
template <typename Choose, typename Take>
void take_copies(Warp& warp, Choose choose, Take take) {
  for (PendingCopy& copy : warp.copies) {
    const Mask lanes = copy.lanes & choose(copy);
    if (lanes) take(copy, lanes);
    copy.lanes &= ~lanes;
  }
  warp.copies.erase(std::remove_if(warp.copies.begin(), warp.copies.end(),
                                   [](const PendingCopy& copy) { return !copy.lanes; }),
                    warp.copies.end());
}

template <typename Choose>
void end_copies(Warp& warp, Choose choose) {
  take_copies(warp, choose, [&](const PendingCopy& copy, Mask lanes) {
    vector_unit().end_copy(*warp.block, warp.index, copy, lanes, warp.block->now);
  });
}

}  // namespace

void commit_copies(Warp& warp, const Instruction&, Mask lanes) {
  Lanes next;
  for (u32 lane = 0; lane < kLanes; ++lane) next[lane] = warp.copy_groups[lane] + 1;
  vector_unit().write(warp.copy_groups, next, lanes);
}

void wait_for_copies(Warp& warp, const Instruction& instruction, Mask lanes) {
  end_copies(warp, [&](const PendingCopy& copy) {
    return lanes & vector_unit().lanes_behind(copy.group, warp.copy_groups, instruction.mode);
  });
}

void wait_for_all_copies(Warp& warp, const Instruction&, Mask lanes) {
  end_copies(warp, [&](const PendingCopy&) { return lanes; });
}

void await_copies(Warp& warp, u32 lane, PhaseOrder& phase) {
  Block& block = *warp.block;
  for (const PendingCopy& copy : warp.copies) {
    if (!has(copy.lanes, lane)) continue;
    phase.current_copies.push_back({copy, warp.index, block.now});
    phase.current_copies.back().copy.lanes = bit(lane);
  }
  phase.current.add(block.first, warp.thread(lane), block.advance());
}

void end_awaited_copies(Block& block, std::vector<AwaitedCopy>& copies) {
  for (const AwaitedCopy& awaited : copies) {
    const u32 lane = lowest(awaited.copy.lanes);
    Mask wanted = awaited.copy.lanes;  // unless its thread has waited for it meanwhile
    take_copies(
        block.warps[awaited.warp],
        [&](const PendingCopy& copy) {
          const bool same = has(copy.lanes, lane) && copy.pc == awaited.copy.pc &&
                            copy.address[lane] == awaited.copy.address[lane];
          return same ? std::exchange(wanted, 0) : 0;
        },
        [&](const PendingCopy& copy, Mask lanes) {
          vector_unit().end_copy(block, awaited.warp, copy, lanes, awaited.tick);
        });
  }
  copies.clear();
}

void abandon_copies(Warp& warp) {
  if (!warp.copies.empty()) end_copies(warp, [](const PendingCopy&) { return kAllLanes; });
}

}  // namespace kbuild::gpu
