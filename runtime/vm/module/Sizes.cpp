#include "runtime/vm/module/Sizes.h"

#include <algorithm>

namespace weir::vm {
namespace {

using schema::SizeOp;

/// Whether `found` differs from the port's type only along axes that vary.
bool isAlike(const schema::Input &port, const io::TensorType &found) {
  const auto &shape = *port.type()->shape();
  if (found.element != port.type()->element() ||
      found.shape.size() != shape.size())
    return false;
  for (uint32_t axis = 0; axis < shape.size(); ++axis)
    if (found.shape[axis] != shape[axis] && !findExtent(port.extents(), axis))
      return false;
  return true;
}

/// Checks the sizes of one call.
struct Checker {
  Status checkDimensions() const;
  Status checkInputs() const;
  Status checkConstraints() const;
  Status checkCapacity(std::string_view kind, uint32_t index,
                       const schema::TensorType &capacity,
                       const Extents *extents) const;

  /// As in `; dimension 'n' (1..8) is 3, from axis 0 of input 1 ('y')`.
  std::string describeValue(uint32_t index) const;
  /// `describeValue` of each dimension that a size is computed from.
  std::string describeOperands(uint32_t size) const;

  const schema::Function &function;
  std::span<const io::TensorType *const> inputs;
  const std::vector<int64_t> &sizes;
};

std::string Checker::describeValue(uint32_t index) const {
  const schema::Dimension &dimension = *function.dimensions()->Get(index);
  return concat(
      "; dimension '", dimension.name()->c_str(), "' (",
      describeRange(dimension), ") is ", sizes[dimension.size()],
      ", from axis ", dimension.axis(), " of input ", dimension.input(), " ('",
      function.inputs()->Get(dimension.input())->name()->c_str(), "')");
}

std::string Checker::describeOperands(uint32_t size) const {
  std::string text, isUsed(size + 1, 0);
  isUsed[size] = 1;
  for (uint32_t at = size + 1; at-- > 0;) {
    if (!isUsed[at])
      continue;
    size_t length = text.size();
    for (uint32_t i = 0; i < countOf(function.dimensions()); ++i)
      if (function.dimensions()->Get(i)->size() == at)
        text.insert(0, describeValue(i));
    const schema::Size &node = *function.sizes()->Get(at);
    if (text.size() == length && node.op() > SizeOp::Axis)
      isUsed[node.a()] = isUsed[node.b()] = 1;
  }
  return text;
}

Status Checker::checkDimensions() const {
  for (uint32_t i = 0; i < countOf(function.dimensions()); ++i) {
    const schema::Dimension &dimension = *function.dimensions()->Get(i);
    if (!isAllowed(dimension, sizes[dimension.size()]))
      return makeError(ErrorCode::InvalidArgument,
                       describeInput(function, dimension.input()), ": found ",
                       inputs[dimension.input()]->str(), ", whose axis ",
                       dimension.axis(), " makes dimension '",
                       dimension.name()->c_str(), "' ", sizes[dimension.size()],
                       ", expected ",
                       countOf(dimension.choices()) > 1 ? "one of " : "",
                       describeRange(dimension));
  }
  return {};
}

Status Checker::checkInputs() const {
  for (uint32_t i = 0; i < inputs.size(); ++i) {
    const Extents *extents = function.inputs()->Get(i)->extents();
    for (uint32_t j = 0; j < countOf(extents); ++j) {
      const schema::Extent &extent = *extents->Get(j);
      if (inputs[i]->shape[extent.axis()] != sizes[extent.size()])
        return makeError(ErrorCode::InvalidArgument, describeInput(function, i),
                         ": found ", inputs[i]->str(), ", expected axis ",
                         extent.axis(), " to be ", extent.formula()->c_str(),
                         " = ", sizes[extent.size()],
                         describeOperands(extent.size()));
    }
  }
  return {};
}

Status Checker::checkConstraints() const {
  for (uint32_t i = 0; i < countOf(function.constraints()); ++i) {
    const schema::Constraint &constraint = *function.constraints()->Get(i);
    if (sizes[constraint.size()] != 0)
      continue;
    std::string values;
    for (uint32_t dimension : *constraint.dimensions())
      values += describeValue(dimension);
    return makeError(ErrorCode::InvalidArgument, "the inputs of '",
                     function.name()->c_str(), "' break the constraint ",
                     constraint.text()->c_str(), values);
  }
  return {};
}

Status Checker::checkCapacity(std::string_view kind, uint32_t index,
                              const schema::TensorType &capacity,
                              const Extents *extents) const {
  for (uint32_t i = 0; i < countOf(extents); ++i) {
    const schema::Extent &extent = *extents->Get(i);
    int64_t size = sizes[extent.size()],
            limit = capacity.shape()->Get(extent.axis());
    if (size < 0 || size > limit)
      return makeError(ErrorCode::InvalidArgument, "axis ", extent.axis(),
                       " of ", kind, " ", index, " of '",
                       function.name()->c_str(), "' would be ",
                       extent.formula()->c_str(), " = ", size, ", expected 0..",
                       limit, describeOperands(extent.size()));
  }
  return {};
}

} // namespace

const schema::Extent *findExtent(const Extents *extents, size_t axis) {
  for (uint32_t i = 0; i < countOf(extents); ++i)
    if (extents->Get(i)->axis() == axis)
      return extents->Get(i);
  return nullptr;
}

bool isAllowed(const schema::Dimension &dimension, int64_t value) {
  if (const auto *choices = dimension.choices(); countOf(choices) > 0)
    return std::find(choices->begin(), choices->end(), value) != choices->end();
  return value >= dimension.min() && value <= dimension.max();
}

int64_t combineSizes(SizeOp op, int64_t a, int64_t b, bool &isExact) {
  auto saturate = [&](bool isNegative) {
    isExact = false;
    return isNegative ? INT64_MIN : INT64_MAX;
  };
  int64_t result = 0;
  switch (op) {
  case SizeOp::Add:
    return __builtin_add_overflow(a, b, &result) ? saturate(a < 0) : result;
  case SizeOp::Multiply:
    return __builtin_mul_overflow(a, b, &result) ? saturate((a < 0) != (b < 0))
                                                 : result;
  case SizeOp::Divide:
    if (a == INT64_MIN && b == -1)
      return saturate(false);
    isExact &= b != 0;
    return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
  default:
    return op == SizeOp::Minimum ? std::min(a, b) : std::max(a, b);
  }
}

Result<std::vector<int64_t>>
evaluateSizes(const schema::Function &function,
              std::span<const io::TensorType *const> inputs) {
  for (uint32_t i = 0; i < inputs.size(); ++i)
    if (const schema::Input &port = *function.inputs()->Get(i);
        !inputs[i] || !isAlike(port, *inputs[i]))
      return makeError(ErrorCode::InvalidArgument, describeInput(function, i),
                       ": found ", inputs[i] ? inputs[i]->str() : "NULL",
                       ", expected ",
                       describeType(*port.type(), port.extents()));

  std::vector<int64_t> sizes(countOf(function.sizes()));
  bool isExact = true;
  for (uint32_t i = 0; i < sizes.size(); ++i) {
    const schema::Size &size = *function.sizes()->Get(i);
    sizes[i] = size.op() == SizeOp::Constant ? size.value()
               : size.op() == SizeOp::Axis
                   ? inputs[size.a()]->shape[size.b()]
                   : combineSizes(size.op(), sizes[size.a()], sizes[size.b()],
                                  isExact);
  }

  // The checks that name a cause come before those that see only its effect.
  Checker checker{function, inputs, sizes};
  WEIR_TRY(checker.checkDimensions());
  WEIR_TRY(checker.checkInputs());
  WEIR_TRY(checker.checkConstraints());
  if (!isExact) {
    std::string values;
    for (uint32_t i = 0; i < countOf(function.dimensions()); ++i)
      values += checker.describeValue(i);
    return makeError(ErrorCode::InvalidArgument, "a size in '",
                     function.name()->c_str(),
                     "' overflows, or is divided by zero", values);
  }
  for (uint32_t i = 0; const schema::Input *port : *function.inputs())
    WEIR_TRY(
        checker.checkCapacity("input", i++, *port->type(), port->extents()));
  for (uint32_t i = 0; const schema::Output *port : *function.outputs())
    WEIR_TRY(
        checker.checkCapacity("output", i++, *port->type(), port->extents()));
  return sizes;
}

io::TensorType getTrueType(const schema::TensorType &capacity,
                           const Extents *extents,
                           std::span<const int64_t> sizes) {
  io::TensorType type = io::TensorType::from(capacity);
  for (uint32_t i = 0; i < countOf(extents); ++i)
    type.shape[extents->Get(i)->axis()] = sizes[extents->Get(i)->size()];
  return type;
}

uint64_t getLiveBytes(const schema::Step &step, uint64_t pieceBytes,
                      std::span<const int64_t> sizes) {
  int32_t index = findLiveBytes(step);
  return index < 0 ? pieceBytes
                   : std::min<uint64_t>(std::max<int64_t>(sizes[index], 0),
                                        pieceBytes);
}

std::string describeType(const schema::TensorType &capacity,
                         const Extents *extents) {
  std::string text = concat(io::elementName(capacity.element()), "[");
  for (uint32_t axis = 0; axis < capacity.shape()->size(); ++axis) {
    const schema::Extent *extent = findExtent(extents, axis);
    text += concat(axis ? "," : "", extent ? Piece(extent->formula()->c_str())
                                           : capacity.shape()->Get(axis));
  }
  return text + "]";
}

std::string describeRange(const schema::Dimension &dimension) {
  std::string text;
  for (uint32_t i = 0; i < countOf(dimension.choices()); ++i)
    text += concat(i ? "," : "", dimension.choices()->Get(i));
  if (!text.empty())
    return text;
  return dimension.min() == dimension.max()
             ? concat(dimension.min())
             : concat(dimension.min(), "..", dimension.max());
}

std::string describeInput(const schema::Function &function, size_t index) {
  return concat("input ", index, " ('",
                function.inputs()->Get(index)->name()->string_view(), "') of '",
                function.name()->string_view(), "'");
}

Status blameDimension(const schema::Function &function, const Status &status) {
  if (status.ok() || status.code() != ErrorCode::OutOfMemory ||
      countOf(function.dimensions()) == 0)
    return status;
  const schema::Dimension &dimension =
      *function.dimensions()->Get(function.costliest_dimension());
  return makeError(ErrorCode::OutOfMemory, status.message(),
                   "; memory is sized for the largest inputs, and dimension '",
                   dimension.name()->c_str(), "' (", describeRange(dimension),
                   ") costs the most, so narrow its --dim");
}

} // namespace weir::vm
