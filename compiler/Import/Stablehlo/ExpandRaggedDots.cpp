//===- ExpandRaggedDots.cpp - One spelling for ragged dots ----------------===//
// For a CPU, JAX writes `ragged_dot` as one dot over copies of the rows, one
// for each group, with zeros outside the group. Elsewhere it writes the op
// `chlo.ragged_dot`, or a composite that holds a dot for each group. Those take
// the CPU's form here, which `raise-experts` recognizes.
// Expects: a valid module. Ensures: no such op is left, and no such composite
// whose rows are ragged. The new ops are not verified.

#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Weir/Extents.h"
#include "compiler/Dialects/Weir/Precision.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "compiler/Import/Stablehlo/ShardingText.h"

namespace weir::importer {
using namespace stablehlo;
namespace {

constexpr StringLiteral kOpName = "chlo.ragged_dot";
constexpr StringLiteral kDimsName = "ragged_dot_dimension_numbers";
/// The lists of dimensions, in the order in which a composite has them.
constexpr std::array<StringLiteral, 6> kLists = {
    "lhs_batching",    "rhs_batching", "lhs_contracting",
    "rhs_contracting", "lhs_ragged",   "rhs_group"};
using Lists = std::array<Shape, kLists.size()>;

/// An entry that cannot be read is -1, which fits no tensor.
Lists readLists(Operation *op) {
  Lists lists;
  if (auto composite = dyn_cast<CompositeOp>(op)) {
    DictionaryAttr options = composite.getCompositeAttributesAttr();
    auto all = options ? options.getAs<ArrayAttr>(kDimsName) : nullptr;
    for (auto [list, entry] :
         llvm::zip(lists, all ? all.getValue() : ArrayRef<Attribute>())) {
      auto dims = dyn_cast<DenseIntElementsAttr>(entry);
      bool isSane = dims && dims.getElementType().isSignlessInteger(64) &&
                    dims.size() <= kMaxRank;
      list = isSane ? Shape(dims.getValues<int64_t>()) : Shape{-1};
    }
    return lists;
  }
  StringRef text = getText(getAnyAttr(op, kDimsName));
  for (auto [list, name] : llvm::zip_equal(lists, kLists)) {
    SmallVector<StringRef> numbers;
    text.split(name).second.split('[').second.split(']').first.split(
        numbers, ',', -1, /*KeepEmpty=*/false);
    for (StringRef number : numbers)
      if (number.trim().getAsInteger(10, list.emplace_back()))
        list.back() = -1;
  }
  return lists;
}

bool areDims(ArrayRef<int64_t> dims, Value tensor) {
  return getOtherDims(rankOf(tensor), dims).size() + dims.size() ==
         shapeOf(tensor).size();
}

Shape shifted(ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [](int64_t dim) { return dim + 1; });
}

/// The dimensions of an operand by which the sizes of groups may differ: the
/// batch, and those of `kind` that come before `ragged`.
Shape getPrefix(ArrayRef<int64_t> batch, ArrayRef<int64_t> kind,
                int64_t ragged) {
  return joinDims(batch,
                  kind.take_until([&](int64_t dim) { return dim == ragged; }));
}

/// A copy of `x` for each group, with zeros outside the group along `ragged`.
Expr spread(Expr x, int64_t ragged, Expr sizes, ArrayRef<int64_t> prefix) {
  ImplicitLocOpBuilder &b = x.builder();
  if (sizes.element().getIntOrFloatBitWidth() < 32)
    sizes = sizes.convert(b.getI32Type());
  int64_t last = sizes.rank() - 1, groups = sizes.shape().back();
  Expr ends = createRunningSum(sizes, last);
  Expr starts = concatenate({Expr::full(b, sizes.type(), 0).slice(last, 0, 1),
                             ends.slice(last, 0, groups - 1)},
                            last);

  Shape shape = joinDims(groups, x.shape());
  Shape dims = joinDims(shifted(prefix.take_front(last)), Shape{0});
  Expr positions = Expr::iota(b, sizes.type().clone(shape), ragged + 1);
  Expr hasStarted = starts.broadcast(shape, dims) <= positions;
  Expr isInside = hasStarted & (positions < ends.broadcast(shape, dims));
  return select(isInside,
                x.broadcast(shape, shifted(getOtherDims(x.rank(), {}))), 0);
}

/// Null if the dimension numbers do not fit, or if `op` is a composite whose
/// own decomposition is as good.
Value expand(Operation *op) {
  if (op->getNumOperands() != 3 || op->getNumResults() != 1 ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) ||
      !isa<RankedTensorType>(op->getResult(0).getType()))
    return nullptr;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Expr lhs(b, op->getOperand(0)), rhs(b, op->getOperand(1)),
      sizes(b, op->getOperand(2));
  auto [lhsBatch, rhsBatch, lhsK, rhsK, ragged, group] = readLists(op);
  Shape left = joinDims(lhsBatch, lhsK), right = joinDims(rhsBatch, rhsK);
  if (!areDims(left, lhs) || !areDims(joinDims(right, group), rhs) ||
      ragged.size() != 1 || !areDims(ragged, lhs) ||
      lhsK.size() != rhsK.size() ||
      pick(lhs.shape(), left) != pick(rhs.shape(), right) ||
      !sizes.element().isInteger() || sizes.rank() == 0 ||
      sizes.shape().back() == 0)
    return nullptr;

  Shape rows = getOtherDims(lhs.rank(), left);
  bool hasRaggedRows = llvm::is_contained(rows, ragged[0]);
  Shape prefix = getPrefix(lhsBatch, hasRaggedRows ? rows : lhsK, ragged[0]);
  bool fitsPrefix = sizes.rank() == 1 || llvm::equal(sizes.shape().drop_back(),
                                                     pick(lhs.shape(), prefix));
  if (hasRaggedRows) {
    if (!fitsPrefix ||
        !llvm::equal(pick(rhs.shape(), group), sizes.shape().take_back()))
      return nullptr;
    lhs = spread(lhs, ragged[0], sizes, prefix);
    lhsBatch = shifted(lhsBatch);
    lhsK = joinDims(shifted(lhsK), Shape{0});
    rhsK.push_back(group[0]);
  } else if (isa<CompositeOp>(op) || !group.empty()) {
    return nullptr;
  } else if (int64_t *at = llvm::find(lhsK, ragged[0]); at != lhsK.end()) {
    if (!fitsPrefix)
      return nullptr;
    int64_t other = rhsK[at - lhsK.begin()];
    lhs = spread(lhs, ragged[0], sizes, prefix);
    rhs = spread(rhs, other, sizes, getPrefix(rhsBatch, rhsK, other));
    lhsBatch = joinDims(Shape{0}, shifted(lhsBatch));
    rhsBatch = joinDims(Shape{0}, shifted(rhsBatch));
    lhsK = shifted(lhsK);
    rhsK = shifted(rhsK);
  }
  auto dot =
      DotGeneralOp::create(b, op->getResult(0).getType(), lhs, rhs,
                           DotDimensionNumbersAttr::get(
                               b.getContext(), lhsBatch, rhsBatch, lhsK, rhsK));
  setExtents(dot, getExtents(op->getResult(0)));
  return inheritRounding(op, dot);
}

} // namespace

LogicalResult expandRaggedDots(ModuleOp module) {
  WalkResult walk = module.walk([](Operation *op) -> WalkResult {
    auto composite = dyn_cast<CompositeOp>(op);
    if ((composite ? composite.getName() : op->getName().getStringRef()) !=
        kOpName)
      return success();
    if (Value result = expand(op)) {
      op->getResult(0).replaceAllUsesWith(result);
      op->erase();
    } else if (!composite) {
      return op->emitOpError("has dimension numbers that do not fit ")
             << op->getOperandTypes();
    }
    return success();
  });
  return failure(walk.wasInterrupted());
}

} // namespace weir::importer
