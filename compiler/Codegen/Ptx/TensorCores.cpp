//===- TensorCores.cpp - Products of f16 and bf16 matrices ----------------===//
// A block of four warps takes a tile of the result. Each warp keeps its part as
// f32 sums in `mma.sync`'s layout, while later panels of the operands are on
// their way to shared memory. The sums leave through shared memory too, so that
// the fused consumers are written once, and store whole rows.

#include "compiler/Codegen/Ptx/TensorCores.h"

#include "compiler/Codegen/Ptx/Nvvm.h"
#include "compiler/Codegen/Ptx/Panel.h"

namespace weir::codegen::ptx {
namespace {

using gpu::Product;
using llvm::divideCeilSigned;

constexpr int64_t kWarps = 4;
/// One `mma.sync` makes `kFragment` rows of this many columns, of which each
/// thread has two neighbours in each of two rows.
constexpr int64_t kMmaColumns = 8, kMmaSums = 4;
/// The first architecture with bf16, `cp.async` and a depth of 16.
constexpr int kAmpere = 80;

struct Tile {
  int64_t rows, columns, warpRows, warpColumns;

  SmallVector<int64_t> getGrid(const Product &p) const {
    return p.countTiles(rows, columns);
  }
};

constexpr auto kTiles = std::to_array<Tile>({{128, 128, 64, 64},
                                             {128, 64, 64, 32},
                                             {64, 128, 32, 64},
                                             {64, 64, 32, 32},
                                             {32, 64, 16, 32},
                                             {64, 32, 32, 16},
                                             {16, 64, 16, 16},
                                             {64, 16, 16, 16}});

/// Estimates the time of the busiest multiprocessor: its blocks, each with its
/// products and its loads.
Tile chooseTile(const Product &p) {
  constexpr int64_t kMultiprocessors = 108, kLoadCost = 64;
  auto getCost = [&](const Tile &tile) {
    return divideCeilSigned(product(tile.getGrid(p)), kMultiprocessors) *
           (tile.rows * tile.columns + kLoadCost * (tile.rows + tile.columns));
  };
  return *llvm::min_element(kTiles, [&](const Tile &left, const Tile &right) {
    return getCost(left) < getCost(right);
  });
}

class Kernel {
public:
  Kernel(gpu::GpuBuilder &b, Evaluator &evaluator, const Product &p,
         int architecture);
  void emit();

private:
  Panel makePanel(const Product::Side &side, const Index &first, int64_t size,
                  int64_t start);
  Values multiply(ValueRange left, ValueRange right, ValueRange sums);
  Values multiplyPanels(Panel &left, Panel &right, const Index &stage,
                        ValueRange sums);
  void finish(ValueRange sums);

  gpu::GpuBuilder &b;
  Evaluator &evaluator;
  const Product &p;
  bool isAmpere;
  Tile tile;
  int64_t stages, stageStride;
  /// Each warp's sums leave in rows of this many, which avoids bank conflicts.
  int64_t sumStride;
  Index thread, batch, firstRow, firstColumn, warpRow, warpColumn;
  Buffer shared;
};

Kernel::Kernel(gpu::GpuBuilder &b, Evaluator &evaluator, const Product &p,
               int architecture)
    : b(b), evaluator(evaluator), p(p), isAmpere(architecture >= kAmpere),
      tile(chooseTile(p)), stages(isAmpere ? 3 : 2),
      stageStride((tile.rows + tile.columns) * kPanelDepth),
      sumStride(tile.warpColumns + kMmaColumns),
      thread(b.getThread(kWarps * kWarpThreads)) {
  Point group = b.getWorkgroup(tile.getGrid(p));
  batch = group[0];
  firstRow = group[1] * tile.rows;
  firstColumn = group[2] * tile.columns;
  auto [down, across] =
      (thread / kWarpThreads).divide(tile.columns / tile.warpColumns);
  warpRow = down * tile.warpRows;
  warpColumn = across * tile.warpColumns;
  shared = b.allocateShared(
      b.getI16Type(),
      std::max(stages * stageStride, 2 * kWarps * kFragment * sumStride));
}

Panel Kernel::makePanel(const Product::Side &side, const Index &first,
                        int64_t size, int64_t start) {
  return {b,
          evaluator,
          p,
          side,
          {batch, first, size, shared, start, stageStride},
          thread,
          isAmpere};
}

/// One fragment of the left side, by half a fragment of the right one.
Values Kernel::multiply(ValueRange left, ValueRange right, ValueRange sums) {
  bool isBfloat = typeOf(p.left.value).getElementType().isBF16();
  auto emitMma = [&](StringRef shape, ValueRange a, ValueRange c,
                     ValueRange before) {
    SmallVector<Value> operands;
    for (Value pair : llvm::concat<Value>(a, c))
      operands.push_back(
          isBfloat ? pair
                   : LLVM::BitcastOp::create(
                         b, VectorType::get({2}, b.getF16Type()), pair));
    llvm::append_range(operands, before);
    auto type = LLVM::LLVMStructType::getLiteral(
        b.getContext(), SmallVector<Type>(kMmaSums, b.getF32Type()));
    return unpack(b, callNvvm(b,
                              "mma." + shape + ".row.col." +
                                  (isBfloat ? "bf16" : "f32.f32"),
                              type, operands));
  };
  if (isAmpere)
    return emitMma("m16n8k16", left, right, sums);
  Values halfway = emitMma("m16n8k8", left.take_front(2), right[0], sums);
  return emitMma("m16n8k8", left.drop_front(2), right[1], halfway);
}

Values Kernel::multiplyPanels(Panel &left, Panel &right, const Index &stage,
                              ValueRange before) {
  Values sums = before;
  for (int64_t step = 0; step < kPanelDepth; step += kFragment) {
    Values columns, after;
    for (int64_t column = 0; column < tile.warpColumns; column += kFragment)
      columns.append(
          right.loadFragment(stage, warpColumn + column, step, true));
    for (int64_t row = 0; row < tile.warpRows; row += kFragment) {
      Values rows = left.loadFragment(stage, warpRow + row, step, false);
      for (size_t first = 0; first < columns.size(); first += 2)
        after.append(multiply(rows, ArrayRef(columns).slice(first, 2),
                              ArrayRef(sums).slice(after.size(), kMmaSums)));
    }
    sums = after;
  }
  return sums;
}

void Kernel::finish(ValueRange sums) {
  Buffer staged = {shared.pointer, b.getF32Type(), shared.size / 2};
  auto [warp, lane] = thread.divide(kWarpThreads);
  auto locate = [&](const Index &row, const Index &column) {
    return (warp * kFragment + row) * sumStride + column;
  };
  int64_t fragments = tile.warpRows / kFragment;
  int64_t pairs = std::ssize(sums) / fragments / 2;
  b.forEach(fragments, [&](const Index &fragment) {
    b.barrier();
    for (int64_t i : llvm::seq(fragments))
      b.when((b.toExpr(fragment) == i).value(), [&] {
        for (int64_t pair : llvm::seq(pairs))
          b.store(staged,
                  locate(lane / 4 + pair % 2 * 8,
                         lane % 4 * 2 + pair / 2 * kMmaColumns + b.lane(2)),
                  b.join(sums.slice(2 * (i * pairs + pair), 2)));
      });
    b.barrier();
    b.forEach(2 * pairs / gpu::kLanes, [&](const Index &turn) {
      auto [row, column] =
          ((turn * kWarpThreads + lane) * gpu::kLanes).divide(tile.warpColumns);
      p.finish(b, evaluator, batch,
               firstRow + warpRow + fragment * kFragment + row,
               firstColumn + warpColumn + column,
               b.load(staged, locate(row, column + b.lane(gpu::kLanes))));
    });
  });
}

void Kernel::emit() {
  Panel left = makePanel(p.left, firstRow, tile.rows, 0);
  Panel right =
      makePanel(p.right, firstColumn, tile.columns, tile.rows * kPanelDepth);
  // Brings a panel of each side to its stage, and does `work` meanwhile.
  auto copy = [&](const Index &number, function_ref<void()> work) {
    Index stage = number % stages;
    Values fromLeft = left.startCopy(number, stage);
    Values fromRight = right.startCopy(number, stage);
    if (isAmpere)
      callNvvm(b, "cp.async.commit.group", {}, {});
    work();
    left.finishCopy(stage, fromLeft);
    right.finishCopy(stage, fromRight);
  };
  auto awaitAllBut = [&](int64_t groups) {
    if (isAmpere)
      callNvvm(b, "cp.async.wait.group", {},
               {arith::ConstantIntOp::create(b, b.getI32Type(), groups)});
  };

  b.forEach(stages - 1, [&](const Index &number) { copy(number, [] {}); });
  Values sums(tile.warpRows * tile.warpColumns / kWarpThreads,
              b.zero(b.getF32Type()));
  sums = b.fold(divideCeilSigned(p.depth, kPanelDepth), sums,
                [&](const Index &number, ValueRange before) {
                  // After this, the panel is there, and the last one's stage is
                  // free.
                  awaitAllBut(stages - 2);
                  b.barrier();
                  Values after;
                  copy(number + stages - 1, [&] {
                    after =
                        multiplyPanels(left, right, number % stages, before);
                  });
                  return after;
                });
  awaitAllBut(0);
  finish(sums);
}

} // namespace

bool emitTensorCoreProduct(gpu::GpuBuilder &b, Evaluator &evaluator,
                           const Product &p, int architecture) {
  Type type = typeOf(p.left.value).getElementType();
  if (type != typeOf(p.right.value).getElementType() || !p.sumType.isF32() ||
      !(type.isF16() || (type.isBF16() && architecture >= kAmpere)))
    return false;
  Kernel(b, evaluator, p, architecture).emit();
  return true;
}

} // namespace weir::codegen::ptx
