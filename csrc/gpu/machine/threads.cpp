#include "machine/threads.h"

#include <pthread.h>
#include <sched.h>

#include <condition_variable>
#include <memory>
#include <mutex>

namespace kbuild::gpu {
namespace {

// Each thread has a share in it, since a late one outlives the work.
class Job {
 public:
  explicit Job(const std::function<void(u32)>& work) : work_(work) {
    sched_getaffinity(0, sizeof allowed_, &allowed_);
  }

  // Linux may queue a new thread behind its parent, for longer than a small launch takes.
  void start_elsewhere(pthread_attr_t& attributes) const {
    cpu_set_t others = allowed_;
    CPU_CLR(sched_getcpu(), &others);
    if (CPU_COUNT(&others)) pthread_attr_setaffinity_np(&attributes, sizeof others, &others);
  }

  void help() {
    sched_setaffinity(0, sizeof allowed_, &allowed_);
    std::unique_lock lock(mutex_);
    if (closed_) return;
    const u32 index = ++started_;
    lock.unlock();
    work_(index);
    lock.lock();
    ++ended_;
    lock.unlock();
    one_ended_.notify_one();
  }

  void close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    one_ended_.wait(lock, [&] { return ended_ == started_; });
  }

 private:
  const std::function<void(u32)>& work_;
  cpu_set_t allowed_ = {};
  std::mutex mutex_;
  std::condition_variable one_ended_;
  u32 started_ = 0, ended_ = 0;
  bool closed_ = false;
};

using Share = std::shared_ptr<Job>;

void* help_with(void* share) {
  const std::unique_ptr<Share> job(static_cast<Share*>(share));
  (*job)->help();
  return nullptr;
}

}  // namespace

void share_work(u32 cores, const std::function<void(u32)>& work) {
  const Share job = std::make_shared<Job>(work);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  job->start_elsewhere(attributes);
  for (u32 core = 1; core < cores; ++core) {  // those that do start share the work
    pthread_t thread;
    auto* share = new (std::nothrow) Share(job);
    if (share && pthread_create(&thread, &attributes, help_with, share)) delete share;
  }
  pthread_attr_destroy(&attributes);
  work(0);
  job->close();
}

}  // namespace kbuild::gpu
