//===- CpuTarget.cpp - A native kernel for each distinct dispatch ---------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Cpu/Backend.h"
#include "compiler/Codegen/Cpu/Product.h"
#include "compiler/Codegen/Target.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

namespace weir::codegen::cpu {
namespace {

using fusion::DispatchOp;

int64_t getWindow(RankedTensorType type) {
  auto layout = dyn_cast_or_null<fusion::LayoutAttr>(type.getEncoding());
  return layout ? layout.getWindow() : 0;
}

void emitLoops(Evaluator &evaluator, Grid &grid, const Machine &machine) {
  DispatchOp dispatch = evaluator.getDispatch();
  Operation *op = dispatch.getDominantOp();
  auto reduce = dyn_cast_or_null<stablehlo::ReduceOp>(op);
  auto convolution = dyn_cast_or_null<stablehlo::ConvolutionOp>(op);
  auto filters =
      convolution ? dyn_cast<BlockArgument>(convolution.getRhs()) : nullptr;
  RankedTensorType resultType = typeOf(dispatch.getResult(0));
  if (getWindow(resultType) != 0)
    emitWinogradFilters(evaluator, grid);
  else if (resultType.getEncoding())
    emitRepack(evaluator, grid);
  else if (int64_t window = filters ? getWindow(getStoredType(filters)) : 0)
    emitWinograd(evaluator, grid, convolution, machine, window);
  else if (auto product = matchContraction(dispatch, machine))
    emitProduct(evaluator, grid, *product);
  else if (reduce && getRowSize(reduce) != 0)
    emitRows(evaluator, grid, reduce);
  else if (auto update = dyn_cast_or_null<stablehlo::DynamicUpdateSliceOp>(op))
    emitUpdate(evaluator, grid, update);
  else if (auto scatter = dyn_cast_or_null<stablehlo::ScatterOp>(op))
    emitScatter(evaluator, scatter);
  else if (auto sort = dyn_cast_or_null<stablehlo::SortOp>(op))
    emitSort(evaluator, grid, sort);
  else if (auto topK = dyn_cast_or_null<chlo::TopKOp>(op))
    emitTopK(evaluator, grid, topK);
  else
    emitLoop(evaluator, grid);
}

/// A module with one function of the form in `runtime/schema/CpuKernel.h`.
OwningOpRef<ModuleOp> emitKernel(DispatchOp dispatch, Kernel &kernel,
                                 const Machine &machine) {
  Location loc = dispatch.getLoc();
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  auto builder = OpBuilder::atBlockEnd(module->getBody());
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  auto function = LLVM::LLVMFuncOp::create(
      builder, loc, kernel.name,
      LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                  {pointer, pointer, builder.getI64Type()}));
  Block *entry = function.addEntryBlock(builder);

  KernelBuilder b(loc, entry, entry->getArgument(1), machine.vectorBytes);
  Values bindings;
  for (int32_t i :
       llvm::seq<int32_t>(dispatch.getNumOperands() + dispatch.getNumResults()))
    bindings.push_back(LLVM::LoadOp::create(
        b, pointer,
        LLVM::GEPOp::create(b, pointer, pointer, entry->getArgument(0),
                            ArrayRef<LLVM::GEPArg>{i})));
  Evaluator evaluator(b, dispatch, bindings);
  Grid grid(entry->getArgument(2));
  emitLoops(evaluator, grid, machine);
  LLVM::ReturnOp::create(b, ValueRange());
  kernel.grid[0] = grid.getSize();
  kernel.scratchBytes = b.getScratchBytes();
  return module;
}

} // namespace

LogicalResult fuseAttention(Target &target) {
  fuseAttention(*target.program, target.machine);
  return success();
}

LogicalResult configure(Target &target) { return success(); }

LogicalResult assignLayouts(Target &target) {
  packWeights(*target.program, target.machine);
  return success();
}

LogicalResult emitKernels(Target &target) {
  emitEachKernel(target, [&](DispatchOp dispatch, Kernel &kernel) {
    kernel.ir = emitKernel(dispatch, kernel, target.machine);
  });
  return success();
}

LogicalResult lowerKernels(Target &target) {
  ModuleOp module = *target.program;
  const Machine &machine = target.machine;
  target.requirements = {machine.architecture};
  llvm::append_range(target.requirements, machine.features);
  auto objects =
      compileEach<std::string>(module, target.kernels.size(), [&](size_t i) {
        return compileToObject(*std::exchange(target.kernels[i].ir, {}),
                               machine);
      });
  if (failed(objects))
    return failure();
  // A library needs an object file, even if that is empty.
  if (objects->empty())
    objects->push_back(*compileToObject(
        *OwningOpRef<ModuleOp>(ModuleOp::create(module.getLoc())), machine));
  llvm::Expected<std::string> image = link(*objects);
  if (!image)
    return emitError(module.getLoc(), "cannot link the CPU kernels: ")
           << llvm::toString(image.takeError());
  target.image = std::move(*image);
  return success();
}

} // namespace weir::codegen::cpu
