#include "checks/ordering.h"

#include <utility>

namespace kbuild::gpu {
namespace {

ThreadOrder& order_of(Warp& warp, u32 lane) {
  if (warp.order.empty()) {
    warp.order.resize(kLanes);
    warp.block->warps_with_order |= bit(warp.index);
  }
  return warp.order[lane];
}

Fenced fenced_now(Warp& warp, u32 lane, Tick own) {
  return {order_of(warp, lane).known, warp.block->known, warp.block->floor, warp.floor, own};
}

void add_fenced(const Warp& warp, u32 lane, const Fenced& fenced, Clock& into) {
  const Tick block = warp.block->first;
  into.join(fenced.known);
  into.join(fenced.block_known);
  into.add(block, Clock::kWholeBlock, fenced.block_floor);
  into.add(block, Clock::kFirstWarp + warp.index, fenced.warp_floor);
  into.add(block, warp.thread(lane), fenced.own);
}

// Neighbours mostly share one clock.
void join_known(const Warp& warp, Mask lanes, Clock& into) {
  if (warp.order.empty()) return;
  const Clock* last = nullptr;
  for (const u32 lane : Each(lanes)) {
    const Clock& known = warp.order[lane].known;
    if (!last || !known.same_as(*last)) into.join(known);
    last = &known;
  }
}

// Joins, and remembers the result for the next lane that asks the same.
class Joiner {
 public:
  void join(Clock& into, const Clock& from) {
    if (!from) return;
    if (!into.same_as(into_) || !from.same_as(from_)) {
      result_ = into_ = into, from_ = from;
      result_.join(from);
    }
    into = result_;
  }

 private:
  Clock into_, from_, result_;
};

bool is_shared_address(u64 address) { return address >> 32 == kSharedWindow; }

}  // namespace

void give_order(Warp& warp, Mask lanes, Clock& into) {
  Block& block = *warp.block;
  const Tick now = block.advance();
  join_known(warp, lanes, into);
  // The block's own floor and clock are left out: whoever takes this is of the same block.
  into.add(block.first, Clock::kFirstWarp + warp.index, lanes == warp.present ? now : warp.floor);
  if (lanes == warp.present) return;
  for (const u32 lane : Each(lanes)) into.add(block.first, warp.thread(lane), now);
}

void take_order(Warp& warp, Mask lanes, const Clock& from) {
  Joiner joiner;
  for (const u32 lane : Each(lanes)) joiner.join(order_of(warp, lane).known, from);
}

void order_block(Block& block) {
  block.floor = block.advance();
  for (const u32 index : Each(block.warps_with_order)) {
    Warp& warp = block.warps[index];
    join_known(warp, warp.present, block.known);
    for (ThreadOrder& thread : warp.order) thread.known = {};
  }
  if (!block.spilled.empty()) block.spilled = {};
}

void order_warp(Warp& warp) {
  warp.floor = warp.block->advance();
  Clock all;
  join_known(warp, warp.present, all);
  if (!all) return;
  for (ThreadOrder& thread : warp.order) thread.known = all;
}

void fence(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (!warp.worker->checks) return;
  const Tick now = warp.block->advance();
  const bool wide = instruction.scope == Scope::kGpu;
  Joiner of_block, of_gpu;
  for (const u32 lane : Each(lanes)) {
    ThreadOrder& thread = order_of(warp, lane);
    if (instruction.is(kAcquires)) {
      of_block.join(thread.known, std::exchange(thread.seen_in_block, {}));
      if (wide) of_gpu.join(thread.known, std::exchange(thread.seen_in_gpu, {}));
    }
    if (instruction.is(kReleases)) {
      thread.for_block = fenced_now(warp, lane, now);
      if (wide) thread.for_gpu = thread.for_block;
    }
  }
}

void publish(Warp& warp, const Instruction& instruction, u32 lane, u64 address, bool continues) {
  Block& block = *warp.block;
  const bool shared = is_shared_address(address);
  auto& all = shared ? block.released : timeline().released;
  if (!continues && !all.empty()) all.erase(address);
  const bool releases = instruction.is(kReleases);
  if (!releases && (warp.order.empty() || !warp.order[lane].for_block.own)) return;

  const ThreadOrder& thread = order_of(warp, lane);
  const Fenced now = releases ? fenced_now(warp, lane, block.advance()) : Fenced{};
  Released& within = block.released[address];
  if (!shared) {
    Released& beyond = all[address];
    if (!beyond.chain) beyond.chain = ++timeline().chains;
    if (within.chain != beyond.chain) within = {{}, beyond.chain};
    if (instruction.scope == Scope::kGpu)
      add_fenced(warp, lane, releases ? now : thread.for_gpu, beyond.clock);
  }
  add_fenced(warp, lane, releases ? now : thread.for_block, within.clock);
}

void observe(Warp& warp, const Instruction& instruction, u32 lane, u64 address) {
  if (!warp.worker->program.orders_memory) return;
  const bool acquires = instruction.is(kAcquires);
  u64 chain = 0;
  if (!is_shared_address(address)) {
    const auto beyond = timeline().released.find(address);
    if (beyond == timeline().released.end()) return;
    chain = beyond->second.chain;
    if (instruction.scope == Scope::kGpu) {
      ThreadOrder& thread = order_of(warp, lane);
      (acquires ? thread.known : thread.seen_in_gpu).join(beyond->second.clock);
    }
  }
  const auto within = warp.block->released.find(address);
  if (within != warp.block->released.end() && within->second.chain == chain) {
    ThreadOrder& thread = order_of(warp, lane);
    (acquires ? thread.known : thread.seen_in_block).join(within->second.clock);
  }
}

}  // namespace kbuild::gpu
