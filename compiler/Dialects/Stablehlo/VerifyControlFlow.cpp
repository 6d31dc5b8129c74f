//===- VerifyControlFlow.cpp - The rules of loops, branches and tuples ----===//

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Rule.h"

namespace weir::stablehlo {

LogicalResult WhileOp::verifyRegions() {
  Type boolean = getScalarType(IntegerType::get(getContext(), 1));
  TypeRange carried = getResultTypes();
  return success(
      Rule(*this, 1).region("cond", getCond(), carried, boolean) &&
      Rule(*this, 2).region("the body", getBody(), carried, carried));
}

static LogicalResult verifyBranches(Operation *op) {
  Rule v1(op, 1);
  return success(
      v1.holds(op->getNumRegions() > 0, "expected at least one branch") &&
      llvm::all_of(op->getRegions(), [&](Region &branch) {
        return v1.region("a branch", branch, {}, op->getResultTypes());
      }));
}

LogicalResult CaseOp::verifyRegions() { return verifyBranches(*this); }
LogicalResult IfOp::verifyRegions() { return verifyBranches(*this); }

LogicalResult GetTupleElementOp::verify() {
  Rule v1(*this, 1);
  ArrayRef<Type> types = getOperand().getType().getTypes();
  return success(v1.dimensions("index", getIndex(), std::ssize(types)) &&
                 v1.equal("the result's type", getType(), types[getIndex()]));
}

} // namespace weir::stablehlo
