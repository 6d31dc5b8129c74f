//===- IterationSpace.h - What a dispatch's kernel loops over -------------===//
// Facts that configuration, splitting and emission share. None is a choice.

#pragma once

#include "compiler/Codegen/Common/Access.h"
#include "compiler/Dialects/Codegen/CodegenOps.h"

namespace weir::codegen::gpu {

/// The most elements in a thread's vector.
inline constexpr int64_t kLanes = 4;
/// Global memory moves in sectors of 32 bytes, or this many words.
inline constexpr int64_t kSectorElements = 8;
inline constexpr int64_t kWarpThreads = 32;
/// The first compute capability with `cp.async`, and bf16 on tensor cores.
inline constexpr int kAmpere = 80;

/// The most lanes, up to `kLanes`, that divide `count`.
int64_t getDividingLanes(int64_t count);

/// The last dimension of `box` that has padding, merged with those after it.
/// A vector must not straddle two such runs. Without padding, it is all of it.
Box getRun(const Box &box);
/// `box`, with its runs counted in vectors of `lanes`.
Box inVectors(const Box &box, int64_t lanes);
/// Vectors of a length that divides this stay contiguous if `box` is numbered
/// by its live positions.
int64_t getGrain(const Box &box);

/// i32, unless an op in `dispatch` has an operand too large for such indices.
IntegerType getOffsetType(fusion::DispatchOp dispatch);

/// The dimension of `shape`, other than the last, along which the operand of
/// `op` is contiguous, if that is as large as `shape` and a sector long.
std::optional<int64_t> getContiguousDim(stablehlo::TransposeOp op,
                                        ArrayRef<int64_t> shape);

/// How many elements `op` folds into each result.
int64_t getReducedSize(stablehlo::ReduceOp op);
/// Those elements' dimensions, in ascending order.
Box getReducedBox(stablehlo::ReduceOp op);
/// The reductions of a `rows` dispatch that go over all of a row.
SmallVector<stablehlo::ReduceOp> getPasses(fusion::DispatchOp dispatch);
/// Whether no row of a `rows` dispatch has padding, in any pass.
bool hasWholeRows(fusion::DispatchOp dispatch);
/// What the lanes along the reduction must divide, for all passes of
/// `dispatch`.
int64_t getReducedRun(fusion::DispatchOp dispatch);
/// Whether `op` reduces the contiguous dimension.
bool reducesLastDim(stablehlo::ReduceOp op);

/// A part of a contraction's operand: its lengths along K, and along M or N.
struct Patch {
  int64_t k = 1, mn = 1;
};

/// How an operand that comes from a `weir.dequantize` lies in its words.
struct Packing {
  /// Nothing for another operand, or if views cut its words apart.
  static std::optional<Packing> find(const Contraction &gemm,
                                     const Contraction::Operand &operand);

  DequantizeOp op;
  /// A word's codes, and powers of two whose elements share a scale.
  Patch word, block;
  /// Whether the zeros are known to be whole numbers of at most 16 bits.
  bool hasWholeZeros = false;
};

/// Whether `operand`, or its words, are contiguous along K, and not along M or
/// N.
bool isKMajor(const Contraction::Operand &operand);
/// The element type that `operand` had before any widening to f32 or i32.
Type getUnwidenedType(Value operand);
/// The type in which matrix instructions can multiply the operands: f16, bf16,
/// i8 for bytes of either sign, or tf32. Null if there is none, or if NVIDIA's
/// GPUs of `computeCapability` lack it.
Type getFactorType(const Contraction &gemm, int computeCapability = kAmpere);
/// The same for cooperative matrices, which lack tf32 and unsigned bytes.
Type getCooperativeFactorType(const Contraction &gemm);
/// The threads that share a `warp_tile`, or zero if `config` has none.
int64_t getWarpThreads(GpuConfigAttr config);
inline int64_t getFactorBytes(Type factor) {
  return factor.isTF32() ? 4 : getElementBytes(factor);
}
/// Whether a packed GEMV may round its activations, and use `dp4a`.
bool fitsIntegerDot(Packing packing, int computeCapability);
/// The length of each of `splits` ranges that cover `sizeK`.
int64_t getSplitKRange(int64_t sizeK, int64_t splits);

/// How much of the values' `width` a workgroup of attention takes, given the
/// tiles of its configuration. Each such tile computes the scores again.
int64_t getValueTile(ArrayRef<int64_t> tile, ArrayRef<int64_t> threadTile,
                     bool hasStages, int64_t width);

/// A sort, top-k, `sort_runs` or `merge_runs`, as independent lines.
struct SortSpace {
  explicit SortSpace(Operation *op);

  ValueRange inputs;
  /// Null for a top-k.
  Region *comparator = nullptr;
  /// The numbers of the inputs that are compared.
  SmallVector<unsigned> keys;
  /// A record, which moves as a whole, has the keys and then a payload, if
  /// there is just a narrow one. Other payloads are found by the record's
  /// position.
  SmallVector<unsigned> held;
  bool holdsPosition;
  int64_t dim, lines, length;
  /// The lines that are needed, and how much of each is sorted.
  Box liveLines;
  Size liveLength;
  /// As in `sort_runs` and `merge_runs`. A sort or a top-k has one run.
  int64_t run, kept, ways = 1;
};

/// How many of `length` elements are left, if each `run` is cut to `kept`.
Size countKept(Size length, int64_t run, int64_t kept);

/// The updates of a scatter, `sorted_scatter` or `combine_updates`, as a
/// matrix. The indices give each row a destination, and two rows have the same
/// destination or do not overlap. Columns are independent.
struct ScatterSpace {
  explicit ScatterSpace(Operation *op);

  /// Whether updates may be combined with each other before they are applied.
  bool isAssociative() const;
  bool overwrites() const;
  bool mayCollide() const;
  /// Whether an atomic instruction can apply the updates, exactly in any order.
  bool hasAtomic(int computeCapability) const;
  /// How many neighbouring updates a thread may take for that.
  int64_t getAtomicLanes() const;

  /// Null for `combine_updates`.
  stablehlo::ScatterOp scatter;
  ValueRange updates;
  Region *combiner;
  Shape rowDims = {0}, columnDims = {1}, rowShape, columnShape;
  int64_t rows, columns;
  Box liveRows, liveColumns;
};

} // namespace weir::codegen::gpu
