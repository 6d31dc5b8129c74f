//===- MatrixUnit.h - A target's matrix instructions ----------------------===//
// Tensor cores and cooperative matrices multiply fragments: small matrices that
// the threads of a warp hold together. Fragments come from shared memory, which
// here is always an array of i32 words. A word holds one or more elements, the
// first in its lowest bits.

#pragma once

#include "compiler/Codegen/Gpu/GpuBuilder.h"

namespace weir::codegen::gpu {

/// The scalars of a vector, or a scalar itself.
inline Values splitLanes(GpuBuilder &b, Value value) {
  return llvm::map_to_vector<2>(llvm::seq(getLanes(value)), [&](int64_t lane) {
    return b.takeLanes(value, lane, 1);
  });
}

/// An address whose constant part is added last, so that it goes into the
/// instruction, and a thread's accesses share one register for the rest.
inline Value getSplitAddress(GpuBuilder &b, Buffer buffer,
                             const Index &offset) {
  buffer.pointer = b.getAddress(buffer, offset - offset.getConstant());
  return b.getAddress(buffer, offset.getConstant());
}

/// The shape of an operand's tile in shared memory. The tile keeps the order
/// that it has in global memory: its rows run along K if `isKMajor`.
struct TileLayout {
  int64_t getRows() const { return isKMajor ? sizeMn : sizeK; }
  int64_t getColumns() const { return isKMajor ? sizeK : sizeMn; }

  int64_t sizeMn, sizeK;
  bool isKMajor;
};

/// Multiplies factors of one type. Floats are summed in f32, integers in i32.
class MatrixUnit {
public:
  enum Side : uint8_t { Left, Right };
  /// One `multiply` is [m, k] x [k, n], and takes a warp of `threads`.
  struct Shape {
    int64_t m, n, k, threads;
  };

  MatrixUnit(GpuBuilder &b, Type factor, Shape shape)
      : b(b), factor(factor), shape(shape),
        perWord(4 / getFactorBytes(factor)) {}
  virtual ~MatrixUnit() = default;

  // A tile in shared memory.

  /// The tile's size with any padding, which is a multiple of four.
  virtual int64_t countWords(TileLayout layout) const = 0;
  /// Where the tile has word `word` of row `row`. An aligned group of four
  /// words stays together, and stays aligned.
  virtual Index locate(TileLayout layout, const Index &row,
                       const Index &word) = 0;

  // Filling a tile.

  /// The words that hold `elements`: scalars or vectors, in `factor`'s compute
  /// type. Floats are rounded.
  virtual Values pack(ValueRange elements);
  /// For 16-bit factors: the two words that hold the four elements of `word`,
  /// which are 8-bit integers or floats of `type`.
  virtual Values widen(Value word, Type type);

  /// The code that starts `shift` bits into `word`, and its f32 scale.
  struct Code {
    Value word;
    int64_t shift;
    Value scale;
  };
  /// The word that holds two elements of `op` as 16-bit factors. Null if the
  /// unit has no faster way than to decode each in f32, and `pack` them.
  virtual Value dequantize(DequantizeOp /*op*/, Code /*low*/, Code /*high*/) {
    return nullptr;
  }

  /// Whether the next three do anything. They are `cp.async`, with its
  /// commit_group and wait_group.
  virtual bool hasAsyncCopies() const { return false; }
  /// Copies 4, 8 or 16 `bytes`, of which those past the i32 `liveBytes` become
  /// zeros. If that is null, all are copied.
  virtual void copyAsync(Value /*target*/, Value /*source*/, int64_t /*bytes*/,
                         Value /*liveBytes*/) {}
  virtual void commitCopies() {}
  virtual void awaitCopies(int64_t /*groupsLeft*/) {}

  // Fragments. Only the unit knows what their values mean.

  /// The fragment at `mn` and `k` of the tile at word `start` of `shared`.
  virtual Values loadFragment(Side side, TileLayout layout,
                              const Buffer &shared, const Index &start,
                              const Index &mn, const Index &k) = 0;
  virtual Values getZeroSums() = 0;
  /// `sums + left * right`.
  virtual Values multiply(ValueRange left, ValueRange right,
                          ValueRange sums) = 0;
  /// Stores the bits of `sums` from word `start` of `shared`, in rows that are
  /// `stride` apart. Their factors came from tiles `left` and `right`.
  virtual void storeSums(ValueRange sums, const Buffer &shared,
                         const Index &start, int64_t stride, TileLayout left,
                         TileLayout right) = 0;

  GpuBuilder &b;
  /// f16, bf16, tf32 or i8.
  const Type factor;
  const Shape shape;
  /// The factors in a word.
  const int64_t perWord;
  /// For each side: whether its i8 factors are unsigned.
  std::array<bool, 2> hasUnsigned = {};
};

} // namespace weir::codegen::gpu
