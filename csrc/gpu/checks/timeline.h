// Whose each tick is, and the order of launches and copies. They run one after the other, so what
// one of them comes after is a tick for each stream.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <unordered_map>

#include "checks/clock.h"

namespace kbuild::gpu {

struct Program;

class Frontier {
 public:
  // `era` tells ticks apart from those of before the timeline last started again.
  u32 era = 0;
  std::map<u32, Tick> until;

  Tick of(u32 stream) const;
  void join(const Frontier& other);
};

struct Operation {
  u32 stream;
  const Program* program;  // null for a copy
  const char* name;        // of a copy
  Dim3 grid, block;
};

// What the last write to an address, and the atomics after it, have released.
struct Released {
  Clock clock;
  u64 chain = 0;
};

class Timeline {
 public:
  static constexpr u32 kChunk = 32;  // ticks are handed out in multiples of this

  struct Owner {
    u32 operation;
    Tick block;  // its first tick
    u32 block_index;
  };

  Timeline();

  // Between these, one operation is the current one. Ending it moves the frontier past it.
  void begin(const Operation& operation, const Frontier& after);
  void end(Frontier& frontier);
  // What the current one has done so far was undone, and must not be taken for its own.
  void begin_again();

  Tick take(u32 ticks);
  void assign(Tick chunk, Tick block, u32 block_index);
  const Owner& owner(Tick tick) const { return owners_[tick / kChunk]; }
  const Operation& operation(Tick tick) const {
    return is_current(tick) ? operations_.back() : operations_[owner(tick).operation];
  }

  // All ticks below the horizon come before the current operation.
  Tick horizon() const { return horizon_; }
  bool follows_everything() const { return horizon_ == start_; }
  bool is_current(Tick tick) const { return tick >= start_; }
  bool follows(Tick tick) const;

  // The host has waited for this much, so all that it starts from now on comes after.
  void host_reaches(const Frontier& frontier);
  void host_reaches_everything();
  Tick settled() const { return settled_; }
  u32 era() const { return era_; }

  // Of a load that may be dropped, which has a tick to itself: the lanes that have used its value.
  Mask& users(Tick tick) { return users_[tick]; }

  std::unordered_map<u64, Released> released;  // to the whole GPU, by address
  u64 chains = 0;

 private:
  struct Unsettled {
    Tick first, end;
  };

  void start_again();

  Owner* const owners_;
  Mask* const users_;
  std::deque<Operation> operations_;
  std::map<u32, Unsettled> unsettled_;  // by stream: work that the host has not waited for
  Frontier host_, after_;
  std::atomic<u64> next_ = kChunk;
  Tick start_ = kChunk, horizon_ = kChunk, settled_ = kChunk;
  u32 era_ = 0;
};

inline Timeline& timeline() {
  static Timeline* const instance = new Timeline;
  return *instance;
}

}  // namespace kbuild::gpu
