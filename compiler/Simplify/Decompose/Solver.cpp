//===- Solver.cpp - Cholesky and LU factors, and triangular systems -------===//
// Each finishes one row at a time. A step works on the whole matrix, in which
// the rows that do not count are zero or masked, and so its shapes are static.

#include "compiler/Simplify/Decompose/Rewrites.h"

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

static Expr pick(Expr m, int64_t dim, Expr index) {
  Shape sizes(m.shape());
  sizes[dim] = 1;
  return m.make<DynamicSliceOp>(m.get(), getStarts(m, dim, index), sizes);
}
static Expr getRow(Expr m, Expr i) { return pick(m, m.rank() - 2, i); }
static Expr getColumn(Expr m, Expr j) { return pick(m, m.rank() - 1, j); }

/// Repeats the dimensions of `x` that have size 1, to give the shape of
/// `model`.
static Expr spread(Expr x, Expr model) {
  return x.broadcast(model.shape(), llvm::to_vector(llvm::seq(x.rank())));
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

  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&loop.getBody(), {}, types,
                              SmallVector<Location>(types.size(), b.getLoc()));
  Expr i(b, body->getArguments().back());
  state = step(i, wrap(body->getArguments()));
  values.assign(state.begin(), state.end());
  values.push_back(i + 1);
  ReturnOp::create(b, values);
  return wrap(loop.getResults());
}

static Expr setRow(Expr m, Expr i, Expr row) {
  return m.make<DynamicUpdateSliceOp>(m.get(), row.get(),
                                      getStarts(m, m.rank() - 2, i));
}

/// A matrix like `model`, whose row `i` is `getNext(i, the rows before it)`.
static Expr fillRows(Expr model, function_ref<Expr(Expr, Expr)> getNext) {
  auto step = [&](Expr i, const Exprs &done) {
    return Exprs{setRow(done[0], i, getNext(i, done[0]))};
  };
  return iterate(model.shape().end()[-2], {Expr(0).like(model)}, step)[0];
}

/// For each matrix of `m`, the first row from `k` on with the largest entry in
/// column `k`.
static Expr findPivot(Expr m, Expr k) {
  Expr column = getColumn(m, k);
  int64_t down = m.rank() - 2;
  Shape one = joinDims(m.shape().drop_back(2), {1, 1});
  Expr rows = getIndices(column, down), counts = rows >= spread(k, rows);
  Expr sizes = select(counts, abs(real(column)) + abs(imag(column)), -1);
  Expr largest = spread(sizes.reduce(down, -1, max).reshape(one), sizes);
  return select(counts & ~(sizes < largest), rows, INT32_MAX)
      .reduce(down, INT32_MAX, min)
      .reshape(one);
}

static Expr exchangeRows(Expr m, Expr k, Expr pivot) {
  Expr rows = getIndices(m, m.rank() - 2), isPivot = rows == spread(pivot, m);
  Expr own = getRow(m, k);
  Expr other = select(isPivot, m, 0).sum(m.rank() - 2).reshape(own.shape());
  return select(rows == spread(k, m), spread(other, m),
                select(isPivot, spread(own, m), m));
}

/// Clears column `k` below the diagonal, and keeps the multipliers there.
static Expr eliminate(Expr m, Expr k) {
  Expr row = getRow(m, k), corner = getColumn(row, k), here = spread(k, m);
  Expr factors =
      spread(getColumn(m, k), m) / spread(select(corner == 0, 1, corner), m);
  Expr rows = getIndices(m, m.rank() - 2), columns = getColumnIndices(m);
  return select((rows > here) & (columns >= here),
                select(columns == here, factors, m - factors * spread(row, m)),
                m);
}

std::array<Expr, 3> factorLu(Expr a) {
  ImplicitLocOpBuilder &b = a.builder();
  ArrayRef<int64_t> batch = a.shape().drop_back(2),
                    sizes = a.shape().take_back(2);
  auto countDown = [&](int64_t count) {
    auto type =
        RankedTensorType::get(joinDims(batch, {count, 1}), b.getI32Type());
    return Expr::iota(b, type, std::ssize(batch));
  };
  auto step = [&](Expr k, const Exprs &state) {
    Expr pivot = findPivot(state[0], k);
    return Exprs{eliminate(exchangeRows(state[0], k, pivot), k),
                 setRow(state[1], k, pivot), exchangeRows(state[2], k, pivot)};
  };
  int64_t count = std::min(sizes[0], sizes[1]);
  Exprs last = iterate(count, {a, countDown(count), countDown(sizes[0])}, step);
  return {last[0], last[1].reshape(joinDims(batch, count)),
          last[2].reshape(joinDims(batch, sizes[0]))};
}

/// The upper triangular `u` whose adjoint, times `u`, is `a`.
static Expr factorUpper(Expr a) {
  return fillRows(a, [&](Expr i, Expr u) {
    Expr row = getRow(a, i) - multiply(conj(transpose(getColumn(u, i))), u);
    Expr root = sqrt(real(getColumn(row, i))).convert(a.element());
    return select(getColumnIndices(row) >= spread(i, row),
                  row / spread(root, row), 0);
  });
}

static Replacement lowerCholesky(ImplicitLocOpBuilder &b, CholeskyOp op) {
  Expr a(b, op.getA());
  Expr factor =
      op.getLower() ? transpose(factorUpper(transpose(a))) : factorUpper(a);
  // As in XLA, a matrix that is not positive definite gives only NaN.
  Expr fails =
      (factor != factor).reduce({a.rank() - 2, a.rank() - 1}, 0, operator|);
  return select(spread(fails, a), NAN, factor);
}

/// The `x` with `a * x = rhs`, reading only the lower triangle of `a`.
static Expr solveLower(Expr a, Expr rhs, bool hasUnitDiagonal) {
  return fillRows(rhs, [&](Expr i, Expr x) {
    Expr row = getRow(a, i);
    Expr left = select(getColumnIndices(row) < spread(i, row), row, 0);
    Expr rest = getRow(rhs, i) - multiply(left, x);
    return hasUnitDiagonal ? rest : rest / spread(getColumn(row, i), rest);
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
  rewrites.add<CholeskyOp>(lowerCholesky);
  rewrites.add<TriangularSolveOp>(lowerTriangularSolve);
}

} // namespace weir::simplifier
