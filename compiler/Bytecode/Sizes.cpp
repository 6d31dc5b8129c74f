//===- Sizes.cpp - The arithmetic by which a call finds its sizes ---------===//

#include "compiler/Bytecode/Sizes.h"

namespace weir::bytecode {

using schema::SizeOp;

uint32_t SizeWriter::addNode(SizeOp op, uint32_t a, uint32_t b, int64_t value) {
  auto [entry, isNew] = nodes.try_emplace({op, a, b, value}, out.sizes.size());
  if (isNew)
    out.sizes.emplace_back(op, a, b, value);
  return entry->second;
}

uint32_t SizeWriter::add(Size size) {
  using enum Size::Kind;
  Size::Kind kind = size.getKind();
  if (kind == Constant)
    return addNode(SizeOp::Constant, 0, 0, size.getConstant());
  if (kind == Dimension)
    return out.dimensions[indexOf(size)]->size;
  SizeOp op = kind == Sum        ? SizeOp::Add
              : kind == Product  ? SizeOp::Multiply
              : kind == Quotient ? SizeOp::Divide
              : kind == Min      ? SizeOp::Minimum
                                 : SizeOp::Maximum;
  SmallVector<uint32_t> operands;
  for (auto [i, operand] : llvm::enumerate(size.getOperands())) {
    uint32_t &node = operands.emplace_back(add(operand));
    if (kind == Sum && size.getCoefficients()[i] != 1)
      node = addNode(SizeOp::Multiply, node, add(size.getCoefficients()[i]));
  }
  if (size.getConstant() != 0)
    operands.push_back(add(size.getConstant()));
  return llvm::accumulate(
      llvm::drop_begin(operands), operands[0],
      [&](uint32_t a, uint32_t b) { return addNode(op, a, b); });
}

/// Defines a dimension by an axis whose size is a multiple of it, plus a size
/// that is known already.
void SizeWriter::solve(uint32_t input, uint32_t axis, Size size,
                       ArrayRef<NamedDimension> all) {
  auto isUnknown = [&](Size of) { return !llvm::is_contained(solved, of); };
  auto unknowns = llvm::filter_to_vector(size.getDimensions(), isUnknown);
  if (unknowns.size() != 1)
    return;
  Size dimension = unknowns[0];
  int64_t factor = 1;
  if (size.getKind() == Size::Kind::Sum)
    if (const Size *at = llvm::find(size.getOperands(), dimension);
        at != size.getOperands().end())
      factor = size.getCoefficients()[at - size.getOperands().begin()];
  Size rest = size - dimension * factor;
  if (llvm::any_of(rest.getDimensions(), isUnknown))
    return;

  auto added = std::make_unique<schema::DimensionT>();
  added->size = addNode(SizeOp::Axis, input, axis);
  if (rest != Size(0))
    added->size = addNode(SizeOp::Add, added->size, add(0 - rest));
  if (factor != 1)
    added->size = addNode(SizeOp::Divide, added->size, add(factor));
  added->name = dimension.getName();
  added->input = input;
  added->axis = axis;
  added->min = dimension.getMin();
  added->max = dimension.getMax();
  added->slot = dimension.getSlot();
  for (const NamedDimension &named : all)
    if (named.size == dimension)
      added->choices = ArrayRef(named.choices).vec();
  out.dimensions.push_back(std::move(added));
  solved.push_back(dimension);
}

SizeWriter::SizeWriter(func::FuncOp function, schema::FunctionT &out)
    : out(out) {
  std::vector<NamedDimension> all = NamedDimension::readAll(function);
  // Import solved these equations too, so each round solves at least one.
  for (size_t rounds = all.size(); rounds > 0; --rounds)
    for (uint32_t input : llvm::seq(function.getNumArguments()))
      for (auto [axis, size] : llvm::enumerate(
               readExtents(function.getArgAttr(input, kExtentsAttr))))
        solve(input, axis, size, all);
  if (all.empty())
    return;
  out.costliest_dimension = indexOf(Size(function->getAttr(kCostliestAttr)));
  for (NamedAttribute entry :
       function->getAttrOfType<DictionaryAttr>(kConstraintsAttr)) {
    auto constraint = std::make_unique<schema::ConstraintT>();
    Size holds(entry.getValue());
    constraint->size = add(holds);
    constraint->text = entry.getName().str();
    for (Size dimension : holds.getDimensions())
      constraint->dimensions.push_back(indexOf(dimension));
    out.constraints.push_back(std::move(constraint));
  }
}

std::vector<std::unique_ptr<schema::ExtentT>>
SizeWriter::describePort(DictionaryAttr attributes) {
  std::vector<std::unique_ptr<schema::ExtentT>> extents;
  for (auto [axis, size] :
       llvm::enumerate(readExtents(attributes.get(kExtentsAttr)))) {
    if (size.isConstant())
      continue;
    auto &extent = extents.emplace_back(std::make_unique<schema::ExtentT>());
    extent->axis = axis;
    extent->size = add(size);
    extent->min = std::max<int64_t>(size.getMin(), 0);
    extent->max = std::max<int64_t>(size.getMax(), 0);
    extent->formula = size.str();
  }
  return extents;
}

} // namespace weir::bytecode
