//===- Fingerprint.cpp - Recognise computations that are written alike ----===//

#include "compiler/Analysis/Fingerprint.h"

namespace weir {

Fingerprint getFingerprint(Operation *op, StringRef ignored) {
  Fingerprint print;
  DenseMap<Value, uintptr_t> numbers;
  auto addUniqued = [&](auto handle) {
    print.push_back(reinterpret_cast<uintptr_t>(handle.getAsOpaquePointer()));
  };
  auto addValues = [&](ValueRange values) {
    print.push_back(values.size());
    for (Value value : values) {
      addUniqued(value.getType());
      print.push_back(numbers.try_emplace(value, numbers.size()).first->second);
    }
  };
  op->walk<WalkOrder::PreOrder>([&](Operation *nested) {
    addUniqued(nested->getName());
    NamedAttrList attributes = nested->getAttrDictionary();
    attributes.erase(ignored);
    addUniqued(attributes.getDictionary(op->getContext()));
    // Whether the outer op's operands repeat makes no difference inside it.
    if (nested == op)
      llvm::for_each(op->getOperandTypes(), addUniqued);
    else
      addValues(nested->getOperands());
    addValues(nested->getResults());
    for (Region &region : nested->getRegions())
      addValues(region.getArguments());
  });
  return print;
}

} // namespace weir
