#include "machine/crew.h"

namespace kbuild::gpu {
namespace {

u32 attempts_so_far = 0;

}  // namespace

Crew::Crew(u32 workers, u64 blocks, u32 largest_batch)
    : members_(workers),
      blocks_(blocks),
      largest_batch_(largest_batch),
      attempt_(++attempts_so_far) {
  for (Member& member : members_) member.rank = ~u64{0};
}

bool Crew::take_block(u32 worker, u64& rank) {
  Member& member = members_[worker];
  if (member.next == member.end) {
    member.rank = member.next;  // before it takes any, so that nobody passes it in between
    // Batches shrink toward the end, so that the cores finish together.
    const u64 left = blocks_ - std::min<u64>(next_, blocks_);
    const u64 batch = std::clamp<u64>(left / members_.size() / 2, 1, largest_batch_);
    member.next = std::min(next_.fetch_add(batch), blocks_);
    member.end = std::min(member.next + batch, blocks_);
  }
  const bool found = member.next < member.end && !abandoned();
  member.rank = rank = found ? member.next++ : ~u64{0};
  return found;
}

void Crew::wait_for_turn(Block& block) {
  const Program& program = block.worker.program;
  if (program.orders_memory && program.has_strong_global) throw Abandon{};
  for (const Member& member : members_) {
    while (member.rank < block.rank) {
      if (abandoned()) throw Abandon{};
      std::this_thread::yield();
    }
  }
  block.has_turn = true;
}

void Crew::save(u32 worker, Region& region, u64 index) {
  Page& page = region.page(index);
  SavedPage saved{&region, index, {}, {}};
  if (!page.ready && region.kind != Region::kDevice) region.prepare(index);
  if (page.ready) {
    const u8* bytes = region.bytes_of_page(index);
    saved.bytes.assign(bytes + (index ? 0 : region.lead), bytes + page.size);
    if (page.unclean) saved.marks.assign(page.marks, page.marks + page.size);
  }
  members_[worker].saved.push_back(std::move(saved));
  page.saved_for = attempt_;
}

void Crew::undo_writes() {
  for (const Member& member : members_) {
    for (const auto& [region, index, bytes, marks] : member.saved) {
      Page& page = region->page(index);
      page.ready = !bytes.empty();
      if (!page.ready) continue;
      std::memcpy(region->bytes_of_page(index) + page.size - bytes.size(), bytes.data(),
                  bytes.size());
      page.set_marks(0, page.size, marks.empty() ? nullptr : marks.data());
    }
  }
}

}  // namespace kbuild::gpu
