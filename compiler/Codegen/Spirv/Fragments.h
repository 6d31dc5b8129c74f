//===- Fragments.h - Cooperative matrices in SPIR-V -----------------------===//
// Devices differ in the shapes of their matrices. So a fragment of
// `MatrixOps.td` is an array of pieces, whose shape is given by specialization
// constants, and each op is a loop over those, which the driver unrolls. On a
// device with matrices of 16 x 16 x 16, an array has one piece.
//
// In a kernel with fragments, shared memory is one range of bytes, with a view
// for each type of access. So factors and sums can use the same bytes in turn,
// and threads can move 16 bytes at once.

#pragma once

#include "compiler/Codegen/Spirv/Scalars.h"
#include "compiler/Dialects/Codegen/CodegenOps.h"

namespace weir::codegen::spirv {

bool isFragment(Type type);

class Fragments : protected Scalars {
protected:
  /// Finds out whether `kernel` has fragments, and declares what they need.
  explicit Fragments(ModuleOp kernel);
  bool hasFragments() const { return factor != nullptr; }

  /// Where a shared array starts, in bytes.
  int64_t getSharedStart(StringRef array) const { return starts.at(array); }
  /// A pointer to element `index` of shared memory, as an array of `type`.
  Id viewShared(Id type, int64_t bytes, Id index);
  /// `index` of elements of `from` bytes, as one of elements of `to` bytes.
  Id rescale(Id index, int64_t from, int64_t to);

  Id getSumsType(Type type) { return getLayout(type, kSums).array; }
  /// An op that takes or gives fragments. Its address counts from the start of
  /// shared memory. Gives zero if the op is unknown, and for a store any id.
  Id translateFragments(Operation *op, ArrayRef<Id> operands);

private:
  /// As in `CooperativeMatrixUse`.
  enum Use : uint8_t { kLhs, kRhs, kSums };
  /// Types, and then constants: a piece's shape, and the pieces in a row of the
  /// fragment and in all of it.
  struct Layout {
    Id element, piece, array, rows, columns, across, count;
  };
  Layout getLayout(Type type, Use use);

  void forEach(Id count, function_ref<void(Id)> body);
  /// A fragment of `layout`, from a function of each piece's number.
  Id build(const Layout &layout, function_ref<Id(Id)> getPiece);
  /// A variable that holds `fragment`, since only those can be indexed.
  Id hold(const Layout &layout, Id fragment);
  Id locatePiece(const Layout &layout, Id variable, Id number);
  Id loadPiece(const Layout &layout, Id variable, Id number);
  Id locateInShared(const Layout &layout, Type type, Value address, Id index,
                    int64_t stride, bool isColumnMajor, Id number);
  Id multiply(MatrixMultiplyOp op, ArrayRef<Id> operands);

  /// The type of the kernel's operands, and the device's M, N and K for it.
  Type factor;
  std::array<Id, 3> shape{};
  llvm::StringMap<int64_t> starts;
  int64_t sharedBytes = 0;
  /// Variables, by their element's type and by the fragment that they hold.
  DenseMap<Id, Id> views, holders;
};

} // namespace weir::codegen::spirv
