//===- SplitLaunches.cpp - One dispatch for each launch -------------------===//
// Workgroups cannot wait for each other, so some algorithms take several
// launches, which hand their work on in tensors:
//
//   split-K       split_k, then a reduce with the epilogue
//   attention     attention in parts, then a loop that merges them
//   sort, top-k   sort_runs, then merge_runs until one run is left
//   scatter       a sort of the destinations, perhaps combine_updates, and
//                 then sorted_scatter
//
// A dispatch's body is rewritten into these ops, and each op but the last moves
// out to a new dispatch. Expects: configurations. Ensures: each dispatch is one
// launch, has a configuration, and reads all of its operands.

#include "compiler/Codegen/Common/Attention.h"
#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Gpu/Configure/Configure.h"
#include "compiler/Codegen/Gpu/Launches/Splitter.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "mlir/IR/IRMapping.h"

namespace weir::codegen::gpu {

using namespace stablehlo;
using fusion::DispatchOp;

SmallVector<Value> extractDispatch(DispatchOp dispatch, Operation *step) {
  ImplicitLocOpBuilder outside(dispatch.getLoc(), dispatch);
  auto launch =
      DispatchOp::create(outside, fusion::getKind(step), step->getResultTypes(),
                         dispatch.getInputs());
  launch->setDiscardableAttrs(dispatch->getDiscardableAttrDictionary());
  Block &body = dispatch.getBody().front();
  IRMapping copies;
  copies.map(body.getArguments(), launch.getBody().getArguments());
  outside.setInsertionPointToEnd(&launch.getBody().front());
  for (Operation &before : llvm::make_range(body.begin(), step->getIterator()))
    outside.clone(before, copies);
  fusion::YieldOp::create(outside, outside.clone(*step, copies)->getResults());
  eraseUnused(launch);

  dispatch.getInputsMutable().append(launch.getResults());
  SmallVector<Value> arguments;
  for (Type type : launch.getResultTypes())
    arguments.push_back(body.addArgument(type, step->getLoc()));
  step->replaceAllUsesWith(arguments);
  step->erase();
  return arguments;
}

/// `extractDispatch`, which also configures the new dispatch and splits it.
SmallVector<Value> Splitter::extractLaunch(Operation *step, GpuConfigAttr own) {
  SmallVector<Value> arguments = extractDispatch(dispatch, step);
  // Only the first launch says which producer was not fused.
  dispatch->setLoc(op->getLoc());
  auto launch = cast<DispatchOp>(dispatch->getPrevNode());
  launch.setConfigAttr(own ? own : chooseConfig(launch, machine));
  Splitter(launch, machine).run();
  return arguments;
}

/// Makes the dominant op the body of `phase`.
void Splitter::wrapIn(Operation *phase) {
  Block &body = phase->getRegion(0).emplaceBlock();
  b.setInsertionPointAfter(op);
  op->moveBefore(&body, body.end());
  auto inside = OpBuilder::atBlockEnd(&body);
  fusion::YieldOp::create(inside, b.getLoc(), op->getResults());
}

void Splitter::splitK() {
  Value result = op->getResult(0);
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  result.dropAllUses();
  // Partial sums keep the accumulator's 32 bits.
  Type element = elementTypeOf(result);
  if (!widenAccumulators(op) && element.getIntOrFloatBitWidth() < 32)
    result.setType(typeOf(result).clone(b.getI32Type()));
  int64_t splits = config.getSplitK();
  auto partials = SplitKOp::create(
      b, typeOf(result).clone(joinDims(splits, shapeOf(result))),
      getSplitKRange(Contraction(op).getK(), splits));
  Extents extents = getExtents(result);
  wrapIn(partials);
  Expr total = Expr(b, extractLaunch(partials, config)[0]).sum({0});
  Value sums = total.convert(element);
  for (Value step : {total.get(), sums})
    setExtents(step.getDefiningOp(), extents);
  if (isNarrowFloat(sums))
    sums.getDefiningOp()->setAttr(kKeepsPrecisionAttr, b.getUnitAttr());
  for (OpOperand *use : uses)
    use->set(sums);
  dispatch.setKind(fusion::getKind(total.get().getDefiningOp()));
  config = nullptr;
}

void Splitter::splitAttention() {
  splitKeys(dispatch, config.getSplitK()).front().setConfigAttr(config);
  config = nullptr;
}

void Splitter::run() {
  // Emission reports a configuration that is missing or does not fit.
  if (!config || !op)
    return;
  b.setInsertionPoint(op);
  GpuEmitter emitter = config.getEmitter();
  if (isa<DotGeneralOp, ConvolutionOp>(op) && config.getSplitK() > 1)
    splitK();
  else if (isa<AttentionOp>(op) &&
           Attention(dispatch).parts < config.getSplitK())
    splitAttention();
  else if (isa<SortOp, chlo::TopKOp>(op) && emitter == GpuEmitter::Sort &&
           SortSpace(op).length > config.getTile()[0])
    splitSort();
  else if (isa<ScatterOp>(op) && emitter == GpuEmitter::SortedScatter &&
           (!config.getChunk() || ScatterSpace(op).isAssociative()))
    splitScatter();
  else
    return;
  eraseUnused(dispatch);
  // What is left is the last launch, which may need another emitter.
  dispatch.setConfigAttr(config ? config : chooseConfig(dispatch, machine));
}

LogicalResult splitLaunches(Target &target) {
  target.program->walk<WalkOrder::PreOrder>([&](DispatchOp dispatch) {
    Splitter(dispatch, target.machine).run();
    return WalkResult::skip();
  });
  return success();
}

} // namespace weir::codegen::gpu
