//===- Blobs.h - The large, aligned parts of a module file ----------------===//

#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "runtime/schema/Module_generated.h"
#include "llvm/ADT/MapVector.h"

#include <deque>

namespace weir::bytecode {

/// Stores equal blobs once. A constant's bytes stay in its attribute where
/// possible, so the MLIR context must outlive the blobs.
class Blobs {
public:
  schema::Blob add(std::string bytes);

  /// Adds the constant's elements as a device holds them.
  schema::Blob add(mlir::ElementsAttr constant);

  /// Each blob's bytes and offset, in ascending order.
  llvm::ArrayRef<std::pair<llvm::StringRef, uint64_t>> getAll() const {
    return offsets.getArrayRef();
  }

  uint64_t getSizeBytes() const { return sizeBytes; }

private:
  schema::Blob addBorrowed(llvm::StringRef bytes);

  llvm::MapVector<llvm::StringRef, uint64_t> offsets;
  std::deque<std::string> owned;
  uint64_t sizeBytes = 0;
};

} // namespace weir::bytecode
