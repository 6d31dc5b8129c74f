//===- SpmdOps.cpp - Shardings and collectives, in one form ---------------===//

#include "compiler/Dialects/Spmd/SpmdOps.h"

#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "compiler/Dialects/Spmd/SpmdDialect.cpp.inc"
#include "compiler/Dialects/Spmd/SpmdEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialects/Spmd/SpmdAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Spmd/SpmdOps.cpp.inc"

namespace weir::spmd {

void SpmdDialect::initialize() {
  addAttributes<TilingAttr>();
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialects/Spmd/SpmdOps.cpp.inc"
      >();
}

int64_t getMeshSize(Operation *module) {
  auto size = module->getAttrOfType<IntegerAttr>(kMeshSizeAttr);
  return size ? size.getInt() : 1;
}

TilingAttr getTiling(MLIRContext *context, ArrayRef<SmallVector<MeshAxis>> dims,
                     ArrayRef<int64_t> devices, ArrayRef<int64_t> open) {
  Shape tiles, tileOf(devices.size());
  int64_t tileCount = 1;
  for (ArrayRef<MeshAxis> axes : dims) {
    tiles.push_back(1);
    for (auto [stride, size] : axes) {
      tiles.back() *= size;
      tileCount *= size;
      if (tileCount > std::ssize(devices))
        return nullptr;
      for (auto [position, device] : llvm::enumerate(devices))
        tileOf[device] = tileOf[device] * size +
                         static_cast<int64_t>(position) / stride % size;
    }
  }
  Shape copies(tileCount);
  for (int64_t tile : tileOf)
    ++copies[tile];
  if (!llvm::all_equal(copies))
    return nullptr;
  return TilingAttr::get(context, tiles, tileOf, open);
}

Value createPerDevice(ImplicitLocOpBuilder &b, Type type,
                      ArrayRef<int64_t> values) {
  if (llvm::all_equal(values))
    return Expr::full(b, getScalarType(type), static_cast<double>(values[0]));
  auto elements = llvm::map_to_vector(values, [&](int64_t value) {
    return APInt(64, value).trunc(type.getIntOrFloatBitWidth());
  });
  return PerDeviceOp::create(
      b, getScalarType(type),
      DenseIntElementsAttr::get(RankedTensorType::get(std::ssize(values), type),
                                elements));
}

static int64_t countBytes(RankedTensorType type) {
  return type.getNumElements() * getElementBytes(type.getElementType());
}

/// Whether a member may receive and combine a piece from all members at once.
/// The bound is what a fast link moves in the time that a round takes to start.
static bool fitsOneRound(int64_t pieceBytes, int64_t groupSize) {
  constexpr int64_t kMaxMembers = 64, kMaxBytes = int64_t{512} << 10;
  return groupSize > 1 && groupSize <= kMaxMembers &&
         pieceBytes <= kMaxBytes / groupSize;
}

bool combinesAll(CollectiveOp op) {
  return (op.getKind() == CollectiveKind::ReduceScatter ||
          (op.getKind() == CollectiveKind::AllReduce && op.getPieces() == 1)) &&
         fitsOneRound(countBytes(op.getType()),
                      static_cast<int64_t>(op.getGroupSize()));
}

int64_t getScratchBytes(CollectiveOp op) {
  if (op.getReduction() == Reduction::None)
    return 0;
  int64_t source = countBytes(op.getSource().getType());
  int64_t piece = source / static_cast<int64_t>(op.getPieces());
  if (combinesAll(op))
    return piece * static_cast<int64_t>(op.getGroupSize());
  return piece + (op.getKind() == CollectiveKind::ReduceScatter ? source : 0);
}

/// How many members of a group each reduce a piece of an all-reduce. A small
/// tensor is not worth a message to every member.
static int64_t countPieces(RankedTensorType type, int64_t groupSize) {
  constexpr int64_t kMinPieceBytes = 4096;
  if (fitsOneRound(countBytes(type), groupSize))
    return 1;
  int64_t count = type.getNumElements();
  int64_t pieces = countBytes(type) / kMinPieceBytes;
  if (pieces >= groupSize)
    return groupSize;
  while (pieces > 1 && count % pieces != 0)
    --pieces;
  return std::max<int64_t>(pieces, 1);
}

Value createCollective(ImplicitLocOpBuilder &b, CollectiveKind kind,
                       Value source, const Exchange &exchange,
                       Reduction reduction) {
  Expr x(b, source);
  Shape shape(x.shape());
  if (kind == CollectiveKind::AllGather)
    shape.insert(shape.begin(), exchange.groupSize);
  if (kind == CollectiveKind::ReduceScatter)
    shape.erase(shape.begin());
  int64_t count = x.type().getNumElements();
  if (count == 0)
    return Expr::full(b, x.type().clone(shape), 0);

  int64_t pieces = exchange.groupSize;
  if (kind == CollectiveKind::AllReduce)
    pieces = countPieces(x.type(), exchange.groupSize);
  if (kind == CollectiveKind::AllReduce && count % pieces != 0) {
    Value padded = stablehlo::PadOp::create(
        b, x.reshape(count), Expr::full(b, getScalarType(x.element()), 0), {0},
        {pieces - count % pieces}, {0});
    return Expr(b, createCollective(b, kind, padded, exchange, reduction))
        .slice(0, 0, count)
        .reshape(shape);
  }
  return CollectiveOp::create(b, x.type().clone(shape), source, kind, reduction,
                              exchange.devices, exchange.groupSize, pieces,
                              exchange.reason);
}

/// Gives the `shape` in which each tiled dimension is [tiles, tile size], and
/// the `order` that moves all the tile counts to the front.
static void splitDims(ArrayRef<int64_t> tileShape, ArrayRef<int64_t> tiles,
                      Shape &shape, Shape &order) {
  Shape inner;
  for (auto [size, count] : llvm::zip_equal(tileShape, tiles)) {
    if (count > 1) {
      order.push_back(std::ssize(shape));
      shape.push_back(count);
    }
    inner.push_back(std::ssize(shape));
    shape.push_back(size);
  }
  order.append(inner);
}

Value stackTiles(ImplicitLocOpBuilder &b, Value whole,
                 ArrayRef<int64_t> tiles) {
  Shape tile, split, order;
  for (auto [size, count] : llvm::zip_equal(shapeOf(whole), tiles))
    tile.push_back(size / count);
  splitDims(tile, tiles, split, order);
  Expr x = Expr(b, whole).reshape(split);
  return x.make<stablehlo::TransposeOp>(x.get(), order)
      .reshape(joinDims(ShapedType::getNumElements(tiles), tile));
}

Value unstackTiles(ImplicitLocOpBuilder &b, Value stack,
                   ArrayRef<int64_t> tiles) {
  ArrayRef<int64_t> tile = shapeOf(stack).drop_front();
  Shape whole, split, order;
  for (auto [size, count] : llvm::zip_equal(tile, tiles))
    whole.push_back(size * count);
  splitDims(tile, tiles, split, order);
  Expr x = Expr(b, stack).reshape(pick(split, order));
  return x.make<stablehlo::TransposeOp>(x.get(), invertPermutationVector(order))
      .reshape(whole);
}

Reduction getReduction(Region &body) {
  Operation *op = getCombiner(body);
  if (!op)
    return Reduction::None;
  // Each reduction has the name of the op that does it.
  return symbolizeReduction(op->getName().stripDialect())
      .value_or(Reduction::None);
}

Value createReduction(ImplicitLocOpBuilder &b, Reduction reduction, Value lhs,
                      Value rhs) {
  StringAttr name =
      b.getStringAttr("stablehlo." + stringifyReduction(reduction));
  return b.OpBuilder::create(b.getLoc(), name, {lhs, rhs}, lhs.getType())
      ->getResult(0);
}

} // namespace weir::spmd
