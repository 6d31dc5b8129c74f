//===- Dispatches.h - Which dispatches can share a kernel -----------------===//

#pragma once

#include "compiler/Codegen/Target.h"
#include "mlir/IR/Threading.h"

namespace weir::codegen {

/// Dispatches that differ only in their devices and in the tensors they use.
struct EqualDispatches {
  /// Such as `dot_general_128x768_3`: unique, and it says something in a trace.
  std::string name;
  SmallVector<fusion::DispatchOp> dispatches;
};

/// All of the dispatches in `module`, in the order of each group's first.
std::vector<EqualDispatches> groupEqualDispatches(ModuleOp module);

/// Erases the ops and the operands that no result of `dispatch` needs.
void eraseUnused(fusion::DispatchOp dispatch);

/// Adds a named kernel to `target` for each group of equal dispatches, and has
/// `emit` fill them in, on all cores.
void emitEachKernel(Target &target,
                    function_ref<void(fusion::DispatchOp, Kernel &)> emit);

/// What `compile` gives for each index below `count`, on all cores.
template <typename T>
FailureOr<std::vector<T>>
compileEach(ModuleOp module, size_t count,
            function_ref<FailureOr<T>(size_t)> compile) {
  std::vector<T> results(count);
  auto compileOne = [&](size_t i) -> LogicalResult {
    FailureOr<T> result = compile(i);
    if (failed(result))
      return failure();
    results[i] = *std::move(result);
    return success();
  };
  if (failed(
          failableParallelForEachN(module.getContext(), 0, count, compileOne)))
    return failure();
  return results;
}

} // namespace weir::codegen
