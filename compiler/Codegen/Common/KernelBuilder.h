//===- KernelBuilder.h - Loops, indices and memory for kernels ------------===//
// Kernels are written with symbolic indices. An index that depends on the lane
// number stands for a vector, and the builder picks the cheapest access for it:
// contiguous, strided, or a gather.

#pragma once

#include "compiler/Analysis/Box.h"
#include "compiler/Analysis/Index.h"
#include "mlir/IR/Builders.h"

namespace weir::codegen {

inline constexpr int64_t kCacheLineBytes = 64;

/// On a loop whose bounds do not show it: how often its body can run.
inline constexpr StringLiteral kTripsAttr = "weir.trips";

using Values = SmallVector<Value, 2>;

/// Elements of one scalar type in memory.
struct Buffer {
  Value pointer;
  Type type;
  int64_t size;
  /// Whether nothing writes the buffer while the kernel runs.
  bool isConstant = false;
};

/// A range of a dimension. Its length is one of a few that are known at compile
/// time, such as that of a whole tile and that of the last, partial one.
struct Span {
  Span(int64_t length) : lengths({length}) {}
  Span(Index begin, Value length, ArrayRef<int64_t> lengths)
      : begin(std::move(begin)), length(length), lengths(lengths) {}

  int64_t getMaxLength() const { return *llvm::max_element(lengths); }

  Index begin;
  /// The length at run time. Null if `lengths` has only one entry.
  Value length;
  SmallVector<int64_t, 3> lengths;
  /// If set, the index at which padding starts. A loop stops there, but the
  /// last vector or tile is whole.
  Value end;
};

class KernelBuilder : public ImplicitLocOpBuilder {
public:
  /// `vectorBytes` is the size of the target's vector registers.
  KernelBuilder(Location loc, Block *block, Value scratch, int64_t vectorBytes);
  virtual ~KernelBuilder() = default;

  /// A GPU converts to bf16 in hardware, and has an approximate `math.exp2`.
  virtual bool isGpu() const { return false; }

  // Indices and values.

  IndexPool &getPool() { return pool; }
  Index lane(int64_t lanes) { return pool.getLane(lanes); }
  /// How many elements of `type` fill a register.
  int64_t getWidth(Type type) const;

  /// The integer type of constants, of loops and of indices that have no lanes.
  Type getOffsetType() const { return offsetType; }
  Value constant(int64_t value);
  Value zero(Type type);
  /// An integer, or a vector of integers if `index` has lanes.
  Value materialize(const Index &index);
  /// The integers `value`, clamped to [0, size).
  Index clamp(Value value, bool isUnsigned, int64_t size);
  /// Under a pad or a concatenation a point may lie outside `shape`, and the
  /// strides of views multiply the excess. Clamps each index that could
  /// otherwise overflow. A point that is inside stays the same.
  Point limitOvershoot(Point point, ArrayRef<int64_t> shape);
  /// Whether `index` is in [0, size), for each lane. Null if it always is.
  Value isInside(const Index &index, int64_t size);
  /// The conjunction of two conditions, either of which may be null for true.
  Value both(Value left, Value right);

  /// `value` as a vector of `lanes`, if it is a scalar and there are several.
  Value splat(Value value, int64_t lanes);
  /// Splats those of `values` that are scalars, if any is a vector.
  Values splatAlike(ValueRange values);
  /// `count` lanes of `value`, every `stride` from `first`; a scalar if one.
  Value takeLanes(Value value, int64_t first, int64_t count,
                  int64_t stride = 1);
  /// `value` made `lanes` long with copies of the scalar `filler`.
  Value widen(Value value, int64_t lanes, Value filler);

  // Extents (KernelSizes.cpp).

  /// Sizes are computed from `table`, at the present insertion point.
  void setSizeTable(const Buffer &table);
  /// The integer `size`, by default of the offset type.
  Value getSize(Size size, Type type = {});
  /// `isInside`, for a size that may vary.
  Value isLive(const Index &index, Size extent);
  /// The indices below `capacity`, of which those from `end` on are padding.
  Span getSpan(int64_t capacity, Size end);
  /// Numbers just the live positions of `box`. `locate` gives the position for
  /// a number, and for any number past them, a position in the padding.
  Span countLive(const Box &box) {
    return getSpan(box.getCapacity(), box.getCount());
  }
  Index locate(Box box, const Index &number);
  /// The positions of `box` up to its last live one, so with no need to locate.
  Span cover(const Box &box) {
    return getSpan(box.getCapacity(), box.getEnd());
  }
  /// How many indices of `span` are before its end.
  Value getLiveLength(const Span &span);

  // Memory.

  /// Scratch memory that is private to the workgroup.
  Buffer allocate(Type type, int64_t size);
  int64_t getScratchBytes() const { return scratchBytes; }
  /// A guarded (masked) load may be given any offset. Lanes that are out of
  /// bounds then have unspecified values.
  virtual Value load(const Buffer &buffer, const Index &offset,
                     bool guarded = false);
  virtual void store(const Buffer &buffer, const Index &offset, Value value);
  /// Asks for a cache line that will be needed later. Any offset will do.
  void prefetch(const Buffer &buffer, const Index &offset,
                bool forWriting = false);

  // Control flow.

  using Step = function_ref<Values(Index, ValueRange)>;
  /// A `for` loop over `span`. `step` takes and gives the loop-carried values.
  Values fold(const Span &span, ValueRange inits, Step step);
  /// A nest of such loops, over every live point of `box`.
  Values foldPoints(const Box &box, ValueRange inits,
                    function_ref<Values(Point, ValueRange)> step);
  Values foldPoints(ArrayRef<int64_t> shape, ValueRange inits,
                    function_ref<Values(Point, ValueRange)> step) {
    return foldPoints(Box(shape), inits, step);
  }
  /// These two start a loop from `first` to `limit`, or an `if`, which holds
  /// all the rest of the kernel.
  Value loopToEnd(Value first, Value limit);
  void exitUnless(Value condition);
  void forEach(const Span &span, function_ref<void(Index)> body);
  /// Covers `span` with chunks of `width` and then a shorter one. The body gets
  /// a chunk's first index and its length.
  void forEachChunk(const Span &span, int64_t width,
                    function_ref<void(Index, int64_t)> body);
  /// Tile `number` of `span`, for tiles of length `size`.
  Span cut(const Span &span, int64_t size, const Index &number);
  void forEachPiece(const Span &span, int64_t size,
                    function_ref<void(Span)> body);
  /// A `while` loop. `test` and `step` take the loop-carried values.
  Values repeatWhile(ValueRange inits, function_ref<Value(ValueRange)> test,
                     function_ref<Values(ValueRange)> step);

  /// An `if`, and an `if` with an `else`. A null condition is true.
  void when(Value condition, function_ref<void()> body);
  Values choose(Value condition, function_ref<Values()> onTrue,
                function_ref<Values()> onFalse);

  /// Each region being emitted is a scope, whose values dominate the insertion
  /// point for as long as the scope is open.
  unsigned getScope() const { return scopes.back(); }
  bool isOpen(unsigned scope) const {
    return llvm::is_contained(scopes, scope);
  }

  // Choosing between ways to emit the same thing.

  /// Runs `emit`, estimates the cycles that its code takes, and discards the
  /// code.
  double estimate(function_ref<void()> emit);

  template <typename Options, typename Emit>
  auto findCheapest(const Options &options, Emit emit) {
    if (std::size(options) == 1)
      return *std::begin(options);
    auto costs = llvm::map_to_vector(options, [&](const auto &option) {
      return estimate([&] { emit(option); });
    });
    return std::begin(options)[llvm::min_element(costs) - costs.begin()];
  }

protected:
  Type offsetType;

private:
  Value getAddress(const Buffer &buffer, Value offset);
  Value getAddresses(const Buffer &buffer, const Index &offset, bool guarded);
  Value loadRun(const Buffer &buffer, const Index &first, int64_t count,
                bool guarded);
  Value getLength(const Span &span);
  Span countPieces(const Span &span, int64_t size, bool countPartial);
  void emitInto(Block *block, function_ref<void()> emit);

  IndexPool pool;
  Value scratch;
  int64_t scratchBytes = 0;
  int64_t vectorBytes;
  SmallVector<unsigned> scopes = {0};
  unsigned lastScope = 0;
  /// How often the body of each loop runs, at most.
  DenseMap<Operation *, int64_t> trips;

  Buffer sizeTable{};
  /// Sizes are computed once, before this op.
  Operation *sizesEnd = nullptr;
  DenseMap<std::pair<Attribute, Type>, Value> sizes;
  struct Located {
    Box box;
    Index number, position;
    unsigned scope;
  };
  SmallVector<Located, 0> located;
};

/// The number of lanes of a vector, or 1 for a scalar.
int64_t getLanes(Value value);

} // namespace weir::codegen
