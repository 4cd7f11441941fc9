// Streams, events and graphs. Most of these calls are the same in the runtime and the driver.
#include <algorithm>

#include "api/entry.h"
#include "api/symbols.h"
#include "host/launches.h"
#include "host/transfers.h"

namespace kbuild::gpu {
namespace {

struct ExecutableGraph {
  Graph graph;
};

struct KernelNode {
  const void* function;
  Dim3 grid, block;
  u32 dynamic_shared;
  void **arguments, **extra;
};

struct FillNode {
  u64 address, pitch;
  u32 pattern, unit;
  u64 width, height;
};

struct HostNode {
  void (*function)(void*);
  void* argument;
};

struct UpdateResult {
  int result;  // 2 if the shapes differ
  void* nodes[2];
};

using Node = uintptr_t;  // its number in its graph, from 1

Event& event_at(const void* handle) { return Handles<Event>::at(handle); }
Graph& graph_at(const void* handle) { return Handles<Graph>::at(handle); }

void destroy_stream(void* handle) {
  require(!Handles<Stream>::at(handle).progress.is_captured(), kIllegalState);
  Handles<Stream>::remove(handle);
}

int capture_status(const Stream& stream) {
  return !stream.progress.is_captured() ? 0 : stream.progress.capture->invalidated ? 2 : 1;
}

void tell_capture(const Stream& stream, int* status, u64* number, bool wants_graph) {
  if (!(out(status) = capture_status(stream))) return;
  if (number) *number = stream.progress.capture->number;
  if (wants_graph) throw_unsupported({"looking into a graph while it is captured"});
}

void add_node(Node* node, void* handle, const Node* after, size_t count, Work work) {
  auto& nodes = graph_at(handle).nodes;
  std::vector<u32> earlier;
  for (size_t i = 0; i < count; ++i)
    require(after[i] - 1 < nodes.size()), earlier.push_back(after[i] - 1);
  nodes.push_back({std::move(work), earlier});
  out(node) = nodes.size();
}

Work kernel_node_work(const KernelNode* node) {
  require(node);
  return launch_work(kernel_of(node->function), {node->grid, node->block, node->dynamic_shared,
                                                 nullptr, node->arguments, node->extra});
}

Work call_work(HostNode node) {
  require(node.function);
  return host_function_work([node] { node.function(node.argument); });
}

void list_nodes(const Graph& graph, Node* nodes, size_t* count) {
  out(count) = nodes ? std::min(*count, graph.nodes.size()) : graph.nodes.size();
  for (size_t i = 0; nodes && i < *count; ++i) nodes[i] = i + 1;
}

void update_graph(Graph& graph, const Graph& newer, UpdateResult& result) {
  const bool same_shape =
      std::equal(graph.nodes.begin(), graph.nodes.end(), newer.nodes.begin(), newer.nodes.end(),
                 [](const Graph::Node& a, const Graph::Node& b) { return a.after == b.after; });
  result = {same_shape ? 0 : 2, {}};
  require(same_shape, kGraphUpdateFailure);
  graph = newer;
}

}  // namespace

#define BOTH(name, driver_suffix, parameters, ...) \
  RUNTIME(cuda##name, parameters, __VA_ARGS__)     \
  DRIVER(cu##name##driver_suffix, parameters, __VA_ARGS__)
#define BOTH_PER_THREAD(name, parameters, ...) \
  BOTH(name, , parameters, __VA_ARGS__)        \
  PER_THREAD(cuda##name, _ptsz)                \
  PER_THREAD(cu##name, _ptsz)

EXPORT int cudaStreamCreate(void** stream) {
  return runtime_call([&] { out(stream) = &create_stream(0, 0); });
}

EXPORT int cudaStreamCreateWithFlags(void** stream, u32 flags) {
  return runtime_call([&] { out(stream) = &create_stream(flags, 0); });
}

EXPORT int cuStreamCreate(void** stream, u32 flags) {
  return driver_call([&] { out(stream) = &create_stream(flags, 0); });
}

BOTH(StreamCreateWithPriority, , (void** stream, u32 flags, int priority),
     out(stream) = &create_stream(flags, priority))
BOTH(StreamDestroy, _v2, (void* stream), destroy_stream(stream))
BOTH_PER_THREAD(StreamSynchronize, (void* stream), synchronise(stream_at(stream)))
BOTH_PER_THREAD(StreamQuery, (void* stream), synchronise(stream_at(stream)))
BOTH_PER_THREAD(StreamWaitEvent, (void* stream, void* event, u32),
                wait_for_event(stream_at(stream), event_at(event)))
BOTH_PER_THREAD(StreamGetFlags, (void* stream, u32* flags), out(flags) = stream_at(stream).flags)
BOTH_PER_THREAD(StreamGetPriority, (void* stream, int* priority),
                out(priority) = stream_at(stream).priority)
BOTH_PER_THREAD(StreamGetId, (void* stream, u64* number),
                out(number) = stream_at(stream).number + 1)
BOTH_PER_THREAD(StreamGetDevice, (void* stream, int* device), stream_at(stream); out(device) = 0)
BOTH_PER_THREAD(LaunchHostFunc, (void* stream, void (*function)(void*), void* argument),
                submit(stream_at(stream), call_work({function, argument})))
BOTH_PER_THREAD(StreamAddCallback,
                (void* stream, void (*function)(void*, int, void*), void* argument, u32),
                require(function);
                submit(stream_at(stream),
                       host_function_work([=] { function(stream, kSuccess, argument); })))

EXPORT int cuStreamGetCtx(void* stream, void** context) {
  return driver_call([&] {
    stream_at(stream);
    out(context) = primary_context();
  });
}

EXPORT int cudaEventCreate(void** event) {
  return runtime_call([&] { out(event) = &Handles<Event>::add({0}); });
}

EXPORT int cudaEventCreateWithFlags(void** event, u32 flags) {
  return runtime_call([&] { out(event) = &Handles<Event>::add({flags}); });
}

EXPORT int cuEventCreate(void** event, u32 flags) {
  return driver_call([&] { out(event) = &Handles<Event>::add({flags}); });
}

BOTH(EventDestroy, _v2, (void* event), Handles<Event>::remove(event))
BOTH_PER_THREAD(EventRecord, (void* event, void* stream),
                record_event(event_at(event), stream_at(stream)))
BOTH_PER_THREAD(EventRecordWithFlags, (void* event, void* stream, u32 flags),
                if (flags) throw_unsupported({"external events"});
                record_event(event_at(event), stream_at(stream)))
BOTH(EventSynchronize, , (void* event), synchronise(event_at(event)))
BOTH(EventQuery, , (void* event), synchronise(event_at(event)))
BOTH(EventElapsedTime, _v2, (float* time, void* start, void* end),
     out(time) = milliseconds_between(event_at(start), event_at(end)))

BOTH(StreamBeginCapture, _v2, (void* stream, int mode), begin_capture(stream_at(stream), mode))
PER_THREAD(cudaStreamBeginCapture, _ptsz)
PER_THREAD(cuStreamBeginCapture_v2, _ptsz)
BOTH_PER_THREAD(StreamEndCapture, (void* stream, void** graph), out(graph) = nullptr;
                *graph = &Handles<Graph>::add(end_capture(stream_at(stream))))
BOTH_PER_THREAD(StreamIsCapturing, (void* stream, int* status),
                out(status) = capture_status(stream_at(stream)))

EXPORT int cudaStreamGetCaptureInfo(void* stream, int* status, u64* number, void* graph,
                                    void* nodes) {
  return runtime_call([&] { tell_capture(stream_at(stream), status, number, graph || nodes); });
}

PER_THREAD(cudaStreamGetCaptureInfo, _ptsz)
BOTH(ThreadExchangeStreamCaptureMode, , (Capture::Mode * mode),
     std::swap(out(mode), capture_mode_of_thread()))

BOTH(GraphCreate, , (void** graph, u32), out(graph) = &Handles<Graph>::add({}))
BOTH(GraphClone, , (void** clone, void* graph), out(clone) = &Handles<Graph>::add(graph_at(graph)))
BOTH(GraphDestroy, , (void* graph), Handles<Graph>::remove(graph))
BOTH(GraphGetNodes, , (void* graph, Node* nodes, size_t* count),
     list_nodes(graph_at(graph), nodes, count))
BOTH(GraphAddEmptyNode, , (Node * node, void* graph, const Node* after, size_t count),
     add_node(node, graph, after, count, host_function_work([] {})))
BOTH(GraphAddHostNode, ,
     (Node * node, void* graph, const Node* after, size_t count, HostNode* call),
     add_node(node, graph, after, count, call_work(out(call))))

EXPORT int cudaGraphAddKernelNode(Node* node, void* graph, const Node* after, size_t count,
                                  const KernelNode* launch) {
  return runtime_call([&] { add_node(node, graph, after, count, kernel_node_work(launch)); });
}

EXPORT int cudaGraphAddMemcpyNode1D(Node* node, void* graph, const Node* after, size_t count,
                                    u64 to, u64 from, size_t size, int direction) {
  return runtime_call([&] {
    add_node(node, graph, after, count, copy_work({to}, {from}, {size}, direction, false));
  });
}

EXPORT int cudaGraphAddMemsetNode(Node* node, void* graph, const Node* after, size_t count,
                                  const FillNode* fill) {
  return runtime_call([&] {
    require(fill && count_of(fill->unit) == 1 && fill->unit <= 4);
    add_node(node, graph, after, count,
             fill_work({fill->address, fill->pitch}, fill->pattern, fill->unit,
                       {fill->width * fill->unit, fill->height}));
  });
}

EXPORT int cudaGraphInstantiate(void** executable, void* graph, u64) {
  return runtime_call([&] { out(executable) = &Handles<ExecutableGraph>::add({graph_at(graph)}); });
}

BOTH(GraphInstantiateWithFlags, , (void** executable, void* graph, u64),
     out(executable) = &Handles<ExecutableGraph>::add({graph_at(graph)}))
BOTH(GraphExecUpdate, _v2, (void* executable, void* graph, UpdateResult* result),
     update_graph(Handles<ExecutableGraph>::at(executable).graph, graph_at(graph), out(result)))
BOTH(GraphExecDestroy, , (void* executable), Handles<ExecutableGraph>::remove(executable))
BOTH_PER_THREAD(GraphUpload, (void* executable, void*), Handles<ExecutableGraph>::at(executable))
BOTH_PER_THREAD(GraphLaunch, (void* executable, void* stream),
                launch_graph(Handles<ExecutableGraph>::at(executable).graph, stream_at(stream)))

}  // namespace kbuild::gpu
