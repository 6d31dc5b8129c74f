//===- Launches.cpp - Modules, launches and graphs ------------------------===//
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
  enum Kind : uint8_t { Empty, Launch, Copy } kind;
  std::vector<size_t> dependencies;
  Work work;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  CUgraph graph;
  std::vector<CUgraphNode_st> nodes;
  /// The last launch, which CUDA puts the next one behind.
  CUstream stream = nullptr;
  std::shared_ptr<Mark> end;
};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr uint32_t kDefaultSharedBytes = 48 << 10;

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
void runNodes(std::span<const CUgraphNode_st> nodes) {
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
    lock.unlock();
    node->work();
    lock.lock();
    ends[node->index] = simulated::cursor().last;
  }
  simulated::join(ends);
}

CUresult addNode(const Call &call, CUgraphNode *out, CUgraph graph,
                 std::span<const CUgraphNode> dependencies,
                 CUgraphNode_st::Kind kind, Work work) {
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

CUresult patchNode(const Call &call, CUgraphExec instance, CUgraphNode node,
                   CUgraphNode_st::Kind kind, Work work) {
  call.ownerOf(call.own(instance).graph);
  call.require(node->graph == instance->graph && node->kind == kind,
               "the node is of another graph or kind");
  instance->nodes.at(node->index).work = std::move(work);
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
  return call.destroy(graph);
}

#undef cuGraphAddKernelNode
WEIR_EXPORT
CUresult cuGraphAddKernelNode(CUgraphNode *out, CUgraph graph,
                              const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS_v1 *launch) {
  WEIR_ENTER(SoundContext);
  return addNode(call, out, graph, {dependencies, count},
                 CUgraphNode_st::Launch, prepareLaunch(call, *launch));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *out, CUgraph graph,
                              const CUgraphNode *dependencies, size_t count,
                              const CUDA_MEMCPY3D *copy, CUcontext context) {
  WEIR_ENTER(SoundContext);
  return addNode(call, out, graph, {dependencies, count}, CUgraphNode_st::Copy,
                 prepareCopy(call, *copy, context));
}

CUresult cuGraphAddEmptyNode(CUgraphNode *out, CUgraph graph,
                             const CUgraphNode *dependencies, size_t count) {
  WEIR_ENTER(SoundContext);
  return addNode(call, out, graph, {dependencies, count}, CUgraphNode_st::Empty,
                 [] {});
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph,
                                     unsigned long long flags) {
  WEIR_ENTER(SoundContext);
  const auto &nodes = call.own(graph).nodes;
  return call.create(out,
                     new CUgraphExec_st{graph, {nodes.begin(), nodes.end()}});
}

#undef cuGraphExecKernelNodeSetParams
WEIR_EXPORT CUresult
cuGraphExecKernelNodeSetParams(CUgraphExec instance, CUgraphNode node,
                               const CUDA_KERNEL_NODE_PARAMS_v1 *launch) {
  WEIR_ENTER(SoundContext);
  return patchNode(call, instance, node, CUgraphNode_st::Launch,
                   prepareLaunch(call, *launch));
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec instance, CUgraphNode node,
                                        const CUDA_MEMCPY3D *copy,
                                        CUcontext context) {
  WEIR_ENTER(SoundContext);
  return patchNode(call, instance, node, CUgraphNode_st::Copy,
                   prepareCopy(call, *copy, context));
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
  call.enqueue(stream, [nodes = instance->nodes] { runNodes(nodes); });
  instance->end = call.record(stream);
  return CUDA_SUCCESS;
}
