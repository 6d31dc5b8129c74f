//===- KernelControl.cpp - Loops, branches and their costs in kernels -----===//

#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Common/KernelBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace weir::codegen {
namespace {

void addOnce(SmallVectorImpl<int64_t> &set, int64_t value) {
  if (!llvm::is_contained(set, value))
    set.push_back(value);
}

} // namespace

void KernelBuilder::emitInto(Block *block, function_ref<void()> emit) {
  InsertionGuard guard(*this);
  setInsertionPointToEnd(block);
  scopes.push_back(++lastScope);
  emit();
  scopes.pop_back();
}

Value KernelBuilder::getLength(const Span &span) {
  return span.lengths.size() == 1 ? constant(span.lengths.front())
                                  : span.length;
}

Value KernelBuilder::getLiveLength(const Span &span) {
  Expr length(*this, getLength(span));
  if (!span.end)
    return length.value();
  Expr left = Expr(*this, span.end) - Expr(*this, materialize(span.begin));
  return emit<arith::MinSIOp>(emit<arith::MaxSIOp>(left, 0), length).value();
}

Value KernelBuilder::loopToEnd(Value first, Value limit) {
  auto loop = scf::ForOp::create(*this, first, limit, constant(1));
  setInsertionPoint(loop.getBody()->getTerminator());
  return loop.getInductionVar();
}

void KernelBuilder::exitUnless(Value condition) {
  if (condition)
    setInsertionPoint(
        scf::IfOp::create(*this, condition, /*withElseRegion=*/true)
            .thenYield());
}

Values KernelBuilder::fold(const Span &span, ValueRange inits, Step step) {
  int64_t most = span.getMaxLength();
  if (most == 0)
    return inits;
  if (most == 1 && span.lengths.size() == 1 && !span.end)
    return step(span.begin, inits);
  auto loop = scf::ForOp::create(*this, constant(0), getLiveLength(span),
                                 constant(1), inits, [](auto &&...) {});
  trips[loop] = most;
  if (span.end)
    loop->setAttr(kTripsAttr, getI64IntegerAttr(most));
  emitInto(loop.getBody(), [&] {
    Index index = span.begin + pool.getVariable(most, loop.getInductionVar());
    scf::YieldOp::create(*this, step(index, loop.getRegionIterArgs()));
  });
  return loop.getResults();
}

Values KernelBuilder::foldPoints(const Box &box, ValueRange inits,
                                 function_ref<Values(Point, ValueRange)> step) {
  if (box.shape.empty())
    return step({}, inits);
  return foldPoints(box.dropBack(1), inits, [&](Point point, ValueRange outer) {
    point.emplace_back();
    return fold(cover(box.takeBack(1)), outer,
                [&](Index index, ValueRange values) {
                  point.back() = std::move(index);
                  return step(point, values);
                });
  });
}

void KernelBuilder::forEach(const Span &span, function_ref<void(Index)> body) {
  fold(span, {}, [&](Index index, ValueRange) {
    body(std::move(index));
    return Values();
  });
}

Span KernelBuilder::countPieces(const Span &span, int64_t size,
                                bool countPartial) {
  int64_t extra = countPartial ? size - 1 : 0;
  Span count(0, nullptr, {});
  for (int64_t length : span.lengths)
    addOnce(count.lengths, (length + extra) / size);
  if (count.lengths.size() > 1)
    count.length = arith::DivUIOp::create(
        *this, arith::AddIOp::create(*this, span.length, constant(extra)),
        constant(size));
  if (span.end)
    count.end = emit<arith::DivUIOp>(
                    Expr(*this, getLiveLength(span)) + (size - 1), size)
                    .value();
  return count;
}

void KernelBuilder::forEachChunk(const Span &span, int64_t width,
                                 function_ref<void(Index, int64_t)> body) {
  forEach(countPieces(span, width, false),
          [&](const Index &chunk) { body(span.begin + chunk * width, width); });
  for (int64_t length : span.lengths) {
    int64_t rest = length % width;
    if (rest == 0)
      continue;
    Value hasLength;
    if (span.lengths.size() > 1)
      hasLength = arith::CmpIOp::create(*this, arith::CmpIPredicate::eq,
                                        span.length, constant(length));
    Index first = span.begin + (length - rest);
    if (span.end)
      hasLength = both(
          hasLength,
          (Expr(*this, materialize(first)) < Expr(*this, span.end)).value());
    when(hasLength, [&] { body(first, rest); });
  }
}

Span KernelBuilder::cut(const Span &span, int64_t size, const Index &number) {
  Span piece(span.begin + number * size, nullptr, {});
  piece.end = span.end;
  for (int64_t length : span.lengths) {
    if (length >= size)
      addOnce(piece.lengths, size);
    if (length % size != 0)
      addOnce(piece.lengths, length % size);
  }
  if (piece.lengths.size() > 1)
    piece.length = arith::MinSIOp::create(
        *this, constant(size),
        arith::SubIOp::create(*this, getLength(span),
                              materialize(number * size)));
  return piece;
}

void KernelBuilder::forEachPiece(const Span &span, int64_t size,
                                 function_ref<void(Span)> body) {
  forEach(countPieces(span, size, true),
          [&](const Index &number) { body(cut(span, size, number)); });
}

Values KernelBuilder::repeatWhile(ValueRange inits,
                                  function_ref<Value(ValueRange)> test,
                                  function_ref<Values(ValueRange)> step) {
  auto empty = [](auto &&...) {};
  auto loop =
      scf::WhileOp::create(*this, inits.getTypes(), inits, empty, empty);
  emitInto(loop.getBeforeBody(), [&] {
    ValueRange values = loop.getBeforeArguments();
    scf::ConditionOp::create(*this, test(values), values);
  });
  emitInto(loop.getAfterBody(), [&] {
    scf::YieldOp::create(*this, step(loop.getAfterArguments()));
  });
  return loop.getResults();
}

void KernelBuilder::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  auto emitBody = [&] {
    body();
    return Values();
  };
  choose(condition, emitBody, [] { return Values(); });
}

Values KernelBuilder::choose(Value condition, function_ref<Values()> onTrue,
                             function_ref<Values()> onFalse) {
  // The branches come first, as they give the types of the results.
  std::array<Region, 2> branches;
  SmallVector<Type> types;
  for (auto [branch, emit] : llvm::zip(branches, std::array{onTrue, onFalse}))
    emitInto(&branch.emplaceBlock(), [&] {
      types = llvm::to_vector(
          scf::YieldOp::create(*this, emit())->getOperandTypes());
    });
  auto choice = scf::IfOp::create(*this, types, condition, false, false);
  choice.getThenRegion().takeBody(branches[0]);
  choice.getElseRegion().takeBody(branches[1]);
  return choice.getResults();
}

double KernelBuilder::estimate(function_ref<void()> emit) {
  Region trial;
  int64_t scratchBefore = scratchBytes;
  emitInto(&trial.emplaceBlock(), emit);
  scratchBytes = scratchBefore;

  auto getCycles = [&](Operation *op) -> double {
    Value sample = op->getNumResults() ? op->getResult(0) : op->getOperand(0);
    int64_t lanes = getLanes(sample);
    if (isa<LLVM::masked_gather, LLVM::masked_scatter>(op))
      return 2.0 * lanes;
    double weight = isa<arith::DivUIOp, arith::RemUIOp>(op) ? 4 : 1;
    if (lanes == 1)
      return weight * (isa<LLVM::LoadOp, LLVM::StoreOp>(op) ? 0.5 : 0.25);
    return weight * 0.5 * llvm::divideCeilSigned(4 * lanes, vectorBytes);
  };
  // Loop-invariant ops will be hoisted, so an op runs only as often as its
  // operands change.
  DenseMap<Value, double> changes;
  double cycles = 0;
  std::function<void(Block &, double)> visit = [&](Block &block, double runs) {
    for (Value argument : block.getArguments())
      changes[argument] = runs;
    for (Operation &op : block) {
      double count = op.getNumRegions() ? runs : 0;
      for (Value operand : op.getOperands())
        count = std::max(count, changes.lookup_or(operand, 1.0));
      for (Value result : op.getResults())
        changes[result] = count;
      if (op.getNumOperands() != 0)
        cycles += count * getCycles(&op);
      // Both sides of a branch count in full.
      for (Region &region : op.getRegions())
        visit(region.front(), isa<scf::ForOp>(op) ? runs * trips[&op] : runs);
    }
  };
  visit(trial.front(), 1);
  return cycles;
}

} // namespace weir::codegen
