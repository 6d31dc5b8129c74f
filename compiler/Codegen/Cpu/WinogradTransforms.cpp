//===- WinogradTransforms.cpp - Toom-Cook's matrices, and their use -------===//

#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/Winograd.h"

namespace weir::codegen::cpu {
namespace {

/// The coefficients of the polynomial with these roots, lowest power first.
SmallVector<double> expand(ArrayRef<double> roots) {
  SmallVector<double> powers = {1};
  for (double root : roots) {
    powers.insert(powers.begin(), 0);
    for (size_t i = 0; i + 1 < powers.size(); ++i)
      powers[i] -= root * powers[i + 1];
  }
  return powers;
}

/// `matrix` times the vector that `get` gives. Missing coefficients are zero.
void transform(KernelBuilder &b, const Coefficients &matrix,
               function_ref<Value(int64_t)> get,
               function_ref<void(int64_t, Value)> put) {
  Values terms;
  for (int64_t i : llvm::seq(std::ssize(matrix.back())))
    terms.push_back(get(i));
  for (auto [i, row] : llvm::enumerate(matrix)) {
    std::optional<Expr> sum;
    for (int64_t j : llvm::reverse(llvm::seq(std::ssize(row))))
      if (Expr term(b, terms[j]); row[j] != 0)
        sum = sum ? fma(term, row[j], *sum) : term * row[j];
    put(i, sum->value());
  }
}

} // namespace

Transforms::Transforms(int64_t n) : result(n - kTaps + 1) {
  // These points give several times less rounding error than the usual 1 and 2.
  SmallVector<double> points = {0, 0.625, -0.625, 1.5, -1.5};
  if (n == 4)
    points = {0, 1, -1};
  for (double point : points) {
    auto others = llvm::filter_to_vector(
        points, [&](double other) { return other != point; });
    double scale = 1;
    for (double other : others)
      scale /= point - other;
    // At zero the result takes the scale, which keeps a filter's corners exact.
    double resultScale = point == 0 ? std::exchange(scale, 1) : 1;
    input.push_back(expand(others));
    filter.push_back({scale, scale * point, scale * point * point});
    for (auto [power, row] : llvm::enumerate(result))
      row.push_back(resultScale * std::pow(point, power));
  }
  input.push_back(expand(points));
  filter.push_back({0, 0, 1});
  result.back().push_back(1);
}

void transformSquare(KernelBuilder &b, const Coefficients &matrix,
                     int64_t lanes, function_ref<Value(Index, Index)> get,
                     function_ref<void(Index, Index, Value)> put) {
  int64_t from = std::ssize(matrix.back()), to = std::ssize(matrix);
  Buffer half = b.allocate(b.getF32Type(), to * from * lanes);
  auto locate = [&](const Index &y, const Index &x) {
    return (y * from + x) * lanes + b.lane(lanes);
  };
  b.forEach(from, [&](const Index &x) {
    transform(
        b, matrix, [&](int64_t y) { return get(y, x); },
        [&](int64_t y, Value value) { b.store(half, locate(y, x), value); });
  });
  b.forEach(to, [&](const Index &y) {
    transform(
        b, matrix, [&](int64_t x) { return b.load(half, locate(y, x)); },
        [&](int64_t x, Value value) { put(y, x, value); });
  });
}

} // namespace weir::codegen::cpu
