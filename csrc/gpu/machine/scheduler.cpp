#include "machine/scheduler.h"

#include <algorithm>
#include <cfenv>
#include <cstdio>
#include <exception>
#include <numeric>

#include "base/journal.h"
#include "base/settings.h"
#include "machine/crew.h"
#include "machine/deadlock.h"
#include "machine/interpreter.h"
#include "machine/threads.h"
#include "memory/heap.h"
#include "operations/barriers.h"

namespace kbuild::gpu {
namespace {

constexpr u64 kVisit = 1 << 18;       // instructions, after which a block makes way for the others
constexpr u64 kFirstProbe = 1 << 14;  // instructions in which no block has ended
constexpr u32 kRoundsOfProbe = 256;
constexpr u64 kWorthSharing = 1 << 16;  // a guess at a launch's instructions
constexpr u32 kLargestBatch = 64;       // of blocks, that a core takes at once
constexpr u32 kWorkspaceBytes = 32;

// Blocks are shuffled only among those that are resident together: as on a GPU, one may count on
// those before it to have started.
u64 block_of_rank(const Launch& launch, u64 rank) {
  if (!settings().seed) return rank;
  const u64 first = rank - rank % launch.resident_blocks;
  const u64 count = std::min<u64>(launch.resident_blocks, launch.grid.volume() - first);
  const u64 random = mix(settings().seed, first);
  u64 step = random % count;
  while (std::gcd(step, count) != 1) ++step;
  return first + ((rank - first) * step + (random >> 32)) % count;
}

// One worker's blocks. Another is started only when those that run have ended, or all wait.
class Scheduler {
 public:
  explicit Scheduler(Worker& worker) : worker_(worker) {}

  void run() {
    while (!resident_.empty() || start_block()) {
      bool ended = false, all_wait = true;
      for (auto& block : resident_) {
        all_wait &= visit(*block);
        if (block->live_warps) continue;
        block->finish();
        spare_.push_back(std::move(block));
        ended = true;
      }
      if (ended) {
        resident_.erase(std::remove(resident_.begin(), resident_.end(), nullptr), resident_.end());
        last_end_ = worker_.instructions, next_probe_ = kFirstProbe;
      } else {
        go_on(all_wait);
      }
    }
  }

 private:
  bool start_block() {
    u64 rank = started_;
    if (worker_.crew ? !worker_.crew->take_block(worker_.index, rank)
                     : rank == worker_.launch.grid.volume() ||
                           resident_.size() == worker_.launch.resident_blocks) {
      return false;
    }
    if (spare_.empty()) spare_.push_back(std::make_unique<Block>(worker_));
    resident_.push_back(std::move(spare_.back()));
    spare_.pop_back();
    resident_.back()->start(rank, block_of_rank(worker_.launch, rank));
    worker_.random = settings().seed ? mix(settings().seed, rank) | 1 : 0;
    worker_.probing = false;
    ++started_;
    return true;
  }

  void run_round(Block& block) {
    const u32 count = block.warps.size();
    if (!worker_.random) {
      for (const u32 index : Each(block.runnable_warps)) run_warp(block.warps[index]);
      return;
    }
    const u32 first = worker_.draw(count), step = worker_.draw(2) ? 1 : count - 1;
    for (u32 i = 0; i < count; ++i) {
      const u32 index = (first + i * step) % count;
      if (has(block.runnable_warps, index)) run_warp(block.warps[index]);
    }
  }

  // True if the block seems to wait for another.
  bool visit(Block& block) {
    block.waits_for_others = block.read_from_others = block.makes_way = false;
    worker_.has_several_blocks = resident_.size() > 1;
    for (const u64 until = worker_.instructions + kVisit; worker_.instructions < until;) {
      run_round(block);
      if (!block.live_warps) return false;
      if (!block.runnable_warps && !release_barrier_of_exited(block)) throw_deadlock(block);
      if (block.waits_for_others || block.makes_way) return block.waits_for_others;
    }
    return block.read_from_others;
  }

  // After a round in which no block has ended.
  void go_on(bool all_wait) {
    const u64 idle = worker_.instructions - last_end_;
    const bool stuck = worker_.probing && all_go_in_circles(resident_);
    if (worker_.crew &&
        (all_wait || stuck || worker_.crew->abandoned() || idle > settings().limit / 8)) {
      throw Crew::Abandon{};
    }
    if (idle > settings().limit) throw_limit(resident_, settings().limit);
    if (all_wait || stuck) {
      const u64 before = started_;
      for (size_t more = resident_.size() / 2 + 1; more && start_block();) --more;
      if (stuck && started_ == before) throw_deadlock(resident_);
    }
    if (worker_.probing && ++probe_rounds_ == kRoundsOfProbe) worker_.probing = false;
    if (!worker_.probing && idle >= next_probe_) {
      start_probe(worker_, resident_);
      probe_rounds_ = 0, next_probe_ = idle + idle / 2;
    }
  }

  Worker& worker_;
  Blocks resident_, spare_;
  u64 started_ = 0, last_end_ = 0, next_probe_ = kFirstProbe;
  u32 probe_rounds_ = 0;
};

// The host program may have chosen another rounding, or to flush subnormal numbers.
class DefaultArithmetic {
 public:
  DefaultArithmetic() { std::fegetenv(&hosts_), std::fesetenv(FE_DFL_ENV); }
  ~DefaultArithmetic() { std::fesetenv(&hosts_); }

 private:
  std::fenv_t hosts_;
};

void record(const Launch& launch, u64 instructions, const std::string& printed) {
  const Program& program = *launch.program;
  journal().add_launch(program.kernel().name, program.module->syntax.target,
                       program.module->library, instructions);
  if (printed.empty()) return;
  std::fwrite(printed.data(), 1, printed.size(), stdout);
  std::fflush(stdout);
}

u32 cores_for(const Launch& launch) {
  const Program& program = *launch.program;
  if (program.blocks_have_met || launch.cooperative || !timeline().follows_everything()) return 1;
  const double guess = double(launch.grid.volume()) * launch.block.volume() / kLanes *
                       program.code.size() * (program.has_loop ? 8 : 1);
  return std::max(1.0, std::min({double(settings().cores), double(launch.grid.volume()),
                                 guess / kWorthSharing}));
}

bool run_on_several_cores(const Launch& launch, Region& parameters, u32 cores) {
  // Neighbours share pages, so each core takes several; but not where each waits for its turn.
  Crew crew(cores, launch.grid.volume(), launch.program->has_strong_global ? 1 : kLargestBatch);
  std::atomic<u64> instructions = 0;
  share_work(cores, [&](u32 index) {
    try {
      Worker worker(launch, parameters, 0, &crew, index);
      Scheduler(worker).run();
      instructions += worker.instructions;
    } catch (...) {  // whatever it was, one core meets it again
      crew.abandon();
    }
  });
  if (crew.abandoned()) {
    crew.undo_writes();
    timeline().begin_again();
    launch.program->blocks_have_met = true;
  } else {
    record(launch, instructions, crew.printed);
  }
  return !crew.abandoned();
}

// Where cooperative groups keep the barrier of the whole grid.
Region& make_workspace() {
  Region& workspace = heap().allocate(Region::kDevice, kWorkspaceBytes, "the grid's barrier");
  workspace.prepare(0, true);
  return workspace;
}

void run_on_one_core(const Launch& launch, Region& parameters) {
  Region* workspace = launch.cooperative ? &make_workspace() : nullptr;
  Worker worker(launch, parameters, workspace ? workspace->address : 0, nullptr, 0);
  std::exception_ptr fault;
  try {
    Scheduler(worker).run();
  } catch (...) {
    fault = std::current_exception();
  }
  if (workspace) heap().free(*workspace);
  record(launch, worker.instructions, worker.printed);
  for (const Finding& finding : worker.findings) journal().add(finding);
  if (fault) std::rethrow_exception(fault);
}

}  // namespace

void run_launch(const Launch& launch) {
  const DefaultArithmetic arithmetic;
  Region parameters(Region::kParameters, "the kernel's parameters", u64{kParameterWindow} << 32,
                    const_cast<u8*>(launch.arguments.data()), launch.arguments.size());
  for (u64 page = 0; page < parameters.page_count(); ++page) parameters.prepare(page);
  const u32 cores = cores_for(launch);
  if (cores == 1 || !run_on_several_cores(launch, parameters, cores))
    run_on_one_core(launch, parameters);
}

}  // namespace kbuild::gpu
