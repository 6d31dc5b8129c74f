//===- ExpandAggregates.cpp - Replace tuples and complex tensors ----------===//
// Tuples and complex tensors are aggregates, whose leaves are real tensors. Ops
// that merely carry an aggregate are made to carry its leaves. Each aggregate
// is then unpacked right where it was packed, and both steps cancel.
// Expects: decomposed ops. Ensures: no tuple or complex value is left. A tuple
// in a signature becomes its elements; for a complex tensor, see `kTypeAttr`.

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Dialects/Weir/Signature.h"
#include "compiler/Simplify/Passes.h"
#include "mlir/IR/Iterators.h"

namespace weir::simplifier {
using namespace stablehlo;
namespace {

/// How a complex tensor is laid out in leaves.
enum class Layout : uint8_t {
  Planar,      ///< Two tensors, of real and of imaginary parts.
  Interleaved, ///< One tensor of pairs, as callers and files have.
};

bool isAggregate(Type type) {
  return isa<TupleType>(type) ||
         isa<ComplexType>(cast<RankedTensorType>(type).getElementType());
}

SmallVector<Type> getLeafTypes(TypeRange types, Layout layout) {
  SmallVector<Type> leaves;
  for (Type type : types) {
    if (auto tuple = dyn_cast<TupleType>(type))
      leaves.append(getLeafTypes(tuple.getTypes(), layout));
    else if (!isAggregate(type))
      leaves.push_back(type);
    else if (layout == Layout::Interleaved)
      leaves.push_back(getPairsType(cast<RankedTensorType>(type)));
    else
      leaves.append(2, getPartType(cast<RankedTensorType>(type)));
  }
  return leaves;
}

SmallVector<Value> unpack(ImplicitLocOpBuilder &b, ValueRange values,
                          Layout layout) {
  SmallVector<Value> leaves;
  for (Value value : values) {
    if (auto tuple = dyn_cast<TupleType>(value.getType())) {
      for (auto [i, type] : llvm::enumerate(tuple.getTypes())) {
        Value element = GetTupleElementOp::create(b, type, value, i);
        leaves.append(unpack(b, element, layout));
      }
    } else if (!isAggregate(value.getType())) {
      leaves.push_back(value);
    } else if (layout == Layout::Interleaved) {
      leaves.push_back(toPairs({b, value}));
    } else {
      leaves.append({real({b, value}), imag({b, value})});
    }
  }
  return leaves;
}

/// Makes a value of `type` from the leading `leaves`, which it consumes.
Value pack(ImplicitLocOpBuilder &b, Type type, ValueRange &leaves,
           Layout layout) {
  if (auto tuple = dyn_cast<TupleType>(type)) {
    SmallVector<Value> elements;
    for (Type element : tuple.getTypes())
      elements.push_back(pack(b, element, leaves, layout));
    return TupleOp::create(b, tuple, elements);
  }
  auto take = [&] {
    return Expr(b, std::exchange(leaves, leaves.drop_front()).front());
  };
  Expr first = take();
  if (!isAggregate(type))
    return first;
  return layout == Layout::Interleaved ? fromPairs(first)
                                       : complex(first, take());
}

void replaceByPacked(ImplicitLocOpBuilder &b, ValueRange values,
                     ValueRange leaves, Layout layout) {
  for (Value value : values)
    value.replaceAllUsesWith(pack(b, value.getType(), leaves, layout));
}

/// Makes `block` take and give leaves.
void expandBlock(Block &block, Layout layout) {
  Location location = block.getParentOp()->getLoc();
  auto b = ImplicitLocOpBuilder::atBlockBegin(location, &block);
  SmallVector<Value> old(block.getArguments()), leaves;
  for (Value argument : old)
    for (Type type : getLeafTypes(argument.getType(), layout))
      leaves.push_back(block.addArgument(type, argument.getLoc()));
  replaceByPacked(b, old, leaves, layout);
  block.eraseArguments(0, old.size());

  Operation &terminator = block.back();
  b.setInsertionPoint(&terminator);
  terminator.setOperands(unpack(b, terminator.getOperands(), layout));
}

/// A comparator takes the two elements of each input side by side, so this
/// reorders its arguments from (re0, im0, re1, im1) to (re0, re1, im0, im1).
void interleaveParts(Block &comparator, TypeRange oldInputs) {
  unsigned first = 0;
  for (Type type : oldInputs) {
    if (isAggregate(type)) {
      BlockArgument moved = comparator.getArgument(first + 2);
      moved.replaceAllUsesWith(comparator.insertArgument(
          first + 1, moved.getType(), moved.getLoc()));
      comparator.eraseArgument(first + 3);
    }
    first += isAggregate(type) ? 4 : 2;
  }
}

/// Expands a loop, a branch, a reduction, a scatter or a sort.
void expandOpWithRegions(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Operation *expanded =
      rebuild(op, unpack(b, op->getOperands(), Layout::Planar),
              getLeafTypes(op->getResultTypes(), Layout::Planar));
  for (Region &region : expanded->getRegions())
    expandBlock(region.front(), Layout::Planar);
  if (auto sort = dyn_cast<SortOp>(expanded))
    interleaveParts(sort.getComparator().front(), op->getOperandTypes());
  replaceByPacked(b, op->getResults(), expanded->getResults(), Layout::Planar);
  op->erase();
}

void expandWeight(WeightOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto pairs = WeightOp::create(b, getPairsType(op.getType()), op.getKey());
  pairs->setAttr(kTypeAttr, TypeAttr::get(op.getType()));
  op.replaceAllUsesWith(fromPairs({b, pairs}).get());
  op.erase();
}

/// Appends the attributes of the leaves of an argument or a result.
void describeLeaves(Type type, NamedAttrList attributes,
                    SmallVectorImpl<DictionaryAttr> &leaves) {
  auto tuple = dyn_cast<TupleType>(type);
  if (!tuple) {
    if (isAggregate(type))
      attributes.set(kTypeAttr, TypeAttr::get(type));
    leaves.push_back(attributes.getDictionary(type.getContext()));
    return;
  }
  auto name = dyn_cast_if_present<StringAttr>(attributes.get(kNameAttr));
  for (auto [i, element] : llvm::enumerate(tuple.getTypes())) {
    if (name)
      attributes.set(kNameAttr,
                     StringAttr::get(type.getContext(),
                                     name.getValue() + "[" + Twine(i) + "]"));
    describeLeaves(element, attributes, leaves);
  }
}

void expandSignature(func::FuncOp function) {
  Builder b(function);
  SmallVector<DictionaryAttr> arguments, results;
  SmallVector<int64_t> firstLeaves;
  for (auto [i, type] : llvm::enumerate(function.getResultTypes())) {
    firstLeaves.push_back(std::ssize(results));
    describeLeaves(type, function.getResultAttrDict(i), results);
  }
  for (auto [i, type] : llvm::enumerate(function.getArgumentTypes())) {
    NamedAttrList attributes = function.getArgAttrDict(i);
    if (auto donated = function.getArgAttrOfType<IntegerAttr>(i, kDonatedAttr))
      attributes.set(kDonatedAttr,
                     b.getI64IntegerAttr(firstLeaves[donated.getInt()]));
    describeLeaves(type, attributes, arguments);
  }
  expandBlock(function.front(), Layout::Interleaved);
  function.setFunctionType(
      b.getFunctionType(function.front().getArgumentTypes(),
                        function.front().back().getOperandTypes()));
  function.setAllArgAttrs(arguments);
  function.setAllResultAttrs(results);
}

/// The value that `op` extracts from an aggregate, if an op packed that value.
Value getPackedValue(Operation *op) {
  if (auto element = dyn_cast<GetTupleElementOp>(op))
    if (auto tuple = element.getOperand().getDefiningOp<TupleOp>())
      return tuple.getInputs()[element.getIndex()];
  if (isa<RealOp, ImagOp>(op))
    if (auto parts = op->getOperand(0).getDefiningOp<ComplexOp>())
      return isa<RealOp>(op) ? parts.getLhs() : parts.getRhs();
  return nullptr;
}

bool touchesAggregate(TypeRange inputs, TypeRange results) {
  return llvm::any_of(inputs, isAggregate) ||
         llvm::any_of(results, isAggregate);
}

} // namespace

LogicalResult expandAggregates(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    function.getBody().walk([](Operation *op) {
      if (!touchesAggregate(op->getOperandTypes(), op->getResultTypes()))
        return;
      if (op->getNumRegions() > 0 && !isa<MapOp>(op))
        expandOpWithRegions(op);
      else if (auto weight = dyn_cast<WeightOp>(op))
        expandWeight(weight);
    });
    if (touchesAggregate(function.getArgumentTypes(),
                         function.getResultTypes()))
      expandSignature(function);
  }
  module.walk([](Operation *op) {
    if (Value value = getPackedValue(op)) {
      op->getResult(0).replaceAllUsesWith(value);
      op->erase();
    }
  });
  module.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isa<TupleOp, ComplexOp>(op) && op->use_empty())
      op->erase();
  });
  return success();
}

} // namespace weir::simplifier
