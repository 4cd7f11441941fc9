// A kernel and the functions that it calls, decoded into operations on whole warps.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "base/finding.h"
#include "ptx/syntax.h"

namespace kbuild::gpu {

struct Instruction;
struct Meeting;
struct Operands;
struct Warp;

// 32 bits of each lane: first a warp's registers, then the program's constants.
using Slot = u32;
constexpr Slot kNoSlot = ~Slot{0};
// A constant fills an instruction's slots up to a multiple of this, to be looked at with no loop.
constexpr u32 kSlotsAtOnce = 4;

using Handler = void (*)(Warp&, const Instruction&, Mask);
using Formula = u64 (*)(Operands&);  // one lane's share of an arithmetic instruction
using Collective = void (*)(Warp&, const Meeting&);

enum class Flow : u8 {
  kNext,
  kBranch,
  kIndexedBranch,
  kCall,
  kReturn,
  kExit,
  kBarrier,
  kSyncThreads,  // the commonest barrier: number 0, for the whole block
  kMeet,         // waits for the lanes of its mask, which may be at another such instruction
  kConverge,     // waits for the whole warp to be at this one
  kPublish,      // a strong write to global memory, which may first let other blocks run
};

// How the marks of uninitialised data get from an instruction's inputs to its outputs.
enum class Spread : u8 {
  kWhole,
  kHalves,      // each half of a packed pair apart
  kIntoHalves,  // two inputs, one for each half
  kFromHalves,  // the last result from the upper half, and one before it from the lower
  kCopy,        // slot for slot
  kSelect,
  kRepack,     // a move that splits or joins a register
  kRearrange,  // bits of the first `data_arguments` are moved, as the others say
  kLogic,      // by the truth table in `mode`
  kAccess,     // the first `data_arguments` slots form an address; the handler sees to the rest
  kByHandler,
};

enum class Rounding : u8 { kNearest, kZero, kDown, kUp, kAway };
enum class Scope : u8 { kWeak, kBlock, kGpu };

enum Flag : u32 {
  kFlushes = 1 << 0,  // .ftz
  kSaturates = 1 << 1,
  kStaysFinite = 1 << 2,
  kRelu = 1 << 3,
  kKeepsNan = 1 << 4,
  kXorSign = 1 << 5,
  kToInteger = 1 << 6,  // .rni and its like
  kReads = 1 << 7,
  kWrites = 1 << 8,
  kAcquires = 1 << 9,
  kReleases = 1 << 10,
  kMayBeDropped = 1 << 11,  // a load whose value some path never uses
  kResultUnused = 1 << 12,
  kOfWholeWarp = 1 << 13,  // an access whose bytes go to other lanes
  kAligned = 1 << 14,      // a barrier that the whole warp must reach at one instruction
  kWideRegisters = 1 << 15,
  kTransposes = 1 << 16,
  kAtomic = 1 << 17,
  kCopies = 1 << 18,       // cp.async: it reads global memory, and writes shared memory
  kMayHoldLoad = 1 << 19,  // one of its registers may hold the value of a load that may be dropped
};

struct Instruction {
  Handler run = nullptr;
  const Slot* in = nullptr;
  const Slot* out = nullptr;
  Slot guard = kNoSlot;
  Mask guard_flip = 0;
  Flow flow = Flow::kNext;
  Spread spread = Spread::kWhole;
  u8 inputs = 0, outputs = 0;  // slots
  // From here on, so many need nothing but `run` as long as the warp has no marks.
  u8 straight = 0;
  u32 weight = 1;  // the instructions of the PTX that it stands for
  u32 straight_weight = 0;
  u32 flags = 0;
  i64 offset = 0;  // of an address; where a branch goes
  u32 pc = 0;
  u32 mode = 0;  // whatever else its modifiers choose

  Space space = Space::kGeneric;
  Scope scope = Scope::kWeak;
  u8 size = 0;  // of one lane's access
  Rounding rounding = Rounding::kNearest;
  Type type = Type::kB32;

  // Operands, as a formula sees them.
  u8 results = 0, arguments = 0, data_arguments = 0;
  u8 negated_arguments = 0;
  Type result_types[4] = {}, argument_types[4] = {};
  Formula formula = nullptr;
  Collective collective = nullptr;
  const void* detail = nullptr;

  bool is(u32 flag) const { return flags & flag; }
  // It can neither fail nor bring in a mark.
  bool only_computes() const { return formula || spread == Spread::kCopy; }
  template <typename Detail>
  const Detail& details() const {
    return *static_cast<const Detail*>(detail);
  }
};

// Where an instruction was written.
struct Origin {
  std::string_view opcode;
  u32 ptx_line;
  Place place;
};

// The high half of a generic address that is not global.
enum Window : u32 { kSharedWindow = 0x101, kLocalWindow, kParameterWindow, kFunctionWindow };

// Each shared or local variable has a stretch of addresses to itself, of which the first is none's.
constexpr u32 kSharedStretchBits = 18, kLocalStretchBits = 20;

struct Extent {
  u32 offset, size;
};

struct NamedSize {
  std::string name;
  u32 size;
  bool is_reserved = false;  // for cooperative groups, which count on its starting as zeros
};

struct Routine {
  const Function* function = nullptr;
  u32 entry = 0, end = 0;
  Slot first_slot = 0, first_predicate = 0, end_slot = 0;
  Slot frame = kNoSlot;  // holds the address of the first local variable
  // The first holds the parameters, both its own and those of its calls.
  std::vector<NamedSize> locals;
  std::vector<Extent> parameters, results;
};

struct Call {
  std::vector<Extent> arguments, results;
};

enum class Special : u8 {
  // clang-format off
  kThreadX, kThreadY, kThreadZ, kLane, kWarp,
  kLanesEqual, kLanesBelow, kLanesUpTo, kLanesAbove, kLanesFrom,
  // The same in all of a block:
  kBlockX, kBlockY, kBlockZ, kBlockSizeX, kBlockSizeY, kBlockSizeZ, kGridX, kGridY, kGridZ,
  kMultiprocessor, kMultiprocessors, kDynamicShared, kTotalShared, kWorkspaceHigh, kWorkspaceLow,
  // clang-format on
};

inline bool differs_between_blocks(Special special) {
  return (special >= Special::kBlockX && special <= Special::kBlockZ) ||
         special == Special::kMultiprocessor;
}

struct Module;

struct Program {
  const Module* module = nullptr;
  std::string name;  // demangled
  std::vector<Instruction> code;
  std::vector<Origin> origins;
  std::vector<Slot> slots;  // what the instructions' `in` and `out` point into
  std::vector<std::shared_ptr<const void>> details;
  std::deque<Routine> routines;  // the kernel is the first
  u32 start = 0;                 // of each block: what lies before is the kernel's prelude

  u32 register_count = 0;
  std::vector<Lanes> constants;
  std::vector<std::pair<Slot, Special>> specials;
  std::vector<Slot> unset_slots;  // which some path reads before it writes them

  std::vector<Extent> parameters;
  u32 parameter_bytes = 0;
  std::vector<NamedSize> shared;  // the first is the dynamic memory
  u32 static_shared = 0;

  bool has_loop = false;
  bool grows_frames = false;
  bool has_strong_global = false;
  bool orders_memory = false;         // it has fences, acquires or releases
  bool orders_part_of_block = false;  // or barriers that not every thread takes part in
  mutable std::atomic<bool> blocks_have_met = false;

  const Function& kernel() const { return *routines.front().function; }
  bool uses_stack() const {
    return routines.front().locals.size() > 1 || routines.front().locals[0].size ||
           routines.size() > 1 || grows_frames;
  }
  std::string where(u32 pc) const;
  Finding finding_at(u32 pc, Kind kind, std::string message) const;
};

// A module whose variables have their memory.
struct Module {
  std::string source;
  std::string library;  // the watched file that it came from, if any
  Syntax syntax;
  std::map<std::string_view, u64> addresses;  // of global and constant variables, and functions
  std::vector<const Function*> addressed;     // by the low half of their address
};

std::unique_ptr<Program> decode(const Module& module, const Function& kernel);

}  // namespace kbuild::gpu
