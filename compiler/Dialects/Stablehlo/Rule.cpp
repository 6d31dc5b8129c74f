//===- Rule.cpp - Checks that verifiers are made of -----------------------===//

#include "compiler/Dialects/Stablehlo/Rule.h"

#include "compiler/Dialects/Stablehlo/StablehloOps.h"

namespace weir {

InFlightDiagnostic Rule::fail() const {
  return op->emitOpError() << "V" << number << ": ";
}

bool Rule::holds(bool condition, const Twine &message) const {
  if (!condition)
    fail() << message;
  return condition;
}

bool Rule::equal(const Twine &what, int64_t found, int64_t expected) const {
  if (found != expected)
    fail() << what << " is " << found << ", expected " << expected;
  return found == expected;
}

bool Rule::equal(const Twine &what, Type found, Type expected) const {
  if (found != expected)
    fail() << what << " is " << found << ", expected " << expected;
  return found == expected;
}

bool Rule::equal(const Twine &what, ArrayRef<int64_t> found,
                 ArrayRef<int64_t> expected) const {
  if (found != expected)
    fail() << what << " is [" << found << "], expected [" << expected << "]";
  return found == expected;
}

bool Rule::within(const Twine &what, ArrayRef<int64_t> values, int64_t least,
                  int64_t most) const {
  return llvm::all_of(values, [&](int64_t value) {
    if (value < least || value > most)
      fail() << "found " << value << " in " << what << ", expected " << least
             << " to " << most;
    return value >= least && value <= most;
  });
}

bool Rule::list(const Twine &what, ArrayRef<int64_t> values, int64_t count,
                int64_t least) const {
  return equal("the length of " + what, std::ssize(values), count) &&
         within(what, values, least);
}

bool Rule::fits(const Twine &what, ArrayRef<int64_t> values,
                ArrayRef<int64_t> limits) const {
  return equal("the length of " + what, std::ssize(values),
               std::ssize(limits)) &&
         llvm::all_of(llvm::seq(values.size()), [&](size_t d) {
           return within(what, values[d], 0, limits[d]);
         });
}

bool Rule::dimensions(const Twine &what, ArrayRef<int64_t> dims,
                      int64_t rank) const {
  llvm::SmallDenseSet<int64_t> seen;
  return within(what, dims, 0, rank - 1) && llvm::all_of(dims, [&](int64_t d) {
           return holds(seen.insert(d).second,
                        "found " + Twine(d) + " twice in " + what);
         });
}

bool Rule::tensor(const Twine &what, Value value, ArrayRef<int64_t> shape,
                  Type elementType) const {
  return equal("the shape of " + what, shapeOf(value), shape) &&
         equal("the element type of " + what, elementTypeOf(value),
               elementType);
}

bool Rule::oneShape(const Twine &what, ValueRange values) const {
  return holds(!values.empty(), "expected at least one " + what) &&
         llvm::all_of(values, [&](Value value) {
           return equal("the shape of another " + what, shapeOf(value),
                        shapeOf(values.front()));
         });
}

bool Rule::region(const Twine &what, Region &region, TypeRange arguments,
                  TypeRange results) const {
  Block &block = region.front();
  auto getType = [&](TypeRange inputs, TypeRange outputs) {
    return FunctionType::get(op->getContext(), inputs, outputs);
  };
  return holds(!block.empty() && isa<stablehlo::ReturnOp>(block.back()),
               what + " must end in stablehlo.return") &&
         equal(
             "the type of " + what,
             getType(block.getArgumentTypes(), block.back().getOperandTypes()),
             getType(arguments, results));
}

static bool isPromotable(Type from, Type to) {
  if (from.getTypeID() != to.getTypeID() ||
      from.isInteger(1) != to.isInteger(1))
    return false;
  return getElementBytes(from) <= getElementBytes(to);
}

bool Rule::combiner(Region &body, ValueRange inputs, ValueRange results) const {
  if (!equal("the number of results", std::ssize(results), std::ssize(inputs)))
    return false;
  SmallVector<Type> scalars;
  for (auto [input, result] : llvm::zip_equal(inputs, results)) {
    Type from = elementTypeOf(input), to = elementTypeOf(result);
    if (!isPromotable(from, to))
      return equal("the element type of a result", to, from);
    scalars.push_back(getScalarType(to));
  }
  SmallVector<Type> arguments = scalars;
  arguments.append(scalars);
  return region("the body", body, arguments, scalars);
}

bool Rule::window(int64_t rank, DenseIntElementsAttr padding) const {
  if (padding && !equal("the shape of the padding",
                        padding.getType().getShape(), {rank, 2}))
    return false;
  Window window = getWindow(op);
  return list("the window's sizes", window.sizes, rank, 1) &&
         list("the strides", window.strides, rank, 1) &&
         list("the window's dilations", window.dilations, rank, 1) &&
         list("the input's dilations", window.inputDilations, rank, 1) &&
         within("the padding", joinDims(window.low, window.high),
                -kMaxElements);
}

} // namespace weir
