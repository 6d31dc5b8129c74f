//===- HoistToGlobals.cpp - Do at load what needs no input ----------------===//
// Folding a batch norm or building a table of rotations should not be paid for
// in every call, and functions should share one copy of each weight.
// Expects: placed core ops. Ensures: functions hold no weight and no constant
// but splats, and equal values on one device are one global.

#include "compiler/Fusion/Devices.h"
#include "compiler/Fusion/Fingerprint.h"
#include "compiler/Fusion/OpKinds.h"
#include "compiler/Fusion/Passes.h"
#include "compiler/Import/SpmdOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

#include <map>

namespace weir::fusion {
namespace {

/// A value with more elements than this, and than all that it is made from, is
/// cheaper to compute where it is used than to keep.
constexpr int64_t kSmallElements = 1 << 18;
/// Each global computes its value from scratch, so this bounds repeated work.
constexpr int64_t kMostOps = 1 << 12;

/// What is known of a value that depends only on weights and constants.
struct Static {
  /// Equal for values that are computed alike, in any function.
  uintptr_t identity;
  /// The most elements of any tensor in memory that it is made from.
  int64_t sourceElements = 0;
  /// The length of the longest chain of ops that it is made by.
  int64_t depth = 0;
  bool worthKeeping = false;
};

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
      : globals(OpBuilder::atBlockBegin(module.getBody())), symbols(module),
        parts(findPartsOfWeights(module)) {}
  void run(func::FuncOp function);

private:
  void analyze(Operation *op);
  GlobalOp getGlobal(Value value);
  void replaceByLoad(Value value);

  OpBuilder globals;
  SymbolTable symbols;
  DenseSet<Operation *> parts;
  DenseMap<Value, Static> statics;
  std::map<Fingerprint, uintptr_t> identities;
  DenseMap<uintptr_t, GlobalOp> globalOf;
};

void Hoister::analyze(Operation *op) {
  bool isSource = isa<WeightOp, stablehlo::ConstantOp, spmd::PerDeviceOp>(op) &&
                  !isSplat(op);
  auto isStatic = [&](Value value) { return statics.contains(value); };
  if (!isSource &&
      !(isComputation(op) && llvm::all_of(op->getOperands(), isStatic)))
    return;

  Fingerprint print = getFingerprint(op);
  Static info{};
  for (Value operand : op->getOperands()) {
    const Static &source = statics.at(operand);
    print.push_back(source.identity);
    info.sourceElements = std::max(info.sourceElements, source.sourceElements);
    info.depth = std::max(info.depth, source.depth + 1);
  }
  if (info.depth > kMostOps)
    return;
  // Indexing a stack is a slice, and then a reshape that drops the dimension.
  bool isPart =
      parts.contains(op) ||
      (isa<stablehlo::ReshapeOp>(op) && op->getOperand(0).hasOneUse() &&
       parts.contains(op->getOperand(0).getDefiningOp()));
  for (Value result : op->getResults()) {
    int64_t elements = countElements(result);
    // A concatenation or a product may well outgrow its operands.
    if (isSource || !(isFree(op) || isElementwise(op)))
      info.sourceElements = std::max(info.sourceElements, elements);
    info.worthKeeping =
        (isPart || !isFree(op)) &&
        elements <= std::max(kSmallElements, info.sourceElements);
    print.push_back(0);
    info.identity =
        identities.try_emplace(print, identities.size()).first->second;
    statics[result] = info;
  }
}

GlobalOp Hoister::getGlobal(Value value) {
  GlobalOp &global = globalOf[statics.at(value).identity];
  if (global)
    return global;
  std::string name = "global_" + std::to_string(globalOf.size() - 1);
  global = GlobalOp::create(globals, value.getLoc(), name);
  symbols.insert(global);
  setDevice(global, getDevice(value));

  // Clones the ops that `value` needs, each after those that it needs itself.
  auto body = OpBuilder::atBlockEnd(&global.getBody().emplaceBlock());
  IRMapping clones;
  SmallVector<Value> pending = {value};
  while (!pending.empty()) {
    Operation *op = pending.back().getDefiningOp();
    auto missing = llvm::find_if_not(op->getOperands(), [&](Value operand) {
      return clones.contains(operand);
    });
    if (missing != op->operand_end()) {
      pending.push_back(*missing);
      continue;
    }
    body.clone(*op, clones)->removeAttr(kDeviceAttr);
    pending.pop_back();
  }
  YieldOp::create(body, value.getLoc(), clones.lookup(value));
  return global;
}

void Hoister::replaceByLoad(Value value) {
  GlobalOp global = getGlobal(value);
  OpBuilder builder(value.getDefiningOp());
  auto load = LoadOp::create(builder, value.getLoc(), value.getType(),
                             global.getSymName());
  setDevice(load, getDevice(global));
  value.replaceAllUsesWith(load);
}

void Hoister::run(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    analyze(op);
    return isComputation(op) ? WalkResult::skip() : WalkResult::advance();
  });
  // Backwards, so that only what a call still needs becomes a global.
  for (Operation *op : llvm::reverse(ops)) {
    if (op->getNumResults() == 0 || !statics.contains(op->getResult(0)))
      continue;
    for (Value result : op->getResults())
      if (!result.use_empty() && statics.at(result).worthKeeping)
        replaceByLoad(result);
    if (op->use_empty())
      op->erase();
  }
  statics.clear();
}

} // namespace

LogicalResult hoistToGlobals(ModuleOp module) {
  Hoister hoister(module);
  for (auto function : module.getOps<func::FuncOp>())
    hoister.run(function);
  return success();
}

} // namespace weir::fusion
