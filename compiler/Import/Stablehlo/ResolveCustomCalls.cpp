//===- ResolveCustomCalls.cpp - Replace wrappers and hints by ops ---------===//
// Exporters wrap ops in composites and custom calls, and add sharding and
// layout hints that change no value. JAX also writes an approximate top-k and
// an uninitialized tensor as custom calls, since StableHLO has no op for them.
// Expects: a valid module whose shardings have been read. Ensures: the
// composites, custom calls and hints that this file names are gone. The new ops
// are not verified; verifying them checks the originals.

#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "mlir/IR/PatternMatch.h"

namespace weir::importer {
using namespace stablehlo;

/// Leaves `op` in place, to be refused, unless `values` have its result types.
static void replace(Operation *op, ValueRange values) {
  if (llvm::equal(values.getTypes(), op->getResultTypes()))
    IRRewriter(op).replaceOp(op, values);
}

static void dropHint(Operation *op) {
  if (op->use_empty())
    op->erase();
  else
    replace(op, op->getOperands());
}

static Attribute lookUp(Attribute dictionary, StringRef name) {
  auto entries = dyn_cast_if_present<DictionaryAttr>(dictionary);
  return entries ? entries.get(name) : nullptr;
}

/// Unwraps the functions that are core ops. For any other function, the
/// exporter's decomposition is as good as Weir's.
static void unwrapFunction(Operation *op, StringRef name, Attribute options) {
  OpBuilder b(op);
  auto replaceBy = [&](StringRef coreOp,
                       ArrayRef<NamedAttribute> attributes = {}) {
    replace(op, b.create(op->getLoc(), b.getStringAttr(coreOp),
                         op->getOperands(), op->getResultTypes(), attributes)
                    ->getResults());
  };
  auto k = dyn_cast_if_present<IntegerAttr>(lookUp(options, "k"));
  bool isLargest = lookUp(options, "largest") != b.getBoolAttr(false);
  if (name == "chlo.erf" || name == "mhlo.erf")
    replaceBy("chlo.erf");
  else if (name == "chlo.erfc")
    replaceBy("chlo.erfc");
  else if (name == "chlo.tan" || name == "mhlo.tan")
    replaceBy("stablehlo.tan");
  else if ((name == "chlo.top_k" || name == "mhlo.topk") && k && isLargest)
    replaceBy("chlo.top_k", {{"k", k}});
}

static LogicalResult resolveComposite(CompositeOp op) {
  Attribute options = op.getCompositeAttributesAttr();
  bool isTransfer = op.getName() == "weir.transfer";
  if (!isTransfer && op.getName() != "weir.barrier") {
    unwrapFunction(op, op.getName(), options);
    return success();
  }

  auto device = dyn_cast_if_present<IntegerAttr>(lookUp(options, "device"));
  if (isTransfer && (!device || device.getValue().uge(kMaxDeviceCount)))
    return op.emitError() << "weir.transfer needs a `device` from 0 to "
                          << kMaxDeviceCount - 1 << ", found "
                          << (device
                                  ? llvm::toString(device.getValue(), 10, true)
                                  : "none");
  if (!llvm::equal(op.getOperandTypes(), op.getResultTypes()))
    return op.emitError() << op.getName() << " gives " << op.getResultTypes()
                          << ", expected its operands' "
                          << op.getOperandTypes();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  replace(op, llvm::map_to_vector(op.getInputs(), [&](Value input) -> Value {
            if (isTransfer)
              return TransferOp::create(b, input,
                                        device.getValue().getZExtValue());
            return BarrierOp::create(b, input);
          }));
  return success();
}

/// Computes `ApproxTopK` exactly, by a sort.
static void resolveApproxTopK(ImplicitLocOpBuilder &b, CustomCallOp op) {
  auto callees = op->getAttrOfType<ArrayAttr>("called_computations");
  auto comparator = callees && callees.size() == 1
                        ? dyn_cast<FlatSymbolRefAttr>(callees[0])
                        : nullptr;
  if (!comparator || op.getNumOperands() != 2 * op.getNumResults())
    return;
  auto dim = dyn_cast_if_present<IntegerAttr>(
      lookUp(op->getAttr("mhlo.backend_config"), "reduction_dim"));
  auto compare = [&](ValueRange pairs) -> Values {
    return func::CallOp::create(b, comparator, getScalarType(b.getI1Type()),
                                pairs)
        .getResults();
  };
  replace(op, sortAndSlice(b, op.getInputs().take_front(op.getNumResults()),
                           dim ? dim.getValue().getLimitedValue() : -1,
                           shapeOf(op.getResult(0)), compare));
}

static void resolveCustomCall(CustomCallOp op) {
  constexpr StringLiteral kHints[] = {"Sharding",
                                      "SPMDFullToShardShape",
                                      "SPMDShardToFullShape",
                                      "LayoutConstraint",
                                      "annotate_device_placement",
                                      "control_dep",
                                      "xla.sdy.FuncResultSharding"};
  ImplicitLocOpBuilder b(op.getLoc(), op);
  StringRef name = op.getCallTargetName();
  bool givesTensors =
      op.getNumResults() > 0 &&
      llvm::none_of(op.getOperandTypes(), llvm::IsaPred<TupleType>) &&
      llvm::none_of(op.getResultTypes(), llvm::IsaPred<TupleType>);
  if (llvm::is_contained(kHints, name))
    dropHint(op);
  else if (name == "AllocateBuffer" && givesTensors) // Zeros, as JAX's CPU has.
    replace(op, Expr::full(b, typeOf(op.getResult(0)), 0).get());
  else if (name == "ApproxTopK" && givesTensors)
    resolveApproxTopK(b, op);
  else
    unwrapFunction(op, name, op->getAttr("mhlo.attributes"));
}

static void resolveShardyOp(Operation *op) {
  StringRef name = op->getName().stripDialect();
  Block *body = getOnlyBlock(op);
  // On one device, a manual computation sees its operands and results whole.
  if (name == "manual_computation" && body &&
      llvm::equal(body->getArgumentTypes(), op->getOperandTypes()) &&
      llvm::equal(body->back().getOperandTypes(), op->getResultTypes())) {
    Operation *terminator = &body->back();
    IRRewriter(op).inlineBlockBefore(body, op, op->getOperands());
    replace(op, terminator->getOperands());
    terminator->erase();
  } else if (name == "sharding_constraint" || name == "reshard" ||
             name == "propagation_barrier" || name == "sharding_group") {
    dropHint(op);
  }
}

LogicalResult resolveCustomCalls(ModuleOp module) {
  WalkResult walk = module.walk([](Operation *op) -> WalkResult {
    if (auto composite = dyn_cast<CompositeOp>(op))
      return resolveComposite(composite);
    if (auto call = dyn_cast<CustomCallOp>(op))
      resolveCustomCall(call);
    else if (op->getName().getDialectNamespace() == "sdy")
      resolveShardyOp(op);
    return success();
  });
  return failure(walk.wasInterrupted());
}

} // namespace weir::importer
