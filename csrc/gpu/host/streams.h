// Streams, events and graphs. Work runs at once, in the order of the calls; what the streams say
// of its order matters only to the search for races.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "base/finding.h"
#include "checks/timeline.h"

namespace kbuild::gpu {

struct Work {
  Operation operation;
  std::function<void()> run;
};

// The program's handles are addresses of these, and any other address is refused.
template <typename Object>
class Handles {
 public:
  static Object& add(Object object) { return **all().insert(new Object(std::move(object))).first; }
  static Object& at(const void* handle) {
    const auto found = all().find(static_cast<Object*>(const_cast<void*>(handle)));
    require(found != all().end(), kInvalidHandle);
    return **found;
  }
  static void remove(const void* handle) {
    Object* object = &at(handle);
    all().erase(object);
    delete object;
  }
  static std::set<Object*>& all() {
    static auto* const objects = new std::set<Object*>;
    return *objects;
  }
};

struct Graph {
  struct Node {
    Work work;
    std::vector<u32> after;  // earlier nodes
  };

  std::vector<Node> nodes;
};

struct Capture {
  enum Mode { kGlobal, kThreadLocal, kRelaxed };

  Graph graph;
  const void* origin;
  Mode mode;
  std::thread::id thread;
  u64 number;
  bool invalidated = false, ended = false;
};

// How far a stream has come: in the timeline, or in the graph that is being captured.
struct Progress {
  Frontier frontier;
  std::shared_ptr<Capture> capture;
  std::vector<u32> nodes;

  bool is_captured() const { return capture && !capture->ended; }
};

struct Stream {
  static constexpr u32 kNonBlocking = 1;

  u32 number, flags;
  int priority;
  Progress progress = {};
};

struct Event {
  static constexpr u32 kUntimed = 2;

  u32 flags;
  Progress progress = {};
  double milliseconds = -1;  // until it is recorded
};

// Set while a `_ptsz` function runs: the null stream is then the thread's own.
inline thread_local bool default_stream_is_per_thread = false;

Stream& create_stream(u32 flags, int priority);
Stream& stream_at(const void* handle);

// Runs or captures it. A fault in it is kept for later calls to return.
void submit(Stream& stream, Work work);
Work host_function_work(std::function<void()> function);

void record_event(Event& event, Stream& stream);
void wait_for_event(Stream& stream, const Event& event);
float milliseconds_between(const Event& start, const Event& end);

void synchronise(Stream& stream);
void synchronise(const Event& event);
void synchronise_device();

void begin_capture(Stream& stream, int mode);
Graph end_capture(Stream& stream);
// For calls that CUDA forbids while a stream is being captured.
void refuse_while_capturing();
Capture::Mode& capture_mode_of_thread();
void launch_graph(const Graph& graph, Stream& stream);

// The error of a fault, which every later call returns.
Status& sticky_error();

}  // namespace kbuild::gpu
