//===- Fingerprint.cpp - Recognise computations that are written alike ----===//

#include "compiler/Analysis/Fingerprint.h"

namespace weir {

Fingerprint getFingerprint(Operation *op, StringRef ignored) {
  Fingerprint print;
  llvm::SmallDenseMap<Value, uintptr_t, 64> numbers;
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
    NamedAttrList attributes = nested->getRawDictionaryAttrs();
    nested->getName().populateInherentAttrs(nested, attributes);
    for (NamedAttribute attribute : attributes)
      if (StringAttr name = attribute.getName(); name != ignored)
        for (Attribute part : {Attribute(name), attribute.getValue()})
          addUniqued(part);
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
