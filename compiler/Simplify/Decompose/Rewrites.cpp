//===- Rewrites.cpp - The table of decompositions -------------------------===//

#include "compiler/Simplify/Decompose/Rewrites.h"

#include "mlir/IR/IRMapping.h"

namespace weir::simplifier {

void Rewrites::addFor(TypeID op, Rewrite rewrite) {
  table[op].push_back(std::move(rewrite));
}

void Rewrites::addFormula(TypeID id, bool isComplex, Formula formula) {
  addFor(id, [=](ImplicitLocOpBuilder &b, Operation *op) -> Replacement {
    Type type = elementTypeOf(op->getOperand(0));
    if (isa<ComplexType>(type) != isComplex)
      return {};
    if (type.isFloat() && !type.isF64())
      type = b.getF32Type();
    auto getOperand = [&](unsigned i) {
      return Expr(b, op->getOperand(i)).convert(type);
    };
    Expr result = std::holds_alternative<Unary>(formula)
                      ? std::get<Unary>(formula)(getOperand(0))
                      : std::get<Binary>(formula)(getOperand(0), getOperand(1));
    return result.convert(elementTypeOf(op->getResult(0)));
  });
}

Replacement Rewrites::apply(Operation *op) const {
  auto rewrites = table.find(op->getName().getTypeID());
  if (rewrites == table.end())
    return {};
  ImplicitLocOpBuilder b(op->getLoc(), op);
  for (const Rewrite &rewrite : rewrites->second)
    if (Replacement replacement = rewrite(b, op); replacement.values)
      return replacement;
  return {};
}

Replacement dropIfEmpty(ImplicitLocOpBuilder &b, Operation *op) {
  if (typeOf(op->getResult(0)).getNumElements() > 0)
    return {};
  SmallVector<Value> results;
  for (Value result : op->getResults())
    results.push_back(Expr::full(b, typeOf(result), 0));
  return ValueRange(results);
}

SmallVector<Value> inlineBody(ImplicitLocOpBuilder &b, Region &body,
                              ValueRange arguments) {
  IRMapping copies;
  copies.map(body.getArguments(), arguments);
  for (Operation &op : body.front().without_terminator())
    b.clone(op, copies);
  return llvm::map_to_vector(
      body.front().back().getOperands(),
      [&](Value value) { return copies.lookupOrDefault(value); });
}

} // namespace weir::simplifier
