//===- Dispatches.cpp - Which dispatches can share a kernel ---------------===//

#include "compiler/Codegen/Common/Dispatches.h"

#include "compiler/Fusion/Devices.h"
#include "compiler/Fusion/Fingerprint.h"
#include "compiler/Fusion/OpKinds.h"

#include <map>

namespace weir::codegen {
namespace {

using fusion::DispatchOp;

std::string getKernelName(DispatchOp dispatch, size_t index) {
  Operation *op = getDominantOp(dispatch);
  std::string name = op ? op->getName().stripDialect().str() : "loop";
  for (auto [dim, size] : llvm::enumerate(shapeOf(dispatch.getResult(0))))
    name += (dim == 0 ? "_" : "x") + std::to_string(size);
  return name + "_" + std::to_string(index);
}

} // namespace

std::vector<EqualDispatches> groupEqualDispatches(ModuleOp module) {
  std::vector<EqualDispatches> groups;
  std::map<fusion::Fingerprint, size_t> indices;
  module.walk([&](DispatchOp dispatch) {
    auto [entry, isNew] = indices.try_emplace(
        fusion::getFingerprint(dispatch, /*ignored=*/kDeviceAttr),
        groups.size());
    if (isNew)
      groups.push_back({getKernelName(dispatch, groups.size())});
    groups[entry->second].dispatches.push_back(dispatch);
  });
  return groups;
}

} // namespace weir::codegen
