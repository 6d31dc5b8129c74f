//===- Dispatches.cpp - Which dispatches can share a kernel ---------------===//

#include "compiler/Codegen/Common/Dispatches.h"

#include "compiler/Analysis/Fingerprint.h"
#include "compiler/Codegen/Common/Llvm.h"
#include "compiler/Dialects/Weir/Devices.h"

#include <map>

namespace weir::codegen {
namespace {

using fusion::DispatchOp;

std::string getKernelName(DispatchOp dispatch, size_t index) {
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
  module.walk([&](DispatchOp dispatch) {
    auto [entry, isNew] = indices.try_emplace(
        getFingerprint(dispatch, /*ignored=*/kDeviceAttr), groups.size());
    if (isNew)
      groups.push_back({getKernelName(dispatch, groups.size())});
    groups[entry->second].dispatches.push_back(dispatch);
  });
  return groups;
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
