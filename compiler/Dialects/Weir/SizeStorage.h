//===- SizeStorage.h - What a size that is not a constant holds -----------===//

#pragma once

#include "compiler/Dialects/Weir/Size.h"

namespace weir {

struct SizeStorage : mlir::AttributeStorage {
  struct KeyTy {
    bool operator==(const KeyTy &) const = default;

    Size::Kind kind;
    llvm::ArrayRef<Size> operands;
    /// A sum's coefficients and then its constant, or a dimension's slot, least
    /// value and greatest value.
    llvm::ArrayRef<int64_t> numbers;
    llvm::StringRef name;
  };

  static const SizeStorage &of(Size size);
  /// A constant, if the bounds of the size that `key` describes meet.
  static Size get(mlir::MLIRContext *context, const KeyTy &key);
  static mlir::MLIRContext *getContext(Size size) {
    return size.attribute.getContext();
  }

  bool operator==(const KeyTy &other) const { return key == other; }
  /// The same in every run, so that the order of a sum's terms is too.
  static uint64_t hash(const KeyTy &key);
  static llvm::hash_code hashKey(const KeyTy &key) { return hash(key); }
  static SizeStorage *construct(mlir::AttributeStorageAllocator &allocator,
                                const KeyTy &key);

  /// Sets `min` and `max` (SizeBounds.cpp).
  void findBounds();
  int64_t evaluate(llvm::function_ref<int64_t(Size)> valueOf) const;

  KeyTy key;
  uint64_t order = 0;
  int64_t min = 0, max = 0, cost = 1;
};

} // namespace weir
