//===- ScanKernel.cpp - A group of threads for each block of a scan -------===//
// The group goes through its block a vector for each thread at a time, and
// carries the total along. It starts from the totals of the earlier blocks.

#include "compiler/Codegen/Gpu/Kernels.h"
#include "compiler/Codegen/Gpu/ReductionGroup.h"

namespace weir::codegen::gpu {
namespace {

class ScanEmitter {
public:
  ScanEmitter(GpuBuilder &b, Evaluator &evaluator)
      : b(b), evaluator(evaluator),
        op(cast<ScanOp>(evaluator.getDispatch().getDominantOp())),
        lanes(b.config.getThreadTile()[1]), size(b.config.getTile()[1] / lanes),
        group(b, getBox(op).dropBack(1), /*isContiguous=*/true),
        outer(delinearize(group.getNumber(), shapeOf(op).drop_back())),
        init(evaluator.get(op.getInit(), {})) {}

  void emit();

private:
  Value combine(Value left, Value right) {
    return evaluator.combine(op.getBody(), left, right).front();
  }
  Value combineIf(const Expr &condition, Value left, Value right) {
    return evaluator.select(condition.value(), combine(left, right), left);
  }
  Value getCarry();
  Values scanThreads(Value value);
  Value scanChunk(const Index &chunk, Value carry);

  GpuBuilder &b;
  Evaluator &evaluator;
  ScanOp op;
  int64_t lanes, size;
  ReductionGroup group;
  Point outer;
  Value init;
};

Value ScanEmitter::getCarry() {
  Value totals = op.getTotals();
  if (!totals)
    return init;
  auto addBlock = [&](const Index &block, ValueRange sofar) {
    Point point = outer;
    point.back() = block;
    Expr lead = b.toExpr(outer.back() - block);
    Value total = evaluator.get(totals, point);
    return Values{
        combineIf(op.getReverse() ? lead < 0 : lead > 0, sofar[0], total)};
  };
  return group
      .combine(group.fold(Box(shapeOf(totals).back()), init, addBlock),
               [&](ValueRange left, ValueRange right) {
                 return Values{combine(left[0], right[0])};
               })
      .front();
}

/// Combines the values of the group's earlier threads, and those of all.
Values ScanEmitter::scanThreads(Value value) {
  Expr width = atMost(b.getSubgroupSize(), size);
  Expr rank = b.toExpr(group.getRank()).resize(32);
  // Steps with the two results and a counter, until that reaches `end`.
  auto loop = [&](int64_t most, ValueRange inits, const Expr &end,
                  function_ref<Values(ValueRange)> step) {
    auto goesOn = [&](ValueRange state) {
      return (Expr(b, state[2]) < end).value();
    };
    Values state = b.repeatAtMost(most, inits, goesOn, step);
    state.pop_back();
    return state;
  };
  // In a butterfly, each step brings the total of the other half.
  Values inSubgroup =
      loop(llvm::Log2_64(size), {init, value, width.like(1).value()}, width,
           [&](ValueRange state) {
             Expr mask(b, state[2]);
             Value other = b.shuffle(state[1], mask);
             return Values{combineIf((rank & mask) != 0, state[0], other),
                           combine(state[1], other), (mask << 1).value()};
           });

  auto addSubgroups = [&] {
    Buffer slots = b.allocateShared(GpuBuilder::getWordType(value.getType()),
                                    b.config.getThreads());
    Index thread = b.getThread();
    b.when(((rank & (width - 1)) == 0).value(),
           [&] { b.storeWord(slots, thread, inSubgroup[1]); });
    b.barrier();
    Index leader = thread / size * size;
    Values inGroup =
        loop(size, {inSubgroup[0], init, width.like(0).value()},
             width.like(size), [&](ValueRange state) {
               Expr first(b, state[2]), next = first + width;
               Value other = b.loadWord(slots, leader + b.toIndex(first, size),
                                        value.getType());
               return Values{combineIf(next <= rank, state[0], other),
                             combine(state[1], other), next.value()};
             });
    b.barrier();
    return inGroup;
  };
  return b.choose((width < size).value(), addSubgroups,
                  [&] { return inSubgroup; });
}

/// Gives the next carry. Threads past the block's end repeat its last vector,
/// which changes nothing that is stored.
Value ScanEmitter::scanChunk(const Index &chunk, Value carry) {
  int64_t vectors = shapeOf(op).back() / lanes;
  Index at = chunk * size + group.getRank(), vector = b.limit(at, vectors);
  Point point = outer;
  point.push_back((op.getReverse() ? vectors - 1 - vector : vector) * lanes +
                  b.lane(lanes));
  Value elements = evaluator.getEach(op.getInput(), point, lanes).front();
  Values running(lanes);
  Value sofar;
  for (int64_t i : llvm::seq(lanes)) {
    int64_t lane = op.getReverse() ? lanes - 1 - i : i;
    Value element = b.takeLanes(elements, lane, 1);
    running[lane] = sofar = sofar ? combine(sofar, element) : element;
  }
  Values totals = scanThreads(sofar);
  Value before = b.splat(combine(carry, totals[0]), lanes);
  Value results = combine(before, b.join(running));
  evaluator.define(op, [=](ArrayRef<Index>) { return results; });
  group.whenActive(b.isInside(at, vectors),
                   [&] { evaluator.storeResults(point, shapeOf(op)); });
  return combine(carry, totals[1]);
}

void ScanEmitter::emit() {
  b.fold(llvm::divideCeilSigned(shapeOf(op).back(), size * lanes), getCarry(),
         [&](const Index &chunk, ValueRange carry) {
           return Values{scanChunk(chunk, carry[0])};
         });
}

} // namespace

void emitScan(GpuBuilder &b, Evaluator &evaluator) {
  ScanEmitter(b, evaluator).emit();
}

} // namespace weir::codegen::gpu
