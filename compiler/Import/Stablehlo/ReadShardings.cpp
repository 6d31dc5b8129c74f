//===- ReadShardings.cpp - Shardy's and GSPMD's annotations as spmd ops ---===//
// A manual region (`shard_map`) is inlined between ops that mark its boundary,
// so that other passes need not know of it.
// Expects: a valid module. Ensures: a module for several devices has its mesh
// size, and every sharding in it is an `spmd.constrain`, `spmd.enter` or
// `spmd.leave`. The hints that carried them are left for
// `resolve-custom-calls`.

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "compiler/Import/Stablehlo/ShardingText.h"
#include "mlir/IR/PatternMatch.h"

namespace weir::importer {
using spmd::TilingAttr;
namespace {

using Annotations = FailureOr<SmallVector<Annotation>>;

bool isCallOf(Operation *op, StringRef target) {
  auto call = dyn_cast_if_present<stablehlo::CustomCallOp>(op);
  return call && call.getCallTargetName() == target &&
         op->getNumOperands() == 1 && op->getNumResults() == 1;
}

/// Opens the dimensions that a `Sharding` call names as `unspecified_dims`.
TilingAttr openUnspecified(TilingAttr tiling, Operation *op) {
  StringRef list = getText(op->getAttr("backend_config"));
  if (!tiling || !list.consume_front("unspecified_dims=["))
    return tiling;
  Shape open;
  for (int64_t dim = 0; !list.consumeInteger(10, dim); list = list.ltrim(", "))
    if (dim >= 0 && dim < std::ssize(tiling.getTiles()))
      open.push_back(dim);
  return TilingAttr::get(op->getContext(), tiling.getTiles(),
                         tiling.getTileOf(), open);
}

/// The major part of `tiling` that cuts `whole` into tiles of type `part`, or
/// null if there is none.
TilingAttr getManualPart(TilingAttr tiling, Type whole, Type part) {
  auto outside = dyn_cast<RankedTensorType>(whole);
  auto inside = dyn_cast<RankedTensorType>(part);
  if (!tiling || !outside || !inside || outside.getRank() != inside.getRank() ||
      outside.getElementType() != inside.getElementType())
    return nullptr;
  Shape tiles, tileOf(tiling.getTileOf().size());
  int64_t stride = ShapedType::getNumElements(tiling.getTiles());
  for (auto [all, size, local] :
       llvm::zip(tiling.getTiles(), outside.getShape(), inside.getShape())) {
    int64_t count = local == 0 ? all : size / local;
    if (count == 0 || count * local != size || all % count != 0)
      return nullptr;
    tiles.push_back(count);
    for (auto [coarse, fine] : llvm::zip(tileOf, tiling.getTileOf()))
      coarse = coarse * count + fine % stride / (stride / count);
    stride /= all;
  }
  return TilingAttr::get(whole.getContext(), tiles, tileOf, {});
}

class Converter {
public:
  Converter(const ShardingReader &reader, MLIRContext *context)
      : reader(reader), rewriter(context) {}

  LogicalResult convert(Operation *op);

private:
  Annotations read(Location location, DictionaryAttr attributes,
                   TypeRange types);
  Annotations read(Operation *op) {
    return read(op->getLoc(), op->getAttrDictionary(), op->getResultTypes());
  }

  Value constrain(Location location, Value value, TilingAttr tiling) {
    return tiling ? spmd::ConstrainOp::create(rewriter, location, value, tiling)
                  : value;
  }
  void constrainUses(Value value, TilingAttr tiling);

  /// Move a value into, or out of, a manual region. Both give null after an
  /// error.
  Value enter(Operation *op, Value whole, Type part,
              const Annotation &annotation);
  Value leave(Operation *op, Value part, Type whole,
              const Annotation &annotation);

  LogicalResult convertSignature(func::FuncOp function);
  LogicalResult convertManualComputation(Operation *op);
  LogicalResult convertShapeCall(Operation *op, bool enters);

  const ShardingReader &reader;
  IRRewriter rewriter;
};

Annotations Converter::read(Location location, DictionaryAttr attributes,
                            TypeRange types) {
  if (!attributes || types.empty())
    return SmallVector<Annotation>(types.size());
  if (Attribute shardy = attributes.get("sdy.sharding"))
    return reader.readShardy(location, getText(shardy), types);
  return reader.readGspmd(location, getText(attributes.get("mhlo.sharding")),
                          types);
}

void Converter::constrainUses(Value value, TilingAttr tiling) {
  // A scalar has one sharding only, and may be in the body of a reduction.
  if (!tiling || tiling.getTiles().empty())
    return;
  rewriter.setInsertionPointAfterValue(value);
  Value constrained = constrain(value.getLoc(), value, tiling);
  value.replaceAllUsesExcept(constrained, constrained.getDefiningOp());
}

Value reportMismatch(Operation *op, Type whole, Type part) {
  op->emitError() << "the sharding at the edge of this manual region does not "
                     "cut "
                  << whole << " into " << part;
  return nullptr;
}

Value Converter::enter(Operation *op, Value whole, Type part,
                       const Annotation &annotation) {
  TilingAttr tiling = getManualPart(annotation.tiling, whole.getType(), part);
  if (!tiling || !annotation.manual)
    return reportMismatch(op, whole.getType(), part);
  Value inside =
      spmd::EnterOp::create(rewriter, op->getLoc(), part,
                            constrain(op->getLoc(), whole, annotation.tiling),
                            tiling, annotation.manual);
  const auto &[devices, groupSize, reason] = annotation.unreducedGroups;
  if (groupSize == 0)
    return inside;
  // Along an unreduced axis, a group's first device gets the value, and the
  // others get zero.
  Shape isFirst(devices.size());
  for (size_t i = 0; i < devices.size(); i += groupSize)
    isFirst[devices[i]] = 1;
  ImplicitLocOpBuilder b(op->getLoc(), rewriter);
  Expr mask(b, spmd::createPerDevice(b, b.getI32Type(), isFirst));
  return select((mask != 0).broadcast(shapeOf(inside)), Expr(b, inside), 0);
}

Value Converter::leave(Operation *op, Value part, Type whole,
                       const Annotation &annotation) {
  TilingAttr tiling = getManualPart(annotation.tiling, whole, part.getType());
  if (!tiling || !annotation.manual)
    return reportMismatch(op, whole, part.getType());
  if (ImplicitLocOpBuilder b(op->getLoc(), rewriter);
      annotation.unreducedGroups.groupSize != 0)
    part = spmd::createCollective(b, spmd::CollectiveKind::AllReduce, part,
                                  annotation.unreducedGroups,
                                  spmd::Reduction::Add);
  Value result = spmd::LeaveOp::create(rewriter, op->getLoc(), whole, part,
                                       tiling, annotation.manual);
  return constrain(op->getLoc(), result, annotation.tiling);
}

LogicalResult Converter::convertSignature(func::FuncOp function) {
  if (function.isExternal())
    return success();
  for (BlockArgument argument : function.getArguments()) {
    Annotations found = read(function.getLoc(),
                             function.getArgAttrDict(argument.getArgNumber()),
                             argument.getType());
    if (failed(found))
      return failure();
    constrainUses(argument, found->front().tiling);
  }
  auto terminator = dyn_cast<func::ReturnOp>(function.front().back());
  if (!terminator)
    return success();
  rewriter.setInsertionPoint(terminator);
  for (OpOperand &result : terminator->getOpOperands()) {
    Value value = result.get();
    Annotations found = read(
        function.getLoc(),
        function.getResultAttrDict(result.getOperandNumber()), value.getType());
    if (failed(found))
      return failure();
    result.set(constrain(value.getLoc(), value, found->front().tiling));
  }
  return success();
}

LogicalResult Converter::convertManualComputation(Operation *op) {
  FailureOr<ManualEdges> edges = readManualEdges(op);
  if (failed(edges))
    return failure();
  Block *body = getOnlyBlock(op);
  rewriter.setInsertionPoint(op);
  SmallVector<Value> arguments, results;
  for (auto [whole, part, annotation] :
       llvm::zip(op->getOperands(), body->getArgumentTypes(), edges->in))
    arguments.push_back(enter(op, whole, part, annotation));
  if (llvm::is_contained(arguments, Value()))
    return failure();
  Operation *terminator = &body->back();
  rewriter.inlineBlockBefore(body, op, arguments);
  for (auto [part, whole, annotation] :
       llvm::zip(terminator->getOperands(), op->getResultTypes(), edges->out))
    results.push_back(leave(op, part, whole, annotation));
  rewriter.eraseOp(terminator);
  if (llvm::is_contained(results, Value()))
    return failure();
  rewriter.replaceOp(op, results);
  return success();
}

/// Converts GSPMD's `SPMDFullToShardShape` or `SPMDShardToFullShape`. The call
/// has the sharding of its result, and the `Sharding` call that makes its
/// operand has the operand's.
LogicalResult Converter::convertShapeCall(Operation *op, bool enters) {
  Value operand = op->getOperand(0);
  while (auto constraint = operand.getDefiningOp<spmd::ConstrainOp>())
    operand = constraint.getSource();
  Operation *hint = operand.getDefiningOp();
  if (!isCallOf(hint, "Sharding"))
    return op->emitError("expected the operand of this call to come from a "
                         "@Sharding call");
  Operation *outer = enters ? hint : op;
  Annotations outside = read(outer), inside = read(enters ? op : hint);
  if (failed(outside) || failed(inside))
    return failure();
  Annotation annotation{openUnspecified(outside->front().tiling, outer),
                        inside->front().manual};
  rewriter.setInsertionPoint(op);
  Type type = op->getResult(0).getType();
  Value result = enters ? enter(op, operand, type, annotation)
                        : leave(op, operand, type, annotation);
  if (!result)
    return failure();
  rewriter.replaceOp(op, result);
  return success();
}

LogicalResult Converter::convert(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (auto function = dyn_cast<func::FuncOp>(op))
    return convertSignature(function);
  if (name == "sdy.manual_computation")
    return convertManualComputation(op);
  if (isCallOf(op, "SPMDFullToShardShape"))
    return convertShapeCall(op, /*enters=*/true);
  if (isCallOf(op, "SPMDShardToFullShape"))
    return convertShapeCall(op, /*enters=*/false);

  Annotations found =
      name == "sdy.sharding_constraint" || name == "sdy.reshard"
          ? reader.readShardy(op->getLoc(), getText(getAnyAttr(op, "sharding")),
                              op->getResultTypes())
          : read(op);
  if (failed(found))
    return failure();
  for (auto [result, annotation] : llvm::zip(op->getResults(), *found))
    constrainUses(result, openUnspecified(annotation.tiling, op));
  return success();
}

} // namespace

FailureOr<ManualEdges> readManualEdges(Operation *op) {
  Block *body = getOnlyBlock(op);
  if (!body || body->getNumArguments() != op->getNumOperands() ||
      body->back().getNumOperands() != op->getNumResults())
    return op->emitOpError("must take and return a value for each operand and "
                           "result");
  FailureOr<ShardingReader> reader = ShardingReader::of(op);
  if (failed(reader))
    return failure();
  StringRef axes = getText(getAnyAttr(op, "manual_axes"));
  axes.consume_front("manual_axes");
  auto read = [&](StringRef name, TypeRange types) -> Annotations {
    if (reader->deviceCount == 1)
      return SmallVector<Annotation>(types.size());
    return reader->readShardy(op->getLoc(), getText(getAnyAttr(op, name)),
                              types, axes);
  };
  Annotations in = read("in_shardings", op->getOperandTypes());
  Annotations out = read("out_shardings", op->getResultTypes());
  if (failed(in) || failed(out))
    return failure();
  return ManualEdges{*in, *out};
}

LogicalResult readShardings(ModuleOp module) {
  module->removeAttr(spmd::kMeshSizeAttr);
  FailureOr<ShardingReader> reader = ShardingReader::of(module);
  if (failed(reader) || reader->deviceCount == 1)
    return reader;
  module->setAttr(spmd::kMeshSizeAttr,
                  Builder(module).getI64IntegerAttr(reader->deviceCount));
  Converter converter(*reader, module.getContext());
  SmallVector<Operation *> ops;
  module.getBody()->walk([&](Operation *op) {
    if (op->getNumResults() > 0 || op->getNumRegions() > 0)
      ops.push_back(op);
  });
  return success(llvm::all_of(
      ops, [&](Operation *op) { return succeeded(converter.convert(op)); }));
}

} // namespace weir::importer
