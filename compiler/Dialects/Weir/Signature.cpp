//===- Signature.cpp - Tensors as callers and files see them --------------===//

#include "compiler/Dialects/Weir/Signature.h"

#include "llvm/ADT/StringSwitch.h"

namespace weir {

std::optional<io::ElementType> getRuntimeElementType(Type elementType) {
  // The runtime spells most types as MLIR does, but in lower case.
  std::string text;
  llvm::raw_string_ostream(text) << elementType;
  StringRef name = llvm::StringSwitch<StringRef>(text)
                       .Case("i1", "bool")
                       .Case("complex<f32>", "c64")
                       .Case("complex<f64>", "c128")
                       .Default(text);
  std::string lower =
      name.consume_front("ui") ? "u" + name.str() : name.lower();
  for (io::ElementType element : schema::EnumValuesElementType())
    if (io::elementName(element) == lower)
      return element;
  return std::nullopt;
}

io::TensorType getRuntimeType(RankedTensorType type) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  return {*getRuntimeElementType(type.getElementType()), type.getShape().vec()};
}

SmallVector<StringRef> splitName(StringRef name) {
  SmallVector<StringRef> path;
  while (!name.empty()) {
    if (name.consume_front("[")) {
      StringRef close = name.consume_front("'")    ? "']"
                        : name.consume_front("\"") ? "\"]"
                                                   : "]";
      std::tie(path.emplace_back(), name) = name.split(close);
    } else {
      name.consume_front(".");
      path.push_back(
          name.take_until([](char c) { return c == '.' || c == '['; }));
      name = name.drop_front(path.back().size());
    }
  }
  return path;
}

} // namespace weir
