#include "hal_drivers/cuda/Guards.h"

#include <cstring>

namespace weir::hal::cuda {

#if CUDA_VERSION >= 12030

/// The driver supplies the external function as it compiles this.
constexpr std::string_view kGuardPtx = R"(
.version 7.0
.target sm_70
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry guard(.param .u64 flag, .param .u64 condition) .maxntid 1, 1, 1 {
  .reg .b32 %value;
  .reg .b64 %address, %handle;
  ld.param.u64 %address, [flag];
  ld.param.u64 %handle, [condition];
  cvta.to.global.u64 %address, %address;
  ld.global.u8 %value, [%address];
  call.uni cudaGraphSetConditional, (%handle, %value);
  ret;
}
)";

Ref<const CudaExecutable> loadGuardKernel(const Ref<const Context> &context) {
  constexpr int kMinVersion = 12040;
  int version = 0;
  if (!api().GraphAddNode || !api().GraphConditionalHandleCreate ||
      api().DriverGetVersion(&version) != CUDA_SUCCESS || version < kMinVersion)
    return nullptr;
  // A system may have a new driver and yet lack the nodes. Loops work without.
  Status tried = context->with([&]() -> Status {
    CUgraph made = nullptr;
    WEIR_TRY(WEIR_CU(GraphCreate, &made, 0));
    Graph graph(context, made);
    return addCondition(made, context->handle()).status();
  });
  if (!tried.ok())
    return nullptr;
  Kernel kernel{.name = "guard", .bindingCount = 2};
  auto loaded = CudaExecutable::load(
      context, std::as_bytes(std::span(kGuardPtx)), {&kernel, 1});
  return loaded.ok() ? std::static_pointer_cast<CudaExecutable>(*loaded)
                     : nullptr;
}

Result<Condition> addCondition(CUgraph graph, CUcontext context) {
  CUgraphConditionalHandle handle = 0;
  WEIR_TRY(
      WEIR_CU(GraphConditionalHandleCreate, &handle, graph, context, 0, 0));
  return handle;
}

Result<CUgraph> addIfNode(CUgraph graph, CUcontext context, Condition condition,
                          CUgraphNode &node) {
  CUgraphNodeParams parameters;
  std::memset(&parameters, 0, sizeof(parameters));
  parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  parameters.conditional.handle = condition;
  parameters.conditional.type = CU_GRAPH_COND_TYPE_IF;
  parameters.conditional.size = 1;
  parameters.conditional.ctx = context;
  CUgraphNode dependency = node;
  WEIR_TRY(WEIR_CU(GraphAddNode, &node, graph, &dependency, 1, &parameters));
  return parameters.conditional.phGraph_out[0];
}

#else

Ref<const CudaExecutable> loadGuardKernel(const Ref<const Context> &) {
  return nullptr;
}

Result<Condition> addCondition(CUgraph, CUcontext) {
  return makeError(ErrorCode::Unsupported, "this build has no guards");
}

Result<CUgraph> addIfNode(CUgraph graph, CUcontext context, Condition,
                          CUgraphNode &) {
  return addCondition(graph, context).status();
}

#endif

} // namespace weir::hal::cuda
