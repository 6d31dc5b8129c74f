//===- Launches.cpp - Modules, launches, graphs and captures --------------===//
// A graph runs its nodes in a random order that its edges allow.

#include "tests/cuda/libcuda/State.h"

#include <algorithm>
#include <cstring>
#include <utility>

using namespace weir::emulator;
using Work = std::function<void()>;

// NOLINTBEGIN(readability-identifier-naming): cuda.h names these.
struct CUfunc_st {
  std::shared_ptr<const Kernel> kernel;
  uint32_t maxDynamicSharedBytes;
};

struct CUmod_st {
  Program program;
  std::deque<CUfunc_st> functions;
};

struct CUgraphNode_st {
  CUgraph graph;
  size_t index;
  CUgraphNodeType kind;
  std::vector<size_t> dependencies;
  Work work;
  /// For an IF node: its condition, its body, and in an instance the body's
  /// nodes.
  CUgraphConditionalHandle condition = 0;
  CUgraph body = nullptr;
  std::vector<CUgraphNode_st> bodyNodes;
  /// For a child graph: the type of each of its nodes.
  std::vector<CUgraphNodeType> childKinds;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
  /// For a body: the IF node that owns it.
  CUgraphNode parent = nullptr;
  /// The graph's conditions, and whether each has its node.
  std::map<CUgraphConditionalHandle, bool> conditions;
  /// Held by each instance too.
  std::shared_ptr<int> token = std::make_shared<int>();
};

struct CUgraphExec_st {
  CUgraph graph;
  std::vector<CUgraphNode_st> nodes;
  std::shared_ptr<int> token;
  /// The last launch, which CUDA puts the next one behind.
  CUstream stream = nullptr;
  std::shared_ptr<Mark> end;
};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr uint32_t kDefaultSharedBytes = 48 << 10;

/// The conditions of the graph that this thread is running. A condition has no
/// value until a kernel of the same launch sets it.
thread_local std::map<CUgraphConditionalHandle, std::optional<uint32_t>>
    *runningConditions = nullptr;

/// The share of a launch's parameters that are addresses in other GPUs.
double findRemoteShare(const Call &call, const Launch &launch) {
  double remote = 0;
  for (auto [offset, sizeBytes] : launch.kernel->parameters) {
    uint64_t address = 0;
    if (sizeBytes == sizeof(address))
      std::memcpy(&address, &launch.parameters[offset], sizeBytes);
    remote += call.holderOf(address) != call.context->device;
  }
  return remote > 0 ? remote / launch.kernel->parameters.size() : 0;
}

/// Takes a copy of the parameters, as CUDA does.
Work prepareLaunch(const Call &call, const CUDA_KERNEL_NODE_PARAMS_v1 &it) {
  const Kernel &kernel = *call.own(it.func).kernel;
  Launch launch{&kernel,
                {it.gridDimX, it.gridDimY, it.gridDimZ},
                {it.blockDimX, it.blockDimY, it.blockDimZ},
                it.sharedMemBytes,
                std::vector<std::byte>(kernel.parameterBytes)};
  uint64_t threads = uint64_t{it.blockDimX} * it.blockDimY * it.blockDimZ;
  call.require(std::ranges::min(launch.grid) > 0 && it.gridDimX <= INT32_MAX &&
                   std::max(it.gridDimY, it.gridDimZ) <= UINT16_MAX,
               "the grid is empty or too large");
  call.require(threads > 0 && threads <= kernel.maxThreads, "a block of ",
               threads, " threads does not fit");
  call.require(it.sharedMemBytes <= it.func->maxDynamicSharedBytes && !it.extra,
               "too much shared memory, or extra options");
  for (size_t i = 0; i < kernel.parameters.size(); ++i)
    std::memcpy(&launch.parameters[kernel.parameters[i].first],
                it.kernelParams[i], kernel.parameters[i].second);
  return [launch, kept = it.func->kernel, context = call.context,
          remoteShare = findRemoteShare(call, launch)]() mutable {
    std::unique_lock lock(state().mutex);
    if (!startKernel(lock, "kernel", context))
      return;
    simulated::addKernel(kept->name, remoteShare);
    if (state().settings.dry)
      return;
    launch.reachableDevices = context->reachable;
    if (auto *conditions = runningConditions)
      launch.setCondition = [conditions](uint64_t handle, uint32_t value) {
        if (!conditions->contains(handle))
          violation("a kernel sets a condition that is not its graph's");
        (*conditions)[handle] = value;
      };
    bool backwards = state().random() % 2;
    lock.unlock();
    runKernel(launch, backwards);
  };
}

Work prepareCopy(const Call &call, const CUDA_MEMCPY3D &copy,
                 CUcontext context) {
  call.require(context == call.context && copy.WidthInBytes > 0 &&
                   copy.Height == 1 && copy.Depth == 1 &&
                   copy.srcMemoryType == CU_MEMORYTYPE_DEVICE &&
                   copy.dstMemoryType == CU_MEMORYTYPE_DEVICE,
               "expected a flat copy within the current context");
  CUdeviceptr from = copy.srcDevice + copy.srcXInBytes;
  CUdeviceptr to = copy.dstDevice + copy.dstXInBytes;
  size_t size = copy.WidthInBytes;
  int source = call.holderOf(from), target = call.holderOf(to);
  locateGlobal(source, from, size);
  locateGlobal(target, to, size);
  return [=] { runCopy(source, from, target, to, size); };
}

/// Runs the nodes in a random order that their edges allow. On the simulated
/// clock, each node starts when its own dependencies have ended.
void runNodes(std::span<const CUgraphNode_st> nodes, CUcontext context) {
  std::unique_lock lock(state().mutex);
  // Each node gets a random time that is later than its dependencies' times.
  std::vector<uint64_t> times;
  std::multimap<uint64_t, const CUgraphNode_st *> order;
  for (const CUgraphNode_st &node : nodes) {
    uint64_t time = 0;
    for (size_t dependency : node.dependencies)
      time = std::max(time, times[dependency]);
    times.push_back(time + 1 + state().random() % 1000);
    order.emplace(times.back(), &node);
  }
  simulated::addGraphLaunch();
  simulated::Point start = simulated::cursor().last;
  std::vector<simulated::Point> ends(nodes.size());
  for (auto [time, node] : order) {
    simulated::cursor().last = start;
    for (size_t dependency : node->dependencies)
      simulated::join({&ends[dependency], 1});
    bool runsBody = node->body && !context->fault && !state().settings.dry;
    if (runsBody && !runningConditions->at(node->condition))
      violation("an IF node runs before its condition is set");
    lock.unlock();
    if (runsBody && runningConditions->at(node->condition) != 0U)
      runNodes(node->bodyNodes, context);
    node->work();
    lock.lock();
    ends[node->index] = simulated::cursor().last;
  }
  simulated::join(ends);
}

CUresult addNode(const Call &call, CUgraphNode *out, CUgraph graph,
                 std::span<const CUgraphNode> dependencies,
                 CUgraphNodeType kind, Work work) {
  CUgraphNode_st node{graph, call.own(graph).nodes.size(), kind};
  node.work = std::move(work);
  for (CUgraphNode dependency : dependencies) {
    call.require(dependency->graph == graph &&
                     !std::ranges::count(node.dependencies, dependency->index),
                 "a dependency is repeated, or is in another graph");
    node.dependencies.push_back(dependency->index);
  }
  *out = &graph->nodes.emplace_back(std::move(node));
  return CUDA_SUCCESS;
}

std::vector<CUgraphNode_st> instantiate(const CUgraph_st &graph) {
  std::vector<CUgraphNode_st> nodes(graph.nodes.begin(), graph.nodes.end());
  for (CUgraphNode_st &node : nodes)
    if (node.body)
      node.bodyNodes = instantiate(*node.body);
  return nodes;
}

/// Takes a copy of the nodes, as CUDA does.
Work prepareChild(const Call &call, CUgraph child) {
  return [nodes = instantiate(call.own(child)), context = call.context] {
    runNodes(nodes, context);
  };
}

std::vector<CUgraphNodeType> listKinds(const CUgraph_st &graph) {
  std::vector<CUgraphNodeType> kinds;
  kinds.reserve(graph.nodes.size());
  for (const CUgraphNode_st &node : graph.nodes)
    kinds.push_back(node.kind);
  return kinds;
}

CUresult patchNode(const Call &call, CUgraphExec instance, CUgraphNode node,
                   CUgraphNodeType kind, Work work) {
  call.ownerOf(call.own(instance).graph);
  CUgraphNode parent = node->graph->parent;
  call.require((parent ? parent : node)->graph == instance->graph &&
                   node->kind == kind,
               "the node is of another graph or kind");
  (parent ? instance->nodes.at(parent->index).bodyNodes : instance->nodes)
      .at(node->index)
      .work = std::move(work);
  return CUDA_SUCCESS;
}

} // namespace

CUresult cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  WEIR_ENTER(SoundContext);
  std::string_view text = static_cast<const char *>(image);
  if (text.find(".version") == text.npos) {
    call.require(count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER &&
                     options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                 "there is no log for the error");
    std::snprintf(static_cast<char *>(values[0]),
                  reinterpret_cast<size_t>(values[1]), "found no .version");
    return CUDA_ERROR_INVALID_PTX;
  }
  auto *module = new CUmod_st{parseProgram(text, call.context->device)};
  uint32_t maxParameterBytes = module->program.version < 81 ? 4096 : 32764;
  for (auto &[name, kernel] : module->program.kernels)
    call.require(kernel.staticSharedBytes <= kDefaultSharedBytes &&
                     kernel.parameterBytes <= maxParameterBytes,
                 "'", name,
                 "' has too much shared memory, or too many parameters");
  CUresult result = module->program.version > state().settings.ptx
                        ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION
                    : module->program.architecture > state().settings.arch
                        ? CUDA_ERROR_INVALID_PTX
                        : CUDA_SUCCESS;
  call.create(out, module);
  call.lock.unlock();
  if (result)
    cuModuleUnload(module);
  return result;
}

CUresult cuModuleUnload(CUmodule module) {
  WEIR_ENTER(Context);
  for (const CUfunc_st &function : call.own(module).functions)
    state().handles.erase(&function);
  for (uint64_t variable : module->program.variables)
    freeGlobal(call.context->device, variable);
  return call.destroy(module);
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module,
                             const char *name) {
  WEIR_ENTER(SoundContext);
  auto found = call.own(module).program.kernels.find(name);
  if (found == module->program.kernels.end())
    return CUDA_ERROR_NOT_FOUND;
  module->functions.push_back(
      {std::make_shared<Kernel>(found->second),
       kDefaultSharedBytes - found->second.staticSharedBytes});
  return call.create(out, &module->functions.back());
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which,
                            int value) {
  WEIR_ENTER(SoundContext);
  call.require(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
               "unknown attribute ", which);
  call.own(function).maxDynamicSharedBytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **parameters, void **extra) {
  WEIR_ENTER(SoundContext);
  return call.enqueue(
      stream,
      prepareLaunch(call, {function, gridX, gridY, gridZ, blockX, blockY,
                           blockZ, sharedBytes, parameters, extra}));
}

CUresult cuGraphCreate(CUgraph *out, unsigned flags) {
  WEIR_ENTER(SoundContext);
  return call.create(out, new CUgraph_st);
}

CUresult cuGraphDestroy(CUgraph graph) {
  WEIR_ENTER(Context);
  call.require(!call.own(graph).parent, "the graph is the body of a node");
  for (const CUgraphNode_st &node : graph->nodes)
    if (node.body)
      call.destroy(node.body);
  return call.destroy(graph);
}

CUresult cuDriverGetVersion(int *out) {
  WEIR_ENTER(Nothing);
  *out = static_cast<int>(state().settings.version);
  return CUDA_SUCCESS;
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *out,
                                        CUgraph graph, CUcontext context,
                                        unsigned defaultValue, unsigned flags) {
  WEIR_ENTER(SoundContext);
  static CUgraphConditionalHandle last = 0;
  call.require(state().settings.version >= 12030, "the driver is too old");
  call.require(context == call.context && flags == 0 && !call.own(graph).parent,
               "expected the current context, no flags and an outermost graph");
  graph->conditions[ *out = ++last] = false;
  return CUDA_SUCCESS;
}

#undef cuGraphAddNode
WEIR_EXPORT CUresult cuGraphAddNode(CUgraphNode *out, CUgraph graph,
                                    const CUgraphNode *dependencies,
                                    size_t count, CUgraphNodeParams *given) {
  WEIR_ENTER(SoundContext);
  CUgraphNodeParams expected;
  std::memset(&expected, 0, sizeof(expected));
  expected.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  expected.conditional.handle = given->conditional.handle;
  expected.conditional.type = CU_GRAPH_COND_TYPE_IF;
  expected.conditional.size = 1;
  expected.conditional.ctx = call.context;
  call.require(
      std::ranges::equal(std::as_bytes(std::span(given, 1)),
                         std::as_bytes(std::span(&expected, 1))),
      "expected an IF node of the current context, and all other bytes zero");
  auto condition = call.own(graph).conditions.find(given->conditional.handle);
  call.require(condition != graph->conditions.end() &&
                   !std::exchange(condition->second, true),
               "the condition is another graph's, or has a node already");
  addNode(call, out, graph, {dependencies, count},
          CU_GRAPH_NODE_TYPE_CONDITIONAL, [] {});
  (*out)->condition = condition->first;
  given->conditional.phGraph_out = &(*out)->body;
  return call.create(&(*out)->body, new CUgraph_st{.parent = *out});
}

#undef cuGraphAddKernelNode
WEIR_EXPORT
CUresult cuGraphAddKernelNode(CUgraphNode *out, CUgraph graph,
                              const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS_v1 *launch) {
  WEIR_ENTER(SoundContext);
  return addNode(call, out, graph, {dependencies, count},
                 CU_GRAPH_NODE_TYPE_KERNEL, prepareLaunch(call, *launch));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *out, CUgraph graph,
                              const CUgraphNode *dependencies, size_t count,
                              const CUDA_MEMCPY3D *copy, CUcontext context) {
  WEIR_ENTER(SoundContext);
  return addNode(call, out, graph, {dependencies, count},
                 CU_GRAPH_NODE_TYPE_MEMCPY, prepareCopy(call, *copy, context));
}

CUresult cuGraphAddEmptyNode(CUgraphNode *out, CUgraph graph,
                             const CUgraphNode *dependencies, size_t count) {
  WEIR_ENTER(SoundContext);
  return addNode(call, out, graph, {dependencies, count},
                 CU_GRAPH_NODE_TYPE_EMPTY, [] {});
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *out, CUgraph graph,
                                  const CUgraphNode *dependencies, size_t count,
                                  CUgraph child) {
  WEIR_ENTER(SoundContext);
  std::vector<CUgraphNodeType> kinds = listKinds(call.own(child));
  call.require(!std::ranges::count(kinds, CU_GRAPH_NODE_TYPE_CONDITIONAL) &&
                   !(call.own(graph).parent &&
                     std::ranges::count(kinds, CU_GRAPH_NODE_TYPE_HOST)),
               "the child has a node that is not allowed there");
  addNode(call, out, graph, {dependencies, count}, CU_GRAPH_NODE_TYPE_GRAPH,
          prepareChild(call, child));
  (*out)->childKinds = kinds;
  return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  WEIR_ENTER(SoundContext);
  size_t all = call.own(graph).nodes.size();
  *count = nodes ? std::min(*count, all) : all;
  for (size_t i = 0; nodes && i < *count; ++i)
    nodes[i] = &graph->nodes[i];
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
  WEIR_ENTER(SoundContext);
  call.own(node->graph);
  *type = node->kind;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph,
                                     unsigned long long flags) {
  WEIR_ENTER(SoundContext);
  call.require(!call.own(graph).parent, "the graph is the body of a node");
  for (auto [condition, hasNode] : graph->conditions)
    call.require(hasNode && graph->token.use_count() == 1,
                 "a condition has no node, or the graph has an instance");
  return call.create(
      out, new CUgraphExec_st{graph, instantiate(*graph), graph->token});
}

#undef cuGraphExecKernelNodeSetParams
WEIR_EXPORT CUresult
cuGraphExecKernelNodeSetParams(CUgraphExec instance, CUgraphNode node,
                               const CUDA_KERNEL_NODE_PARAMS_v1 *launch) {
  WEIR_ENTER(SoundContext);
  return patchNode(call, instance, node, CU_GRAPH_NODE_TYPE_KERNEL,
                   prepareLaunch(call, *launch));
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec instance, CUgraphNode node,
                                        const CUDA_MEMCPY3D *copy,
                                        CUcontext context) {
  WEIR_ENTER(SoundContext);
  return patchNode(call, instance, node, CU_GRAPH_NODE_TYPE_MEMCPY,
                   prepareCopy(call, *copy, context));
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec instance,
                                            CUgraphNode node, CUgraph child) {
  WEIR_ENTER(SoundContext);
  if (node->kind == CU_GRAPH_NODE_TYPE_GRAPH &&
      node->childKinds != listKinds(call.own(child)))
    return CUDA_ERROR_INVALID_VALUE;
  return patchNode(call, instance, node, CU_GRAPH_NODE_TYPE_GRAPH,
                   prepareChild(call, child));
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  WEIR_ENTER(Context);
  return call.destroy(instance);
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  WEIR_ENTER(SoundContext);
  CUstream last = std::exchange(call.own(instance).stream, stream);
  if (last && last != stream)
    call.await(stream, instance->end);
  call.enqueue(stream, [nodes = instance->nodes, context = call.context] {
    std::remove_pointer_t<decltype(runningConditions)> conditions;
    for (const CUgraphNode_st &node : nodes)
      if (node.body)
        conditions[node.condition];
    runningConditions = &conditions;
    runNodes(nodes, context);
    runningConditions = nullptr;
  });
  instance->end = call.record(stream);
  return CUDA_SUCCESS;
}

CUresult Call::launch(CUstream stream, CUgraphNodeType type, Work work) const {
  CUgraph graph = own(stream).captured;
  if (!graph)
    return enqueue(stream, std::move(work));
  CUgraphNode last = graph->nodes.empty() ? nullptr : &graph->nodes.back();
  CUgraphNode added = nullptr;
  return addNode(*this, &added, graph, {&last, last ? 1U : 0U}, type,
                 std::move(work));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  std::swap(*mode, captureMode());
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  WEIR_ENTER(SoundContext);
  call.require(!call.own<CUstream_st>(stream).captured,
               "the stream is being captured already");
  call.require(mode == CU_STREAM_CAPTURE_MODE_RELAXED,
               "this mode forbids calls that a library may make");
  stream->isCaptureSpoiled = false;
  return call.create(&stream->captured, new CUgraph_st);
}

/// Ends the capture even when it fails.
CUresult cuStreamEndCapture(CUstream stream, CUgraph *out) {
  Call call(__func__, Needs::SoundContext);
  *out = std::exchange(call.own<CUstream_st>(stream).captured, nullptr);
  call.require(*out, "the stream is not being captured");
  if (!call.error && !stream->isCaptureSpoiled)
    return CUDA_SUCCESS;
  call.destroy(std::exchange(*out, nullptr));
  return call.error ? call.error : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
