//===- PortAttributes.h - Edit many arguments' and results' attributes ----===//

#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace weir {

/// A copy of the attributes of a function's arguments and results. To change
/// one on the function itself copies those of all, and keeps both copies.
struct PortAttributes {
  explicit PortAttributes(mlir::func::FuncOp function) {
    for (unsigned i = 0; i < function.getNumArguments(); ++i)
      arguments.emplace_back(function.getArgAttrDict(i));
    for (unsigned i = 0; i < function.getNumResults(); ++i)
      results.emplace_back(function.getResultAttrDict(i));
  }

  void writeTo(mlir::func::FuncOp function) const {
    auto freeze = [&](const mlir::NamedAttrList &attributes) {
      return attributes.getDictionary(function.getContext());
    };
    function.setAllArgAttrs(llvm::map_to_vector(arguments, freeze));
    function.setAllResultAttrs(llvm::map_to_vector(results, freeze));
  }

  std::vector<mlir::NamedAttrList> arguments, results;
};

} // namespace weir
