//===- CudaCommandBuffer.h - Commands, replayed as a CUDA graph -----------===//
// The graph is built at the first run, when there are addresses to put in it.
// Later runs patch only the nodes whose addresses have changed. A call of
// cuBLASLt is a child graph. If it cannot be captured, it comes between two
// graphs instead.

#pragma once

#include "hal_drivers/cuda/QueueStream.h"
#include "hal_drivers/cuda/StridedKernels.h"
#include "hal_drivers/cuda/cublas/LibraryCall.h"

namespace weir::hal::cuda {

class CudaCommandBuffer final : public CommandBuffer {
public:
  /// `guardKernel` is read only if there is a guard among the commands.
  /// `strided` has a launch for each strided copy among them. `calls` has an
  /// entry for each command, mostly null, and is emptied.
  CudaCommandBuffer(QueueStream &stream, const CudaExecutable *executable,
                    const Ref<const CudaExecutable> &guardKernel,
                    std::span<const Command> commands,
                    std::span<const StridedKernels::Launch> strided,
                    std::span<std::unique_ptr<LibraryCall>> calls);

  /// Queues the commands on a stream of the device, without waiting for them.
  Status start(const Bindings &bindings, CUstream target) const;

  Status run(const Bindings &bindings,
             std::vector<Timing> *timings) const override;
  bool isTiny() const override { return false; }

private:
  /// A dispatch or a copy that is not empty, or the kernel of a guard.
  struct Node {
    uint32_t command;
    bool followsBarrier;
    std::vector<Range> ranges;
    /// `launch.func` is null for a copy.
    CUDA_KERNEL_NODE_PARAMS_v1 launch{};
    /// The address of each range and then a strided copy's numbers, and where
    /// `launch` finds each of those.
    std::vector<CUdeviceptr> addresses;
    std::vector<void *> parameters;
    CUgraphNode handle = nullptr;
    /// Whether the graph's instance has other addresses than `addresses`.
    bool isStale = false;
    /// A guard has its condition as a second entry in `addresses`.
    bool isGuard = false;
    /// For a product: its call, and that call's graph for `addresses`, if any.
    std::unique_ptr<LibraryCall> call;
    CUgraph child = nullptr;

    bool usesLibrary() const { return call && call->isInUse(); }
    void bind(const Bindings &bindings);
    CUDA_MEMCPY3D describeCopy() const;
  };

  /// Nodes that are queued at once: as a graph, unless there is only one.
  struct Segment {
    std::span<Node> nodes;
    Graph graph;
    Owned<CUgraphExec, &Api::GraphExecDestroy> instance;
  };

  Status bind(const Bindings &bindings) const;
  void cutSegments() const;
  Status launch(const Node &node, CUstream target) const;
  Status addNode(Node &node, CUgraph to, CUgraphNode dependency) const;
  Status buildGraph(Segment &segment) const;
  Status patchGraph(Segment &segment) const;
  Status updateGraph(Segment &segment) const;
  Status runTimed(const Bindings &bindings, std::vector<Timing> &timings) const;

  /// The stream that `run` uses.
  QueueStream &stream;
  /// Guards the fields below, which are a cache of the last bindings.
  mutable std::mutex mutex;
  mutable std::vector<Node> nodes;
  mutable std::vector<Segment> segments;
};

} // namespace weir::hal::cuda
