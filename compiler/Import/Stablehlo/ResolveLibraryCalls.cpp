//===- ResolveLibraryCalls.cpp - Custom calls that ops can stand in for ---===//
// StableHLO has no op for LU factors, an approximate top-k or an uninitialized
// tensor, so JAX writes them as calls of XLA's own routines.
// Expects: a valid module. Ensures: no well-formed call of LuDecomposition,
// ApproxTopK or AllocateBuffer is left. The new ops must be verified.

#include "compiler/Import/Steps.h"
#include "compiler/Simplify/Decompose/Rewrites.h"

namespace weir::importer {
using namespace stablehlo;
namespace {

using Results = SmallVector<Value>;

int64_t getOption(CustomCallOp op, StringRef name) {
  auto config = op->getAttrOfType<DictionaryAttr>("mhlo.backend_config");
  auto option = config ? config.getAs<IntegerAttr>(name) : nullptr;
  return option ? static_cast<int64_t>(option.getValue().getLimitedValue())
                : -1;
}

/// The exact answer is as good an approximation as any.
Results resolveTopK(ImplicitLocOpBuilder &b, CustomCallOp op) {
  auto callees = op->getAttrOfType<ArrayAttr>("called_computations");
  auto comparator = callees && callees.size() == 1
                        ? dyn_cast<FlatSymbolRefAttr>(callees[0])
                        : nullptr;
  int64_t rank = rankOf(op.getResult(0));
  if (!comparator || op.getNumOperands() != 2 * op.getNumResults())
    return {};
  ValueRange inputs = op.getInputs().take_front(op.getNumResults());
  auto sort = SortOp::create(b, inputs.getTypes(), inputs,
                             getOption(op, "reduction_dim"), true);
  Results results;
  for (Value sorted : sort.getResults())
    results.push_back(SliceOp::create(
        b, sorted, Shape(rank, 0), shapeOf(op.getResult(0)), Shape(rank, 1)));

  Block *body = b.createBlock(&sort.getComparator());
  for (Value input : inputs)
    for (int i = 0; i < 2; ++i)
      body->addArgument(getScalarType(elementTypeOf(input)), b.getLoc());
  auto call = func::CallOp::create(b, comparator, getScalarType(b.getI1Type()),
                                   body->getArguments());
  ReturnOp::create(b, call.getResults());
  return results;
}

Results resolve(CustomCallOp op) {
  if (op.getNumResults() == 0 ||
      llvm::any_of(op.getOperandTypes(), llvm::IsaPred<TupleType>) ||
      llvm::any_of(op.getResultTypes(), llvm::IsaPred<TupleType>))
    return {};
  ImplicitLocOpBuilder b(op.getLoc(), op);
  StringRef name = op.getCallTargetName();
  // Zeros, as JAX gives for the CPU.
  if (name == "AllocateBuffer")
    return {Expr::full(b, typeOf(op.getResult(0)), 0)};
  if (op.getNumOperands() == 0)
    return {};
  if (name == "ApproxTopK")
    return resolveTopK(b, op);

  Expr a(b, op.getOperand(0));
  if (name != "LuDecomposition" || a.rank() < 2 || a.element().isInteger())
    return {};
  auto [factors, pivots, permutation] = simplifier::factorLu(a);
  return {factors, pivots, permutation};
}

} // namespace

void resolveLibraryCalls(ModuleOp module) {
  module.walk([](CustomCallOp op) {
    Results results = resolve(op);
    if (!results.empty() &&
        llvm::equal(ValueRange(results).getTypes(), op.getResultTypes())) {
      op.replaceAllUsesWith(results);
      op.erase();
    }
  });
}

} // namespace weir::importer
