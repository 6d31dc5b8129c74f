//===- IndexTest.cpp - Symbolic indices against plain integers ------------===//
// Each property is tried on seeded random expressions, at every point of their
// variables' ranges. The integers that they are compared with owe nothing to
// `Index`.

#include "compiler/Analysis/Index.h"

#include <gtest/gtest.h>
#include <random>

namespace weir {
namespace {

using Numbers = std::vector<int64_t>;

/// The value of `index`, read straight from its atoms.
int64_t evaluate(const Index &index, ArrayRef<Index> variables,
                 const Numbers &values) {
  int64_t sum = index.getConstant();
  for (auto [atom, factor] : index.getTerms()) {
    if (atom->divisor == 0) {
      sum += factor *
             values[llvm::find(variables, Index(atom)) - variables.begin()];
      continue;
    }
    // Kernels divide without a sign.
    int64_t dividend = evaluate(atom->dividend, variables, values);
    EXPECT_GE(dividend, 0);
    sum += factor * (atom->kind == Atom::Quotient ? dividend / atom->divisor
                                                  : dividend % atom->divisor);
  }
  return sum;
}

/// The point at a row-major position.
Numbers unravel(int64_t position, const Numbers &shape) {
  Numbers point(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; position /= shape[dim])
    point[dim] = position % shape[dim];
  return point;
}

/// An index, and its true value at each position of the test's `shape`.
struct Sample {
  Index index;
  Numbers values;
};

class IndexProperty : public testing::TestWithParam<int> {
protected:
  IndexProperty()
      : random(GetParam()), shape({draw(2, 6), draw(2, 6), 1 << draw(1, 3)}),
        variables({pool.getVariable(shape[0]), pool.getVariable(shape[1]),
                   pool.getLane(shape[2])}) {}

  int64_t draw(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  }

  Sample drawSample(int depth = 5) {
    if (depth == 0) {
      int64_t dim = draw(0, 2), constant = draw(0, 3) == 0 ? draw(-9, 9) : 0;
      Sample sample{variables[dim] + constant};
      for (int64_t position : llvm::seq(product(shape)))
        sample.values.push_back(unravel(position, shape)[dim] + constant);
      return sample;
    }
    Sample x = drawSample(depth - 1);
    int64_t factor = draw(-3, 12), divisor = draw(1, 12), op = draw(0, 3);
    if (op < 2) {
      Sample y = drawSample(static_cast<int>(draw(0, depth - 1)));
      x.index = x.index * factor + y.index;
      for (auto [own, other] : llvm::zip_equal(x.values, y.values))
        own = own * factor + other;
      return x;
    }
    x.index = op == 2 ? x.index / divisor : x.index % divisor;
    for (int64_t &value : x.values) {
      int64_t remainder = (value % divisor + divisor) % divisor;
      value = op == 2 ? (value - remainder) / divisor : remainder;
    }
    return x;
  }

  /// A random shape with as many elements as `shape`.
  Numbers drawReshape() {
    Numbers sizes;
    for (int64_t rest = product(shape); rest > 1;)
      if (int64_t size = draw(1, rest); rest % size == 0)
        rest /= sizes.emplace_back(size);
    return sizes;
  }

  Numbers tabulate(const Index &index) const {
    Numbers values;
    for (int64_t position : llvm::seq(product(shape)))
      values.push_back(evaluate(index, variables, unravel(position, shape)));
    return values;
  }

  static constexpr int kSamples = 40;
  std::mt19937_64 random;
  IndexPool pool;
  Numbers shape;
  Point variables;
};

TEST_P(IndexProperty, ArithmeticMatchesIntegersAndStaysWithinItsBounds) {
  for (int i = 0; i < kSamples; ++i) {
    Sample x = drawSample();
    ASSERT_EQ(tabulate(x.index), x.values);
    ASSERT_LE(x.index.getMin(), *llvm::min_element(x.values));
    ASSERT_GE(x.index.getMax(), *llvm::max_element(x.values));
  }
}

TEST_P(IndexProperty, AStatedStrideHoldsEverywhere) {
  int stated = 0;
  for (int i = 0; i < 3 * kSamples; ++i) {
    Sample x = drawSample(2);
    int dim = i % 3;
    std::optional<int64_t> stride = x.index.getStride(variables[dim]);
    stated += stride.has_value();
    int64_t apart = product(ArrayRef(shape).drop_front(dim + 1));
    for (int64_t position : llvm::seq(product(shape)))
      if (stride && unravel(position, shape)[dim] > 0)
        ASSERT_EQ(x.values[position] - x.values[position - apart], *stride);
  }
  EXPECT_GT(stated, kSamples);
}

TEST_P(IndexProperty, SubstitutionComposes) {
  for (int i = 0; i < kSamples; ++i) {
    Sample x = drawSample(3);
    Index position = drawSample(2).index % product(shape);
    Numbers expected;
    for (int64_t at : tabulate(position))
      expected.push_back(x.values[at]);
    ASSERT_EQ(
        tabulate(x.index.substitute(variables, delinearize(position, shape))),
        expected);
  }
}

TEST_P(IndexProperty, ReshapingKeepsTheRowMajorPosition) {
  for (int i = 0; i < kSamples; ++i) {
    Numbers other = drawReshape();
    Point point = reshapePoint(variables, shape, other);
    for (auto [dim, index] : llvm::enumerate(point))
      for (auto [position, value] : llvm::enumerate(tabulate(index)))
        ASSERT_EQ(value, unravel(static_cast<int64_t>(position), other)[dim]);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, IndexProperty, testing::Range(0, 25));

// Fusion and vector loads depend on these simplifications, not only on values.

TEST(Index, DivisionsOfAReshapeCancel) {
  IndexPool pool;
  Point point = pool.getPoint({6, 10});
  EXPECT_EQ(linearize(reshapePoint(point, {6, 10}, {4, 3, 5}), {4, 3, 5}),
            linearize(point, {6, 10}));
}

TEST(Index, AnAlignedVectorStaysContiguousThroughARemainder) {
  IndexPool pool;
  Index lane = pool.getLane(8), position = pool.getVariable(100) * 8 + lane;
  EXPECT_EQ((position % 24).getStride(lane), 1);
  EXPECT_EQ((position / 24).getLanes(), 1);
  EXPECT_EQ((position % 20).getStride(lane), std::nullopt);
}

} // namespace
} // namespace weir
