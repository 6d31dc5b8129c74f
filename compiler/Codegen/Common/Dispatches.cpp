//===- Dispatches.cpp - Which dispatches can share a kernel ---------------===//

#include "compiler/Codegen/Common/Dispatches.h"

#include "compiler/Analysis/Fingerprint.h"
#include "compiler/Codegen/Common/Llvm.h"
#include "compiler/Dialects/Codegen/CodegenOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Dialects/Weir/Extents.h"

#include <map>

namespace weir::codegen {
namespace {

using fusion::DispatchOp;

std::string getKernelName(DispatchOp dispatch, size_t index) {
  if (DispatchOp main = getMainMember(dispatch); main != dispatch)
    return "merged_" + getKernelName(main, index);
  Operation *op = dispatch.getDominantOp();
  std::string name(op ? op->getName().stripDialect()
                      : stringifyKind(dispatch.getKind()));
  for (auto [dim, size] : llvm::enumerate(shapeOf(dispatch.getResult(0))))
    name += (dim == 0 ? "_" : "x") + std::to_string(size);
  return name + "_" + std::to_string(index);
}

} // namespace

std::vector<EqualDispatches> groupEqualDispatches(ModuleOp module) {
  std::vector<EqualDispatches> groups;
  std::map<Fingerprint, size_t> indices;
  module.walk<WalkOrder::PreOrder>([&](DispatchOp dispatch) {
    auto [entry, isNew] = indices.try_emplace(
        getFingerprint(dispatch, /*ignored=*/kDeviceAttr), groups.size());
    if (isNew)
      groups.push_back({getKernelName(dispatch, groups.size())});
    groups[entry->second].dispatches.push_back(dispatch);
    return WalkResult::skip();
  });
  return groups;
}

void eraseUnused(DispatchOp dispatch) {
  Block &body = dispatch.getBody().front();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (op.use_empty() && !isa<fusion::YieldOp>(op))
      op.erase();
  llvm::BitVector unused;
  for (auto [argument, input] :
       llvm::zip_equal(body.getArguments(), dispatch.getInputs()))
    unused.push_back(argument.use_empty() && !isSizeTable(input));
  // Tied operands come first and are used, so only reusable ones move.
  SmallVector<int64_t> reusable;
  ArrayRef<int64_t> pairs = dispatch.getReusable();
  for (size_t i = 1; i < pairs.size(); i += 2) {
    auto isBefore = [&](int64_t n) { return n < pairs[i]; };
    if (!unused[pairs[i]])
      reusable.append({pairs[i - 1],
                       pairs[i] - llvm::count_if(unused.set_bits(), isBefore)});
  }
  dispatch.setReusable(reusable);
  dispatch->eraseOperands(unused);
  body.eraseArguments(unused);
}

void emitEachKernel(Target &target,
                    function_ref<void(DispatchOp, Kernel &)> emit) {
  MLIRContext *context = target.program->getContext();
  loadKernelDialects(*context);
  std::vector<EqualDispatches> groups = groupEqualDispatches(*target.program);
  for (const EqualDispatches &group : groups) {
    for (DispatchOp dispatch : group.dispatches)
      target.kernelOf[dispatch] = target.kernels.size();
    target.kernels.push_back({group.name});
  }
  parallelFor(context, 0, groups.size(), [&](size_t i) {
    emit(groups[i].dispatches.front(), target.kernels[i]);
  });
}

} // namespace weir::codegen
