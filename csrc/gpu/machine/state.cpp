#include "machine/state.h"

#include "base/settings.h"
#include "machine/crew.h"
#include "operations/async_copies.h"
#include "operations/calls.h"

namespace kbuild::gpu {
namespace {

constexpr u32 kTicksForAWorker = 1 << 12;

u32 value_of(Special special, const Warp& warp, u32 lane) {
  const Worker& worker = *warp.worker;
  const Launch& launch = worker.launch;
  switch (special) {
    case Special::kThreadX: return warp.thread(lane) % launch.block.x;
    case Special::kThreadY: return launch.block.point(warp.thread(lane)).y;
    case Special::kThreadZ: return launch.block.point(warp.thread(lane)).z;
    case Special::kLane: return lane;
    case Special::kWarp: return warp.index;
    case Special::kLanesEqual: return bit(lane);
    case Special::kLanesBelow: return low_bits(lane);
    case Special::kLanesUpTo: return low_bits(lane + 1);
    case Special::kLanesAbove: return ~low_bits(lane + 1);
    case Special::kLanesFrom: return ~low_bits(lane);
    case Special::kBlockX: return launch.grid.point(warp.block->index).x;
    case Special::kBlockY: return launch.grid.point(warp.block->index).y;
    case Special::kBlockZ: return launch.grid.point(warp.block->index).z;
    case Special::kBlockSizeX: return launch.block.x;
    case Special::kBlockSizeY: return launch.block.y;
    case Special::kBlockSizeZ: return launch.block.z;
    case Special::kGridX: return launch.grid.x;
    case Special::kGridY: return launch.grid.y;
    case Special::kGridZ: return launch.grid.z;
    case Special::kMultiprocessor: return warp.block->rank % settings().multiprocessors;
    case Special::kMultiprocessors: return settings().multiprocessors;
    case Special::kDynamicShared: return launch.dynamic_shared;
    case Special::kTotalShared: return launch.dynamic_shared + worker.program.static_shared;
    case Special::kWorkspaceHigh: return worker.workspace >> 32;
    case Special::kWorkspaceLow: return worker.workspace;
  }
  return 0;
}

void make_warp(Warp& warp, Block& block, u32 index) {
  const Program& program = block.worker.program;
  const u32 count = program.register_count;
  warp.code = program.code.data();
  warp.block = &block, warp.worker = &block.worker, warp.index = index;
  warp.present =
      low_bits(std::min<u64>(kLanes, block.worker.launch.block.volume() - index * kLanes));
  const size_t slots = count + program.constants.size();
  warp.storage.reset(new Lanes[slots + 2 * count]);
  warp.registers = warp.storage.get();
  warp.marks =
      std::copy(program.constants.begin(), program.constants.end(), warp.registers + count);
  warp.loads = warp.marks + count;
  warp.tags.resize(slots);
  warp.load.resize(count);
  warp.copy_groups = {};
  for (const auto& [slot, special] : program.specials) {
    for (u32 lane = 0; lane < kLanes; ++lane)
      warp.registers[slot][lane] = value_of(special, warp, lane);
  }
  for (u32 pc = 0; pc < program.start; ++pc)
    program.code[pc].run(warp, program.code[pc], kAllLanes);
}

void start_warp(Warp& warp) {
  const Program& program = warp.worker->program;
  warp.live = warp.present;
  warp.groups[0] = {program.start, warp.live, Group::kReady};
  warp.group_count = 1;
  warp.floor = warp.clock = warp.made_way = 0;
  warp.polls = warp.earlier_polls = 0;
  warp.polls_global = false;
  warp.last_poll = nullptr;
  std::fill_n(warp.tags.begin(), program.register_count, Tag{});
  warp.marked_registers = 0;
  for (const Slot slot : program.unset_slots) warp.registers[slot] = {};
  if (program.uses_stack()) start_stacks(warp);
}

}  // namespace

Worker::Worker(const Launch& launch, Region& parameters, u64 workspace, Crew* crew, u32 index)
    : launch(launch),
      program(*launch.program),
      parameters(parameters),
      workspace(workspace),
      crew(crew),
      index(index),
      checks(settings().checks),
      horizon(timeline().horizon()),
      settled(timeline().settled()),
      random(0) {}

void Worker::report(Finding finding) {
  if (crew) throw Crew::Abandon{};
  findings.push_back(std::move(finding));
}

void Warp::add_group(u32 pc, Mask lanes, Group::State state) {
  if (!lanes) return;
  for (Group* group = groups; group < groups + group_count; ++group) {
    if (group->pc != pc || group->state != state) continue;
    group->lanes |= lanes;
    return;
  }
  groups[group_count++] = {pc, lanes, state};
}

void Warp::remove_lanes(Mask lanes) {
  for (u32 i = group_count; i-- > 0;) {
    if (!(groups[i].lanes &= ~lanes)) groups[i] = groups[--group_count];
  }
}

Block::Block(Worker& worker) : worker(worker), warps((worker.launch.block.volume() + 31) / kLanes) {
  for (u32 i = 0; i < warps.size(); ++i) make_warp(warps[i], *this, i);
  const auto& variables = worker.program.shared;
  const auto size_of = [&](u32 i) { return i ? variables[i].size : worker.launch.dynamic_shared; };
  u64 total = 0;
  for (u32 i = 0; i < variables.size(); ++i) total += round_up(size_of(i), 64);
  shared_bytes.reset(new u8[total + 64]);
  u64 next = round_up(reinterpret_cast<u64>(shared_bytes.get()), 64);
  for (u32 i = 0; i < variables.size(); next += round_up(size_of(i++), 64)) {
    shared.push_back(std::make_unique<Region>(Region::kShared, variables[i].name,
                                              (i + 1) << kSharedStretchBits,
                                              reinterpret_cast<u8*>(next), size_of(i)));
  }
}

void Block::start(u64 new_rank, u64 new_index) {
  rank = new_rank, index = new_index;
  has_turn = !worker.crew;
  live_warps = runnable_warps = low_bits(warps.size());
  for (Warp& warp : warps) start_warp(warp);
  for (const auto& [slot, special] : worker.program.specials) {
    if (!differs_between_blocks(special)) continue;
    const u32 value = value_of(special, warps[0], 0);
    for (Warp& warp : warps) std::fill_n(warp.registers[slot].at, kLanes, value);
  }
  for (u32 i = 0; i < shared.size(); ++i) {
    shared[i]->make_fresh();
    if (!worker.program.shared[i].is_reserved) continue;
    shared[i]->prepare(0, true);
    std::memset(shared[i]->bytes_of_page(0), 0, shared[i]->size);
  }
  first = now = 0;
  if (worker.checks) floor = take_chunk();
}

void Block::finish() {
  for (Warp& warp : warps) abandon_copies(warp);
  phases.clear();
  for (const u32 warp : Each(warps_with_order)) warps[warp].order.clear();
  warps_with_order = 0;
  known = {};
  for (Barrier& barrier : barriers) {
    if (barrier.arrived) barrier = {};
  }
  if (!released.empty()) released = {};
  if (!seen_writes.empty()) seen_writes = {};
  if (!spilled.empty()) spilled = {};
}

Tick Block::take_chunk() {
  if (worker.next_tick == worker.last_tick) {
    const u32 ticks = worker.crew ? kTicksForAWorker : Timeline::kChunk;
    worker.next_tick = timeline().take(ticks);
    worker.last_tick = worker.next_tick + ticks;
  }
  if (now != worker.next_tick) unbroken_from = worker.next_tick;
  now = worker.next_tick;
  worker.next_tick += Timeline::kChunk;
  if (!first) first = now;
  timeline().assign(now, first, index);
  return now;
}

std::string describe_thread(Dim3 grid, Dim3 block, u64 block_index, u32 thread) {
  return text({"thread ", text(block.point(thread)), " of block ", text(grid.point(block_index))});
}

std::string describe_thread(const Warp& warp, u32 lane) {
  const Launch& launch = warp.worker->launch;
  return describe_thread(launch.grid, launch.block, warp.block->index, warp.thread(lane));
}

void throw_fault(const Warp& warp, u32 lane, const Instruction& at, Kind kind, Pieces does) {
  const Program& program = warp.worker->program;
  const std::string message =
      text({describe_thread(warp, lane), " ", text(does), ", at ", program.where(at.pc)});
  throw Fault{program.finding_at(at.pc, kind, message), status_of(kind)};
}

}  // namespace kbuild::gpu
