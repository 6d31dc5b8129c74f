#include "compiler/Codegen/Ptx/Cutter.h"

#include "compiler/Analysis/Contraction.h"
#include "compiler/Analysis/ReadOrder.h"
#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Configure.h"
#include "compiler/Codegen/Gpu/Launches/Inlining.h"
#include "mlir/IR/IRMapping.h"

namespace weir::codegen::ptx {
namespace {

using namespace stablehlo;
using fusion::DispatchOp;
using fusion::Kind;

/// Makes `tensor` an operand, and gives the body's argument for it.
Value bind(DispatchOp dispatch, Value tensor) {
  dispatch.getInputsMutable().append(tensor);
  return dispatch.getBody().addArgument(tensor.getType(), dispatch.getLoc());
}

SmallVector<Value> listReusable(DispatchOp dispatch) {
  SmallVector<Value> tensors;
  for (size_t i = 1; i < dispatch.getReusable().size(); i += 2)
    tensors.push_back(dispatch.getOperand(dispatch.getReusable()[i]));
  return tensors;
}

/// Lets each result overwrite any of `tensors` that is an operand of its size.
void markReusable(DispatchOp dispatch, ArrayRef<Value> tensors) {
  SmallVector<int64_t> pairs;
  for (auto [number, input] : llvm::enumerate(dispatch.getInputs()))
    for (OpResult result : dispatch.getResults())
      if (llvm::is_contained(tensors, input) &&
          countElements(input) == countElements(result) &&
          fusion::getSizeBytes(input.getType()) ==
              fusion::getSizeBytes(result.getType()))
        pairs.append({result.getResultNumber(), int64_t(number)});
  dispatch.setReusable(pairs);
}

} // namespace

Cutter::Cutter(DispatchOp dispatch, const Machine &machine)
    : dispatch(dispatch), machine(machine), body(dispatch.getBody().front()),
      readInOrder(listReusable(dispatch)) {}

/// Adds a dispatch, before this one, whose results are `values` of the body.
DispatchOp Cutter::compute(Kind kind, ValueRange values) {
  ImplicitLocOpBuilder b(dispatch.getLoc(), dispatch);
  auto part =
      DispatchOp::create(b, kind, values.getTypes(), dispatch.getInputs());
  part->setDiscardableAttrs(dispatch->getDiscardableAttrDictionary());
  IRMapping copies;
  copies.map(body.getArguments(), part.getBody().getArguments());
  b.setInsertionPointToEnd(&part.getBody().front());
  for (Operation &op : body.without_terminator())
    b.clone(op, copies);
  fusion::YieldOp::create(b, llvm::map_to_vector(values, [&](Value value) {
                            return copies.lookup(value);
                          }));
  eraseUnused(part);
  part.setConfigAttr(kind == Kind::Loop ? gpu::chooseConfig(part, machine)
                                        : dispatch.getConfigAttr());
  return part;
}

void Cutter::copyOperand(unsigned number, bool isKMajor) {
  auto dot = cast<DotGeneralOp>(unwrapPhase(dispatch.getDominantOp()));
  DotOperand operand(dot, number);
  Shape order(operand.batchDims);
  order.append(isKMajor ? joinDims(operand.freeDims, operand.kDims)
                        : joinDims(operand.kDims, operand.freeDims));
  Shape inverse(order.size());
  for (auto [position, dim] : llvm::enumerate(order))
    inverse[dim] = static_cast<int64_t>(position);
  ImplicitLocOpBuilder b(dot.getLoc(), dispatch.getDominantOp());
  Value dense = TransposeOp::create(b, operand.value, order);
  Value copy = bind(dispatch, compute(Kind::Loop, dense).getResult(0));
  dot.setOperand(number, TransposeOp::create(b, copy, inverse));
  eraseUnused(dispatch);
}

std::pair<DispatchOp, DispatchOp> Cutter::cutAfter(Value value) {
  DispatchOp first = compute(dispatch.getKind(), value);
  markReusable(first, readInOrder);
  Value stored = first.getResult(0), argument = bind(dispatch, stored);
  value.replaceAllUsesWith(argument);
  readInOrder.push_back(stored);

  SmallVector<Value> outputs, results;
  for (auto [output, result] :
       llvm::zip_equal(body.back().getOperands(), dispatch.getResults())) {
    if (output == argument) {
      result.replaceAllUsesWith(stored);
      continue;
    }
    outputs.push_back(output);
    results.push_back(result);
  }
  DispatchOp rest = compute(Kind::Loop, outputs);
  markReusable(rest, readInOrder);
  for (auto [result, own] : llvm::zip_equal(results, rest.getResults()))
    result.replaceAllUsesWith(own);
  dispatch.erase();
  return {first, rest};
}

void sinkIntoReader(DispatchOp loop) {
  constexpr size_t kMaxOps = 64;
  if (loop.getNumResults() != 1 || !loop->hasOneUse())
    return;
  OpOperand &use = *loop->use_begin();
  auto reader = dyn_cast<DispatchOp>(use.getOwner());
  if (!reader || hasSizes(reader) ||
      (reader.getKind() != Kind::Loop && reader.getKind() != Kind::Rows))
    return;
  Block &from = loop.getBody().front(), &to = reader.getBody().front();
  BlockArgument stored = to.getArgument(use.getOperandNumber());
  if (from.getOperations().size() + to.getOperations().size() > kMaxOps ||
      !isReadInOrder(stored, /*mayReduceRows=*/true))
    return;

  // A tensor that both dispatches read may be out of order in either.
  SmallVector<Value> reusable = listReusable(reader);
  bool passesOn = llvm::is_contained(reusable, use.get());
  llvm::erase_if(reusable, [&](Value tensor) {
    return llvm::is_contained(loop.getInputs(), tensor);
  });
  if (passesOn)
    for (Value input : listReusable(loop))
      if (!llvm::is_contained(reader.getInputs(), input))
        reusable.push_back(input);
  // The value is still rounded, as its store did.
  if (isNarrowFloat(stored)) {
    auto b = ImplicitLocOpBuilder::atBlockBegin(loop.getLoc(), &to);
    auto rounded = ConvertOp::create(b, stored, elementTypeOf(stored));
    stored.replaceAllUsesExcept(rounded, rounded);
  }
  gpu::inlineProducer(loop, reader);
  reader.setReusable({});
  eraseUnused(reader);
  markReusable(reader, reusable);
  loop.erase();
}

} // namespace weir::codegen::ptx
