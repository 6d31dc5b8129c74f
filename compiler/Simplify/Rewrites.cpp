//===- Rewrites.cpp - A table of rewrites, by kind of op ------------------===//

#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {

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

Replacement Rewrites::apply(ImplicitLocOpBuilder &b, Operation *op) const {
  ArrayRef<Rewrite> own;
  if (auto found = table.find(op->getName().getTypeID()); found != table.end())
    own = found->second;
  for (const Rewrite &rewrite : llvm::concat<const Rewrite>(own, anyOp))
    if (Replacement replacement = rewrite(b, op); replacement.values)
      return replacement;
  return {};
}

RewritePatternSet Rewrites::getPatterns(MLIRContext *context) const {
  struct TablePattern : RewritePattern {
    TablePattern(MLIRContext *context, const Rewrites *rewrites)
        : RewritePattern(MatchAnyOpTypeTag(), 1, context), rewrites(rewrites) {}
    LogicalResult matchAndRewrite(Operation *op,
                                  PatternRewriter &rewriter) const override {
      ImplicitLocOpBuilder b(op->getLoc(), rewriter);
      std::optional<Values> values = rewrites->apply(b, op).values;
      if (values && llvm::equal(*values, op->getResults()))
        rewriter.finalizeOpModification(op);
      else if (values)
        rewriter.replaceOp(op, *values);
      return success(values.has_value());
    }
    const Rewrites *rewrites;
  };
  return {context, RewritePattern::create<TablePattern>(context, this)};
}

Replacement dropIfEmpty(ImplicitLocOpBuilder &b, Operation *op) {
  if (countElements(op->getResult(0)) > 0)
    return {};
  Values results;
  for (Value result : op->getResults())
    results.push_back(Expr::full(b, typeOf(result), 0));
  return results;
}

bool isScalarOp(Operation *op) {
  return (isElementwise(op) ||
          isa<stablehlo::ConstantOp, stablehlo::ReturnOp>(op)) &&
         llvm::all_of(op->getResults(), [](Value v) { return rankOf(v) == 0; });
}

} // namespace weir::simplifier
