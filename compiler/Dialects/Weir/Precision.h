//===- Precision.h - Products that may round their operands ---------------===//

#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace weir {

/// On a dot or a convolution: tf32, bf16 or f16, to which a target may round
/// its f32 operands. A pass that drops this only makes the product more exact.
inline constexpr llvm::StringLiteral kRoundsToAttr = "weir.rounds_to";

/// Null if `product` must use its operands as they are.
inline mlir::Type getAllowedRounding(mlir::Operation *product) {
  auto attribute = product->getAttrOfType<mlir::TypeAttr>(kRoundsToAttr);
  mlir::Type type = attribute ? attribute.getValue() : nullptr;
  return type && (type.isTF32() || type.isBF16() || type.isF16()) ? type
                                                                  : nullptr;
}

/// For a pass that replaces the product `from` by `to`. Gives `to`.
inline mlir::Value inheritRounding(mlir::Operation *from, mlir::Value to) {
  if (mlir::Attribute type = from->getDiscardableAttr(kRoundsToAttr))
    to.getDefiningOp()->setDiscardableAttr(kRoundsToAttr, type);
  return to;
}

} // namespace weir
