//===- HoistToGlobals.cpp - Do at load what needs no input ----------------===//
// Folding a batch norm or building a table of rotations should not be paid for
// in every call, and functions should share one copy of each weight. A value
// that is larger than what it is made from stays in the call, which needs room
// for only one such value at a time.
// Expects: placed core ops. Ensures: functions hold no weight and no constant
// but splats; equal values on one device are one global; and a global comes
// after the globals that it loads, and repeats none of their costly work.

#include "compiler/Analysis/Fingerprint.h"
#include "compiler/Analysis/OpKinds.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Weir/Attention.h"
#include "compiler/Dialects/Weir/Dequantize.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Placement/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

#include <map>

namespace weir::placement {
namespace {

/// A value of this size is worth keeping even if it is made from less.
constexpr int64_t kSmallBytes = 1 << 20;
/// The values that a device keeps may together be this much larger than its
/// weights and constants.
constexpr int64_t kSpareBytes = 8 << 20;
/// Globals repeat up to this many of the cheap ops that they have in common.
constexpr int64_t kMaxRepeatedOps = 16;

/// A constant expression: a value that depends only on weights and constants.
/// One entry stands for all equal values on one device, in any function.
struct ConstExpr {
  enum Role : uint8_t {
    /// Not a global: each call or global that needs the value computes it.
    Inline,
    /// A global that only other globals read, and that is then freed.
    Temporary,
    /// A global that calls read.
    Kept,
  };

  Value value;
  /// The size of the tensors in memory that the value is made from.
  int64_t sourceBytes = 0;
  /// How many ops a global would repeat to compute the value. Zero if loading
  /// it from another global is better.
  int64_t repeatedOps = 0;
  bool needsWeights = false;
  /// Whether the value takes more than views and elementwise ops to make.
  bool isCostly = false;
  bool worthKeeping = false;
  Role role = Inline;
  /// The only global that needs the value, unless `isShared`.
  const ConstExpr *user = nullptr;
  bool isShared = false;
  fusion::GlobalOp global;

  bool isWorthLoading() const { return repeatedOps == 0; }
};

bool isSource(Operation *op) {
  return isa<WeightOp, stablehlo::ConstantOp, spmd::PerDeviceOp>(op) &&
         !isSplat(op);
}

/// The slices that a device can keep instead of a whole weight, such as the
/// layers of a stack. All uses must be slices, in total no larger than it.
DenseSet<Operation *> findWeightSlices(ModuleOp module) {
  DenseMap<std::pair<Attribute, int64_t>, SmallVector<Operation *>> users;
  module.walk([&](WeightOp weight) {
    llvm::append_range(
        users[{weight.getKeyAttr(), getDevice(weight.getResult())}],
        weight->getUsers());
  });
  DenseSet<Operation *> weightSlices;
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
      weightSlices.insert_range(slices);
  }
  return weightSlices;
}

Value createLoad(OpBuilder &builder, const ConstExpr &expr, Location loc) {
  fusion::GlobalOp global = expr.global;
  auto load = fusion::LoadOp::create(builder, loc, expr.value.getType(),
                                     global.getSymName());
  setDevice(load, getDevice(global));
  return load;
}

class Hoister {
public:
  explicit Hoister(ModuleOp module)
      : module(module), weightSlices(findWeightSlices(module)) {}

  void run() {
    module.walk<WalkOrder::PreOrder>([&](Operation *op) {
      bool isLeaf = op->getNumRegions() == 0 || isComputation(op);
      analyze(op);
      return isLeaf ? WalkResult::skip() : WalkResult::advance();
    });
    module.walk([&](DequantizeOp op) { keepNarrowOperands(op); });
    module.walk([&](stablehlo::DotGeneralOp op) {
      for (Value operand : op.getOperands())
        if (exprOf.contains(operand) && !exprOf.contains(op))
          keepCodes(operand);
    });
    SmallVector<Value> kept = chooseKeptValues();
    chooseTemporaries();

    auto builder = OpBuilder::atBlockBegin(module.getBody());
    SymbolTable functions(module);
    unsigned number = 0;
    for (ConstExpr &expr : distinct) {
      if (expr.role == ConstExpr::Inline)
        continue;
      createGlobal(builder, expr, number++);
      functions.insert(expr.global); // Renames it if a function has its name.
    }
    for (Value value : kept) {
      builder.setInsertionPoint(value.getDefiningOp());
      value.replaceAllUsesWith(
          createLoad(builder, *exprOf.at(value), value.getLoc()));
    }
    for (Operation *op : llvm::reverse(constOps))
      if (op->use_empty())
        op->erase();
  }

private:
  void analyze(Operation *op) {
    auto isConst = [&](Value value) { return exprOf.contains(value); };
    if (!llvm::all_of(op->getOperands(), isConst))
      return;
    // Equal ops have been merged by now, and a barrier would hide a weight from
    // the target that lays it out.
    if (isa<FusionBarrierOp>(op)) {
      op->replaceAllUsesWith(op->getOperands());
      op->erase();
      return;
    }
    if ((!isSource(op) && !isComputation(op)) || usesSize(op) ||
        isa<DequantizeOp>(op))
      return;

    if (auto attention = dyn_cast<AttentionOp>(op);
        attention && attention.getLiveKeys())
      return;

    constOps.push_back(op);
    Fingerprint fingerprint = getFingerprint(op);
    for (Value operand : op->getOperands())
      fingerprint.push_back(reinterpret_cast<uintptr_t>(exprOf.at(operand)));
    for (OpResult result : op->getResults()) {
      fingerprint.push_back(0); // Tells the results of one op apart.
      ConstExpr *&expr = byFingerprint[fingerprint];
      if (!expr) {
        expr = &distinct.emplace_back(describe(result));
        int64_t &budget =
            budgets.try_emplace(getDevice(op), kSpareBytes).first->second;
        budget += isSource(op) ? expr->sourceBytes : 0;
      }
      exprOf[result] = expr;
    }
  }

  ConstExpr describe(OpResult result) const {
    Operation *op = result.getOwner();
    int64_t bytes = fusion::getSizeBytes(result.getType());
    ConstExpr expr{result};
    expr.needsWeights = isa<WeightOp>(op);
    for (Value operand : op->getOperands()) {
      const ConstExpr &source = *exprOf.at(operand);
      expr.needsWeights |= source.needsWeights;
      expr.isCostly |= source.isCostly;
      expr.sourceBytes =
          isa<stablehlo::ConcatenateOp>(op)
              ? std::min(expr.sourceBytes + source.sourceBytes, bytes)
              : std::max(expr.sourceBytes, source.sourceBytes);
      expr.repeatedOps += source.repeatedOps;
    }
    bool isCheap = isSource(op) || isFree(op) || isElementwise(op);
    bool isLong = ++expr.repeatedOps > kMaxRepeatedOps;
    if (!isCheap || (isLong && !isa<stablehlo::BroadcastInDimOp>(op)))
      expr.repeatedOps = 0;
    if (isSource(op))
      expr.sourceBytes = bytes;
    expr.isCostly |= !isCheap;
    // A table that takes a product or a gather to build cannot be fused away.
    int64_t allowance =
        expr.isCostly && !expr.needsWeights ? kSpareBytes : kSmallBytes;
    // Indexing a stack is a slice, and then a reshape that drops the dimension.
    bool isWeightSlice =
        weightSlices.contains(op) ||
        (isa<stablehlo::ReshapeOp>(op) && op->getOperand(0).hasOneUse() &&
         weightSlices.contains(op->getOperand(0).getDefiningOp()));
    expr.worthKeeping = (isWeightSlice || !isFree(op)) &&
                        bytes <= std::max(allowance, expr.sourceBytes);
    return expr;
  }

  /// A product reads a dequantize's operands only as views of memory, and what
  /// they are made from may be far larger. So they are kept, whatever it costs.
  void keepNarrowOperands(DequantizeOp op) {
    for (Value operand : op.getOperands()) {
      operand = lookThrough<stablehlo::BroadcastInDimOp>(operand);
      ConstExpr *expr = exprOf.lookup(operand);
      if (!expr)
        continue;
      Operation *source = traceViews(operand).first.getDefiningOp();
      if (!isSource(source) && !isSplat(source))
        expr->role = ConstExpr::Kept;
    }
  }

  /// Codes that no dequantize describes, such as a codebook's, stay narrow too.
  /// If `matrix` is decoded from such codes, each call decodes it.
  void keepCodes(Value matrix) {
    constexpr size_t kMaxValues = 256;
    llvm::SetVector<Value> values;
    values.insert(matrix);
    SmallVector<ConstExpr *> steps;
    int64_t storedBytes = 0;
    bool hasCodes = false;
    for (size_t i = 0; i < values.size() && i < kMaxValues; ++i) {
      Value value = values[i];
      Operation *op = value.getDefiningOp();
      if (isa<WeightOp>(op) || weightSlices.contains(op)) {
        int64_t bytes = fusion::getSizeBytes(value.getType());
        storedBytes += bytes;
        // A code has two bits or more.
        hasCodes |= elementTypeOf(value).isInteger() &&
                    4 * bytes >= countElements(matrix);
      } else if (ConstExpr *expr = exprOf.at(value); expr->needsWeights) {
        values.insert_range(op->getOperands());
        if (!isFree(op))
          steps.push_back(expr);
      }
    }
    if (hasCodes && elementTypeOf(matrix).isFloat() &&
        values.size() <= kMaxValues &&
        3 * storedBytes <= 2 * fusion::getSizeBytes(matrix.getType()))
      for (ConstExpr *step : steps)
        step->worthKeeping = false;
  }

  bool tryToKeep(ConstExpr &expr) {
    if (expr.role == ConstExpr::Kept || !expr.worthKeeping)
      return expr.role == ConstExpr::Kept;
    if (!isSource(expr.value.getDefiningOp())) {
      int64_t &budget = budgets[getDevice(expr.value)];
      int64_t bytes = fusion::getSizeBytes(expr.value.getType());
      if (bytes > budget)
        return false;
      budget -= bytes;
    }
    expr.role = ConstExpr::Kept;
    return true;
  }

  /// Goes backwards, so that only the values that a call still needs are kept.
  SmallVector<Value> chooseKeptValues() {
    SmallVector<Value> kept;
    DenseSet<Operation *> hoisted;
    auto isHoisted = [&](Operation *user) { return hoisted.contains(user); };
    for (Operation *op : llvm::reverse(constOps)) {
      bool staysInCall = false;
      for (Value result : op->getResults()) {
        if (llvm::all_of(result.getUsers(), isHoisted))
          continue;
        if (tryToKeep(*exprOf.at(result)))
          kept.push_back(result);
        else
          staysInCall = true;
      }
      if (!staysInCall)
        hoisted.insert(op);
    }
    return kept;
  }

  /// A value that several globals need becomes a global too. Otherwise each
  /// link of a chain would compute all the links before it.
  void chooseTemporaries() {
    for (ConstExpr &expr : llvm::reverse(distinct)) {
      if (expr.role == ConstExpr::Inline && expr.isShared &&
          expr.isWorthLoading() && countElements(expr.value) != 0)
        expr.role = ConstExpr::Temporary;
      bool isGlobal = expr.role != ConstExpr::Inline;
      bool isRepeated = expr.isShared && !(isGlobal && expr.isWorthLoading());
      const ConstExpr *user = isGlobal ? &expr : expr.user;
      if (!user)
        continue;
      for (Value operand : expr.value.getDefiningOp()->getOperands()) {
        ConstExpr &source = *exprOf.at(operand);
        source.isShared |= isRepeated || (source.user && source.user != user);
        source.user = user;
      }
    }
  }

  void createGlobal(OpBuilder &builder, ConstExpr &expr, unsigned number) {
    Location loc = expr.value.getLoc();
    auto global = fusion::GlobalOp::create(builder, loc,
                                           "global_" + std::to_string(number));
    setDevice(global, getDevice(expr.value));
    if (expr.role == ConstExpr::Temporary)
      global->setAttr(kTemporaryAttr, builder.getUnitAttr());

    // Clones the ops that the value needs, in post-order.
    auto body = OpBuilder::atBlockEnd(&global.getBody().emplaceBlock());
    DenseMap<const ConstExpr *, Value> made;
    SmallVector<const ConstExpr *> pending = {&expr};
    while (!pending.empty()) {
      const ConstExpr *next = pending.back();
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
        if (Value copy = made.lookup(exprOf.at(operand)))
          operands.map(operand, copy);
        else
          pending.push_back(exprOf.at(operand));
      if (pending.size() > before)
        continue;
      Operation *copy = body.clone(*op, operands);
      copy->removeAttr(kDeviceAttr);
      for (auto [old, result] :
           llvm::zip_equal(op->getResults(), copy->getResults()))
        made.try_emplace(exprOf.at(old), result);
    }
    fusion::YieldOp::create(body, loc, made.at(&expr));
    expr.global = global;
  }

  ModuleOp module;
  DenseSet<Operation *> weightSlices;
  /// Both lists are in topological order.
  SmallVector<Operation *> constOps;
  std::deque<ConstExpr> distinct;
  std::map<Fingerprint, ConstExpr *> byFingerprint;
  DenseMap<Value, ConstExpr *> exprOf;
  /// For each device, the bytes that it may still spend on computed values.
  DenseMap<int64_t, int64_t> budgets;
};

} // namespace

LogicalResult hoistToGlobals(ModuleOp module) {
  Hoister(module).run();
  return success();
}

} // namespace weir::placement
