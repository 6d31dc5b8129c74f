#include "hal_drivers/cuda/CudaCommandBuffer.h"

#include "hal_drivers/cuda/CudaBuffer.h"
#include "hal_drivers/cuda/Guards.h"

#include <algorithm>

namespace weir::hal::cuda {

CudaCommandBuffer::CudaCommandBuffer(
    QueueStream &stream, const CudaExecutable *executable,
    const Ref<const CudaExecutable> &guardKernel,
    std::span<const Command> commands,
    std::span<const StridedKernels::Launch> strided,
    std::span<std::unique_ptr<LibraryCall>> calls)
    : stream(stream) {
  auto dropIdleGuard = [&] {
    if (!nodes.empty() && nodes.back().isGuard)
      nodes.pop_back();
  };
  bool followsBarrier = false;
  for (uint32_t index = 0; index < commands.size(); ++index) {
    const Command &command = commands[index];
    if (command.kind == Command::Kind::Barrier) {
      followsBarrier = true;
      continue;
    }
    // CUDA refuses an empty grid, and an empty copy in a graph.
    CUDA_KERNEL_NODE_PARAMS_v1 launch{};
    if (command.kind == Command::Kind::Dispatch)
      launch = executable->launchOf(command.kernel);
    bool isGuard = command.kind == Command::Kind::Guard;
    if (isGuard) {
      dropIdleGuard();
      launch = guardKernel->launchOf(0);
      followsBarrier = true;
    }
    if (launch.func ? !launch.gridDimX || !launch.gridDimY || !launch.gridDimZ
                    : command.ranges[0].size == 0)
      continue;
    Node &node = nodes.emplace_back(Node{
        index, std::exchange(followsBarrier, false), command.ranges, launch});
    node.isGuard = isGuard;
    node.call = std::move(calls[index]);
    node.addresses.resize(node.ranges.size() + isGuard);
    if (command.kind == Command::Kind::Copy && command.strided) {
      node.ranges[0].offset = command.strided->from;
      node.ranges[1].offset = command.strided->to;
      node.launch = strided.front().kernel;
      for (CUdeviceptr number : strided.front().numbers)
        node.addresses.push_back(number);
      strided = strided.subspan(1);
    }
    for (CUdeviceptr &address : node.addresses)
      node.parameters.push_back(&address);
    node.launch.kernelParams = node.parameters.data();
  }
  dropIdleGuard();
}

void CudaCommandBuffer::Node::bind(const Bindings &bindings) {
  for (size_t i = 0; i < ranges.size(); ++i) {
    const auto &buffer = static_cast<CudaBuffer &>(*bindings[ranges[i].slot]);
    CUdeviceptr address = buffer.address() + ranges[i].offset;
    isStale |= std::exchange(addresses[i], address) != address;
  }
}

Status CudaCommandBuffer::bind(const Bindings &bindings) const {
  bool isGuarded = false;
  for (Node &node : nodes) {
    node.bind(bindings);
    isGuarded |= node.isGuard;
    if (!node.call)
      continue;
    bool hadChild = std::exchange(node.child, nullptr);
    Result<CUgraph> child = node.call->getGraph(node.addresses);
    // A node of an instance cannot change its type.
    if (hadChild && (!child.ok() || !*child))
      segments.clear();
    WEIR_ASSIGN(node.child, std::move(child));
    if (isGuarded && !node.child && node.usesLibrary()) {
      node.call->giveUp(makeError(ErrorCode::Unsupported,
                                  "a while loop needs a capture, which could "
                                  "disturb the application's use of this GPU"));
      WEIR_TRY(node.call->status());
    }
  }
  return {};
}

void CudaCommandBuffer::cutSegments() const {
  auto isAlone = [](const Node &node) {
    return node.usesLibrary() && !node.child;
  };
  std::vector<Segment> cut;
  for (auto first = nodes.begin(); first != nodes.end();) {
    auto end = std::max(first + 1, std::find_if(first, nodes.end(), isAlone));
    cut.push_back({{std::exchange(first, end), end}});
  }
  segments = std::move(cut);
}

CUDA_MEMCPY3D CudaCommandBuffer::Node::describeCopy() const {
  return {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
          .srcDevice = addresses[0],
          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
          .dstDevice = addresses[1],
          .WidthInBytes = ranges[0].size,
          .Height = 1,
          .Depth = 1};
}

Status CudaCommandBuffer::launch(const Node &node, CUstream target) const {
  const CUDA_KERNEL_NODE_PARAMS_v1 &it = node.launch;
  if (node.usesLibrary()) {
    node.call->launch(node.addresses, target);
    WEIR_TRY(node.call->status());
    if (node.usesLibrary())
      return {};
  }
  if (!it.func)
    return WEIR_CU(MemcpyDtoDAsync, node.addresses[1], node.addresses[0],
                   node.ranges[0].size, target);
  return WEIR_CU(LaunchKernel, it.func, it.gridDimX, it.gridDimY, it.gridDimZ,
                 it.blockDimX, it.blockDimY, it.blockDimZ, it.sharedMemBytes,
                 target, it.kernelParams, nullptr);
}

Status CudaCommandBuffer::addNode(Node &node, CUgraph to,
                                  CUgraphNode dependency) const {
  const CUgraphNode *dependencies = dependency ? &dependency : nullptr;
  size_t count = dependency ? 1 : 0;
  node.isStale = false;
  if (node.child)
    return WEIR_CU(GraphAddChildGraphNode, &node.handle, to, dependencies,
                   count, node.child);
  if (node.launch.func)
    return WEIR_CU(GraphAddKernelNode, &node.handle, to, dependencies, count,
                   &node.launch);
  CUDA_MEMCPY3D copy = node.describeCopy();
  return WEIR_CU(GraphAddMemcpyNode, &node.handle, to, dependencies, count,
                 &copy, stream.context()->handle());
}

Status CudaCommandBuffer::buildGraph(Segment &segment) const {
  CUgraph made = nullptr;
  WEIR_TRY(WEIR_CU(GraphCreate, &made, 0));
  segment.graph = {stream.context(), made};
  CUcontext context = stream.context()->handle();
  // Each node depends on the one node that ends the wave before its own. Behind
  // a guard, nodes go to the body of its IF node.
  CUgraph current = made;
  CUgraphNode before = nullptr, ifNode = nullptr;
  std::vector<CUgraphNode> wave;
  for (Node &node : segment.nodes) {
    if (node.isGuard && ifNode) {
      current = made;
      wave = {ifNode};
    }
    if (node.followsBarrier && !wave.empty()) {
      before = wave[0];
      if (wave.size() > 1)
        WEIR_TRY(WEIR_CU(GraphAddEmptyNode, &before, current, wave.data(),
                         wave.size()));
      wave.clear();
    }
    if (!node.isGuard) {
      WEIR_TRY(addNode(node, current, before));
      wave.push_back(node.handle);
      continue;
    }
    WEIR_ASSIGN(node.addresses[1], addCondition(made, context));
    WEIR_TRY(addNode(node, made, std::exchange(before, nullptr)));
    ifNode = node.handle;
    WEIR_ASSIGN(current, addIfNode(made, context, node.addresses[1], ifNode));
  }
  CUgraphExec instantiated = nullptr;
  WEIR_TRY(WEIR_CU(GraphInstantiateWithFlags, &instantiated, made, 0));
  segment.instance = {stream.context(), instantiated};
  return {};
}

/// Launches that are already queued keep the addresses that they had. Drops an
/// instance that cannot be patched.
Status CudaCommandBuffer::patchGraph(Segment &segment) const {
  auto &instance = segment.instance;
  for (Node &node : segment.nodes) {
    if (!node.isStale)
      continue;
    // CUDA refuses to patch a child graph whose nodes differ, and a copy whose
    // memory is mapped in another way.
    CUresult patched = CUDA_SUCCESS;
    if (node.child) {
      patched = api().GraphExecChildGraphNodeSetParams(instance.get(),
                                                       node.handle, node.child);
    } else if (node.launch.func) {
      WEIR_TRY(WEIR_CU(GraphExecKernelNodeSetParams, instance.get(),
                       node.handle, &node.launch));
    } else {
      CUDA_MEMCPY3D copy = node.describeCopy();
      patched = api().GraphExecMemcpyNodeSetParams(
          instance.get(), node.handle, &copy, stream.context()->handle());
    }
    if (patched != CUDA_SUCCESS) {
      instance = {};
      return {};
    }
    node.isStale = false;
  }
  return {};
}

Status CudaCommandBuffer::updateGraph(Segment &segment) const {
  if (segment.instance)
    WEIR_TRY(patchGraph(segment));
  Status built = segment.instance ? Status() : buildGraph(segment);
  if (built.ok() || std::ranges::none_of(segment.nodes, &Node::child))
    return built;
  // CUDA may refuse the library's nodes, above all in a conditional node.
  for (Node &node : segment.nodes)
    if (std::exchange(node.child, nullptr)) {
      node.call->giveUp(built);
      WEIR_TRY(node.call->status());
    }
  return buildGraph(segment);
}

Status CudaCommandBuffer::start(const Bindings &bindings,
                                CUstream target) const {
  if (nodes.empty())
    return {};
  std::scoped_lock lock(mutex);
  return stream.context()->with([&]() -> Status {
    WEIR_TRY(bind(bindings));
    if (segments.empty())
      cutSegments();
    for (Segment &segment : segments) {
      if (segment.nodes.size() == 1 && !segment.nodes[0].child) {
        WEIR_TRY(launch(segment.nodes[0], target));
        continue;
      }
      WEIR_TRY(updateGraph(segment));
      WEIR_TRY(WEIR_CU(GraphLaunch, segment.instance.get(), target));
    }
    return {};
  });
}

Status CudaCommandBuffer::runTimed(const Bindings &bindings,
                                   std::vector<Timing> &timings) const {
  if (std::ranges::any_of(nodes, &Node::isGuard))
    return makeError(ErrorCode::Unsupported, "cannot time guarded commands");
  WEIR_TRY(bind(bindings));
  std::vector<Event> events;
  for (size_t i = 0; i <= nodes.size(); ++i) {
    WEIR_ASSIGN(Event event, makeEvent(stream.context(), /*isTimed=*/true));
    events.push_back(std::move(event));
  }
  // The stream is idle, so the first event ties the GPU's clock to the host's.
  int64_t originNs = nowNs(), beginNs = originNs;
  WEIR_TRY(WEIR_CU(EventRecord, events[0].get(), stream.handle()));
  for (size_t i = 0; i < nodes.size(); ++i) {
    WEIR_TRY(launch(nodes[i], stream.handle()));
    WEIR_TRY(WEIR_CU(EventRecord, events[i + 1].get(), stream.handle()));
  }
  WEIR_TRY(waitFor(events.back()));
  for (size_t i = 0; i < nodes.size(); ++i) {
    float milliseconds = 0;
    WEIR_TRY(WEIR_CU(EventElapsedTime, &milliseconds, events[0].get(),
                     events[i + 1].get()));
    int64_t endNs = originNs + static_cast<int64_t>(milliseconds * 1e6);
    timings.push_back({0, nodes[i].command, beginNs, endNs});
    beginNs = endNs;
  }
  return {};
}

Status CudaCommandBuffer::run(const Bindings &bindings,
                              std::vector<Timing> *timings) const {
  if (!timings)
    return stream.finish(start(bindings, stream.handle()));
  std::scoped_lock lock(mutex);
  return stream.finish(
      stream.context()->with([&] { return runTimed(bindings, *timings); }));
}

} // namespace weir::hal::cuda
