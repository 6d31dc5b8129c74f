//===- Cuts.cpp - Where the shards of varying dimensions start ------------===//
// Shards of the capacity would leave all of a small batch on the first device.
// So a varying dimension is cut by its true size, and that cut spreads from the
// ports through all ops that treat the dimension's positions alike. Any cut is
// right, since it only permutes positions; partitioning reshards where two
// differ.

#include "compiler/Spmd/Cuts.h"

#include "compiler/Analysis/Masks.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Extents/Demand.h"

namespace weir::spmd {
using namespace stablehlo;

std::optional<Size> matchSize(Value scalar) {
  if (auto size = scalar.getDefiningOp<SizeOp>())
    return Size(size.getSize());
  if (std::optional<llvm::APSInt> constant = getConstantInteger(scalar))
    return constant->getExtValue();
  return std::nullopt;
}

static std::optional<Size> divideExactly(Size a, Size b) {
  Size quotient = a == b ? 1 : divideFloor(a, b);
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

/// The cut of a dimension in which `scale` positions of `cut` have become one.
static Cut coarsen(Cut cut, Size scale) {
  if (std::optional<Size> unit = divideExactly(cut.unit, scale))
    return {cut.count, *unit};
  return scale.isConstant() ? Cut{divideCeil(cut.getExtent(), scale)} : Cut();
}

/// The extents of the dimensions that a regroup takes or gives.
static Extents getGroup(RegroupOp op, unsigned tensor) {
  return readExtents(tensor == 0 ? op.getFrom() : op.getTo());
}

static bool hasStencil(const Rule &rule, unsigned factor) {
  return llvm::any_of(rule.stencils, [&](const Stencil &stencil) {
    return rule.getFactor(stencil) == factor;
  });
}

CutAnalysis::CutAnalysis(func::FuncOp function, const Mesh &mesh) : mesh(mesh) {
  if (!function->hasAttr(kDimensionsAttr))
    return;
  ValueRange results = function.front().back().getOperands();
  SmallVector<Extents> returned;
  for (auto [index, result] : llvm::enumerate(results))
    returned.push_back(readExtents(function.getResultAttr(index, kExtentsAttr),
                                   shapeOf(result)));
  findNeeded(function.front(), returned);

  SmallVector<Value> values;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    llvm::append_range(values, op->getResults());
    if (isa<WeightOp>(op))
      seed(op->getResult(0), getWhole(shapeOf(op->getResult(0))), true);
    if (op->getNumResults() == 0)
      return WalkResult::advance();
    if (!isControlFlow(op)) {
      link(op, Rule::of(op, mesh));
      return WalkResult::skip();
    }
    for (OpResult result : op->getResults())
      link(op, Rule::ofControlFlow(result, mesh));
    return WalkResult::advance();
  });
  for (auto [index, argument] : llvm::enumerate(function.getArguments()))
    seed(argument,
         readExtents(function.getArgAttr(index, kExtentsAttr),
                     shapeOf(argument)),
         true);
  flood();
  for (auto [result, extents] : llvm::zip_equal(results, returned))
    seed(result, extents, false);
  flood();
  for (Value value : values) {
    seed(value, getNeeded(value), false);
    flood();
  }
}

Cuts CutAnalysis::get(Value value) const {
  Cuts all(rankOf(value));
  for (unsigned dim = 0; !cuts.empty() && dim < all.size(); ++dim)
    all[dim] = cuts.lookup({getLoopResult(value), dim});
  return all;
}

Extents CutAnalysis::getNeeded(Value value) const {
  auto found = needed.find(value);
  return found == needed.end() ? getWhole(shapeOf(value)) : found->second;
}

/// As `trim-to-extents` does, but prefers true sizes to the least ones.
void CutAnalysis::findNeeded(Block &block, ArrayRef<Extents> yielded) {
  auto require = [&](Value value, const Extents &extents) {
    auto [entry, isNew] = needed.try_emplace(value, extents);
    if (!isNew)
      entry->second = unite(entry->second, extents);
  };
  for (auto [value, extents] : llvm::zip(block.back().getOperands(), yielded))
    require(value, extents);
  for (Operation &op : llvm::reverse(block.without_terminator())) {
    SmallVector<Extents> results;
    for (OpResult result : op.getResults()) {
      if (!isLoop(&op)) {
        if (isControlFlow(&op) || needed.contains(result))
          results.push_back(getNeeded(result));
        continue;
      }
      Value init = op.getOperand(result.getResultNumber());
      auto mark = init.getDefiningOp<MaskOp>();
      results.push_back(mark && !mark.getFiller()
                            ? readExtents(mark.getExtents())
                            : getWhole(shapeOf(init)));
      require(init, results.back());
    }
    if (isControlFlow(&op)) {
      for (Region &region : op.getRegions())
        findNeeded(region.front(),
                   isCondition(region) ? ArrayRef<Extents>() : results);
      continue;
    }
    Extents wanted = results.empty()
                         ? getWhole(shapeOf(op.getResult(0)))
                         : llvm::accumulate(results, results[0], unite);
    for (OpOperand &use : op.getOpOperands()) {
      Extents extents = extents::getDemand(use, wanted);
      // A reshape that mixes padding into the live part gives no true size.
      bool isMixed = isa<ReshapeOp>(op) && product(extents) != product(wanted);
      Extents limits = readExtents(
          isa<MaskOp>(op) ? cast<MaskOp>(op).getExtents() : nullptr);
      for (auto [dim, size, capacity] :
           llvm::enumerate(extents, shapeOf(use.get()))) {
        if (isMixed && !llvm::is_contained(wanted, size))
          size = capacity;
        else if (!limits.empty() && limits[dim] != Size(capacity))
          size = limits[dim];
        else if (isa<ConstrainOp, EnterOp, LeaveOp>(op) &&
                 capacity == shapeOf(op.getResult(0))[dim])
          size = wanted[dim];
      }
      require(use.get(), extents);
    }
  }
}

// Spreading cuts.

/// The dimensions whose major factor is `factor`, those of results first.
CutAnalysis::Members CutAnalysis::getMembers(const Rule &rule,
                                             unsigned factor) {
  Members members;
  for (unsigned tensor : llvm::reverse(llvm::seq(rule.values.size())))
    for (unsigned dim : llvm::seq(rule.tensors[tensor].size()))
      if (ArrayRef(rule.tensors[tensor][dim]).take_front() == ArrayRef(factor))
        members.push_back({rule.values[tensor], tensor, dim});
  return members;
}

/// Whether `op` runs on shards that are all cut alike. Sets the members'
/// scales.
bool CutAnalysis::canCutAlike(Operation *op, const Rule &rule, unsigned factor,
                              Members &members) {
  if (isa<ReshapeOp, RegroupOp>(op) && members.size() == 2 &&
      rule.factors[factor].mustDivide) {
    auto regroup = dyn_cast<RegroupOp>(op);
    // The more that lies inside one dimension, the longer the other one is.
    auto getLength = [&](size_t i) {
      Member &other = members[1 - i];
      return regroup
                 ? product(ArrayRef(getGroup(regroup, other.tensor)).slice(1))
                 : shapeOf(members[i].value)[members[i].dim];
    };
    for (size_t i : {0, 1})
      if (auto scale = divideExactly(getLength(i), getLength(1 - i))) {
        members[i].scale = *scale;
        return true;
      }
  }
  // A slice of several elements may lie across shards.
  if (isa<DynamicSliceOp, DynamicUpdateSliceOp>(op)) {
    Value part = isa<DynamicSliceOp>(op) ? op->getResult(0) : op->getOperand(1);
    unsigned dim = members.front().dim;
    return shapeOf(part)[dim] == 1 ||
           shapeOf(part)[dim] == shapeOf(op->getOperand(0))[dim];
  }
  return !rule.factors[factor].mustDivide && !hasStencil(rule, factor);
}

void CutAnalysis::link(Operation *op, const Rule &rule) {
  for (unsigned factor : llvm::seq(rule.factors.size())) {
    Members members = getMembers(rule, factor);
    if (!canCutAlike(op, rule, factor, members))
      continue;
    for (Member &member : members) {
      member.value = getLoopResult(member.value);
      groupsOf[{member.value, member.dim}].push_back(groups.size());
    }
    groups.push_back(std::move(members));
  }
}

void CutAnalysis::seed(Value value, ArrayRef<Size> extents, bool isBinding) {
  for (auto [dim, size] : llvm::enumerate(extents))
    if ((isBinding || !size.isConstant()) &&
        cuts.try_emplace({value, dim}, Cut{size}).second && !size.isConstant())
      pending.emplace_back(value, dim);
}

/// Gives the pending dimensions' cuts to all linked ones that have none yet.
void CutAnalysis::flood() {
  for (size_t next = 0; next < pending.size(); ++next) {
    Dim from = pending[next];
    for (size_t group : groupsOf.lookup(from)) {
      const Member *source = llvm::find_if(groups[group], [&](auto &member) {
        return Dim(member.value, member.dim) == from;
      });
      Cut base = coarsen(cuts[from], source->scale);
      for (auto &[value, tensor, dim, scale] : groups[group])
        if (Cut cut{base.count, base.unit * scale};
            cut.varies() && cuts.try_emplace({value, dim}, cut).second)
          pending.emplace_back(value, dim);
    }
  }
  pending.clear();
}

// The cuts of one op.

bool CutAnalysis::cutAlike(Operation *op, Rule &rule, unsigned factor,
                           Members &members) const {
  Cut base;
  for (const Member &member : members)
    if (!base.varies())
      base = coarsen(get(member.value)[member.dim], member.scale);
  if (auto regroup = dyn_cast<RegroupOp>(op);
      regroup && rule.factors[factor].mustDivide) {
    // Each device regroups its own rows, which must fit in its shards.
    Size rows = getGroup(regroup, members[0].scale != Size(1) ? 0 : 1)[0];
    if (base.getExtent() != rows)
      base = {rows};
    rule.factors[factor].size = base.count.getMax();
    for (const Member &member : members)
      if (base.count.getMax() * (base.unit * member.scale).getMax() >
          shapeOf(member.value)[member.dim])
        return false;
  }
  for (const Member &member : members)
    rule.cuts[member.tensor][member.dim] = {base.count,
                                            base.unit * member.scale};
  return true;
}

/// A halo exchange moves no spare position, so `op` must need none of them.
bool CutAnalysis::cutStencil(Operation *op, Rule &rule, unsigned factor,
                             const Members &members) const {
  if (isa<ReverseOp>(op) || (isa<ShiftOp>(op) && !matchSize(op->getOperand(1))))
    return false;
  Cut &output = rule.factors[factor].cut =
      get(members[0].value)[members[0].dim];
  bool inputVaries = false;
  for (auto &[value, tensor, dim, scale] : members) {
    bool isInput = llvm::any_of(rule.stencils, [&](const Stencil &stencil) {
      return stencil.operand == tensor && stencil.dim == dim;
    });
    Cut cut = rule.cuts[tensor][dim] = isInput ? get(value)[dim] : output;
    inputVaries |= isInput && cut.varies();
    // The exchange itself puts the op's filler past the end of its input.
    auto mask = value.getDefiningOp<MaskOp>();
    bool isMasked = mask && cut.covers(readExtents(mask.getExtents())[dim]) &&
                    (!mask.getFiller() ||
                     llvm::is_contained(op->getOperands(), mask.getFiller()) ||
                     (isa<ConvolutionOp>(op) && matchZeroMask(value)));
    if (!isMasked && !cut.covers(getNeeded(value)[dim]))
      return false;
  }
  return inputVaries;
}

Rule CutAnalysis::getRule(Operation *op) const {
  Rule rule = Rule::of(op, mesh);
  for (unsigned factor : llvm::seq(rule.factors.size())) {
    Members members = getMembers(rule, factor);
    if (!isa<ShiftOp, RegroupOp>(op) &&
        llvm::none_of(members, [&](const Member &member) {
          return cuts.lookup({getLoopResult(member.value), member.dim})
              .varies();
        }))
      continue;
    if (hasStencil(rule, factor) ? cutStencil(op, rule, factor, members)
                                 : canCutAlike(op, rule, factor, members) &&
                                       cutAlike(op, rule, factor, members))
      continue;
    rule.factors[factor].isWhole = true;
    for (const Member &member : members)
      rule.cuts[member.tensor][member.dim] = {};
  }
  return rule;
}

} // namespace weir::spmd
