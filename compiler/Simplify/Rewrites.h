//===- Rewrites.h - A table of rewrites, by kind of op --------------------===//
// `decompose`, `simplify` and `split-reductions` each fill one table. A rewrite
// may create any op that has a rewrite of its own, since new ops are rewritten
// in turn.

#pragma once

#include "compiler/Analysis/Masks.h"
#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Stablehlo/Builders.h"
#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "mlir/IR/PatternMatch.h"

#include <variant>

namespace weir::simplifier {

/// The values that replace an op's results. The default, `{}`, keeps the op.
/// Under `getPatterns`, a rewrite that changes its op in place gives that op.
struct Replacement {
  Replacement() = default;
  Replacement(Value result) : values({result}) {}
  Replacement(Expr result) : Replacement(result.get()) {}
  Replacement(OpState op) : values(op->getResults()) {}
  Replacement(Values results) : values(std::move(results)) {}

  std::optional<Values> values;
};

class Rewrites {
public:
  using Rewrite =
      std::function<Replacement(ImplicitLocOpBuilder &, Operation *)>;

  /// Adds `rewrite(builder, op)` for each of `Ops`.
  template <typename... Ops, typename Function>
  void add(Function rewrite) { // NOLINT(performance-unnecessary-value-param)
    (addFor(TypeID::get<Ops>(),
            [rewrite](ImplicitLocOpBuilder &b, Operation *op) -> Replacement {
              return rewrite(b, cast<Ops>(op));
            }),
     ...);
  }
  /// Adds a rewrite that is tried on every op, after the op's own rewrites.
  void addForAnyOp(Rewrite rewrite) { anyOp.push_back(std::move(rewrite)); }

  using Unary = Expr (*)(Expr);
  using Binary = Expr (*)(Expr, Expr);
  using Formula = std::variant<Unary, Binary>;

  /// Defines `Op` for real operands. Floats narrower than f32 are widened, so
  /// that the result is rounded once.
  template <typename Op>
  void addReal(Formula formula) {
    addFormula(TypeID::get<Op>(), /*isComplex=*/false, formula);
  }
  /// Defines `Op` for complex operands.
  template <typename Op>
  void addComplex(Formula formula) {
    addFormula(TypeID::get<Op>(), /*isComplex=*/true, formula);
  }

  /// Tries the op's rewrites in the order added, until one replaces it.
  Replacement apply(ImplicitLocOpBuilder &b, Operation *op) const;
  /// The table, for MLIR's greedy driver. The table must outlive the patterns.
  RewritePatternSet getPatterns(MLIRContext *context) const;

private:
  void addFor(TypeID op, Rewrite rewrite) {
    table[op].push_back(std::move(rewrite));
  }
  void addFormula(TypeID op, bool isComplex, Formula formula);

  DenseMap<TypeID, SmallVector<Rewrite, 1>> table;
  SmallVector<Rewrite, 0> anyOp;
};

/// Replaces an op whose results have no elements, so that the rewrites after
/// this one need not handle empty tensors.
Replacement dropIfEmpty(ImplicitLocOpBuilder &b, Operation *op);

/// Whether `op` can be in a body that a kernel evaluates for each element.
bool isScalarOp(Operation *op);

/// On a reduce_window that `decompose` made: its initial values are identities.
inline constexpr StringLiteral kStartsFromIdentityAttr =
    "weir.starts_from_identity";

/// Gives `op` its core form: every attribute is there, and a pad op, filled
/// with the initial values, does any dilating or cropping of the input.
void normalizeReduceWindow(stablehlo::ReduceWindowOp op);

// For `decompose`, from the files in Decompose/.
void addBasicRewrites(Rewrites &rewrites);
void addWindowRewrites(Rewrites &rewrites);
void addComplexRewrites(Rewrites &rewrites);
void addComplexFunctionRewrites(Rewrites &rewrites);
void addRealFunctionRewrites(Rewrites &rewrites);
void addSpecialFunctionRewrites(Rewrites &rewrites);
void addBatchNormRewrites(Rewrites &rewrites);
void addSolverRewrites(Rewrites &rewrites);
void addFftRewrites(Rewrites &rewrites);
void addRandomBitRewrites(Rewrites &rewrites);
// For `simplify`, from the files beside Simplify.cpp.
void addViewRewrites(Rewrites &rewrites);
void addElementwiseRewrites(Rewrites &rewrites);
void addConvolutionRewrites(Rewrites &rewrites);

} // namespace weir::simplifier
