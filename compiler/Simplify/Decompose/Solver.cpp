//===- Solver.cpp - Cholesky and LU factors, and triangular systems -------===//
// These algorithms finish one row in each iteration of a loop. An iteration
// works on the whole matrix, in which the other rows are zero or masked, so
// that its shapes are static.

#include "compiler/Simplify/Rewrites.h"

namespace weir::simplifier {
using namespace stablehlo;

static Expr transpose(Expr m) { return m.swapDims(m.rank() - 2, m.rank() - 1); }

static Expr multiply(Expr lhs, Expr rhs) {
  int64_t rows = lhs.rank() - 2, columns = rows + 1;
  Shape batch = llvm::to_vector(llvm::seq(rows)), shape(lhs.shape());
  shape[columns] = rhs.shape()[columns];
  auto dims = DotDimensionNumbersAttr::get(lhs.builder().getContext(), batch,
                                           batch, columns, rows);
  return lhs.make<DotGeneralOp>(lhs.type().clone(shape), lhs.get(), rhs.get(),
                                dims);
}

/// The start indices of position `index` along `dim`.
static SmallVector<Value> getStarts(Expr m, int64_t dim, Expr index) {
  SmallVector<Value> starts(m.rank(), Expr(0).like(index));
  starts[dim] = index;
  return starts;
}

static Expr sliceAt(Expr m, int64_t dim, Expr index) {
  Shape sizes(m.shape());
  sizes[dim] = 1;
  return m.make<DynamicSliceOp>(m.get(), getStarts(m, dim, index), sizes);
}
static Expr getRow(Expr m, Expr i) { return sliceAt(m, m.rank() - 2, i); }
static Expr getColumn(Expr m, Expr j) { return sliceAt(m, m.rank() - 1, j); }

/// Broadcasts the dimensions of `x` that have size 1 to the shape of `like`.
static Expr broadcastLike(Expr x, Expr like) {
  return x.broadcast(like.shape(), llvm::to_vector(llvm::seq(x.rank())));
}

static Expr getIndices(Expr m, int64_t dim) {
  ImplicitLocOpBuilder &b = m.builder();
  return Expr::iota(b, m.type().clone(b.getI32Type()), dim);
}
static Expr getColumnIndices(Expr m) { return getIndices(m, m.rank() - 1); }

using Exprs = SmallVector<Expr>;

/// Replaces `state` by `step(i, state)`, for each `i` below `count`.
static Exprs iterate(int64_t count, Exprs state,
                     function_ref<Exprs(Expr, const Exprs &)> step) {
  if (count == 0)
    return state;
  ImplicitLocOpBuilder &b = state.front().builder();
  auto wrap = [&](ValueRange values) {
    return llvm::map_to_vector(values.drop_back(),
                               [&](Value value) { return Expr(b, value); });
  };
  SmallVector<Value> values(state.begin(), state.end());
  values.push_back(Expr::full(b, getScalarType(b.getI32Type()), 0));
  SmallVector<Type> types(ValueRange(values).getTypes());
  auto loop = RepeatOp::create(b, types, values, count);

  buildBody(b, loop.getBody(), types, [&](ValueRange arguments) {
    Expr i(b, arguments.back());
    Values next(ArrayRef<Expr>(step(i, wrap(arguments))));
    next.push_back(i + 1);
    return next;
  });
  return wrap(loop.getResults());
}

static Expr setRow(Expr m, Expr i, Expr row) {
  return m.make<DynamicUpdateSliceOp>(m.get(), row.get(),
                                      getStarts(m, m.rank() - 2, i));
}

/// A matrix with the type of `like`, whose row `i` is `getNext(i, earlier
/// rows)`.
static Expr fillRows(Expr like, function_ref<Expr(Expr, Expr)> getNext) {
  auto step = [&](Expr i, const Exprs &done) {
    return Exprs{setRow(done[0], i, getNext(i, done[0]))};
  };
  return iterate(like.shape().end()[-2], {Expr(0).like(like)}, step)[0];
}

/// For each matrix of `m`, the first row from `k` on with the largest entry in
/// column `k`.
static Expr findPivot(Expr m, Expr k) {
  Expr column = getColumn(m, k);
  int64_t down = m.rank() - 2;
  Shape one = joinDims(m.shape().drop_back(2), {1, 1});
  Expr rows = getIndices(column, down),
       isCandidate = rows >= broadcastLike(k, rows);
  Expr sizes = select(isCandidate, abs(real(column)) + abs(imag(column)), -1);
  Expr largest = broadcastLike(sizes.reduce(down, -1, max).reshape(one), sizes);
  return select(isCandidate & ~(sizes < largest), rows, INT32_MAX)
      .reduce(down, INT32_MAX, min)
      .reshape(one);
}

static Expr swapRows(Expr m, Expr k, Expr pivot) {
  Expr rows = getIndices(m, m.rank() - 2),
       isPivot = rows == broadcastLike(pivot, m);
  Expr own = getRow(m, k);
  Expr other = select(isPivot, m, 0).sum(m.rank() - 2).reshape(own.shape());
  return select(rows == broadcastLike(k, m), broadcastLike(other, m),
                select(isPivot, broadcastLike(own, m), m));
}

/// Clears column `k` below the diagonal, and keeps the multipliers there.
static Expr eliminate(Expr m, Expr k) {
  Expr row = getRow(m, k), corner = getColumn(row, k),
       here = broadcastLike(k, m);
  Expr factors = broadcastLike(getColumn(m, k), m) /
                 broadcastLike(select(corner == 0, 1, corner), m);
  Expr rows = getIndices(m, m.rank() - 2), columns = getColumnIndices(m);
  return select(
      (rows > here) & (columns >= here),
      select(columns == here, factors, m - factors * broadcastLike(row, m)), m);
}

/// XLA's `LuDecomposition`: Gaussian elimination with partial pivoting. Gives
/// both triangular factors in one matrix, the pivot row of each step, and the
/// final permutation of the rows.
static Replacement lowerLu(ImplicitLocOpBuilder &b, CustomCallOp op) {
  if (op.getCallTargetName() != "LuDecomposition")
    return {};
  Expr a(b, op.getOperand(0));
  ArrayRef<int64_t> batch = a.shape().drop_back(2),
                    sizes = a.shape().take_back(2);
  auto getRowNumbers = [&](int64_t count) {
    auto type =
        RankedTensorType::get(joinDims(batch, {count, 1}), b.getI32Type());
    return Expr::iota(b, type, std::ssize(batch));
  };
  auto step = [&](Expr k, const Exprs &state) {
    Expr pivot = findPivot(state[0], k);
    return Exprs{eliminate(swapRows(state[0], k, pivot), k),
                 setRow(state[1], k, pivot), swapRows(state[2], k, pivot)};
  };
  int64_t count = std::min(sizes[0], sizes[1]);
  Exprs last =
      iterate(count, {a, getRowNumbers(count), getRowNumbers(sizes[0])}, step);
  return Values{last[0], last[1].reshape(joinDims(batch, count)),
                last[2].reshape(joinDims(batch, sizes[0]))};
}

/// The upper triangular `u` whose adjoint, times `u`, is `a`.
static Expr factorUpper(Expr a) {
  return fillRows(a, [&](Expr i, Expr u) {
    Expr row = getRow(a, i) - multiply(conj(transpose(getColumn(u, i))), u);
    Expr root = sqrt(real(getColumn(row, i))).convert(a.element());
    return select(getColumnIndices(row) >= broadcastLike(i, row),
                  row / broadcastLike(root, row), 0);
  });
}

static Replacement lowerCholesky(ImplicitLocOpBuilder &b, CholeskyOp op) {
  Expr a(b, op.getA());
  Expr factor =
      op.getLower() ? transpose(factorUpper(transpose(a))) : factorUpper(a);
  // As in XLA, a matrix that is not positive definite gives only NaN.
  Expr fails =
      (factor != factor).reduce({a.rank() - 2, a.rank() - 1}, 0, operator|);
  return select(broadcastLike(fails, a), NAN, factor);
}

/// The `x` with `a * x = rhs`, reading only the lower triangle of `a`.
static Expr solveLower(Expr a, Expr rhs, bool hasUnitDiagonal) {
  return fillRows(rhs, [&](Expr i, Expr x) {
    Expr row = getRow(a, i);
    Expr left = select(getColumnIndices(row) < broadcastLike(i, row), row, 0);
    Expr rest = getRow(rhs, i) - multiply(left, x);
    return hasUnitDiagonal ? rest
                           : rest / broadcastLike(getColumn(row, i), rest);
  });
}

static Replacement lowerTriangularSolve(ImplicitLocOpBuilder &b,
                                        TriangularSolveOp op) {
  Expr a(b, op.getA()), rhs(b, op.getB());
  if (op.getTransposeA() == Transpose::ADJOINT)
    a = conj(a);
  // `x * a = rhs` is the transpose of a system with `a` on the left.
  bool isRight = !op.getLeftSide();
  bool transposes = (op.getTransposeA() != Transpose::NO_TRANSPOSE) != isRight;
  a = transposes ? transpose(a) : a;
  rhs = isRight ? transpose(rhs) : rhs;

  // Numbering the unknowns backwards makes an upper triangle a lower one.
  int64_t rows = a.rank() - 2;
  Expr x = op.getLower() != transposes
               ? solveLower(a, rhs, op.getUnitDiagonal())
               : solveLower(a.reverse({rows, rows + 1}), rhs.reverse(rows),
                            op.getUnitDiagonal())
                     .reverse(rows);
  return isRight ? transpose(x) : x;
}

void addSolverRewrites(Rewrites &rewrites) {
  rewrites.add<CholeskyOp, TriangularSolveOp>(dropIfEmpty);
  rewrites.add<CustomCallOp>(lowerLu);
  rewrites.add<CholeskyOp>(lowerCholesky);
  rewrites.add<TriangularSolveOp>(lowerTriangularSolve);
}

} // namespace weir::simplifier
