//===- DescribeSignature.cpp - Names and donation, in Weir's terms --------===//
// Each exporter says these in its own way, among attributes that would keep
// equal ops from being merged.
// Ensures: every argument and result has `weir.name`, donated arguments have
// `weir.donated`, and no op has a discardable attribute.

#include "compiler/Import/Steps.h"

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

/// Nothing for a tuple.
static std::optional<int64_t> countBytes(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return std::nullopt;
  return tensor.getNumElements() * getElementBytes(tensor.getElementType());
}

namespace {

/// Pairs donated arguments with the results that may take their buffers.
class Donations {
public:
  explicit Donations(func::FuncOp function)
      : function(function), taken(function.getNumResults()) {}

  /// Pairs the arguments that name their result.
  LogicalResult addAliases() {
    for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
      auto alias =
          function.getArgAttrOfType<IntegerAttr>(index, "tf.aliasing_output");
      if (!alias)
        continue;
      uint64_t result = alias.getValue().getLimitedValue();
      if (result >= taken.size() || taken[result] || !countBytes(type) ||
          countBytes(type) != countBytes(function.getResultTypes()[result]))
        return function.emitError()
               << "argument " << index << " is donated to result " << result
               << ", expected a result of its size that has no other donor";
      add(index, result);
    }
    return success();
  }

  /// Pairs each other donor with the first free result whose type has the same
  /// key.
  template <typename GetKey>
  void addDonors(GetKey getKey) {
    // The first is at the back.
    DenseMap<decltype(getKey(Type())), SmallVector<unsigned>> free;
    for (unsigned result : llvm::reverse(llvm::seq(taken.size())))
      if (Type type = function.getResultTypes()[result];
          !taken[result] && countBytes(type))
        free[getKey(type)].push_back(result);
    for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
      auto donor =
          function.getArgAttrOfType<BoolAttr>(index, "jax.buffer_donor");
      if (donor && donor.getValue() && !results.contains(index) &&
          countBytes(type) && !free[getKey(type)].empty())
        add(index, free[getKey(type)].pop_back_val());
    }
  }

  /// The result for each argument that is donated.
  DenseMap<unsigned, unsigned> results;

private:
  void add(unsigned argument, unsigned result) {
    results[argument] = result;
    taken.set(result);
  }

  func::FuncOp function;
  BitVector taken;
};

} // namespace

LogicalResult describeSignature(func::FuncOp entry) {
  Donations donations(entry);
  if (failed(donations.addAliases()))
    return failure();
  donations.addDonors([](Type type) { return type; });
  donations.addDonors([](Type type) { return *countBytes(type); });

  Builder b(entry);
  SmallVector<DictionaryAttr> arguments, results;
  for (unsigned i = 0; i < entry.getNumArguments(); ++i) {
    NamedAttrList attributes;
    attributes.set(kNameAttr, b.getStringAttr(getArgumentName(entry, i)));
    if (donations.results.contains(i))
      attributes.set(kDonatedAttr, b.getI64IntegerAttr(donations.results[i]));
    arguments.push_back(attributes.getDictionary(b.getContext()));
  }
  for (unsigned i = 0; i < entry.getNumResults(); ++i)
    results.push_back(b.getDictionaryAttr(
        b.getNamedAttr(kNameAttr, b.getStringAttr(getResultName(entry, i)))));
  entry.setAllArgAttrs(arguments);
  entry.setAllResultAttrs(results);

  DictionaryAttr none = b.getDictionaryAttr({});
  entry.walk([&](Operation *op) { op->setDiscardableAttrs(none); });
  return success();
}

} // namespace weir::importer
