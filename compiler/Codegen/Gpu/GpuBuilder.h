//===- GpuBuilder.h - Threads, shared memory and barriers for kernels -----===//

#pragma once

#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Common/KernelBuilder.h"
#include "compiler/Codegen/Gpu/IterationSpace.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace weir::codegen::gpu {

/// The widest access to memory.
inline constexpr int64_t kAccessBytes = 16;
inline constexpr unsigned kGlobalSpace = 1, kSharedSpace = 3;

/// Writes the code of one thread. Indices are i32 unless a tensor is too large.
class GpuBuilder : public KernelBuilder {
public:
  /// The alignment of a binding is its argument's `llvm.align`.
  GpuBuilder(LLVM::LLVMFuncOp function, Type offsetType, GpuConfigAttr config);

  const GpuConfigAttr config;
  bool isGpu() const override { return true; }
  /// Whether to load each vector of a binding just once, and keep it. The
  /// kernel must then load nothing that it has stored.
  bool reusesLoads = false;

  // The launch. A kernel sets its grid with `getWorkgroup` or `forEachThread`.

  /// This thread's number in its workgroup.
  Index getThread();
  /// Launches a workgroup for each point of `box`, and gives this one's. Those
  /// past the live ones end at once.
  Point getWorkgroup(const Box &box);
  /// Launches a thread to run `body` for each live position of `box`.
  void forEachThread(const Box &box, function_ref<void(Index)> body);
  int64_t getWorkgroupCount() const { return workgroups; }

  // Indices.

  /// `index` if it is in [0, size), and otherwise some index in that range.
  Index limit(const Index &index, int64_t size);
  /// Runs `body` if `index`, which has no lanes, is in [0, size).
  void whenInside(const Index &index, int64_t size,
                  function_ref<void(Index)> body);
  /// The same for a live number of `box`. The body gets its position.
  void whenLive(const Index &number, const Box &box,
                function_ref<void(Index)> body);
  /// Between an index and its value, which must be in [0, size).
  Expr toExpr(const Index &index) { return {*this, materialize(index)}; }
  Index toIndex(const Expr &value, int64_t size) {
    return getPool().getVariable(size, value.value());
  }
  /// A vector of these scalars, or the only one.
  Value join(ValueRange scalars);

  /// `repeatWhile`, for a loop that runs no more than `most` times.
  Values repeatAtMost(int64_t most, ValueRange inits,
                      function_ref<Value(ValueRange)> test,
                      function_ref<Values(ValueRange)> step);

  // Memory.

  /// Shared memory, aligned to `kAccessBytes`.
  Buffer allocateShared(Type type, int64_t size);
  /// Waits for the workgroup, and for its stores to shared memory.
  void barrier();

  /// The greatest power of two, up to `kAccessBytes`, known to divide the
  /// address of the element at `offset`.
  int64_t getAlignment(const Buffer &buffer, const Index &offset);
  Value getAddress(const Buffer &buffer, const Index &offset);
  Value load(const Buffer &buffer, const Index &offset,
             bool guarded = false) override;
  void store(const Buffer &buffer, const Index &offset, Value value) override;
  /// Updates one integer. This orders no other access.
  void applyAtomically(LLVM::AtomicBinOp kind, const Buffer &buffer,
                       const Index &offset, Value value);

  /// Shared memory holds a compute type as its `getWordType`, of 32 bits or
  /// more, since not every GPU can share narrower integers.
  static Type getWordType(Type type);
  Value loadWord(const Buffer &buffer, const Index &offset, Type type);
  void storeWord(const Buffer &buffer, const Index &offset, Value value);

  // Subgroups, which NVIDIA calls warps.

  Expr getSubgroupSize();
  /// The `value` of the thread whose number differs from this one's by the bits
  /// of `mask`, which is less than the size of a subgroup.
  Value shuffle(Value value, const Expr &mask);

private:
  Value getAddress(const Buffer &buffer, Value offset);

  LLVM::LLVMFuncOp function;
  int64_t workgroups = 1, sharedArrays = 0;
  struct Loaded {
    Index offset;
    unsigned scope;
    Value value;
  };
  DenseMap<Value, SmallVector<Loaded, 0>> loaded;
};

inline Exprs wrap(GpuBuilder &b, ValueRange values) {
  return llvm::map_to_vector(values, [&](Value x) { return Expr(b, x); });
}

inline Values unwrap(const Exprs &exprs) {
  return llvm::map_to_vector<2>(exprs, [](const Expr &x) { return x.value(); });
}

} // namespace weir::codegen::gpu
