//===- ResolveAliases.cpp - One spelling for each op ----------------------===//
// Exporters wrap ops in composites and custom calls, and add hints that mean
// nothing on one device.
// Expects: a valid module. Ensures: none of those is left. Each becomes at most
// one op with the same types, so verifying that op checks the original.

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Import/Steps.h"
#include "mlir/IR/PatternMatch.h"

namespace weir::importer {
using namespace stablehlo;

/// The highest device that a program may name.
constexpr int64_t kLastDevice = 1023;

namespace {

class Resolver {
public:
  explicit Resolver(MLIRContext *context) : rewriter(context) {}

  LogicalResult resolve(Operation *op);

private:
  /// Replaces `op` by a `NewOp` with the same results.
  template <typename NewOp>
  void replace(Operation *op, ValueRange operands,
               ArrayRef<NamedAttribute> attributes = {}) {
    rewriter.replaceOp(
        op, rewriter.create(op->getLoc(),
                            rewriter.getStringAttr(NewOp::getOperationName()),
                            operands, op->getResultTypes(), attributes));
  }

  void dropHint(Operation *op);
  void resolveFunction(Operation *op, StringRef name, Attribute attributes);
  LogicalResult resolveComposite(CompositeOp op);
  void resolveCustomCall(CustomCallOp op);
  void resolveShardy(Operation *op);

  IRRewriter rewriter;
};

} // namespace

void Resolver::dropHint(Operation *op) {
  if (op->use_empty())
    rewriter.eraseOp(op);
  else if (llvm::equal(op->getOperandTypes(), op->getResultTypes()))
    rewriter.replaceOp(op, op->getOperands());
}

static Attribute lookUp(Attribute dictionary, StringRef name) {
  auto entries = dyn_cast_if_present<DictionaryAttr>(dictionary);
  return entries ? entries.get(name) : nullptr;
}

/// Recognises the functions that are in the core. For any other, the exporter's
/// decomposition is as good as Weir's.
void Resolver::resolveFunction(Operation *op, StringRef name,
                               Attribute attributes) {
  auto k = dyn_cast_if_present<IntegerAttr>(lookUp(attributes, "k"));
  bool isLargest = lookUp(attributes, "largest") != rewriter.getBoolAttr(false);
  if (name == "chlo.erf" || name == "mhlo.erf")
    replace<chlo::ErfOp>(op, op->getOperands());
  else if (name == "chlo.erfc")
    replace<chlo::ErfcOp>(op, op->getOperands());
  else if (name == "chlo.tan" || name == "mhlo.tan")
    replace<TanOp>(op, op->getOperands());
  else if ((name == "chlo.top_k" || name == "mhlo.topk") && k && isLargest)
    replace<chlo::TopKOp>(op, op->getOperands(), {{"k", k}});
}

LogicalResult Resolver::resolveComposite(CompositeOp op) {
  Attribute attributes = op.getCompositeAttributesAttr();
  bool isTransfer = op.getName() == "weir.transfer";
  if (!isTransfer && op.getName() != "weir.barrier") {
    resolveFunction(op, op.getName(), attributes);
    return success();
  }

  auto device = dyn_cast_if_present<IntegerAttr>(lookUp(attributes, "device"));
  if (isTransfer && (!device || device.getValue().ugt(kLastDevice)))
    return op.emitError() << "weir.transfer needs a `device` from 0 to "
                          << kLastDevice << ", found "
                          << (device
                                  ? llvm::toString(device.getValue(), 10, true)
                                  : "none");
  if (!llvm::equal(op.getOperandTypes(), op.getResultTypes()))
    return op.emitError() << op.getName() << " gives " << op.getResultTypes()
                          << ", expected its operands' "
                          << op.getOperandTypes();
  SmallVector<Value> results;
  for (Value input : op.getInputs()) {
    if (isTransfer)
      results.push_back(TransferOp::create(rewriter, op.getLoc(), input,
                                           device.getValue().getZExtValue()));
    else
      results.push_back(BarrierOp::create(rewriter, op.getLoc(), input));
  }
  rewriter.replaceOp(op, results);
  return success();
}

void Resolver::resolveCustomCall(CustomCallOp op) {
  constexpr StringLiteral kHints[] = {"Sharding",
                                      "SPMDFullToShardShape",
                                      "SPMDShardToFullShape",
                                      "LayoutConstraint",
                                      "annotate_device_placement",
                                      "control_dep",
                                      "xla.sdy.FuncResultSharding"};
  if (llvm::is_contained(kHints, op.getCallTargetName()))
    dropHint(op);
  else
    resolveFunction(op, op.getCallTargetName(), op->getAttr("mhlo.attributes"));
}

/// Whether the op's one block sees its operands and results whole.
static bool isTrivialRegion(Operation *op) {
  if (op->getNumRegions() != 1 || !op->getRegion(0).hasOneBlock())
    return false;
  Block &body = op->getRegion(0).front();
  return !body.empty() && body.back().getNumResults() == 0 &&
         llvm::equal(body.getArgumentTypes(), op->getOperandTypes()) &&
         llvm::equal(body.back().getOperandTypes(), op->getResultTypes());
}

void Resolver::resolveShardy(Operation *op) {
  StringRef name = op->getName().stripDialect();
  if (name == "manual_computation" && isTrivialRegion(op)) {
    Block &body = op->getRegion(0).front();
    Operation *terminator = &body.back();
    rewriter.inlineBlockBefore(&body, op, op->getOperands());
    rewriter.replaceOp(op, terminator->getOperands());
    rewriter.eraseOp(terminator);
  } else if (name == "sharding_constraint" || name == "reshard" ||
             name == "propagation_barrier" || name == "sharding_group") {
    dropHint(op);
  }
}

LogicalResult Resolver::resolve(Operation *op) {
  rewriter.setInsertionPoint(op);
  if (auto composite = dyn_cast<CompositeOp>(op))
    return resolveComposite(composite);
  if (auto call = dyn_cast<CustomCallOp>(op))
    resolveCustomCall(call);
  else if (op->getName().getDialectNamespace() == "sdy")
    resolveShardy(op);
  return success();
}

LogicalResult resolveAliases(ModuleOp module) {
  Resolver resolver(module.getContext());
  WalkResult walk = module.walk(
      [&](Operation *op) { return WalkResult(resolver.resolve(op)); });
  return failure(walk.wasInterrupted());
}

} // namespace weir::importer
