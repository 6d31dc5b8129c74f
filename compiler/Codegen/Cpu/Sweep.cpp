//===- Sweep.cpp - Cover a shape with vectors and workgroups --------------===//

#include "compiler/Codegen/Cpu/Kernels.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace weir::codegen::cpu {
namespace {

/// A workgroup should dwarf the cost of handing it to a thread.
constexpr double kWorkgroupCycles = 6000;
constexpr int64_t kMostWorkgroups = 256;

/// Vectors run along the last `innerDims` dimensions, taken as one.
struct Plan {
  int64_t innerDims, lanes;
};

SmallVector<Plan> getPlans(KernelBuilder &b, ArrayRef<int64_t> shape,
                           int64_t wideLanes) {
  // Two registers at a time give the processor independent chains of work.
  int64_t width = b.getWidth(b.getF32Type()), previous = 1;
  SmallVector<Plan> plans;
  for (int64_t dims = 1; dims <= std::ssize(shape); ++dims) {
    int64_t length = product(shape.take_back(dims));
    if (length == previous)
      continue;
    if (wideLanes != 0 && length >= 2 * wideLanes)
      plans.push_back({dims, wideLanes});
    if (length > width)
      plans.push_back({dims, 2 * width});
    if (length % (2 * width) != 0 || previous != 1)
      plans.push_back({dims, width});
    previous = length;
  }
  plans.push_back({std::ssize(shape), 1});
  return plans;
}

void emitPlan(KernelBuilder &b, ArrayRef<int64_t> shape, Plan plan,
              const Span &rows, const Span &columns,
              function_ref<void(Point)> body) {
  b.forEach(rows, [&](const Index &row) {
    b.forEachChunk(columns, plan.lanes, [&](const Index &first, int64_t count) {
      Point point = delinearize(row, shape.drop_back(plan.innerDims));
      point.append(
          delinearize(first + b.lane(count), shape.take_back(plan.innerDims)));
      body(point);
    });
  });
}

void emitWhole(KernelBuilder &b, ArrayRef<int64_t> shape, Plan plan,
               function_ref<void(Point)> body) {
  emitPlan(b, shape, plan, product(shape.drop_back(plan.innerDims)),
           product(shape.take_back(plan.innerDims)), body);
}

Plan choosePlan(KernelBuilder &b, ArrayRef<int64_t> shape,
                function_ref<void(Point)> body, int64_t wideLanes = 0) {
  return b.findCheapest(getPlans(b, shape, wideLanes),
                        [&](Plan plan) { emitWhole(b, shape, plan, body); });
}

/// Transposes a square of vectors, by interleaving its halves again and again.
void transposeInPlace(KernelBuilder &b, const Buffer &square, int64_t width) {
  SmallVector<Value> rows;
  SmallVector<int64_t> low, high;
  for (int64_t i = 0; i < width; ++i) {
    rows.push_back(b.load(square, i * width + b.lane(width)));
    low.push_back(i / 2 + i % 2 * width);
    high.push_back(low.back() + width / 2);
  }
  for (int64_t round = 1; round < width; round *= 2) {
    SmallVector<Value> next;
    for (int64_t i = 0; i < width / 2; ++i)
      for (ArrayRef<int64_t> mask : {ArrayRef(low), ArrayRef(high)})
        next.push_back(
            vector::ShuffleOp::create(b, rows[i], rows[i + width / 2], mask));
    rows = next;
  }
  for (int64_t i = 0; i < width; ++i)
    b.store(square, i * width + b.lane(width), rows[i]);
}

} // namespace

int64_t getShare(int64_t count, double cycles) {
  auto wanted = static_cast<int64_t>(count * cycles / kWorkgroupCycles);
  // A power of two divides evenly among the usual numbers of cores.
  int64_t groups = llvm::bit_floor<uint64_t>(
      std::clamp<int64_t>(wanted, 1, kMostWorkgroups));
  return llvm::divideCeilSigned(count, groups);
}

Span Grid::share(KernelBuilder &b, int64_t count, double cycles) {
  int64_t each = getShare(count, cycles);
  return b.cut(count, each, divide(b, llvm::divideCeilSigned(count, each))[0]);
}

void sweep(KernelBuilder &b, ArrayRef<int64_t> shape,
           function_ref<void(Point)> body) {
  emitWhole(b, shape, choosePlan(b, shape, body), body);
}

void sweep(KernelBuilder &b, Grid &grid, ArrayRef<int64_t> shape,
           function_ref<void(Point)> body, int64_t wideLanes) {
  Plan plan = choosePlan(b, shape, body, wideLanes);
  int64_t rows = product(shape.drop_back(plan.innerDims));
  int64_t columns = product(shape.take_back(plan.innerDims));
  int64_t chunks = llvm::divideCeilSigned(columns, plan.lanes);
  // Memory, rather than arithmetic, bounds the simplest loops.
  double cycles = std::max(b.estimate([&] { emitWhole(b, shape, plan, body); }),
                           0.25 * rows * columns);

  // A workgroup takes whole rows, or a part of one.
  int64_t share = getShare(rows * chunks, cycles / (rows * chunks));
  int64_t rowShare = std::max<int64_t>(share / chunks, 1);
  int64_t columnShare = std::min(share, chunks) * plan.lanes;
  Point group = grid.divide(b, {llvm::divideCeilSigned(rows, rowShare),
                                llvm::divideCeilSigned(columns, columnShare)});
  emitPlan(b, shape, plan, b.cut(rows, rowShare, group[0]),
           b.cut(columns, columnShare, group[1]), body);
}

void copyMatrix(KernelBuilder &b, const Span &rows, const Span &columns,
                function_ref<Value(Index, Index)> get, const Buffer &target,
                function_ref<Index(Index, Index)> locate) {
  int64_t width = b.getWidth(target.type);
  auto copyRows = [&](const Span &someRows, const Span &someColumns,
                      function_ref<Value(Index, Index)> source) {
    b.forEach(someRows, [&](const Index &row) {
      b.forEachChunk(
          someColumns, width, [&](const Index &first, int64_t count) {
            Index column = first + b.lane(count);
            b.store(target, locate(row, column), source(row, column));
          });
    });
  };
  auto copySquare = [&](const Buffer &square, const Span &someRows,
                        const Span &someColumns) {
    b.forEach(someColumns, [&](const Index &column) {
      b.forEachChunk(someRows, width, [&](const Index &first, int64_t count) {
        Value elements = b.splat(get(first + b.lane(count), column), count);
        b.store(square, (column - someColumns.begin) * width + b.lane(width),
                b.widen(elements, width, b.zero(target.type)));
      });
    });
    transposeInPlace(b, square, width);
    copyRows(someRows, someColumns, [&](const Index &row, const Index &column) {
      return b.load(square, (row - someRows.begin) * width +
                                (column - someColumns.begin));
    });
  };
  auto emit = [&](bool transpose) {
    if (!transpose)
      return copyRows(rows, columns, get);
    Buffer square = b.allocate(target.type, width * width);
    b.forEachPiece(columns, width, [&](const Span &someColumns) {
      b.forEachPiece(rows, width, [&](const Span &someRows) {
        copySquare(square, someRows, someColumns);
      });
    });
  };
  emit(b.findCheapest(std::array{false, true}, emit));
}

} // namespace weir::codegen::cpu
