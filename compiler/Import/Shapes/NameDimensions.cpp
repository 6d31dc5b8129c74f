//===- NameDimensions.cpp - The true shapes of a program's arguments ------===//
// A type says only `?`. JAX's entry function reads those sizes, solves them for
// its symbols, asserts what must hold, and passes the symbols on by name:
//   n = (size(x, 0) - 1) / 2; assert size(y, 0) == n; assert n <= 8
// This runs that arithmetic on unknowns, and turns it round: `x` is `2*n + 1`
// long, `y` is `n` long, and `n` is at most 8. An unknown that is left over
// becomes a dimension of its own, `ARGUMENT:AXIS`.

#include "compiler/Import/Shapes/BoundShapes.h"

#include "compiler/Import/Stablehlo/Passes.h"

namespace weir::importer {
using namespace stablehlo;
namespace {

/// Helpers such as `floor_divide` are short, and call few others.
constexpr int kMaxHelperDepth = 4;

/// The bound along `axis` in an encoding such as `#stablehlo.bounds<8, ?>`.
int64_t getEncodedBound(RankedTensorType type, size_t axis) {
  auto encoding = dyn_cast_if_present<OpaqueAttr>(type.getEncoding());
  SmallVector<StringRef> words;
  if (encoding)
    encoding.getAttrData()
        .drop_until([](char c) { return llvm::isDigit(c) || c == '?'; })
        .split(words, ',');
  int64_t bound = 0;
  return axis >= words.size() || words[axis].ltrim().consumeInteger(10, bound)
             ? Bounds::kLimit
             : std::min(bound, Bounds::kLimit);
}

class Namer {
public:
  Namer(func::FuncOp entry, SymbolTable &symbols)
      : entry(entry), symbols(symbols) {}

  FailureOr<ArgumentShapes> run(Dimensions &dimensions) {
    for (BlockArgument argument : entry.getArguments())
      addUnknowns(argument);
    size_t axisCount = variables.size();
    interpret(entry.front(), 0);
    for (Size difference : equalities)
      solve(resolve(difference), 0);
    for (Size margin : inequalities)
      narrow(resolve(margin));

    ArgumentShapes result;
    bool isComplete = true;
    for (auto [index, variable] : llvm::enumerate(variables)) {
      if (variable.value)
        continue;
      if (index < axisCount)
        nameAfterArgument(variable);
      auto found =
          dimensions.get(variable.names, variable.bounds, entry.getLoc());
      isComplete &= succeeded(found);
      variable.value = succeeded(found) ? found->size : 0;
      variable.isFinal = true;
      if (succeeded(found) && !found->size.isConstant())
        result.dimensions.push_back(*found);
    }
    for (Value argument : entry.getArguments())
      result.shapes.push_back(llvm::map_to_vector<4>(
          shapes.lookup(argument), [&](Size size) { return resolve(size); }));
    if (!isComplete)
      return failure();
    return result;
  }

private:
  /// The size of an axis, or one of JAX's symbols. Its slot is its index.
  struct Variable {
    std::vector<std::string> names;
    BlockArgument argument;
    size_t axis = 0;
    Bounds bounds;
    /// In terms of other variables, or if `isFinal`, of dimensions.
    std::optional<Size> value;
    bool isFinal = false;
  };

  Size add(Variable variable) {
    variables.push_back(std::move(variable));
    return Size::getDimension(entry.getContext(), "?",
                              std::ssize(variables) - 1, 0, Bounds::kLimit);
  }

  void addUnknowns(BlockArgument argument) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    for (size_t axis = 0; type && axis < type.getShape().size(); ++axis)
      shapes[argument].push_back(
          type.isDynamicDim(axis)
              ? add({{}, argument, axis, {0, getEncodedBound(type, axis)}})
              : type.getDimSize(axis));
  }

  void nameAfterArgument(Variable &variable) {
    std::string index = std::to_string(variable.argument.getArgNumber());
    variable.names = {"arg" + index, index};
    if (auto name = dyn_cast<NameLoc>(variable.argument.getLoc()))
      variable.names.insert(variable.names.begin(), name.getName().str());
    for (std::string &name : variable.names)
      name += ":" + std::to_string(variable.axis);
  }

  Size resolve(Size size) {
    return size.substitute([&](Size unknown) {
      const Variable &variable = variables[unknown.getSlot()];
      return !variable.value    ? unknown
             : variable.isFinal ? *variable.value
                                : resolve(*variable.value);
    });
  }

  size_t countAxes(Size size) {
    return llvm::count_if(size.getDimensions(), [&](Size unknown) {
      return bool(variables[unknown.getSlot()].argument);
    });
  }

  /// Makes `size` equal `target`, if only one axis in it is still unknown. A
  /// division is taken to be exact, which the program asserts.
  bool solve(Size size, Size target) {
    if (countAxes(size) != 1)
      return false;
    ArrayRef<Size> operands = size.getOperands();
    if (size.getKind() == Size::Kind::Dimension) {
      variables[size.getSlot()].value = target;
      return true;
    }
    if (size.getKind() == Size::Kind::Quotient && operands[1].isConstant())
      return solve(operands[0], target * operands[1]);
    if (size.getKind() == Size::Kind::Sum)
      for (auto [term, factor] : llvm::zip(operands, size.getCoefficients()))
        if (Size rest = size - term * factor;
            std::abs(factor) == 1 && countAxes(rest) == 0)
          return solve(term, (target - rest) * factor);
    return false;
  }

  /// Takes a bound from `margin >= 0`, if that is linear in one variable.
  void narrow(Size margin) {
    int64_t constant = margin.getConstant(), factor = 1;
    if (margin.getKind() == Size::Kind::Sum && margin.getOperands().size() == 1)
      std::tie(margin, factor) =
          std::pair(margin.getOperands()[0], margin.getCoefficients()[0]);
    if (margin.getKind() != Size::Kind::Dimension)
      return;
    auto &[min, max] = variables[margin.getSlot()].bounds;
    if (factor > 0)
      min = std::max(min, llvm::divideCeilSigned(-constant, factor));
    else
      max = std::min(max, llvm::divideFloorSigned(constant, -factor));
  }

  /// Names the symbols that `call` passes, and the entry's arguments.
  void takeNames(func::CallOp call, func::FuncOp callee) {
    SmallVector<std::pair<StringRef, Size>> pending;
    for (auto [operand, parameter] :
         llvm::zip(call.getOperands(), callee.getArguments())) {
      if (auto argument = dyn_cast<BlockArgument>(operand);
          argument && !isa<NameLoc>(argument.getLoc()))
        argument.setLoc(parameter.getLoc());
      StringAttr name = getGlobalConstantName(parameter);
      if (std::optional<Size> size = folder.get(operand, 0);
          size && name && !name.empty() && !size->isConstant())
        pending.emplace_back(name, *size);
    }
    // A symbol may be defined by others that come later in the list.
    for (size_t rounds = pending.size(); rounds > 0; --rounds)
      llvm::erase_if(pending, [&](const auto &symbol) {
        if (solve(resolve(symbol.second), add({{symbol.first.str()}})))
          return true;
        variables.pop_back();
        return false;
      });
  }

  void interpretCall(func::CallOp call, int depth) {
    auto callee = call.getCalleeAttr()
                      ? symbols.lookup<func::FuncOp>(call.getCallee())
                      : nullptr;
    if (!callee || !getOnlyBlock(callee) || callee == entry)
      return;
    // A helper's values are those of its latest call.
    for (Value result : call.getResults())
      folder.set(result, {});
    if (llvm::any_of(call.getOperands(),
                     [&](Value operand) { return !folder.get(operand, 0); }))
      return depth == 0 ? takeNames(call, callee) : void();
    if (depth == kMaxHelperDepth)
      return;
    for (auto [operand, parameter] :
         llvm::zip(call.getOperands(), callee.getArguments()))
      folder.set(parameter, folder.get(operand));
    interpret(callee.front(), depth + 1);
    for (auto [result, returned] :
         llvm::zip(call.getResults(), callee.front().back().getOperands()))
      folder.set(result, folder.get(returned));
  }

  void interpret(Block &block, int depth) {
    for (Operation &op : block) {
      if (auto call = dyn_cast<func::CallOp>(op))
        interpretCall(call, depth);
      else if (std::optional<Assertion> assertion = getAssertion(&op, folder))
        (assertion->isEquality ? equalities : inequalities)
            .push_back(assertion->larger - assertion->smaller);
      else
        folder.fold(&op, [&](Value tensor) { return shapes.lookup(tensor); });
    }
  }

  func::FuncOp entry;
  SymbolTable &symbols;
  SizeFolder folder{/*hasRanges=*/false};
  DenseMap<Value, Extents> shapes;
  std::vector<Variable> variables;
  /// Sizes that must be zero, and sizes that must not be negative.
  Extents equalities, inequalities;
};

} // namespace

StringAttr getGlobalConstantName(BlockArgument argument) {
  ArrayAttr all =
      cast<func::FuncOp>(argument.getOwner()->getParentOp()).getArgAttrsAttr();
  auto own = all && argument.getArgNumber() < all.size()
                 ? dyn_cast<DictionaryAttr>(all[argument.getArgNumber()])
                 : nullptr;
  return own ? own.getAs<StringAttr>("jax.global_constant") : nullptr;
}

std::optional<Assertion> getAssertion(Operation *op, const SizeFolder &folder) {
  if (getCustomCallName(op) != "shape_assertion" || op->getNumOperands() == 0)
    return std::nullopt;
  std::optional<Size> holds = folder.get(op->getOperand(0), 0);
  auto compare = op->getOperand(0).getDefiningOp<CompareOp>();
  if (compare && compare->getNumOperands() == 2 &&
      compare.getComparisonDirectionAttr()) {
    using enum ComparisonDirection;
    ComparisonDirection way = compare.getComparisonDirection();
    bool isMirrored = way == LE || way == LT;
    std::optional<Size> larger = folder.get(compare->getOperand(isMirrored), 0),
                        smaller =
                            folder.get(compare->getOperand(!isMirrored), 0);
    if (larger && smaller && way != NE)
      return Assertion{*larger, *smaller + (way == GT || way == LT), way == EQ};
  }
  return holds ? std::optional(Assertion{*holds, 1, true}) : std::nullopt;
}

FailureOr<ArgumentShapes> nameDimensions(func::FuncOp entry,
                                         SymbolTable &symbols,
                                         Dimensions &dimensions) {
  return Namer(entry, symbols).run(dimensions);
}

} // namespace weir::importer
