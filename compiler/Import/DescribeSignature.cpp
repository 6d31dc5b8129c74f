//===- DescribeSignature.cpp - Names and donation, in Weir's terms --------===//
// Each exporter spells names and donation in its own way, among attributes that
// would keep equal ops from being merged.
// Ensures: every argument and result has `weir.name`, donated arguments have
// `weir.donated`, and no op in a function has a discardable attribute but those
// of `Extents.h`.

#include "compiler/Dialects/Weir/Extents.h"
#include "compiler/Dialects/Weir/Precision.h"
#include "compiler/Dialects/Weir/Signature.h"
#include "compiler/Import/Import.h"

namespace weir::importer {

static std::string getArgumentName(func::FuncOp function, unsigned index) {
  if (auto name = function.getArgAttrOfType<StringAttr>(index, "jax.arg_info"))
    return name.str();
  if (auto name = dyn_cast<NameLoc>(function.getArgument(index).getLoc()))
    return name.getName().str();
  return "arg" + std::to_string(index);
}

static std::string getResultName(func::FuncOp function, unsigned index) {
  auto name =
      function.getResultAttrOfType<StringAttr>(index, "jax.result_info");
  if (!name || name.empty())
    return "result" + std::to_string(index);
  // Older versions of JAX give only the path, as in `[0]`.
  return (name.getValue().starts_with("[") ? "result" : "") + name.str();
}

/// The size of a tensor, and nothing for a tuple.
static std::optional<int64_t> countBytes(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return std::nullopt;
  return tensor.getNumElements() * getElementBytes(tensor.getElementType());
}

/// Pairs donated arguments with the results that may take over their buffers,
/// and sets `weir.donated` in the `attributes` of each such argument.
static LogicalResult matchDonations(func::FuncOp function,
                                    MutableArrayRef<NamedAttrList> attributes) {
  ArrayRef<Type> results = function.getResultTypes();
  BitVector taken(results.size());
  auto donate = [&](unsigned argument, unsigned result) {
    attributes[argument].set(kDonatedAttr,
                             Builder(function).getI64IntegerAttr(result));
    taken.set(result);
  };
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
    auto alias =
        function.getArgAttrOfType<IntegerAttr>(index, "tf.aliasing_output");
    if (!alias)
      continue;
    uint64_t result = alias.getValue().getLimitedValue();
    if (result >= taken.size() || taken[result] || !countBytes(type) ||
        countBytes(type) != countBytes(results[result]))
      return function.emitError()
             << "argument " << index << " is donated to result " << result
             << ", expected a result of its size that has no other donor";
    donate(index, result);
  }

  // A donor that names no result takes the first free result of its type, or
  // else of its size in bytes.
  auto matchBy = [&](auto getKey) {
    DenseMap<decltype(getKey(Type())), SmallVector<unsigned>> free;
    for (unsigned result : llvm::reverse(llvm::seq(taken.size())))
      if (!taken[result] && countBytes(results[result]))
        free[getKey(results[result])].push_back(result);
    for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
      auto donor =
          function.getArgAttrOfType<BoolAttr>(index, "jax.buffer_donor");
      if (donor && donor.getValue() && !attributes[index].get(kDonatedAttr) &&
          countBytes(type) && !free[getKey(type)].empty())
        donate(index, free[getKey(type)].pop_back_val());
    }
  };
  matchBy([](Type type) { return type; });
  matchBy([](Type type) { return *countBytes(type); });
  return success();
}

LogicalResult describeSignature(ModuleOp module) {
  Builder b(module);
  auto keepExtents = [](ArrayRef<NamedAttribute> attributes) {
    return llvm::filter_to_vector(attributes, isAboutExtents);
  };
  auto rename = [&](NamedAttrList &attributes, StringRef name) {
    attributes.assign(keepExtents(attributes));
    attributes.set(kNameAttr, b.getStringAttr(name));
  };
  for (auto function : module.getOps<func::FuncOp>()) {
    PortAttributes ports(function);
    for (auto [i, attributes] : llvm::enumerate(ports.arguments))
      rename(attributes, getArgumentName(function, i));
    for (auto [i, attributes] : llvm::enumerate(ports.results))
      rename(attributes, getResultName(function, i));
    if (failed(matchDonations(function, ports.arguments)))
      return failure();
    ports.writeTo(function);
    function.walk([&](Operation *op) {
      Type rounding = getAllowedRounding(op);
      op->setDiscardableAttrs(
          keepExtents(op->getDiscardableAttrDictionary().getValue()));
      if (rounding)
        op->setDiscardableAttr(kRoundsToAttr, TypeAttr::get(rounding));
    });
  }
  return success();
}

} // namespace weir::importer
