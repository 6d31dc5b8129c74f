//===- EmitKernels.cpp - GPU kernels for each distinct dispatch -----------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Kernels.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Threading.h"

#include <numeric>

namespace weir::codegen::gpu {
namespace {

using fusion::DispatchOp;

/// Only a view starts anywhere but at the start of a buffer.
int64_t getAlignment(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (auto view = dyn_cast_or_null<fusion::ViewOp>(op))
    return std::gcd<int64_t>(getAlignment(view.getSource()), view.getOffset());
  if (isa_and_present<stream::BarrierOp>(op))
    return getAlignment(op->getOperand(0));
  if (auto partition = dyn_cast_or_null<stream::PartitionOp>(op))
    return getAlignment(partition.getBody().front().back().getOperand(
        cast<OpResult>(tensor).getResultNumber()));
  return kAccessBytes;
}

void markAlignments(DispatchOp dispatch) {
  // Any other dispatch is bound by the runtime, to parts of buffers.
  bool isPlanned =
      isa<stream::PartitionOp, fusion::GlobalOp>(dispatch->getParentOp());
  SmallVector<int64_t> alignments;
  for (Value tensor :
       llvm::concat<Value>(dispatch.getInputs(), dispatch.getResults()))
    alignments.push_back(
        isPlanned ? getAlignment(tensor)
                  : getElementBytes(typeOf(tensor).getElementType()));
  dispatch->setAttr(kAlignmentsAttr,
                    DenseI64ArrayAttr::get(dispatch.getContext(), alignments));
}

void emitSingle(Launch launch, Operation *op) {
  auto reduce = dyn_cast_or_null<stablehlo::ReduceOp>(op);
  if (reduce && getRowSize(reduce) != 0)
    emitRows(launch, reduce);
  else if (reduce)
    emitColumns(launch, reduce);
  else if (auto update = dyn_cast_or_null<stablehlo::DynamicUpdateSliceOp>(op))
    emitUpdate(launch, update);
  else
    emitLoop(launch);
}

void emitLaunches(Launches &launches, const Backend &backend) {
  Operation *op = launches.getDispatch().getDominantOp();
  if (std::optional<Product> product = Product::match(op))
    emitProduct(launches, *product, backend);
  else if (auto scatter = dyn_cast_or_null<stablehlo::ScatterOp>(op))
    emitScatter(launches, scatter);
  else if (auto sort = dyn_cast_or_null<stablehlo::SortOp>(op))
    emitSort(launches, sort);
  else if (auto topK = dyn_cast_or_null<chlo::TopKOp>(op))
    emitTopK(launches, topK);
  else
    launches.add([&](Launch launch) { emitSingle(launch, op); });
}

} // namespace

LogicalResult configure(Target &target) { return success(); }
LogicalResult splitLaunches(Target &target) { return success(); }

std::vector<KernelCode> emitKernels(ModuleOp module, const Backend &backend,
                                    Target &executable) {
  module.getContext()
      ->loadDialect<arith::ArithDialect, mlir::gpu::GPUDialect,
                    LLVM::LLVMDialect, math::MathDialect, scf::SCFDialect,
                    vector::VectorDialect>();
  module.walk(markAlignments);
  std::vector<EqualDispatches> groups = groupEqualDispatches(module);
  std::deque<Launches> all;
  for (const EqualDispatches &group : groups)
    all.emplace_back(group.dispatches.front(), group.name);
  parallelForEach(module.getContext(), all,
                  [&](Launches &launches) { emitLaunches(launches, backend); });

  std::vector<KernelCode> code;
  for (auto [group, launches] : llvm::zip_equal(groups, all)) {
    for (DispatchOp dispatch : group.dispatches)
      for (auto [i, launch] : llvm::enumerate(launches.expand(dispatch)))
        executable.kernelOf[launch] = code.size() + i;
    launches.takeKernels(executable.kernels, code);
  }
  return code;
}

} // namespace weir::codegen::gpu
