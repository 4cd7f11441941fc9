// A launch while it runs: its workers, their blocks, and those blocks' warps.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "checks/timeline.h"
#include "decode/program.h"
#include "memory/region.h"

namespace kbuild::gpu {

struct Block;
class Crew;

struct Launch {
  const Program* program;
  Dim3 grid, block;
  u32 dynamic_shared;
  u32 resident_blocks;  // as many as the GPU holds
  bool cooperative;
  std::vector<u8> arguments;
};

struct Race {
  Stamp earlier, later;
  const Region* region;
  u64 address;
  std::pair<u32, u32> instructions;
  Mask readers;  // the lanes that get the value, if one of the two is a read
};

// The races of one read, whose value may yet be dropped.
struct Suspects {
  std::vector<Race> races;
  Mask readers = 0;
};

// One core's share of a launch.
struct Worker {
  Worker(const Launch& launch, Region& parameters, u64 workspace, Crew* crew, u32 index);

  const Launch& launch;
  const Program& program;
  Region& parameters;
  const u64 workspace;  // of a cooperative launch
  Crew* const crew;     // null when it runs the launch alone
  const u32 index;
  const bool checks;
  const Tick horizon, settled;  // as the timeline has them
  u64 random;                   // 0 where the seed is

  u64 instructions = 0;
  std::string printed;
  std::vector<Finding> findings;
  std::set<std::pair<u32, u32>> raced;  // pairs of instructions
  std::unordered_map<Tick, Suspects> suspects;
  Tick last_suspect = 0;
  std::vector<Mark> marks;  // that begin at each instruction
  std::array<Region*, 64> recent_regions = {};
  Tick next_tick = 0, last_tick = 0;
  bool has_several_blocks = false;
  bool probing = false;  // for a deadlock; any change to memory ends that

  void report(Finding finding);
  u32 draw(u32 choices) { return (random = mix(random, 1) | 1) / 2 % choices; }
};

// Lanes that are at one instruction.
struct Group {
  enum State : u8 { kReady, kParked, kMeeting, kConverging, kAtBarrier };

  u32 pc;
  Mask lanes;
  State state;
};

// The lanes of a warp collective. Those at each of its instructions are a party.
struct Meeting {
  struct Party {
    const Instruction* instruction;
    Mask lanes;
  };

  Party parties[kLanes];
  u32 count = 0;
  Mask lanes = 0, named = 0;

  const Party* begin() const { return parties; }
  const Party* end() const { return parties + count; }
};

// The lanes of a register that hold uninitialised data, or a load's value that nothing has used.
struct Tag {
  Mask marked, unused;
};

// What a thread came after when it last passed a fence.
struct Fenced {
  Clock known, block_known;
  Tick block_floor = 0, warp_floor = 0, own = 0;
};

struct ThreadOrder {
  Clock known;
  Clock seen_in_block, seen_in_gpu;  // by strong reads: known after the next fence
  Fenced for_block, for_gpu;
};

struct ThreadStack {
  struct Frame {
    const Routine* routine;
    u32 call;  // the instruction to return to
    u32 first_variable;
    bool saved_registers;
  };

  std::vector<u8> bytes;
  std::vector<Mark> marks;
  std::vector<Extent> variables;
  std::vector<Frame> frames;
  std::vector<u32> saved;
};

// One cp.async of a warp, until it is waited for.
struct PendingCopy {
  Lanes address, group;
  Mask lanes;
  u32 pc;
  u8 size;
};

// What a warp does while its worker probes for a deadlock.
struct Probe {
  u32 first = ~0u, last = 0;  // its loops lie between these
  bool calls = false;
  std::vector<Slot> deciding;
  std::vector<u64> states;
  Mask ran = 0, cycling = 0;
};

struct Warp {
  Lanes* registers;  // then its own copy of the constants, so that all slots are read alike
  u32 marked_registers = 0;
  const Instruction* code;
  Block* block;
  Worker* worker;
  u32 index;
  Mask present, live;

  Tick floor = 0;     // what its lanes did before this, they all come after
  Mask made_way = 0;  // lanes that have let other blocks run before their next write
  u32 group_count = 0;
  Group groups[kLanes];

  // Strong reads since the last turn of a loop. If they repeat, the warp is waiting.
  u64 polls = 0, earlier_polls = 0;
  bool polls_global = false;
  const Instruction* last_poll = nullptr;

  std::unique_ptr<Lanes[]> storage;
  std::vector<Tag> tags;
  Lanes* marks;                    // of each marked lane: the bytes from bit 16, and the mark below
  std::vector<Tick> load;          // whose value a register's unused lanes hold; 0 if several
  Lanes* loads;                    // and then, of each such lane
  std::vector<ThreadOrder> order;  // empty until it is needed
  std::vector<ThreadStack> stacks;
  std::vector<PendingCopy> copies;
  Lanes copy_groups;
  Probe probe;
  u64 clock = 0;

  const Lanes& read(Slot slot) const { return registers[slot]; }
  u32 thread(u32 lane) const { return index * kLanes + lane; }
  void set_predicate(Slot slot, Mask value, Mask lanes) {
    registers[slot][0] = (registers[slot][0] & ~lanes) | (value & lanes);
  }
  void set_marked(Slot slot, Mask marked) {
    marked_registers += (marked != 0) - (tags[slot].marked != 0);
    tags[slot].marked = marked;
  }

  void add_group(u32 pc, Mask lanes, Group::State state);
  void remove_lanes(Mask lanes);
};

struct Barrier {
  u32 arrived = 0, expected = 0;  // threads; none expected is all
  Mask waiting = 0;               // warps
  u32 voters = 0, votes = 0;
  Clock given;  // by those that only arrived
};

// Copies that end once an mbarrier's phase is seen to be complete.
struct AwaitedCopy {
  PendingCopy copy;
  u32 warp;
  Tick tick;
};

struct PhaseOrder {
  Clock current, completed;
  std::vector<AwaitedCopy> current_copies, completed_copies;
};

// A reader that a page's two planes have no room for.
struct SpilledRead {
  u32 address, size;
  Stamp stamp;
};

struct Block {
  explicit Block(Worker& worker);

  Worker& worker;
  u64 rank = 0, index = 0;  // in the order of starting; in the grid
  std::vector<Warp> warps;
  Mask live_warps = 0, runnable_warps = 0;
  std::array<Barrier, 16> barriers;
  std::unique_ptr<u8[]> shared_bytes;
  std::vector<std::unique_ptr<Region>> shared;
  bool has_turn = false;
  bool waits_for_others = false, read_from_others = false, makes_way = false;  // in this visit

  Tick first = 0, now = 0;
  Tick unbroken_from = 0;  // all ticks from here to now are its own
  Tick floor = 0;          // what its threads did before this, they all come after
  Clock known;
  Mask warps_with_order = 0;
  std::unordered_map<u64, Released> released;  // to this block, by address
  std::unordered_set<u64> seen_writes;
  std::map<u32, PhaseOrder> phases;
  std::unordered_map<u32, std::vector<SpilledRead>> spilled;  // by address / 16

  void start(u64 rank, u64 index);
  void finish();
  Tick advance() { return ++now % Timeline::kChunk ? now : take_chunk(); }

 private:
  Tick take_chunk();
};

std::string describe_thread(Dim3 grid, Dim3 block, u64 block_index, u32 thread);
std::string describe_thread(const Warp& warp, u32 lane);

// Ends the launch: the thread `does` something at this instruction.
[[noreturn]] void throw_fault(const Warp& warp, u32 lane, const Instruction& at, Kind kind,
                              Pieces does);

}  // namespace kbuild::gpu
