//===- Signature.h - Tensors as callers and files see them ----------------===//

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/io/TensorType.h"

namespace weir {

/// On a function's argument or result, or on a weight: the complex type that
/// the user sees. In the program, the same bytes are a real tensor whose last
/// dimension holds the two parts.
inline constexpr StringLiteral kTypeAttr = "weir.type";
/// On a function's argument or result: the name of the piece of state that it
/// reads or writes. Functions share a piece by its name.
inline constexpr StringLiteral kStateAttr = "weir.state";

/// The runtime's name for an element type, if Weir supports it.
std::optional<io::ElementType> getRuntimeElementType(Type elementType);

/// `type` must have a supported element type.
io::TensorType getRuntimeType(RankedTensorType type);

/// The steps of a name such as `params['h'][0].w`: `params`, `h`, `0`, `w`.
SmallVector<StringRef> splitName(StringRef name);

/// An editable copy of the attributes of a function's arguments and results.
/// Setting them one by one on the function takes quadratic time and memory.
struct PortAttributes {
  explicit PortAttributes(func::FuncOp function) {
    for (unsigned i = 0; i < function.getNumArguments(); ++i)
      arguments.emplace_back(function.getArgAttrDict(i));
    for (unsigned i = 0; i < function.getNumResults(); ++i)
      results.emplace_back(function.getResultAttrDict(i));
  }

  void writeTo(func::FuncOp function) const {
    auto freeze = [&](const NamedAttrList &attributes) {
      return attributes.getDictionary(function.getContext());
    };
    function.setAllArgAttrs(llvm::map_to_vector(arguments, freeze));
    function.setAllResultAttrs(llvm::map_to_vector(results, freeze));
  }

  std::vector<NamedAttrList> arguments, results;
};

} // namespace weir
