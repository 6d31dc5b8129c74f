//===- Blobs.cpp - The large, aligned parts of a module file --------------===//

#include "compiler/Bytecode/Module.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "runtime/schema/FileFormat.h"
#include "llvm/ADT/StringExtras.h"

namespace weir::bytecode {

static std::string repeat(StringRef element, size_t count) {
  size_t sizeBytes = element.size() * count;
  std::string bytes = element.take_front(sizeBytes).str();
  bytes.reserve(sizeBytes);
  while (bytes.size() < sizeBytes)
    bytes.append(bytes, 0, sizeBytes - bytes.size());
  return bytes;
}

schema::Blob Blobs::addBorrowed(StringRef bytes) {
  auto [entry, isNew] =
      offsets.try_emplace(bytes, llvm::alignTo(sizeBytes, schema::kAlignment));
  if (isNew)
    sizeBytes = entry->second + bytes.size();
  return {entry->second, bytes.size()};
}

schema::Blob Blobs::add(ElementsAttr constant) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(constant))
    return addBorrowed(toStringRef(resource.getData()));
  auto dense = cast<DenseElementsAttr>(constant);
  // MLIR packs booleans into bits, and gives all other types whole bytes.
  if (dense.getElementType().isInteger(1)) {
    auto values = dense.getValues<bool>();
    return add(std::string(values.begin(), values.end()));
  }
  StringRef bytes = toStringRef(dense.getRawData());
  return dense.isSplat() ? add(repeat(bytes, dense.size()))
                         : addBorrowed(bytes);
}

} // namespace weir::bytecode
