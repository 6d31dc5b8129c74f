//===- Explain.cpp - What `--explain` prints ------------------------------===//

#include "compiler/Explain.h"

#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Fusion/Passes.h"
#include "runtime/tools/common/Text.h"
#include "llvm/Support/FormatVariadic.h"

namespace weir {

/// A weight has a name, but no source line.
static std::string describePlace(Location location) {
  std::string place = describeLocation(location);
  if (auto name = location->findInstanceOf<NameLoc>(); name && place.empty())
    place = name.getName().str();
  return place.empty() ? "?" : printable(place);
}

/// What `#codegen.cpu<...>` or `#codegen.gpu<...>` has in its brackets.
static std::string describeConfig(Attribute config) {
  std::string text;
  llvm::raw_string_ostream(text) << config;
  return StringRef(text).split('<').second.drop_back().str();
}

void explain(const codegen::Target &target, raw_ostream &stream) {
  target.program.get().walk([&](fusion::DispatchOp dispatch) {
    const codegen::Kernel &kernel =
        target.kernels[target.kernelOf.at(dispatch)];
    Cost cost = getCost(dispatch);
    stream << llvm::formatv(
        "{0}: {1} {2} on {3}: {4}; grid {5}; {6:F0} operations; {7:F0} bytes",
        describePlace(dispatch.getLoc()), stringifyKind(dispatch.getKind()),
        kernel.name, target.machine.getTargetName(),
        describeConfig(dispatch.getConfigAttr()), llvm::product_of(kernel.grid),
        cost.operations, cost.memoryBytes);
    if (dispatch->getParentOfType<fusion::GlobalOp>())
      stream << "; at load";
    auto fused = dyn_cast<FusedLocWith<DictionaryAttr>>(dispatch.getLoc());
    if (auto why = fused
                       ? fused.getMetadata().getAs<NameLoc>(fusion::kUnfusedKey)
                       : nullptr)
      stream << "; not fused with " << describePlace(why.getChildLoc())
             << ", as " << printable(why.getName().getValue());
    stream << "\n";
  });
}

} // namespace weir
