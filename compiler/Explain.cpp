//===- Explain.cpp - What `--explain` prints ------------------------------===//

#include "compiler/Explain.h"

#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Codegen/CodegenOps.h"
#include "compiler/Dialects/Codegen/Library.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Fusion/Passes.h"
#include "mlir/Support/DebugStringHelper.h"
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

/// What the brackets of `#codegen.cpu<...>` hold, up to any variants.
static std::string describeConfig(Attribute config) {
  std::string text = debugString(config);
  StringRef fields = StringRef(text).split('<').second.drop_back();
  return fields.split(", variants = ").first.str();
}

static void describePart(fusion::DispatchOp launch, fusion::DispatchOp member,
                         raw_ostream &stream) {
  SmallVector<fusion::DispatchOp> members = codegen::getMembers(launch);
  int64_t number = llvm::find(members, member) - members.begin();
  stream << "; part " << number + 1 << " of " << members.size()
         << " of one launch";
  auto merged = cast<codegen::MergedOp>(member->getParentOp());
  if (llvm::is_contained(merged.getPrologues(), number))
    stream << ", which each workgroup repeats";
}

void explain(const BoundWeights &weights, raw_ostream &stream) {
  for (const auto &[key, weight] : weights.byKey) {
    if (weight.reason.empty())
      continue;
    stream << "weight " << printable(key) << " " << weight.type.str() << ": ";
    if (const auto &narrow = weight.quantization)
      stream << narrow->getName() << " along dimension " << narrow->format.axis
             << ", with " << io::elementName(narrow->format.scale) << " scales";
    else
      stream << "left wide";
    stream << ", as " << printable(weight.reason) << "\n";
  }
}

void explain(const codegen::Target &target, raw_ostream &stream) {
  target.program.get().walk([&](fusion::DispatchOp dispatch) {
    // A merged launch is described by its members.
    if (codegen::getMainMember(dispatch) != dispatch)
      return;
    auto launch = dispatch->getParentOfType<fusion::DispatchOp>();
    const codegen::Kernel &kernel =
        target.kernels[target.kernelOf.at(launch ? launch : dispatch)];
    Cost cost = getCost(dispatch);
    stream << llvm::formatv(
        "{0}: {1} {2} on {3}: {4}; grid {5}; {6:F0} operations; {7:F0} bytes",
        describePlace(dispatch.getLoc()),
        stringifyKind(codegen::getShownKind(dispatch)), kernel.name,
        target.machine.getTargetName(),
        describeConfig(dispatch.getConfigAttr()), llvm::product_of(kernel.grid),
        cost.operations, cost.memoryBytes);
    if (dispatch->getParentOfType<fusion::GlobalOp>())
      stream << "; at load";
    if (dispatch->hasAttr(codegen::kCublasAttr))
      stream << "; or cuBLASLt";
    auto fused = dyn_cast<FusedLocWith<DictionaryAttr>>(dispatch.getLoc());
    // A member needs no excuse if its producer is in the same launch.
    if (launch && llvm::any_of(dispatch.getInputs(), llvm::IsaPred<OpResult>))
      fused = nullptr;
    if (auto why = fused
                       ? fused.getMetadata().getAs<NameLoc>(fusion::kUnfusedKey)
                       : nullptr)
      stream << "; not fused with " << describePlace(why.getChildLoc())
             << ", as " << printable(why.getName().getValue());
    if (launch)
      describePart(launch, dispatch, stream);
    for (const codegen::Kernel &other : kernel.variants)
      stream << "; variant " << other.variant << ": "
             << describeConfig(
                    cast<codegen::GpuConfigAttr>(dispatch.getConfigAttr())
                        .getVariants()
                        .get(other.variant))
             << ", grid " << other.grid[0];
    stream << "\n";
  });
}

} // namespace weir
