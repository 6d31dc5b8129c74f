//===- CpuTarget.cpp - A native kernel for each distinct dispatch ---------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Cpu/Backend.h"
#include "compiler/Codegen/Cpu/Product.h"
#include "compiler/Codegen/Target.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

namespace weir::codegen {
namespace cpu {
namespace {

using fusion::DispatchOp;

int64_t getWindow(RankedTensorType type) {
  auto layout = dyn_cast_or_null<fusion::LayoutAttr>(type.getEncoding());
  return layout ? layout.getWindow() : 0;
}

void emitLoops(Evaluator &evaluator, Grid &grid, const Machine &machine) {
  DispatchOp dispatch = evaluator.getDispatch();
  Operation *op = getDominantOp(dispatch);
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
  else if (reduce && fusion::getRowSize(reduce) != 0)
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

class CpuTarget : public Target {
public:
  explicit CpuTarget(Machine machine) : machine(std::move(machine)) {}
  StringRef getName() const override { return "cpu"; }
  FailureOr<Executable> compile(ModuleOp module) override;

private:
  Machine machine;
};

FailureOr<Executable> CpuTarget::compile(ModuleOp module) {
  loadKernelDialects(*module.getContext());
  fuseAttention(module, machine);
  packWeights(module, machine);

  Executable executable;
  executable.requirements = {machine.architecture};
  llvm::append_range(executable.requirements, machine.features);
  SmallVector<DispatchOp> distinct;
  for (const EqualDispatches &group : groupEqualDispatches(module)) {
    for (DispatchOp dispatch : group.dispatches)
      executable.kernelOf[dispatch] = distinct.size();
    executable.kernels.push_back({group.name});
    distinct.push_back(group.dispatches.front());
  }

  auto objects =
      compileEach<std::string>(module, distinct.size(), [&](size_t i) {
        return compileToObject(
            *emitKernel(distinct[i], executable.kernels[i], machine), machine);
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
  executable.image = std::move(*image);
  return executable;
}

} // namespace
} // namespace cpu

llvm::Expected<std::unique_ptr<Target>> createCpuTarget(StringRef cpu) {
  llvm::Expected<cpu::Machine> machine = cpu::Machine::find(cpu);
  if (!machine)
    return machine.takeError();
  return std::make_unique<cpu::CpuTarget>(std::move(*machine));
}

} // namespace weir::codegen
