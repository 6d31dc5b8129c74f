//===- SortKernels.cpp - Sort and top-k -----------------------------------===//

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/Kernels.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace weir::codegen::cpu {
namespace {

/// Visits this workgroup's lines of `shape` along `dim`. The body gets a
/// function from a position on the line to a point.
void forEachLine(KernelContext &context, ArrayRef<int64_t> shape, int64_t dim,
                 function_ref<void(function_ref<Point(Index)>)> body) {
  Box lines(shape, getOperandExtents(context.dispatch.getDominantOp(), 0));
  lines.extents[dim] = lines.shape[dim] = 1;
  Span ownLines = context.distribute(context.b.countLive(lines))[0];
  context.b.forEach(ownLines, [&](const Index &line) {
    body([&](Index position) {
      Point point = delinearize(context.b.locate(lines, line), lines.shape);
      point[dim] = std::move(position);
      return point;
    });
  });
}

/// Merges each pair of sorted runs of `width` elements, from offset `from` of
/// `buffers` to offset `to`. No branch depends on the data.
void mergeRuns(Evaluator &evaluator, stablehlo::SortOp op,
               ArrayRef<Buffer> buffers, const Span &line, Value width,
               const Index &from, const Index &to) {
  KernelBuilder &b = evaluator.getBuilder();
  Values zeros(4, b.constant(0));
  int64_t size = line.getMaxLength();
  Expr length(b, b.getLiveLength(line));
  b.fold(line, zeros, [&](const Index &position, ValueRange state) {
    Expr at(b, b.materialize(position));
    auto endOfRun = [&](const Expr &start) {
      return emit<arith::MinSIOp>(start + Expr(b, width), length);
    };
    Expr isNewPair = at == Expr(b, state[3]);
    Expr left = select(isNewPair, at, {b, state[0]});
    Expr right = select(isNewPair, endOfRun(at), {b, state[1]});
    Expr leftEnd = select(isNewPair, right, {b, state[2]});
    Expr rightEnd = select(isNewPair, endOfRun(right), {b, state[3]});

    Values stored, arguments;
    for (auto [buffer, input] : llvm::zip_equal(buffers, op.getInputs()))
      for (Value head : {right.value(), left.value()}) {
        stored.push_back(b.load(buffer, from + b.clamp(head, true, size)));
        arguments.push_back(
            emitDecode(b, stored.back(), typeOf(input).getElementType()));
      }
    // On a tie the left element goes first, which makes the sort stable.
    Expr hasRight = right < rightEnd, isLeftDone = left >= leftEnd;
    Expr isRightLess(b, evaluator.apply(op.getComparator(), arguments)[0]);
    Expr takeRight = hasRight & (isLeftDone | isRightLess);
    for (auto [i, buffer] : llvm::enumerate(buffers))
      b.store(buffer, to + position,
              select(takeRight, {b, stored[2 * i]}, {b, stored[2 * i + 1]})
                  .value());
    return Values{select(takeRight, left, left + 1).value(),
                  select(takeRight, right + 1, right).value(), leftEnd.value(),
                  rightEnd.value()};
  });
}

} // namespace

void emitSort(KernelContext &context) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  auto op = cast<stablehlo::SortOp>(context.dispatch.getDominantOp());
  ArrayRef<int64_t> shape = shapeOf(op.getOperand(0));
  int64_t dim = op.getDimension(), size = shape[dim];
  int64_t passes = llvm::Log2_64_Ceil(size),
          lanes = context.config.getTile()[0];
  // The passes go back and forth between the halves of each buffer.
  auto buffers = llvm::map_to_vector(op.getInputs(), [&](Value input) {
    return b.allocate(getStorageType(typeOf(input).getElementType()), 2 * size);
  });
  Span line = b.getSpan(size, getOperandExtents(op, 0)[dim]),
       livePasses(passes);
  Index sorted = passes % 2 * size;
  if (line.end) {
    Expr last = emit<arith::MaxSIOp>(Expr(b, line.end) - 1, 0);
    Expr count = 64 - emit<math::CountLeadingZerosOp>(last);
    livePasses.end = count.value();
    sorted = b.getPool().getVariable(2, (count & 1).value()) * size;
  }

  forEachLine(context, shape, dim, [&](auto getPoint) {
    b.forEachChunk(line, lanes, [&](const Index &first, int64_t count) {
      Index at = first + b.lane(count);
      for (auto [buffer, input] : llvm::zip_equal(buffers, op.getInputs()))
        b.store(buffer, at,
                emitEncode(b, evaluator.get(input, getPoint(at)),
                           typeOf(input).getElementType()));
    });
    b.forEach(livePasses, [&](const Index &pass) {
      Value run = arith::ShLIOp::create(b, b.constant(1), b.materialize(pass));
      Index from = pass % 2 * size;
      mergeRuns(evaluator, op, buffers, line, run, from, size - from);
    });
    b.forEachChunk(line, lanes, [&](const Index &first, int64_t count) {
      Index at = first + b.lane(count);
      for (auto [index, output] : llvm::enumerate(evaluator.getOutputs())) {
        const Buffer &buffer =
            buffers[cast<OpResult>(output).getResultNumber()];
        evaluator.storeResult(index, getPoint(at),
                              emitDecode(b, b.load(buffer, sorted + at),
                                         typeOf(output).getElementType()));
      }
    });
  });
}

/// An insertion sort into the `k` greatest so far, which few elements enter.
void emitTopK(KernelContext &context) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  auto op = cast<chlo::TopKOp>(context.dispatch.getDominantOp());
  Value input = op.getOperand();
  ArrayRef<int64_t> shape = shapeOf(input);
  int64_t k = op.getK();
  Size live = getOperandExtents(op, 0).back();
  Buffer keys = b.allocate(b.getI64Type(), k);
  Buffer positions = b.allocate(b.getI64Type(), k);

  auto insert = [&](const Expr &key, const Expr &position) {
    auto slotAt = [&](Value slot) { return b.getPool().getVariable(k, slot); };
    auto decrement = [&](Value slot) { return (Expr(b, slot) + -1).value(); };
    auto above = [&](Value slot) { return b.clamp(decrement(slot), false, k); };
    auto beatsAbove = [&](ValueRange slot) {
      Expr hasAbove = Expr(b, slot[0]) > 0;
      return (hasAbove & (Expr(b, b.load(keys, above(slot[0]))) < key)).value();
    };
    auto moveUp = [&](ValueRange slot) {
      for (const Buffer &buffer : {keys, positions})
        b.store(buffer, slotAt(slot[0]), b.load(buffer, above(slot[0])));
      return Values{decrement(slot[0])};
    };
    Value last = emit<arith::MinSIOp>(position, k - 1).value();
    Value slot = b.repeatWhile(last, beatsAbove, moveUp)[0];
    b.store(keys, slotAt(slot), key.value());
    b.store(positions, slotAt(slot), position.value());
  };
  forEachLine(context, shape, std::ssize(shape) - 1, [&](auto getPoint) {
    b.forEach(b.getSpan(shape.back(), live), [&](const Index &at) {
      Expr position(b, b.materialize(at));
      // Keys are integers in the total order of the elements' type.
      Expr narrow(b, emitOrderKey(b, evaluator.get(input, getPoint(at)),
                                  typeOf(input).getElementType()));
      Expr key = narrow.to<arith::ExtSIOp>(b.getI64Type());
      Expr hasRoom = position < k;
      Expr belongs = hasRoom | (key > Expr(b, b.load(keys, k - 1)));
      b.when(belongs.value(), [&] { insert(key, position); });
    });
    b.forEach(b.getSpan(k, live), [&](const Index &rank) {
      Value position = b.load(positions, rank);
      Index at = b.getPool().getVariable(shape.back(), position);
      for (auto [index, output] : llvm::enumerate(evaluator.getOutputs()))
        evaluator.storeResult(
            index, getPoint(rank),
            output == op.getValues()
                ? evaluator.get(input, getPoint(at))
                : arith::TruncIOp::create(b, b.getI32Type(), position));
    });
  });
}

} // namespace weir::codegen::cpu
