//===- AtomicScatter.cpp - Scatters that are exact in any order -----------===//
// Integer sums, extremes and bit operations do not depend on the order of their
// updates, so atomics repeat bit for bit. With a `chunk`, each workgroup first
// gathers that many updates in a copy of the result in shared memory.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Kernels.h"

namespace weir::codegen::gpu {

using namespace stablehlo;

static LLVM::AtomicBinOp getAtomic(Operation *combiner) {
  using enum LLVM::AtomicBinOp;
  bool isUnsigned = elementTypeOf(combiner->getResult(0)).isUnsignedInteger();
  if (isa<MaxOp>(combiner))
    return isUnsigned ? umax : max;
  if (isa<MinOp>(combiner))
    return isUnsigned ? umin : min;
  return isa<AddOp>(combiner)   ? add
         : isa<AndOp>(combiner) ? _and
         : isa<OrOp>(combiner)  ? _or
                                : _xor;
}

void emitAtomicScatter(GpuBuilder &b, Evaluator &evaluator) {
  auto op = cast<ScatterOp>(evaluator.getDispatch().getDominantOp());
  Operation *combiner = getCombiner(op->getRegion(0));
  LLVM::AtomicBinOp atomic = getAtomic(combiner);
  Indexing indexing(op);
  ArrayRef<int64_t> shape = shapeOf(indexing.operand);
  Buffer result = evaluator.locateResult(0, Point(shape.size())).first;
  int64_t lanes = b.config.getThreadTile()[0], threads = b.config.getThreads();
  Box updates = getOperandBox(op, 2), vectors = inVectors(updates, lanes);

  auto applyVector = [&](const Buffer &target, const Index &vector) {
    Point packed = delinearize(vector * lanes + b.lane(lanes), updates.shape);
    auto [start, fits] = evaluator.getWindowStart(indexing, shape, packed);
    Value offsets = b.materialize(
        linearize(getWindowPoint(indexing, packed, start), shape));
    Value elements = evaluator.get(indexing.packed, packed);
    for (int64_t lane : llvm::seq(lanes)) {
      auto take = [&](Value value) {
        return value ? b.takeLanes(b.splat(value, lanes), lane, 1) : value;
      };
      b.when(take(fits), [&] {
        Index offset = b.toIndex({b, take(offsets)}, target.size);
        b.applyAtomically(atomic, target, offset, take(elements));
      });
    }
  };
  int64_t chunk = b.config.getChunk() / lanes;
  if (chunk == 0)
    return b.forEachThread(
        vectors, [&](const Index &vector) { applyVector(result, vector); });

  Index thread = b.getThread();
  Index first =
      b.getWorkgroup({llvm::divideCeilSigned(vectors.getCapacity(), chunk),
                      divideCeil(vectors.getCount(), chunk)})[0] *
      chunk;
  Buffer copy = b.allocateShared(result.type, result.size);
  auto forEachElement = [&](function_ref<void(Index)> body) {
    b.forEach(llvm::divideCeilSigned(copy.size, threads), [&](const Index &i) {
      b.whenInside(i * threads + thread, copy.size, body);
    });
  };
  Expr identity(b, emitConstant(b, getIdentity(combiner)));
  forEachElement([&](const Index &at) { b.store(copy, at, identity.value()); });
  b.barrier();
  b.forEach(chunk / threads, [&](const Index &i) {
    b.whenLive(first + i * threads + thread, vectors,
               [&](const Index &vector) { applyVector(copy, vector); });
  });
  b.barrier();
  forEachElement([&](const Index &at) {
    Expr gathered(b, b.load(copy, at));
    b.when((gathered != identity).value(),
           [&] { b.applyAtomically(atomic, result, at, gathered.value()); });
  });
}

} // namespace weir::codegen::gpu
