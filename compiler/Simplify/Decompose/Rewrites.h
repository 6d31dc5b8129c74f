//===- Rewrites.h - The table of decompositions ---------------------------===//
// A rewrite may use any op that has a rewrite of its own, since new ops are
// decomposed in turn. It may also leave an op in place, with new operands.

#pragma once

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Expr.h"

#include <variant>

namespace weir::simplifier {

/// The values that replace an op's results. By default, the op stays.
struct Replacement {
  Replacement() = default;
  Replacement(Expr result) : values({result.get()}) {}
  Replacement(ValueRange results) : values(results) {}

  std::optional<SmallVector<Value>> values;
};

class Rewrites {
public:
  /// Adds `rewrite(builder, op)` for each of `Ops`.
  template <typename... Ops, typename Rewrite>
  void add(Rewrite rewrite) { // NOLINT(performance-unnecessary-value-param)
    (addFor(TypeID::get<Ops>(),
            [rewrite](ImplicitLocOpBuilder &b, Operation *op) -> Replacement {
              return rewrite(b, cast<Ops>(op));
            }),
     ...);
  }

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
  Replacement apply(Operation *op) const;

private:
  using Rewrite =
      std::function<Replacement(ImplicitLocOpBuilder &, Operation *)>;
  void addFor(TypeID op, Rewrite rewrite);
  void addFormula(TypeID op, bool isComplex, Formula formula);

  DenseMap<TypeID, SmallVector<Rewrite, 1>> table;
};

/// Replaces an op whose results have no elements, so that later rewrites need
/// not think of that.
Replacement dropIfEmpty(ImplicitLocOpBuilder &b, Operation *op);

/// Copies the ops of `body` to the builder, and gives what it returns.
SmallVector<Value> inlineBody(ImplicitLocOpBuilder &b, Region &body,
                              ValueRange arguments);

/// Gaussian elimination with partial pivoting. Gives both triangular factors in
/// one matrix, the row that each step exchanged with its own, and the order of
/// the rows at the end.
std::array<Expr, 3> factorLu(Expr a);

/// On a window that a rewrite made: its initial values change no result.
inline constexpr StringLiteral kStartsFromIdentityAttr =
    "weir.starts_from_identity";

/// Gives `op` its core form: every attribute is there, and a pad op, filled
/// with the initial values, does any dilating or cropping of the input.
void normalizeReduceWindow(stablehlo::ReduceWindowOp op);

// Each is in the file of its name.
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

} // namespace weir::simplifier
