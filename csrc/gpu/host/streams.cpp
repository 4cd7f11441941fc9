#include "host/streams.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "base/journal.h"
#include "base/settings.h"

namespace kbuild::gpu {
namespace {

constexpr uintptr_t kLegacyStream = 1, kPerThreadStream = 2;

struct Streams {
  Stream legacy{0, 0, 0};
  Frontier blocking;  // the legacy stream comes after all of these
  u32 count = 1;
  u64 captures = 0;
  std::vector<std::shared_ptr<Capture>> open_captures;
};

Streams& streams() {
  static Streams* const instance = new Streams;
  return *instance;
}

[[noreturn]] void invalidate(Capture& capture, Status status) {
  capture.invalidated = true;
  throw status;
}

// Adds what the legacy stream's rules make this one wait for.
Frontier& frontier_for_next(Stream& stream) {
  Streams& all = streams();
  if (&stream == &all.legacy) {
    for (const auto& capture : all.open_captures) {
      if (!(static_cast<const Stream*>(capture->origin)->flags & Stream::kNonBlocking))
        invalidate(*capture, kCaptureImplicit);
    }
    stream.progress.frontier.join(all.blocking);
  } else if (!(stream.flags & Stream::kNonBlocking)) {
    stream.progress.frontier.join(all.legacy.progress.frontier);
  }
  return stream.progress.frontier;
}

void note_progress(const Stream& stream) {
  if (!(stream.flags & Stream::kNonBlocking)) streams().blocking.join(stream.progress.frontier);
}

void run_work(const Work& work, u32 stream, Frontier& frontier) {
  if (sticky_error() || (work.operation.program && !settings().execute)) return;
  Operation operation = work.operation;
  operation.stream = stream;
  timeline().begin(operation, frontier);
  try {
    work.run();
  } catch (const Fault& fault) {
    Finding finding = fault.finding;
    if (finding.kernel.empty() && operation.program) finding.kernel = operation.program->name;
    journal().add(finding);
    sticky_error() = fault.status;
  }
  timeline().end(frontier);
}

}  // namespace

Status& sticky_error() {
  static Status error = kSuccess;
  return error;
}

Stream& create_stream(u32 flags, int priority) {
  require(flags <= Stream::kNonBlocking);
  return Handles<Stream>::add({streams().count++, flags, priority});
}

Stream& stream_at(const void* handle) {
  const auto number = reinterpret_cast<uintptr_t>(handle);
  if (number == kPerThreadStream || (!number && default_stream_is_per_thread)) {
    static thread_local Stream& own = create_stream(0, 0);
    return own;
  }
  return number <= kLegacyStream ? streams().legacy : Handles<Stream>::at(handle);
}

void submit(Stream& stream, Work work) {
  Progress& progress = stream.progress;
  if (progress.is_captured()) {
    require(!progress.capture->invalidated, kCaptureInvalidated);
    auto& nodes = progress.capture->graph.nodes;
    nodes.push_back({std::move(work), progress.nodes});
    progress.nodes = {u32(nodes.size() - 1)};
    return;
  }
  run_work(work, stream.number, frontier_for_next(stream));
  note_progress(stream);
}

Work host_function_work(std::function<void()> function) {
  return {{0, nullptr, "a host function", {}, {}}, std::move(function)};
}

void record_event(Event& event, Stream& stream) {
  if (!stream.progress.is_captured()) frontier_for_next(stream);
  event.progress = stream.progress;
  event.milliseconds =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
          .count();
}

void wait_for_event(Stream& stream, const Event& event) {
  Progress& progress = stream.progress;
  if (event.progress.is_captured()) {
    if (&stream == &streams().legacy) invalidate(*event.progress.capture, kCaptureImplicit);
    if (!progress.is_captured()) progress.capture = event.progress.capture, progress.nodes.clear();
    if (progress.capture != event.progress.capture)
      invalidate(*progress.capture, kCaptureIsolation);
    progress.nodes.insert(progress.nodes.end(), event.progress.nodes.begin(),
                          event.progress.nodes.end());
  } else if (!progress.is_captured()) {
    progress.frontier.join(event.progress.frontier);
    note_progress(stream);
  } else if (event.milliseconds >= 0) {
    invalidate(*progress.capture, kCaptureIsolation);
  }
}

float milliseconds_between(const Event& start, const Event& end) {
  require(!((start.flags | end.flags) & Event::kUntimed) && start.milliseconds >= 0 &&
              end.milliseconds >= 0,
          kInvalidHandle);
  return end.milliseconds - start.milliseconds;
}

void synchronise(Stream& stream) {
  if (stream.progress.is_captured()) invalidate(*stream.progress.capture, kNotWhileCapturing);
  timeline().host_reaches(frontier_for_next(stream));
  require(!sticky_error(), sticky_error());
}

void synchronise(const Event& event) {
  if (event.progress.is_captured()) invalidate(*event.progress.capture, kNotWhileCapturing);
  timeline().host_reaches(event.progress.frontier);
}

void synchronise_device() {
  refuse_while_capturing();
  timeline().host_reaches_everything();
}

Capture::Mode& capture_mode_of_thread() {
  static thread_local Capture::Mode mode = Capture::kGlobal;
  return mode;
}

void refuse_while_capturing() {
  for (const auto& capture : streams().open_captures) {
    const bool is_own = capture->thread == std::this_thread::get_id();
    const Capture::Mode mode = std::max(capture->mode, capture_mode_of_thread());
    if (mode == Capture::kGlobal || (mode == Capture::kThreadLocal && is_own))
      invalidate(*capture, kNotWhileCapturing);
  }
}

void begin_capture(Stream& stream, int mode) {
  require(mode >= Capture::kGlobal && mode <= Capture::kRelaxed);
  require(&stream != &streams().legacy, kNotWhileCapturing);
  require(!stream.progress.is_captured(), kIllegalState);
  stream.progress.capture = std::make_shared<Capture>(
      Capture{{}, &stream, Capture::Mode(mode), std::this_thread::get_id(), ++streams().captures});
  stream.progress.nodes.clear();
  streams().open_captures.push_back(stream.progress.capture);
}

Graph end_capture(Stream& stream) {
  require(stream.progress.is_captured(), kIllegalState);
  Capture& capture = *stream.progress.capture;
  require(capture.origin == &stream, kCaptureUnmatched);
  capture.ended = true;
  auto& open = streams().open_captures;
  open.erase(std::find(open.begin(), open.end(), stream.progress.capture));
  require(!capture.invalidated, kCaptureInvalidated);
  std::set<u32> joined(stream.progress.nodes.begin(), stream.progress.nodes.end());
  for (const Graph::Node& node : capture.graph.nodes)
    joined.insert(node.after.begin(), node.after.end());
  require(joined.size() == capture.graph.nodes.size(), kCaptureUnjoined);
  return std::move(capture.graph);
}

// Each chain of nodes runs as a stream of its own.
void launch_graph(const Graph& graph, Stream& stream) {
  if (stream.progress.is_captured()) throw_unsupported({"capturing the launch of a graph"});
  Frontier& whole = frontier_for_next(stream);
  const Frontier start = whole;
  std::vector<Frontier> frontiers(graph.nodes.size(), start);
  std::vector<std::optional<u32>> open_chains(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    std::optional<u32>& chain = open_chains[i];
    for (const u32 earlier : graph.nodes[i].after) {
      frontiers[i].join(frontiers[earlier]);
      if (!chain) chain.swap(open_chains[earlier]);
    }
    if (!chain) chain = i ? streams().count++ : stream.number;
    run_work(graph.nodes[i].work, *chain, frontiers[i]);
    whole.join(frontiers[i]);
  }
  note_progress(stream);
}

}  // namespace kbuild::gpu
