//===- SortKernels.cpp - Sorting, and finding the greatest few ------------===//
// Only the operands that are compared move. The others are fetched at the end.

#include "compiler/Codegen/Common/Conversions.h"
#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Kernels.h"
#include "compiler/Codegen/Gpu/Sorter.h"

namespace weir::codegen::gpu {
namespace {

/// The point at `position` of a line along `dim`.
Point getPoint(ArrayRef<int64_t> shape, int64_t dim, const Index &line,
               const Index &position) {
  SmallVector<int64_t> lines(shape);
  lines[dim] = 1;
  Point point = delinearize(line, lines);
  point[dim] = position;
  return point;
}

Type getComputeTypeOf(Value tensor) {
  return getComputeType(typeOf(tensor).getElementType());
}

} // namespace

void emitSort(Launches &launches, stablehlo::SortOp op) {
  ArrayRef<int64_t> shape = shapeOf(op.getOperand(0));
  int64_t dim = op.getDimension(), length = shape[dim];
  Region &comparator = op.getComparator();
  SmallVector<unsigned> compared;
  for (unsigned i : llvm::seq(op.getNumResults()))
    if (!comparator.getArgument(2 * i).use_empty() ||
        !comparator.getArgument(2 * i + 1).use_empty())
      compared.push_back(i);

  Sorter sorter{product(shape) / length, length, length};
  for (unsigned i : compared)
    sorter.keyTypes.push_back(getComputeTypeOf(op.getOperand(i)));
  sorter.getKeys = [&](Launch launch, const Index &line, const Index &at) {
    return llvm::map_to_vector<2>(compared, [&](unsigned i) {
      Value input = op.getOperand(i);
      Expr key(launch.b,
               launch.evaluator.get(input, getPoint(shape, dim, line, at)));
      return roundTo(key, typeOf(input).getElementType()).value();
    });
  };
  sorter.isBefore = [&](Launch launch, ValueRange first, ValueRange second) {
    Values arguments;
    for (Value input : op.getInputs())
      arguments.append(2, launch.b.zero(getComputeTypeOf(input)));
    for (auto [key, i] : llvm::enumerate(compared)) {
      arguments[2 * i] = first[key];
      arguments[2 * i + 1] = second[key];
    }
    return launch.evaluator.apply(comparator, arguments).front();
  };
  sorter.sort(launches, [&](Launch launch, const Index &line, const Index &rank,
                            ValueRange record) {
    Evaluator &evaluator = launch.evaluator;
    Point source = getPoint(
        shape, dim, line, launch.b.toIndex({launch.b, record.back()}, length));
    for (auto [index, output] : llvm::enumerate(evaluator.getOutputs())) {
      unsigned i = cast<OpResult>(output).getResultNumber();
      const unsigned *key = llvm::find(compared, i);
      evaluator.storeResult(index, getPoint(shape, dim, line, rank),
                            key == compared.end()
                                ? evaluator.get(op.getOperand(i), source)
                                : record[key - compared.begin()]);
    }
  });
}

void emitTopK(Launches &launches, chlo::TopKOp op) {
  Value input = op.getOperand();
  Type type = typeOf(input).getElementType();
  ArrayRef<int64_t> shape = shapeOf(input);
  int64_t dim = std::ssize(shape) - 1, length = shape[dim];

  Sorter sorter{product(shape) / length,
                length,
                shapeOf(op.getValues()) [dim],
                { getComputeType(type) }};
  sorter.getKeys = [&](Launch launch, const Index &line, const Index &at) {
    return Values{launch.evaluator.get(input, getPoint(shape, dim, line, at))};
  };
  sorter.isBefore = [&](Launch launch, ValueRange first, ValueRange second) {
    Expr key(launch.b, emitOrderKey(launch.b, first[0], type));
    return (key > Expr(launch.b, emitOrderKey(launch.b, second[0], type)))
        .value();
  };
  sorter.sort(launches, [&](Launch launch, const Index &line, const Index &rank,
                            ValueRange record) {
    Value position = Expr(launch.b, record[1]).resize(32).value();
    for (auto [index, output] : llvm::enumerate(launch.evaluator.getOutputs()))
      launch.evaluator.storeResult(index, getPoint(shape, dim, line, rank),
                                   output == op.getValues() ? record[0]
                                                            : position);
  });
}

} // namespace weir::codegen::gpu
