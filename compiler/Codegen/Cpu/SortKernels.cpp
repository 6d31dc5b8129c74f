//===- SortKernels.cpp - Sorting, and finding the greatest few ------------===//

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/Kernels.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace weir::codegen::cpu {
namespace {

using arith::CmpIPredicate;

Value compare(KernelBuilder &b, CmpIPredicate predicate, Value left,
              Value right) {
  return arith::CmpIOp::create(b, predicate, left, right);
}
Value select(KernelBuilder &b, Value condition, Value onTrue, Value onFalse) {
  return arith::SelectOp::create(b, condition, onTrue, onFalse);
}
Value add(KernelBuilder &b, Value left, Value right) {
  return arith::AddIOp::create(b, left, right);
}

/// Visits each line of `shape` along `dim`. The body gets a way to make the
/// point at a position on the line.
void forEachLine(KernelBuilder &b, Grid &grid, ArrayRef<int64_t> shape,
                 int64_t dim, double cyclesEach,
                 function_ref<void(function_ref<Point(Index)>)> body) {
  SmallVector<int64_t> lines(shape);
  lines[dim] = 1;
  b.forEach(grid.share(b, product(lines), cyclesEach * shape[dim]),
            [&](const Index &line) {
              body([&](Index position) {
                Point point = delinearize(line, lines);
                point[dim] = std::move(position);
                return point;
              });
            });
}

/// Merges each pair of sorted runs of `width` elements, from offset `from` of
/// `buffers` to offset `to`. It takes no branch that depends on the data.
void mergeRuns(Evaluator &evaluator, stablehlo::SortOp op,
               ArrayRef<Buffer> buffers, int64_t size, Value width,
               const Index &from, const Index &to) {
  KernelBuilder &b = evaluator.getBuilder();
  Values zeros(4, b.constant(0));
  b.fold(size, zeros, [&](const Index &position, ValueRange state) {
    Value at = b.materialize(position);
    auto endOfRun = [&](Value start) -> Value {
      return arith::MinSIOp::create(b, add(b, start, width), b.constant(size));
    };
    Value isNewPair = compare(b, CmpIPredicate::eq, at, state[3]);
    Value left = select(b, isNewPair, at, state[0]);
    Value right = select(b, isNewPair, endOfRun(at), state[1]);
    Value leftEnd = select(b, isNewPair, right, state[2]);
    Value rightEnd = select(b, isNewPair, endOfRun(right), state[3]);

    Values stored, arguments;
    for (auto [buffer, input] : llvm::zip_equal(buffers, op.getInputs()))
      for (Value head : {right, left}) {
        stored.push_back(b.load(buffer, from + b.clamp(head, true, size)));
        arguments.push_back(
            emitDecode(b, stored.back(), typeOf(input).getElementType()));
      }
    // On a tie the left one goes first, which makes the sort stable.
    Value takeRight =
        b.both(compare(b, CmpIPredicate::slt, right, rightEnd),
               arith::OrIOp::create(
                   b, compare(b, CmpIPredicate::sge, left, leftEnd),
                   evaluator.apply(op.getComparator(), arguments)[0]));
    for (auto [i, buffer] : llvm::enumerate(buffers))
      b.store(buffer, to + position,
              select(b, takeRight, stored[2 * i], stored[2 * i + 1]));
    Value one = b.constant(1);
    return Values{select(b, takeRight, left, add(b, left, one)),
                  select(b, takeRight, add(b, right, one), right), leftEnd,
                  rightEnd};
  });
}

/// An i64 that is ordered as `element` is in the total order of its type.
Value getSortKey(KernelBuilder &b, Value element, Type type) {
  Value key = emitOrderKey(b, element, type);
  return Expr(b, key).to<arith::ExtSIOp>(b.getI64Type()).value();
}

} // namespace

void emitSort(Evaluator &evaluator, Grid &grid, stablehlo::SortOp op) {
  KernelBuilder &b = evaluator.getBuilder();
  ArrayRef<int64_t> shape = shapeOf(op.getOperand(0));
  int64_t dim = op.getDimension(), size = shape[dim];
  int64_t passes = llvm::Log2_64_Ceil(size), width = b.getWidth(b.getF32Type());
  // The passes go back and forth between the halves of each buffer.
  auto buffers = llvm::map_to_vector(op.getInputs(), [&](Value input) {
    return b.allocate(getStorageType(typeOf(input).getElementType()), 2 * size);
  });

  forEachLine(b, grid, shape, dim, 16.0 * passes + 1, [&](auto getPoint) {
    b.forEachChunk(size, width, [&](const Index &first, int64_t count) {
      Index at = first + b.lane(count);
      for (auto [buffer, input] : llvm::zip_equal(buffers, op.getInputs()))
        b.store(buffer, at,
                emitEncode(b, evaluator.get(input, getPoint(at)),
                           typeOf(input).getElementType()));
    });
    b.forEach(passes, [&](const Index &pass) {
      Value run = arith::ShLIOp::create(b, b.constant(1), b.materialize(pass));
      Index from = pass % 2 * size;
      mergeRuns(evaluator, op, buffers, size, run, from, size - from);
    });
    b.forEachChunk(size, width, [&](const Index &first, int64_t count) {
      Index at = first + b.lane(count);
      for (auto [index, output] : llvm::enumerate(evaluator.getOutputs())) {
        const Buffer &buffer =
            buffers[cast<OpResult>(output).getResultNumber()];
        evaluator.storeResult(index, getPoint(at),
                              emitDecode(b,
                                         b.load(buffer, passes % 2 * size + at),
                                         typeOf(output).getElementType()));
      }
    });
  });
}

/// Keeps the best so far in order. Few elements beat the last of them.
void emitTopK(Evaluator &evaluator, Grid &grid, chlo::TopKOp op) {
  KernelBuilder &b = evaluator.getBuilder();
  Value input = op.getOperand();
  ArrayRef<int64_t> shape = shapeOf(input);
  int64_t k = op.getK();
  Buffer keys = b.allocate(b.getI64Type(), k);
  Buffer positions = b.allocate(b.getI64Type(), k);

  auto insert = [&](Value key, Value position) {
    auto slotAt = [&](Value slot) { return b.getPool().getVariable(k, slot); };
    auto above = [&](Value slot) {
      return b.clamp(add(b, slot, b.constant(-1)), false, k);
    };
    Value slot = arith::MinSIOp::create(b, position, b.constant(k - 1));
    slot = b.repeatWhile(
        slot,
        [&](ValueRange slots) {
          return b.both(compare(b, CmpIPredicate::sgt, slots[0], b.constant(0)),
                        compare(b, CmpIPredicate::slt,
                                b.load(keys, above(slots[0])), key));
        },
        [&](ValueRange slots) {
          for (const Buffer &buffer : {keys, positions})
            b.store(buffer, slotAt(slots[0]), b.load(buffer, above(slots[0])));
          return Values{add(b, slots[0], b.constant(-1))};
        })[0];
    b.store(keys, slotAt(slot), key);
    b.store(positions, slotAt(slot), position);
  };
  forEachLine(b, grid, shape, std::ssize(shape) - 1, 4, [&](auto getPoint) {
    b.forEach(shape.back(), [&](const Index &at) {
      Value position = b.materialize(at);
      Value key = getSortKey(b, evaluator.get(input, getPoint(at)),
                             typeOf(input).getElementType());
      Value belongs = arith::OrIOp::create(
          b, compare(b, CmpIPredicate::slt, position, b.constant(k)),
          compare(b, CmpIPredicate::sgt, key, b.load(keys, k - 1)));
      b.when(belongs, [&] { insert(key, position); });
    });
    b.forEach(k, [&](const Index &rank) {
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
