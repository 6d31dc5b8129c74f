//===- Index.cpp - Symbolic positions in tensors --------------------------===//

#include "compiler/Analysis/Index.h"

#include "compiler/Dialects/Fusion/FusionOps.h"

#include <numeric>

namespace weir {

using llvm::divideFloorSigned;

int64_t Index::getMin() const {
  int64_t bound = constant;
  for (auto [atom, factor] : terms)
    bound += factor * (factor > 0 ? atom->min : atom->max);
  return bound;
}

int64_t Index::getMax() const { return -(*this * -1).getMin(); }

int64_t Index::getLanes() const {
  int64_t lanes = 1;
  for (const Term &term : terms)
    lanes = std::max(lanes, term.first->lanes);
  return lanes;
}

// A quotient and a remainder share their dividend, so the paths through nested
// divisions double at each level. Functions that walk those paths therefore
// visit each atom only once.

/// Whether `sought` is in a dividend of `atom`, at any depth.
static bool isDividedIn(const Atom *sought, const Atom *atom,
                        SmallPtrSetImpl<const Atom *> &seen) {
  return seen.insert(atom).second &&
         llvm::any_of(atom->dividend.getTerms(), [&](const Index::Term &term) {
           return term.first == sought || isDividedIn(sought, term.first, seen);
         });
}

std::optional<int64_t> Index::getStride(const Index &variable) const {
  if (variable.isConstant())
    return 0;
  const Atom *moving = variable.terms.front().first;
  int64_t stride = 0;
  SmallPtrSet<const Atom *, 8> seen;
  for (auto [atom, factor] : terms) {
    if (atom == moving)
      stride = factor;
    else if ((moving->kind == Atom::Lane && atom->lanes > 1) ||
             isDividedIn(moving, atom, seen))
      return std::nullopt;
  }
  return stride;
}

/// `known` has the values of all variables, and gains those of divisions.
static Index evaluate(const Index &index,
                      DenseMap<const Atom *, Index> &known) {
  Index sum = index.getConstant();
  for (auto [atom, factor] : index.getTerms()) {
    if (!known.contains(atom)) {
      auto [quotient, remainder] =
          evaluate(atom->dividend, known).divide(atom->divisor);
      known[atom] = atom->kind == Atom::Quotient ? quotient : remainder;
    }
    sum = sum + known[atom] * factor;
  }
  return sum;
}

Index Index::substitute(ArrayRef<Index> variables,
                        ArrayRef<Index> values) const {
  DenseMap<const Atom *, Index> known;
  for (auto [variable, value] : llvm::zip(variables, values))
    if (!variable.isConstant())
      known.try_emplace(variable.terms.front().first, value);
  return evaluate(*this, known);
}

Index Index::operator*(int64_t factor) const {
  if (factor == 0)
    return 0;
  Index result = *this;
  result.constant *= factor;
  for (Term &term : result.terms)
    term.second *= factor;
  return result;
}

Index operator+(const Index &left, const Index &right) {
  Index sum = left;
  sum.constant += right.constant;
  for (const Index::Term &term : right.terms) {
    auto *at = llvm::partition_point(sum.terms, [&](const Index::Term &other) {
      return other.first->id < term.first->id;
    });
    if (at == sum.terms.end() || at->first != term.first)
      sum.terms.insert(at, term);
    else if (at->second + term.second == 0)
      sum.terms.erase(at);
    else
      at->second += term.second;
  }
  return sum.recombine();
}

/// Turns `c * (x / c) + x % c` back into `x`.
Index Index::recombine() const {
  for (size_t i = 0; i + 1 < terms.size(); ++i) {
    auto [quotient, quotientFactor] = terms[i];
    auto [remainder, factor] = terms[i + 1];
    if (quotient->kind != Atom::Quotient || remainder->id != quotient->id + 1 ||
        quotientFactor != factor * quotient->divisor)
      continue;
    Index rest = *this;
    rest.terms.erase(rest.terms.begin() + i, rest.terms.begin() + i + 2);
    return rest + quotient->dividend * factor;
  }
  return *this;
}

std::pair<Index, Index> Index::divide(int64_t divisor) const {
  // Splits this into `unit * multiples + rest`.
  auto split = [](const Index &index, int64_t unit) {
    Index multiples, rest = index.constant;
    for (auto [atom, factor] : index.terms) {
      if (factor % unit == 0)
        multiples.terms.emplace_back(atom, factor / unit);
      else
        rest.terms.emplace_back(atom, factor);
    }
    multiples.constant = divideFloorSigned(rest.getMin(), unit);
    rest.constant -= multiples.constant * unit;
    return std::pair(multiples, rest);
  };

  auto [whole, rest] = split(*this, divisor);
  if (rest.getMax() < divisor)
    return {whole, rest};

  // Terms too small to carry into a factor of the divisor, such as the lane of
  // an aligned vector, pass straight to the remainder.
  for (const Term &term : rest.terms) {
    int64_t unit = std::gcd(term.second, divisor);
    if (unit == 1)
      continue;
    auto [large, small] = split(rest, unit);
    if (small.getMax() >= unit)
      continue;
    auto [quotient, remainder] = large.divide(divisor / unit);
    return {whole + quotient, remainder * unit + small};
  }

  IndexPool &pool = *rest.terms.front().first->pool;
  size_t id = pool.getDivision(rest, divisor);
  return {whole + Index(&pool.atoms[id]), Index(&pool.atoms[id + 1])};
}

const Atom *IndexPool::add(Atom atom) {
  atom.pool = this;
  atom.id = atoms.size();
  return &atoms.emplace_back(std::move(atom));
}

size_t IndexPool::getDivision(const Index &dividend, int64_t divisor) {
  // An equal division, if there is one, was added after its dividend's atoms.
  size_t id = dividend.getTerms().back().first->id;
  for (; id < atoms.size(); ++id)
    if (atoms[id].divisor == divisor && atoms[id].dividend == dividend)
      return id;
  int64_t lanes = dividend.getLanes();
  add({Atom::Quotient, 0, dividend.getMax() / divisor, lanes, nullptr, dividend,
       divisor});
  add({Atom::Remainder, 0, divisor - 1, lanes, nullptr, dividend, divisor});
  return id;
}

Index IndexPool::getVariable(int64_t size, Value value) {
  if (size <= 1)
    return 0;
  auto vector = value ? dyn_cast<VectorType>(value.getType()) : nullptr;
  int64_t lanes = vector ? vector.getNumElements() : 1;
  return Index(add({Atom::Variable, 0, size - 1, lanes, value}));
}

Point IndexPool::getPoint(ArrayRef<int64_t> shape) {
  return llvm::map_to_vector<4>(
      shape, [&](int64_t size) { return getVariable(size); });
}

Index IndexPool::getLane(int64_t lanes) {
  if (lanes == 1)
    return 0;
  const Atom *&atom = laneAtoms[lanes];
  if (!atom)
    atom = add({Atom::Lane, 0, lanes - 1, lanes});
  return Index(atom);
}

int64_t getLanes(ArrayRef<Index> point) {
  int64_t lanes = 1;
  for (const Index &index : point)
    lanes = std::max(lanes, index.getLanes());
  return lanes;
}

Index linearize(ArrayRef<Index> point, ArrayRef<int64_t> shape) {
  Index position;
  for (auto [index, size] : llvm::zip_equal(point, shape))
    position = position * size + index;
  return position;
}

Point delinearize(Index position, ArrayRef<int64_t> shape) {
  Point point(shape.size());
  // The outermost dimension takes what is left, with no remainder to work out.
  int64_t outermost =
      llvm::find_if(shape, [](int64_t size) { return size > 1; }) -
      shape.begin();
  for (int64_t dim = std::ssize(shape) - 1; dim > outermost; --dim)
    if (shape[dim] > 1)
      std::tie(position, point[dim]) = position.divide(shape[dim]);
  if (outermost < std::ssize(shape))
    point[outermost] = position;
  return point;
}

Point reshapePoint(ArrayRef<Index> point, ArrayRef<int64_t> from,
                   ArrayRef<int64_t> to) {
  // Runs of dimensions with equal products are mapped on their own, so that an
  // awkward division in one run leaves the others simple.
  Point result;
  while (!from.empty() && !to.empty()) {
    size_t taken = 1, given = 1;
    while (product(from.take_front(taken)) != product(to.take_front(given))) {
      bool behind =
          product(from.take_front(taken)) < product(to.take_front(given));
      ++(behind ? taken : given);
    }
    Index position = linearize(point.take_front(taken), from.take_front(taken));
    result.append(delinearize(position, to.take_front(given)));
    point = point.drop_front(taken);
    from = from.drop_front(taken);
    to = to.drop_front(given);
  }
  result.append(to.size(), 0);
  return result;
}

Index getOffset(RankedTensorType type, ArrayRef<Index> point) {
  auto layout = dyn_cast_or_null<fusion::LayoutAttr>(type.getEncoding());
  if (!layout)
    return linearize(point, type.getShape());
  int64_t dim = layout.getDim(), block = layout.getBlock();
  Point blocks(point);
  SmallVector<int64_t> counts = layout.getCounts(type.getShape());
  Index inBlock;
  std::tie(blocks[dim], inBlock) = point[dim].divide(block);
  ArrayRef<int64_t> order = layout.getOrder();
  return linearize(pick(blocks, order), pick(counts, order)) * block + inBlock;
}

void place(Point &point, ArrayRef<int64_t> dims, ArrayRef<Index> indices) {
  for (auto [dim, index] : llvm::zip_equal(dims, indices))
    point[dim] = index;
}

} // namespace weir
