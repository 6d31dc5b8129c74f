//===- ReadPrecisions.cpp - Which products may round their operands -------===//
// An `algorithm` of one pass lets a product round its f32 operands to that
// algorithm's type. Any other algorithm, and the precision HIGHEST, demand all
// of f32. `--tf32` decides for the products that say neither.
// Ensures: just the products that may round have `kRoundsToAttr`. Those that
// Weir makes later, as for a solver or an FFT, therefore do not.

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Weir/Precision.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "compiler/Import/Stablehlo/ReadProgram.h"
#include "mlir/IR/TypeUtilities.h"

namespace weir::importer {

void keepPrecisions(MutableArrayRef<char> buffer) {
  StringRef text(buffer.data(), buffer.size());
  auto replace = [&](StringRef rest, size_t before, char character) {
    buffer[rest.data() - text.data() - before] = character;
  };
  for (StringRef rest = text; !rest.empty();) {
    rest = rest.split("\"stablehlo.").second;
    if (!llvm::any_of(
            std::array{"dot", "dot_general", "convolution", "dynamic_conv"},
            [&](StringRef name) { return rest.split('"').first == name; }))
      continue;
    StringRef properties = rest = rest.split(')').second.ltrim();
    if (!properties.consume_front("<{"))
      continue;
    rest = properties.split("}>").second;
    if (rest.empty())
      return;
    replace(properties, 2, ' ');
    replace(rest, 1, ' ');
    if (StringRef others = rest.ltrim(); others.consume_front("{")) {
      bool hasBoth = !properties.ltrim().starts_with("}") &&
                     !others.ltrim().starts_with("}");
      replace(rest, 2, hasBoth ? ',' : ' ');
      replace(others, 1, ' ');
    }
  }
}

/// The type that a product's precision and algorithm ask for its operands. Null
/// if they leave that open.
static Type findOperandType(Operation *op) {
  auto get = [&](StringRef name) {
    auto all = dyn_cast_if_present<DictionaryAttr>(
        getAnyAttr(op, "composite_attributes"));
    return all ? all.get(name) : getAnyAttr(op, name);
  };
  Type single = Float32Type::get(op->getContext());
  // Exporters write a precision as a string, or as any dialect's attribute.
  std::string precisions;
  llvm::raw_string_ostream(precisions) << get("precision_config");
  if (StringRef(precisions).contains("HIGHEST"))
    return single;
  if (!get("algorithm"))
    return {};
  auto algorithm = dyn_cast<DictionaryAttr>(get("algorithm"));
  if (!algorithm)
    return single;
  for (StringRef name : {"lhs_component_count", "rhs_component_count",
                         "num_primitive_operations"})
    if (auto count = algorithm.getAs<IntegerAttr>(name);
        !count || !count.getValue().isOne())
      return single;
  auto type = algorithm.getAs<TypeAttr>("lhs_precision_type");
  return type && type == algorithm.get("rhs_precision_type") ? type.getValue()
                                                             : single;
}

static bool isProduct(Operation *op) {
  using namespace stablehlo;
  auto composite = dyn_cast<CompositeOp>(op);
  StringRef name =
      composite ? composite.getName() : op->getName().getStringRef();
  return isa<DotOp, DotGeneralOp, ConvolutionOp, DynamicConvOp>(op) ||
         name == "chlo.ragged_dot";
}

LogicalResult readPrecisions(ModuleOp module, bool allowsTf32) {
  module.walk([&](Operation *op) {
    if (!isProduct(op))
      return;
    // The output of `--emit import` has the attribute already.
    Type type = getAllowedRounding(op);
    if (!op->removeDiscardableAttr(kRoundsToAttr))
      type = findOperandType(op);
    if (!type && allowsTf32)
      type = FloatTF32Type::get(op->getContext());
    auto isSingle = [](Type operand) {
      return getElementTypeOrSelf(operand).isF32();
    };
    if (isa_and_present<FloatTF32Type, BFloat16Type, Float16Type>(type) &&
        llvm::any_of(op->getOperandTypes(), isSingle))
      op->setDiscardableAttr(kRoundsToAttr, TypeAttr::get(type));
  });
  return success();
}

} // namespace weir::importer
