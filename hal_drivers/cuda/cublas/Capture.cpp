#include "hal_drivers/cuda/cublas/Capture.h"

#include <vector>

namespace weir::hal::cuda {

static Status checkNodes(CUgraph graph) {
  size_t count = 0;
  WEIR_TRY(WEIR_CU(GraphGetNodes, graph, nullptr, &count));
  std::vector<CUgraphNode> nodes(count);
  WEIR_TRY(WEIR_CU(GraphGetNodes, graph, nodes.data(), &count));
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    WEIR_TRY(WEIR_CU(GraphNodeGetType, node, &type));
    if (type != CU_GRAPH_NODE_TYPE_KERNEL && type != CU_GRAPH_NODE_TYPE_EMPTY &&
        type != CU_GRAPH_NODE_TYPE_MEMSET && type != CU_GRAPH_NODE_TYPE_MEMCPY)
      return makeError(ErrorCode::Unsupported,
                       "the captured graph has a node of type ",
                       static_cast<int>(type));
  }
  return {};
}

Result<Graph> captureGraph(const Ref<const Context> &context, CUstream stream,
                           const std::function<Status()> &queue) {
  std::unique_lock lock = context->captureGate().enter();
  if (!lock)
    return Graph();
  // In the other modes, the library and Weir's other threads would be forbidden
  // to allocate or to free.
  WEIR_TRY(WEIR_CU(StreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  Status queued = queue();
  CUgraph made = nullptr;
  CUresult ended = api().StreamEndCapture(stream, &made);
  lock.unlock();
  if (ended == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) {
    // Code that gave no sign of itself has synchronised the context.
    context->captureGate().close();
    return Graph();
  }
  WEIR_TRY(check(ended, "cuStreamEndCapture"));
  Graph graph(context, made);
  WEIR_TRY(queued);
  WEIR_TRY(checkNodes(made));
  return graph;
}

} // namespace weir::hal::cuda
