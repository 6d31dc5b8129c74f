//===- Exchanges.cpp - Moving only live elements between devices ----------===//
// The runtime moves the first bytes of a transfer, or of each piece of a
// collective. Live elements with padding between them are packed to the front:
//   transfer([b, s, 8])    =>  unpack(transfer([b * s, 8]))
// An all-reduce's are dealt out to all its pieces, so that each member has as
// much to do. With two pieces:
//   all_reduce([b, s, 8])  =>  unpack(all_reduce([2, b * s, 4]))

#include "compiler/Extents/Exchanges.h"

#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Dialects/Weir/Counts.h"
#include "compiler/Dialects/Weir/Devices.h"

#include <numeric>

namespace weir::extents {
namespace {

using enum spmd::CollectiveKind;

/// How a transfer or a collective lays out its tensors.
struct Layout {
  explicit Layout(Operation *op) {
    auto collective = dyn_cast<spmd::CollectiveOp>(op);
    spmd::CollectiveKind kind = collective ? collective.getKind() : Permute;
    sourceDim = kind == ReduceScatter || kind == AllToAll;
    resultDim = kind == AllGather || kind == AllToAll;
    if (kind == AllReduce)
      pieces = static_cast<int64_t>(collective.getPieces());
  }

  /// 1 if the tensor has a row for each member of the group, and otherwise 0.
  int64_t sourceDim, resultDim;
  /// How many pieces the dimensions from there on are cut into.
  int64_t pieces = 1;
};

/// Puts each new op on `device`.
struct Placer : OpBuilder::Listener {
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    setDevice(op, device);
  }

  int64_t device = 0;
};

/// `x` with `count` dimensions from `dim` on replaced by `shape`.
Shape replaceDims(Expr x, int64_t dim, size_t count, ArrayRef<int64_t> shape) {
  return joinDims(joinDims(x.shape().take_front(dim), shape),
                  x.shape().drop_front(dim + count));
}

Expr regroup(Expr x, int64_t dim, ArrayRef<Size> from, ArrayRef<Size> to,
             ArrayRef<int64_t> shape) {
  MLIRContext *context = x.builder().getContext();
  return x.make<RegroupOp>(
      x.type().clone(replaceDims(x, dim, from.size(), shape)), x.get(), dim,
      toAttribute(context, from), toAttribute(context, to));
}

/// Surrounds `op` with the ops that pack and unpack `live`. Returns the extents
/// of the packed elements.
Extents addPacking(Operation *op, Layout layout, Extents live) {
  Placer placer;
  placer.device = getDevice(op->getOperand(0));
  ImplicitLocOpBuilder b(op->getLoc(), op, &placer);
  Expr x(b, op->getOperand(0));
  Shape outer(x.shape().drop_front(layout.sourceDim)), inner;
  for (; live.back() == outer.back(); live.pop_back())
    inner.insert(inner.begin(), outer.pop_back_val());
  // Rows that the pieces divide are cut, so that even one row is shared out.
  if (int64_t parts = std::gcd(product(inner), layout.pieces); parts > 1) {
    inner = {product(inner) / parts};
    outer.push_back(parts);
    live.push_back(parts);
    x = x.reshape(joinDims(outer, inner));
  }
  Extents packed = {divideCeil(product(live), layout.pieces)};
  Shape shape = {llvm::divideCeilSigned(product(outer), layout.pieces)};
  if (layout.pieces > 1) {
    packed.insert(packed.begin(), layout.pieces);
    shape.insert(shape.begin(), layout.pieces);
  }
  op->setOperand(0, regroup(x, layout.sourceDim, live, packed, shape));

  Value result = op->getResult(0);
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  Shape original(shapeOf(result));
  result.setType(typeOf(result).clone(
      joinDims(joinDims(ArrayRef(original).take_front(layout.resultDim), shape),
               inner)));
  placer.device = getDevice(op);
  b.setInsertionPointAfter(op);
  Value unpacked = regroup({b, result}, layout.resultDim, packed, live, outer)
                       .reshape(original);
  for (OpOperand *use : uses)
    use->set(unpacked);
  llvm::append_range(packed, inner);
  return packed;
}

} // namespace

bool isExchange(Operation *op) {
  return isa_and_present<TransferOp, spmd::CollectiveOp>(op);
}

Extents getSentExtents(Operation *exchange, Extents wanted) {
  Layout layout(exchange);
  Extents sent =
      getWhole(shapeOf(exchange->getOperand(0)).take_front(layout.sourceDim));
  llvm::append_range(sent, llvm::drop_begin(wanted, layout.resultDim));
  return sent;
}

Extents packExchange(Operation *exchange, Extents sent) {
  Layout layout(exchange);
  ArrayRef<int64_t> whole = shapeOf(exchange->getOperand(0)),
                    shape = whole.drop_front(layout.sourceDim);
  Extents live(llvm::drop_begin(sent, layout.sourceDim));
  if (isWhole(live, shape) || product(shape) == 0)
    return getWhole(whole);
  if (layout.pieces > 1 || !isPrefix(live, shape))
    live = addPacking(exchange, layout, live);
  Size count = product(ArrayRef(live).drop_front(layout.pieces > 1));
  exchange->setAttr(kLiveCountAttr, count.toAttribute(exchange->getContext()));
  sent = getWhole(whole.take_front(layout.sourceDim));
  sent.append(live);
  return sent;
}

void skipRepacking(Operation *function) {
  function->walk([](RegroupOp packs) {
    auto unpacks = packs.getSource().getDefiningOp<RegroupOp>();
    if (!unpacks || unpacks.getDim() != packs.getDim() ||
        unpacks.getFrom() != packs.getTo() ||
        unpacks.getTo() != packs.getFrom() ||
        unpacks.getSource().getType() != packs.getType() ||
        !(isExchange(unpacks.getSource().getDefiningOp()) ||
          llvm::all_of(packs->getUsers(), isExchange)))
      return;
    packs.replaceAllUsesWith(unpacks.getSource());
    packs.erase();
    if (unpacks->use_empty())
      unpacks.erase();
  });
}

} // namespace weir::extents
