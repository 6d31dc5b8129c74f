//===- Index.h - Symbolic positions in tensors ----------------------------===//
// Fusion asks whether two ops touch the same element, and a kernel asks whether
// the lanes of a vector are next to each other in memory. Both questions have
// to see through reshapes, so a position is a quasi-affine expression, as in
// XLA's indexing maps: a linear form over atoms of known range. An atom is a
// variable, the lane number, or a quotient or remainder, and those cancel
// wherever they can.

#pragma once

#include "compiler/Dialects/Stablehlo/Shapes.h"

#include <deque>

namespace weir {

struct Atom;
class IndexPool;

/// A constant plus integer multiples of atoms.
class Index {
public:
  using Term = std::pair<const Atom *, int64_t>;

  Index(int64_t constant = 0) : constant(constant) {}
  explicit Index(const Atom *atom) : terms({{atom, 1}}) {}

  int64_t getConstant() const { return constant; }
  ArrayRef<Term> getTerms() const { return terms; }
  bool isConstant() const { return terms.empty(); }

  /// Bounds, both inclusive.
  int64_t getMin() const;
  int64_t getMax() const;

  /// How many lanes hold a value of their own: 1 if all lanes agree.
  int64_t getLanes() const;

  /// How much the index grows when `variable`, a single atom, grows by one.
  /// Nothing if that differs from place to place.
  std::optional<int64_t> getStride(const Index &variable) const;

  /// The quotient, rounded down, and the remainder, which is not negative.
  std::pair<Index, Index> divide(int64_t divisor) const;
  Index operator/(int64_t divisor) const { return divide(divisor).first; }
  Index operator%(int64_t divisor) const { return divide(divisor).second; }

  /// Replaces `variables` by `values`. Each variable is a single atom or a
  /// constant, and every variable of the index must be listed.
  Index substitute(ArrayRef<Index> variables, ArrayRef<Index> values) const;

  Index operator*(int64_t factor) const;
  friend Index operator+(const Index &left, const Index &right);
  friend Index operator-(const Index &left, const Index &right) {
    return left + right * -1;
  }
  bool operator==(const Index &) const = default;

private:
  Index recombine() const;

  int64_t constant = 0;
  /// In the order of the atoms' ids, and none with a factor of zero.
  SmallVector<Term, 3> terms;
};

/// One index for each dimension of a tensor.
using Point = SmallVector<Index, 4>;

struct Atom {
  enum Kind : uint8_t { Variable, Lane, Quotient, Remainder };

  Kind kind;
  int64_t min, max;
  int64_t lanes = 1;
  /// A variable's SSA value in a kernel: an integer, or a vector of them.
  Value value;
  /// The operands of a quotient or a remainder.
  Index dividend;
  int64_t divisor = 0;

  IndexPool *pool = nullptr;
  size_t id = 0;
};

/// Owns atoms, and must outlive every index made from them.
class IndexPool {
public:
  /// An unknown in [0, size).
  Index getVariable(int64_t size, Value value = {});
  /// A point anywhere in `shape`.
  Point getPoint(ArrayRef<int64_t> shape);
  /// The number of each lane in a vector of `lanes` elements.
  Index getLane(int64_t lanes);

private:
  friend class Index;
  const Atom *add(Atom atom);
  /// The quotient's atom; the remainder's is the one after it.
  size_t getDivision(const Index &dividend, int64_t divisor);

  std::deque<Atom> atoms;
  DenseMap<int64_t, const Atom *> laneAtoms;
};

/// The most lanes that any index of `point` has.
int64_t getLanes(ArrayRef<Index> point);

/// To and from the row-major position in `shape`.
Index linearize(ArrayRef<Index> point, ArrayRef<int64_t> shape);
Point delinearize(Index position, ArrayRef<int64_t> shape);

/// The point of shape `to` at the row-major position of `point` in `from`.
Point reshapePoint(ArrayRef<Index> point, ArrayRef<int64_t> from,
                   ArrayRef<int64_t> to);

/// The element's offset in the buffer of a tensor, which may have a layout.
Index getOffset(RankedTensorType type, ArrayRef<Index> point);

/// Sets the indices of `point` at `dims`.
void place(Point &point, ArrayRef<int64_t> dims, ArrayRef<Index> indices);

} // namespace weir
