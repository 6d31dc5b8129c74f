//===- HoistToGlobals.cpp - Do at load what needs no input ----------------===//
// Folding a batch norm or building a table of rotations should not be paid for
// in every call, and functions should share one copy of each weight. A value
// that is larger than what it is made from stays in the call, which needs room
// for only one such value at a time.
// Expects: placed core ops. Ensures: functions hold no weight and no constant
// but splats; equal values on one device are one global; and globals come after
// those that they read, and repeat none of their work.

#include "compiler/Analysis/Fingerprint.h"
#include "compiler/Analysis/OpKinds.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Placement/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

#include <deque>
#include <map>

namespace weir::placement {
namespace {

/// A value of this size is worth keeping even if it is made from less.
constexpr int64_t kSmallBytes = 1 << 20;
/// The values that a device keeps may together be this much larger than its
/// weights and constants.
constexpr int64_t kSpareBytes = 8 << 20;
/// Globals repeat up to this many of the cheap ops that they have in common.
constexpr int64_t kMostRepeatedOps = 16;

/// A value that depends only on weights and constants. It stands for all that
/// are computed alike on one device, in any function.
struct Static {
  enum Role : uint8_t {
    /// Computed, if at all, by whoever needs it.
    Inline,
    /// A global that only other globals read, and that is then freed.
    Temporary,
    /// A global that calls read.
    Kept,
  };

  Value value;
  /// The size of the tensors in memory that it is made from.
  int64_t sourceBytes = 0;
  /// How many ops a global repeats to have it. Zero if it is worth loading from
  /// another global instead.
  int64_t repeatedOps = 0;
  bool needsWeights = false;
  /// Whether it takes more than views and elementwise ops to make.
  bool isCostly = false;
  bool worthKeeping = false;
  Role role = Inline;
  /// The one global that computes it, unless `isShared`.
  const Static *user = nullptr;
  bool isShared = false;
  fusion::GlobalOp global;

  bool isWorthLoading() const { return repeatedOps == 0; }
};

bool isSource(Operation *op) {
  return isa<WeightOp, stablehlo::ConstantOp, spmd::PerDeviceOp>(op) &&
         !isSplat(op);
}

/// The uses of weights that their device can keep in place of the whole: if all
/// are slices, such as the layers of a stack, that take no more room than it.
DenseSet<Operation *> findPartsOfWeights(ModuleOp module) {
  DenseMap<std::pair<Attribute, int64_t>, SmallVector<Operation *>> users;
  module.walk([&](WeightOp weight) {
    llvm::append_range(
        users[{weight.getKeyAttr(), getDevice(weight.getResult())}],
        weight->getUsers());
  });
  DenseSet<Operation *> parts;
  for (ArrayRef<Operation *> slices : llvm::make_second_range(users)) {
    if (slices.empty() ||
        !llvm::all_of(slices, llvm::IsaPred<stablehlo::SliceOp>))
      continue;
    DenseSet<Attribute> distinct;
    int64_t spareElements = countElements(slices.front()->getOperand(0));
    for (Operation *slice : slices)
      if (distinct.insert(slice->getAttrDictionary()).second)
        spareElements -= countElements(slice->getResult(0));
    if (spareElements >= 0)
      parts.insert_range(slices);
  }
  return parts;
}

class Hoister {
public:
  explicit Hoister(ModuleOp module)
      : module(module), parts(findPartsOfWeights(module)) {}
  void run();

private:
  void analyze(Operation *op);
  Static describe(OpResult result) const;
  bool tryToKeep(Static &info);
  SmallVector<Value> chooseKeptValues();
  void chooseTemporaries();
  void createGlobal(OpBuilder &builder, Static &info, unsigned number);

  ModuleOp module;
  DenseSet<Operation *> parts;
  /// Each of these two lists has operands before their users.
  SmallVector<Operation *> staticOps;
  std::deque<Static> distinct;
  std::map<Fingerprint, Static *> byFingerprint;
  DenseMap<Value, Static *> statics;
  /// For each device, the bytes that it may still spend on computed values.
  DenseMap<int64_t, int64_t> budgets;
};

Static Hoister::describe(OpResult result) const {
  Operation *op = result.getOwner();
  int64_t bytes = fusion::getSizeBytes(result.getType());
  Static info{result};
  info.needsWeights = isa<WeightOp>(op);
  for (Value operand : op->getOperands()) {
    const Static &source = *statics.at(operand);
    info.needsWeights |= source.needsWeights;
    info.isCostly |= source.isCostly;
    info.sourceBytes =
        isa<stablehlo::ConcatenateOp>(op)
            ? std::min(info.sourceBytes + source.sourceBytes, bytes)
            : std::max(info.sourceBytes, source.sourceBytes);
    info.repeatedOps += source.repeatedOps;
  }
  bool isCheap = isSource(op) || isFree(op) || isElementwise(op);
  bool isLong = ++info.repeatedOps > kMostRepeatedOps;
  if (!isCheap || (isLong && !isa<stablehlo::BroadcastInDimOp>(op)))
    info.repeatedOps = 0;
  if (isSource(op))
    info.sourceBytes = bytes;
  info.isCostly |= !isCheap;
  // A table that takes a product or a gather to build cannot be fused away.
  int64_t allowance =
      info.isCostly && !info.needsWeights ? kSpareBytes : kSmallBytes;
  // Indexing a stack is a slice, and then a reshape that drops the dimension.
  bool isPart =
      parts.contains(op) ||
      (isa<stablehlo::ReshapeOp>(op) && op->getOperand(0).hasOneUse() &&
       parts.contains(op->getOperand(0).getDefiningOp()));
  info.worthKeeping =
      (isPart || !isFree(op)) && bytes <= std::max(allowance, info.sourceBytes);
  return info;
}

void Hoister::analyze(Operation *op) {
  auto isStatic = [&](Value value) { return statics.contains(value); };
  if (!llvm::all_of(op->getOperands(), isStatic))
    return;
  // Equal ops have been merged by now, and a barrier would hide a weight from
  // the target that lays it out.
  if (isa<FusionBarrierOp>(op)) {
    op->replaceAllUsesWith(op->getOperands());
    op->erase();
    return;
  }
  if (!isSource(op) && !isComputation(op))
    return;

  staticOps.push_back(op);
  Fingerprint print = getFingerprint(op);
  for (Value operand : op->getOperands())
    print.push_back(reinterpret_cast<uintptr_t>(statics.at(operand)));
  for (OpResult result : op->getResults()) {
    print.push_back(0);
    Static *&info = byFingerprint[print];
    if (!info) {
      info = &distinct.emplace_back(describe(result));
      int64_t &budget =
          budgets.try_emplace(getDevice(op), kSpareBytes).first->second;
      budget += isSource(op) ? info->sourceBytes : 0;
    }
    statics[result] = info;
  }
}

bool Hoister::tryToKeep(Static &info) {
  if (info.role == Static::Kept || !info.worthKeeping)
    return info.role == Static::Kept;
  if (!isSource(info.value.getDefiningOp())) {
    int64_t &budget = budgets[getDevice(info.value)];
    int64_t bytes = fusion::getSizeBytes(info.value.getType());
    if (bytes > budget)
      return false;
    budget -= bytes;
  }
  info.role = Static::Kept;
  return true;
}

/// Backwards, so that only what a call still needs becomes a global.
SmallVector<Value> Hoister::chooseKeptValues() {
  SmallVector<Value> kept;
  DenseSet<Operation *> hoisted;
  auto isHoisted = [&](Operation *user) { return hoisted.contains(user); };
  for (Operation *op : llvm::reverse(staticOps)) {
    bool staysInCall = false;
    for (Value result : op->getResults()) {
      if (llvm::all_of(result.getUsers(), isHoisted))
        continue;
      if (tryToKeep(*statics.at(result)))
        kept.push_back(result);
      else
        staysInCall = true;
    }
    if (!staysInCall)
      hoisted.insert(op);
  }
  return kept;
}

/// What several globals need becomes a global too. Otherwise each link of a
/// chain would compute all the links before it.
void Hoister::chooseTemporaries() {
  for (Static &info : llvm::reverse(distinct)) {
    if (info.role == Static::Inline && info.isShared && info.isWorthLoading() &&
        countElements(info.value) != 0)
      info.role = Static::Temporary;
    bool isGlobal = info.role != Static::Inline;
    bool isRepeated = info.isShared && !(isGlobal && info.isWorthLoading());
    const Static *user = isGlobal ? &info : info.user;
    if (!user)
      continue;
    for (Value operand : info.value.getDefiningOp()->getOperands()) {
      Static &source = *statics.at(operand);
      source.isShared |= isRepeated || (source.user && source.user != user);
      source.user = user;
    }
  }
}

Value createLoad(OpBuilder &builder, const Static &info, Location loc) {
  fusion::GlobalOp global = info.global;
  auto load = fusion::LoadOp::create(builder, loc, info.value.getType(),
                                     global.getSymName());
  setDevice(load, getDevice(global));
  return load;
}

void Hoister::createGlobal(OpBuilder &builder, Static &info, unsigned number) {
  Location loc = info.value.getLoc();
  auto global = fusion::GlobalOp::create(builder, loc,
                                         "global_" + std::to_string(number));
  setDevice(global, getDevice(info.value));
  if (info.role == Static::Temporary)
    global->setAttr(kTemporaryAttr, builder.getUnitAttr());

  // Clones the ops that the value needs, each after those that it needs itself.
  auto body = OpBuilder::atBlockEnd(&global.getBody().emplaceBlock());
  DenseMap<const Static *, Value> made;
  SmallVector<const Static *> pending = {&info};
  while (!pending.empty()) {
    const Static *next = pending.back();
    if (made.contains(next)) {
      pending.pop_back();
      continue;
    }
    if (next->global && next->isWorthLoading()) {
      made[next] = createLoad(body, *next, next->value.getLoc());
      continue;
    }
    Operation *op = next->value.getDefiningOp();
    IRMapping operands;
    size_t before = pending.size();
    for (Value operand : llvm::reverse(op->getOperands()))
      if (Value copy = made.lookup(statics.at(operand)))
        operands.map(operand, copy);
      else
        pending.push_back(statics.at(operand));
    if (pending.size() > before)
      continue;
    Operation *copy = body.clone(*op, operands);
    copy->removeAttr(kDeviceAttr);
    for (auto [old, result] :
         llvm::zip_equal(op->getResults(), copy->getResults()))
      made.try_emplace(statics.at(old), result);
  }
  fusion::YieldOp::create(body, loc, made.at(&info));
  info.global = global;
}

void Hoister::run() {
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    bool isLeaf = op->getNumRegions() == 0 || isComputation(op);
    analyze(op);
    return isLeaf ? WalkResult::skip() : WalkResult::advance();
  });
  SmallVector<Value> kept = chooseKeptValues();
  chooseTemporaries();

  auto builder = OpBuilder::atBlockBegin(module.getBody());
  SymbolTable functions(module);
  unsigned number = 0;
  for (Static &info : distinct) {
    if (info.role == Static::Inline)
      continue;
    createGlobal(builder, info, number++);
    functions.insert(info.global); // Renames it if a function has its name.
  }
  for (Value value : kept) {
    builder.setInsertionPoint(value.getDefiningOp());
    value.replaceAllUsesWith(
        createLoad(builder, *statics.at(value), value.getLoc()));
  }
  for (Operation *op : llvm::reverse(staticOps))
    if (op->use_empty())
      op->erase();
}

} // namespace

LogicalResult hoistToGlobals(ModuleOp module) {
  Hoister(module).run();
  return success();
}

} // namespace weir::placement
