// Graphs: making them node by node, changing and launching them.
#include <algorithm>

#include "api/boxes.h"
#include "api/entry.h"
#include "api/symbols.h"
#include "host/launches.h"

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

Graph& graph_at(const void* handle) { return Handles<Graph>::at(handle); }
Graph& executable_at(const void* handle) { return Handles<ExecutableGraph>::at(handle).graph; }

Graph::Node& node_of(Graph& graph, Node node) {
  require(node - 1 < graph.nodes.size());
  return graph.nodes[node - 1];
}

Work call_work(HostNode node) {
  require(node.function);
  return host_function_work([node] { node.function(node.argument); });
}

void add_edge(Graph& graph, Node from, Node to) {
  node_of(graph, from);
  std::vector<u32>& after = node_of(graph, to).after;
  require(from != to && !std::count(after.begin(), after.end(), from - 1));
  if (from > to) throw_unsupported({"graphs in which a node waits for one that was added later"});
  after.push_back(from - 1);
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

EXPORT int cudaGraphAddMemcpyNode(Node* node, void* graph, const Node* after, size_t count,
                                  const Copy3d* copy) {
  return runtime_call([&] {
    require(copy);
    add_node(node, graph, after, count,
             copy_work(copy->to.place(), copy->from.place(), copy->box, copy->direction, false));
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

EXPORT int cudaGraphAddDependencies(void* graph, const Node* from, const Node* to,
                                    const u64* details, size_t count) {
  return runtime_call([&] {
    require(!count || (from && to));
    for (size_t i = 0; i < count; ++i) {
      if (details && details[i]) throw_unsupported({"programmatic edges in graphs"});
      add_edge(graph_at(graph), from[i], to[i]);
    }
  });
}

EXPORT int cudaGraphExecKernelNodeSetParams(void* executable, Node node, const KernelNode* launch) {
  return runtime_call([&] {
    Work& work = node_of(executable_at(executable), node).work;
    require(work.operation.program);
    work = kernel_node_work(launch);
  });
}

EXPORT int cudaGraphInstantiate(void** executable, void* graph, u64) {
  return runtime_call([&] { out(executable) = &Handles<ExecutableGraph>::add({graph_at(graph)}); });
}

BOTH(GraphInstantiateWithFlags, , (void** executable, void* graph, u64),
     out(executable) = &Handles<ExecutableGraph>::add({graph_at(graph)}))
BOTH(GraphExecUpdate, _v2, (void* executable, void* graph, UpdateResult* result),
     update_graph(executable_at(executable), graph_at(graph), out(result)))
BOTH(GraphExecDestroy, , (void* executable), Handles<ExecutableGraph>::remove(executable))
BOTH_PER_THREAD(GraphUpload, (void* executable, void*), executable_at(executable))
BOTH_PER_THREAD(GraphLaunch, (void* executable, void* stream),
                launch_graph(executable_at(executable), stream_at(stream)))

}  // namespace kbuild::gpu
