#include "runtime/tools/weir-run/Dimensions.h"

#include "runtime/base/Spelling.h"
#include "runtime/base/System.h"

#include <algorithm>

namespace weir::run {
namespace {

/// Looks for values of a function's dimensions, from the largest down.
class Solver {
public:
  explicit Solver(const schema::Function &function) : function(function) {
    for (uint32_t i = 0; i < vm::countOf(function.dimensions()); ++i)
      variables.push_back({function.dimensions()->Get(i),
                           function.dimensions()->Get(i)->max()});
  }

  Status applyFlag(std::string_view flag);
  /// Lowers the free dimensions of `size` until that is `wanted`, if they can.
  void solve(uint32_t size, int64_t wanted);
  /// Lowers one free dimension until the constraint holds, if one can.
  void satisfy(const schema::Constraint &constraint);
  /// The function's sizes, from the dimensions and not from any input.
  std::vector<int64_t> evaluate() const;
  /// Fails if the arrays that gave `sizes` contradict a flag.
  Status checkFlags(std::span<const int64_t> sizes) const;

private:
  struct Variable {
    const schema::Dimension *dimension;
    int64_t value;
    bool isFree = true, hasFlag = false;
  };

  int64_t evaluateAt(Variable &variable, int64_t value, uint32_t size) {
    variable.value = value;
    return evaluate()[size];
  }

  const schema::Function &function;
  std::vector<Variable> variables;
};

Status Solver::applyFlag(std::string_view flag) {
  size_t equals = flag.rfind('=');
  std::optional<uint64_t> value = parseUnsigned(flag.substr(equals + 1));
  if (equals == flag.npos || !value)
    return makeError(ErrorCode::InvalidArgument, "expected NAME=N");
  std::string_view name = flag.substr(0, equals);
  Suggestion suggestion(name);
  for (Variable &variable : variables) {
    const schema::Dimension &dimension = *variable.dimension;
    suggestion.consider(dimension.name()->string_view());
    if (dimension.name()->string_view() != name)
      continue;
    if (variable.hasFlag)
      return makeError(ErrorCode::InvalidArgument, "dimension '", name,
                       "' is given twice");
    if (!vm::isAllowed(dimension, static_cast<int64_t>(*value)))
      return makeError(ErrorCode::InvalidArgument, "found ", *value,
                       " for dimension '", name, "', expected ",
                       vm::describeRange(dimension));
    variable = {&dimension, static_cast<int64_t>(*value), false, true};
    return {};
  }
  return makeError(ErrorCode::NotFound, "'", function.name()->c_str(),
                   "' has no dimension '", name, "'", suggestion.str());
}

void Solver::solve(uint32_t size, int64_t wanted) {
  for (Variable &variable : variables) {
    int64_t low = variable.dimension->min(), high = variable.dimension->max();
    if (!variable.isFree)
      continue;
    int64_t least = evaluateAt(variable, low, size);
    if (least == evaluateAt(variable, high, size))
      continue;
    while (low < high) {
      int64_t middle = (low + high + 1) / 2;
      if (evaluateAt(variable, middle, size) <= wanted)
        low = middle;
      else
        high = middle - 1;
    }
    variable.value = low;
    variable.isFree = false;
  }
}

void Solver::satisfy(const schema::Constraint &constraint) {
  constexpr int64_t kMaxSteps = 1 << 16;
  for (uint32_t index : *constraint.dimensions()) {
    Variable &variable = variables[index];
    int64_t first = variable.value,
            last = std::max(variable.dimension->min(), first - kMaxSteps);
    for (int64_t value = first; variable.isFree && value >= last; --value)
      if (vm::isAllowed(*variable.dimension, value) &&
          evaluateAt(variable, value, constraint.size()) != 0)
        return;
    variable.value = first;
  }
}

std::vector<int64_t> Solver::evaluate() const {
  std::vector<int64_t> sizes(vm::countOf(function.sizes()));
  for (uint32_t i = 0; i < sizes.size(); ++i) {
    const schema::Size &size = *function.sizes()->Get(i);
    bool isExact = true;
    sizes[i] = size.op() <= schema::SizeOp::Axis
                   ? size.value()
                   : vm::combineSizes(size.op(), sizes[size.a()],
                                      sizes[size.b()], isExact);
    for (const Variable &variable : variables)
      if (variable.dimension->size() == i)
        sizes[i] = variable.value;
  }
  return sizes;
}

Status Solver::checkFlags(std::span<const int64_t> sizes) const {
  for (const auto &[dimension, value, isFree, hasFlag] : variables)
    if (hasFlag && sizes[dimension->size()] != value)
      return makeError(ErrorCode::InvalidArgument, "--dim ",
                       dimension->name()->c_str(), "=", value, ", but ",
                       vm::describeInput(function, dimension->input()),
                       " makes it ", sizes[dimension->size()]);
  return {};
}

} // namespace

Result<std::vector<int64_t>>
chooseSizes(const schema::Function &function,
            std::span<const io::TensorType *const> given,
            std::span<const std::string> flags) {
  Solver solver(function);
  for (const std::string &flag : flags)
    WEIR_TRY(solver.applyFlag(flag).withContext(concat("--dim ", flag)));
  const auto &ports = *function.inputs();
  for (uint32_t i = 0; i < ports.size(); ++i)
    for (size_t axis = 0; given[i] && axis < given[i]->shape.size(); ++axis)
      if (const auto *extent = vm::findExtent(ports[i]->extents(), axis))
        solver.solve(extent->size(), given[i]->shape[axis]);
  for (uint32_t i = 0; i < vm::countOf(function.constraints()); ++i)
    solver.satisfy(*function.constraints()->Get(i));

  std::vector<int64_t> chosen = solver.evaluate();
  std::vector<io::TensorType> invented(ports.size());
  std::vector<const io::TensorType *> types(given.begin(), given.end());
  for (uint32_t i = 0; i < ports.size(); ++i)
    if (!given[i])
      types[i] = &(invented[i] = vm::getTrueType(*ports[i]->type(),
                                                 ports[i]->extents(), chosen));
  WEIR_ASSIGN(std::vector<int64_t> sizes, vm::evaluateSizes(function, types));
  WEIR_TRY(solver.checkFlags(sizes));
  return sizes;
}

} // namespace weir::run
