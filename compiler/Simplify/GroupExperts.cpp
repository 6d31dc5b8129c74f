//===- GroupExperts.cpp - Lower expert dots to batched products -----------===//
// A few rows each multiply their own expert, which the product reads in place.
// Many rows are first dealt into tiles that hold rows of one expert only, so
// that an expert is read once for each tile. With tiles of two rows:
//   experts of the rows  [2 0 2 2]  =>  tiles    [1 -] [0 2] [3 -]
//                                       experts    0     2     2
// There is room for the most tiles that any indices need, and kernels skip the
// rows that stay empty.
// Expects: one device's ops. Ensures: no `weir.expert_dot` is left.

#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Weir/Experts.h"
#include "compiler/Dialects/Weir/Extents.h"
#include "compiler/Dialects/Weir/Precision.h"
#include "compiler/Simplify/Passes.h"

namespace weir::simplifier {
using namespace stablehlo;
namespace {

using llvm::divideCeilSigned;

/// `x[indices]`, with the indices clamped.
Expr take(Expr x, Expr indices) {
  Shape window(x.shape());
  window.front() = 1;
  Shape shape = joinDims(indices.shape(), x.shape().drop_front()), first = {0};
  auto dims = GatherDimensionNumbersAttr::get(
      x.type().getContext(),
      llvm::to_vector(llvm::seq(indices.rank(), std::ssize(shape))), first, {},
      {}, first, indices.rank());
  return x.make<GatherOp>(x.type().clone(shape), x.get(), indices.get(), dims,
                          window, /*indices_are_sorted=*/false);
}

/// For each of `size` places, the position in `places` that names it, or -1.
Expr invert(Expr places, int64_t size) {
  ImplicitLocOpBuilder &b = places.builder();
  Expr none = Expr::full(b, places.type().clone({size}), -1);
  Expr positions = Expr::iota(b, places.type(), 0);
  Shape first = {0};
  auto scatter = ScatterOp::create(
      b, TypeRange(none.type()), none.get(), places, positions.get(),
      ScatterDimensionNumbersAttr::get(b.getContext(), {}, first, {}, {}, first,
                                       1),
      /*indices_are_sorted=*/false, /*unique_indices=*/true);
  Type scalar = getScalarType(places.element());
  buildBody(b, scatter.getUpdateComputation(), {scalar, scalar},
            [](ValueRange pair) { return Values{pair[1]}; });
  return {b, scatter.getResult(0)};
}

class Lowering {
public:
  explicit Lowering(ExpertDotOp op);
  Value run();

private:
  Expr fill(Expr x, ArrayRef<Size> extents, double filler) {
    return {b, mask(b, x, extents, Expr::full(b, getScalarType(i32), filler))};
  }
  /// Multiplies each of `tiles` by its expert, but only the first `counts`
  /// rows, if those are given.
  Expr multiply(Expr tiles, Expr tileExperts, Value counts);
  Expr multiplyEachRow();
  Expr multiplyInTiles();

  ExpertDotOp op;
  ImplicitLocOpBuilder b;
  Type i32 = b.getI32Type();
  /// The op's operands, with one dimension for the rows and one for the stack.
  /// The index is -1 if it is out of range, or if the call lacks that row.
  Expr rows = 0, experts = 0, index = 0;
  int64_t rowCount, expertCount = 1;
  Size liveRows;
};

Lowering::Lowering(ExpertDotOp op) : op(op), b(op.getLoc(), op) {
  Value first = op.getIndices().front();
  auto mark = first.getDefiningOp<MaskOp>();
  rowCount = product(shapeOf(first));
  Extents extents =
      readExtents(mark ? mark.getExtents() : nullptr, shapeOf(first));
  liveRows = getEnd(extents, shapeOf(first));

  ArrayRef<int64_t> shape = shapeOf(op.getExperts());
  int64_t batch = op.getBatchRank();
  std::optional<Expr> isValid;
  for (int64_t dim : llvm::seq(op.getStackRank())) {
    Expr part = dim < batch ? Expr::iota(b, typeOf(first), dim)
                            : Expr(b, op.getIndices()[dim - batch]);
    index = dim == 0 ? part : index * shape[dim] + part;
    expertCount *= shape[dim];
    if (dim < batch || op.getInRange())
      continue;
    Expr isInside = part >= 0;
    isInside = isInside & (part < shape[dim]);
    isValid = isValid ? *isValid & isInside : isInside;
  }
  index = isValid ? select(*isValid, index, -1) : index;
  index = fill(index, extents, -1).reshape(rowCount);
  experts =
      Expr(b, op.getExperts())
          .reshape(joinDims(expertCount, shape.drop_front(op.getStackRank())));
  ArrayRef<int64_t> all = shapeOf(op.getRows());
  int64_t height = product(all.drop_back(op.getSummedRank())) / rowCount;
  rows = Expr(b, op.getRows())
             .reshape(joinDims({rowCount, height},
                               all.take_back(op.getSummedRank())));
}

Expr Lowering::multiply(Expr tiles, Expr tileExperts, Value counts) {
  if (counts)
    tiles = tiles.make<LiveRowsOp>(tiles.get(), counts);
  Expr matrices = take(experts, tileExperts).convert(tiles.element());
  int64_t summed = tiles.rank() - 2;
  Shape batch = {0}, shape = joinDims(tiles.shape().take_front(2),
                                      matrices.shape().drop_front(1 + summed));
  auto dims = DotDimensionNumbersAttr::get(
      b.getContext(), batch, batch,
      llvm::to_vector(llvm::seq<int64_t>(2, 2 + summed)),
      llvm::to_vector(llvm::seq<int64_t>(1, 1 + summed)));
  Value dot =
      DotGeneralOp::create(b, typeOf(op).clone(shape), tiles, matrices, dims);
  return {b, inheritRounding(op, dot)};
}

Expr Lowering::multiplyEachRow() {
  if (op.getInRange())
    return multiply(rows, index, nullptr);
  Expr y = multiply(rows, index, (index >= 0).convert(i32) * rows.shape()[1]);
  // A kernel skips rows only if no epilogue has to fill them.
  return y.make<FusionBarrierOp>(y.get());
}

Expr Lowering::multiplyInTiles() {
  // Most experts then fit in one tile, and tiles hold under four times the
  // rows.
  constexpr int64_t kMinHeight = 4, kMaxHeight = 256;
  int64_t height = std::clamp<int64_t>(
      llvm::PowerOf2Ceil(divideCeilSigned(5 * rowCount, 4 * expertCount)),
      kMinHeight, kMaxHeight);
  auto countTiles = [&](Size count) {
    int64_t spare = std::min(expertCount, rowCount) * (height - 1);
    return min(count, divideFloor(count + spare, height));
  };
  int64_t tileCount = countTiles(rowCount).getConstant();

  // A row's slot is its expert's first, plus the expert's rows before it.
  Shape byExpert = {rowCount, expertCount}, down = {0}, across = {1};
  Expr owners = index.broadcast(byExpert, down);
  Expr isOwn = fill((owners == Expr::iota(b, owners.type(), 1)).convert(i32),
                    {liveRows, expertCount}, 0);
  Expr tiles = (isOwn.sum(down) + (height - 1)) / height;
  // For so few numbers, one quadratic sum beats the dispatches of a scan.
  Expr square = tiles.broadcast({expertCount, expertCount}, across);
  Expr columns = Expr::iota(b, square.type(), 1);
  Expr tileEnds =
      select(columns <= Expr::iota(b, square.type(), 0), square, 0).sum(across);
  Expr firstSlots = ((tileEnds - tiles) * height).broadcast(byExpert, across);
  Expr places = firstSlots + createRunningSum(isOwn, 0);
  Expr slots = fill((isOwn * places).sum(across) - 1, liveRows, -1);

  Expr sources = invert(slots, tileCount * height).reshape({tileCount, height});
  Expr ends = tileEnds.broadcast({tileCount, expertCount}, across);
  Expr tileExperts =
      (ends <= Expr::iota(b, ends.type(), 0)).convert(i32).sum(across);
  Expr counts = (sources >= 0).convert(i32).sum(across);
  Expr y = multiply(take(rows.reshape(dropDims(rows.shape(), 1)), sources),
                    tileExperts, counts);
  Extents needed = getWhole(y.shape());
  needed.front() = countTiles(liveRows);
  y = Expr(b, mask(b, y, needed))
          .reshape(joinDims(tileCount * height, y.shape().drop_front(2)));
  return take(y, slots);
}

Value Lowering::run() {
  // Dealing takes a few dispatches, and some steps for each row and expert.
  constexpr int64_t kMaxLoneRows = 8, kMinElementsPerExpert = 64;
  // A gather may pick each matrix just once, but a ragged dot has groups.
  int64_t loneRows = op.getInRange() ? expertCount : expertCount / 32;
  bool hasRepeats = rowCount > std::max(kMaxLoneRows, loneRows);
  bool isLarge = product(experts.shape().drop_front()) >=
                 kMinElementsPerExpert * expertCount;
  Expr y = hasRepeats && isLarge && rows.shape()[1] == 1 ? multiplyInTiles()
                                                         : multiplyEachRow();
  if (!op.getInRange())
    y = select((index >= 0).broadcast(y.shape(), Shape{0}), y, 0);
  return y.reshape(shapeOf(op));
}

} // namespace

LogicalResult groupExperts(ModuleOp module) {
  module.walk([](ExpertDotOp op) {
    op.replaceAllUsesWith(Lowering(op).run());
    op.erase();
  });
  return success();
}

} // namespace weir::simplifier
