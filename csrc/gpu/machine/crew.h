// An attempt to run a launch on several cores, with the very result that one would give.
//
// Blocks that share nothing may run in any order. One that needs its place in the order, for an
// atomic or to print, first waits until all before it have ended. Anything else, be it a finding, a
// block that waits for another, or one that may order memory for another, abandons the attempt: its
// writes are undone, and one core runs it.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "machine/state.h"

namespace kbuild::gpu {

class Crew {
 public:
  struct Abandon {};

  Crew(u32 workers, u64 blocks, u32 largest_batch);

  // False when no block is left for this worker.
  bool take_block(u32 worker, u64& rank);
  void wait_for_turn(Block& block);

  void abandon() { abandoned_ = true; }
  bool abandoned() const { return abandoned_.load(std::memory_order_relaxed); }

  void before_write(u32 worker, Region& region, u64 page) {
    if (region.page(page).saved_for != attempt_) save(worker, region, page);
  }
  void undo_writes();

  std::string printed;  // by whoever has the turn

 private:
  struct SavedPage {
    Region* region;
    u64 index;
    std::vector<u8> bytes;  // none for a page that was fresh
    std::vector<Mark> marks;
  };

  struct alignas(kCacheLine) Member {
    std::atomic<u64> rank = 0;  // no block before this one is left to it
    u64 next = 0, end = 0;
    std::vector<SavedPage> saved;
  };

  void save(u32 worker, Region& region, u64 page);

  std::vector<Member> members_;
  const u64 blocks_;
  const u32 largest_batch_, attempt_;
  std::atomic<bool> abandoned_ = false;
  alignas(kCacheLine) std::atomic<u64> next_ = 0;
};

inline void wait_for_turn(Block& block) {
  if (!block.has_turn) block.worker.crew->wait_for_turn(block);
}

// While this lives, the page is ready for use, and no other core uses it.
class OpenPage {
 public:
  OpenPage(Worker& worker, Region& region, u64 index, bool writes) {
    Page& page = region.page(index);
    if (worker.crew && region.kind < Region::kShared) {
      for (int tries = 0; page.locked.exchange(true, std::memory_order_acquire);) {
        while (page.locked.load(std::memory_order_relaxed)) {
          if (++tries > kSpins) std::this_thread::yield();
        }
      }
      held_.page = &page;
      if (writes) worker.crew->before_write(worker.index, region, index);
    }
    if (!page.ready) region.prepare(index);
  }

 private:
  static constexpr int kSpins = 2000;

  struct Held {
    Page* page = nullptr;

    ~Held() {
      if (page) page->locked.store(false, std::memory_order_release);
    }
  } held_;
};

}  // namespace kbuild::gpu
