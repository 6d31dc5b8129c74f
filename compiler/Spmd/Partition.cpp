//===- Partition.cpp - One program for all devices ------------------------===//
// Each op runs in the sharding that is cheapest for it, and a value is
// resharded only when a user asks for it in another, once for all such users.
// Expects: core ops and those of the spmd dialect. Ensures: every value is one
// device's tile; only `spmd.collective` and `spmd.per_device` are left; and
// arguments, results and weights have `kTilingAttr` and `kWholeTypeAttr`.

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Weir/PortAttributes.h"
#include "compiler/Spmd/Choose.h"
#include "compiler/Spmd/LocalOps.h"
#include "compiler/Spmd/Passes.h"
#include "compiler/Spmd/Propagate.h"

namespace weir::spmd {
namespace {

/// Gathering this much because an op needs it whole is worth a warning.
constexpr int64_t kLargeBytes = int64_t{1} << 20;

/// The weight that `value` is, if nothing else uses it.
WeightOp getLoneWeight(Value value) {
  if (auto constraint = value.getDefiningOp<ConstrainOp>();
      constraint && value.hasOneUse())
    value = constraint.getSource();
  return value.hasOneUse() ? value.getDefiningOp<WeightOp>() : nullptr;
}

class Partitioner {
public:
  Partitioner(func::FuncOp function, const Mesh &mesh)
      : function(function), mesh(mesh), propagation(function, mesh),
        b(mesh, function.getLoc()) {}

  /// Puts the partitioned function in the place of the original.
  void run();

private:
  /// Whether `value` is made anew in each sharding, instead of being moved.
  bool isRemade(Value value) const {
    return propagation.isGenerated(value) ||
           value.getDefiningOp<stablehlo::BroadcastInDimOp>();
  }
  bool canLoad(Value value, const Sharding &sharding) const;
  Sharding getCurrentSharding(Value value) const;
  /// The tile from which `sharding` is cheapest to reach, and the cost.
  std::pair<const Tile *, int64_t> findNearest(Value value,
                                               const Sharding &sharding) const;
  int64_t getCost(Value value, const Sharding &sharding) const;
  Tile get(Value value, const Sharding &sharding, const Twine &reason);
  Tile remake(Operation *op, const Sharding &sharding, const Twine &reason);
  Tile load(WeightOp weight, const Sharding &sharding);
  void define(Value value, Value tile);

  void partitionOps(Block &block);
  void partitionOp(Operation *op);
  void partitionControlFlow(Operation *op);
  bool needsWhole(Operation *op, const Rule &rule, unsigned operand) const;

  TilingAttr getPortTiling(ConstrainOp constraint,
                           const Sharding &sharding) const;
  void addArguments(func::FuncOp local);
  void addResults(func::FuncOp local);

  func::FuncOp function;
  const Mesh &mesh;
  Propagation propagation;
  TileBuilder b;
  /// Each sharding in which a value has been made, the original first.
  DenseMap<Value, SmallVector<Tile, 1>> tiles;
};

/// A weight is read from its file in any sharding, unless that takes more
/// memory than the user allowed for.
bool Partitioner::canLoad(Value value, const Sharding &sharding) const {
  return getLoneWeight(value) &&
         getTileBytes(mesh, typeOf(value), sharding) <=
             getTileBytes(mesh, typeOf(value), propagation.get(value));
}

Sharding Partitioner::getCurrentSharding(Value value) const {
  return isRemade(value) ? propagation.get(value)
                         : tiles.at(value).front().sharding;
}

std::pair<const Tile *, int64_t>
Partitioner::findNearest(Value value, const Sharding &sharding) const {
  std::pair<const Tile *, int64_t> nearest;
  auto found = tiles.find(value);
  if (found == tiles.end())
    return nearest;
  for (const Tile &tile : found->second) {
    if (!Value(tile.value)
             .getParentRegion()
             ->isAncestor(b.getInsertionBlock()->getParent()))
      continue;
    if (tile.sharding == sharding)
      return {&tile, 0};
    int64_t cost = Route::find(mesh, tile.whole, tile.sharding, sharding).cost;
    if (!nearest.first || cost < nearest.second)
      nearest = {&tile, cost};
  }
  return nearest;
}

/// How the operands of an op that is remade must lie for a result in
/// `sharding`.
Assignment getAssignment(const Rule &rule, const Sharding &sharding,
                         const Mesh &mesh) {
  Assignment assignment = rule.start();
  rule.extend(assignment, rule.tensors.size() - 1, sharding, mesh,
              [](unsigned) { return true; });
  return assignment;
}

int64_t Partitioner::getCost(Value value, const Sharding &sharding) const {
  if (propagation.isGenerated(value) || canLoad(value, sharding))
    return 0;
  if (!isRemade(value))
    return findNearest(value, sharding).second;
  Operation *broadcast = value.getDefiningOp();
  Rule rule = Rule::of(broadcast, mesh);
  return getCost(broadcast->getOperand(0),
                 rule.project(getAssignment(rule, sharding, mesh), 0));
}

Tile Partitioner::remake(Operation *op, const Sharding &sharding,
                         const Twine &reason) {
  Rule rule = Rule::of(op, mesh);
  Assignment assignment = getAssignment(rule, sharding, mesh);
  SmallVector<Tile> operands;
  for (Value operand : op->getOperands())
    operands.push_back(
        get(operand, rule.project(assignment, operands.size()), reason));
  Tile tile = emitLocalOp(b, op, rule, assignment, operands, sharding).front();
  return b.reshard(tile, sharding, reason);
}

Tile Partitioner::load(WeightOp weight, const Sharding &sharding) {
  Operation *local = b.clone(*weight);
  local->getResult(0).setType(mesh.getTileType(weight.getType(), sharding));
  local->setAttr(kTilingAttr, mesh.getTiling(sharding));
  local->setAttr(kWholeTypeAttr, TypeAttr::get(weight.getType()));
  return {local->getResult(0), weight.getType(), sharding};
}

Tile Partitioner::get(Value value, const Sharding &sharding,
                      const Twine &reason) {
  const Tile *nearest = findNearest(value, sharding).first;
  if (nearest && nearest->sharding == sharding)
    return *nearest;
  Tile tile = isRemade(value) ? remake(value.getDefiningOp(), sharding, reason)
              : canLoad(value, sharding)
                  ? load(getLoneWeight(value), sharding)
                  : b.reshard(*nearest, sharding, reason);
  return tiles[value].emplace_back(tile);
}

/// For a value whose propagated sharding is binding.
void Partitioner::define(Value value, Value tile) {
  tiles[value] = {{tile, typeOf(value), propagation.get(value)}};
}

/// Whether the op cannot work on the tiles of `value` as they are, or would
/// need too many halos to.
bool Partitioner::needsWhole(Operation *op, const Rule &rule,
                             unsigned operand) const {
  Sharding sharding = getCurrentSharding(op->getOperand(operand));
  Assignment assignment = rule.start();
  rule.extend(assignment, operand, sharding, mesh,
              [](unsigned) { return true; });
  return rule.project(assignment, operand) != sharding ||
         llvm::any_of(rule.reaches, [&](const Reach &reach) {
           return !findHalo(op, rule, assignment, reach, mesh);
         });
}

void Partitioner::partitionOp(Operation *op) {
  Rule rule = Rule::of(op, mesh);
  SmallVector<Sharding> shardings;
  for (Value operand : op->getOperands())
    shardings.push_back(getCurrentSharding(operand));
  for (Value result : op->getResults())
    shardings.push_back(propagation.get(result));
  Assignment assignment =
      chooseAssignment(op, rule, mesh, shardings,
                       [&](unsigned operand, const Sharding &sharding) {
                         return getCost(op->getOperand(operand), sharding);
                       });

  StringRef name = op->getName().stripDialect();
  SmallVector<Tile> operands;
  for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
    Sharding sharding = rule.project(assignment, index);
    std::string reason =
        "operand " + std::to_string(index) + " of " + name.str();
    if (isa<EnterOp, LeaveOp>(op)) {
      reason = "edge of a manual region";
    } else if (sharding != shardings[index] && needsWhole(op, rule, index)) {
      reason += ", which cannot be split along a sharded dimension";
      if (getUsedAxes(sharding).empty() &&
          getCost(operand, sharding) >= kLargeBytes)
        emitWarning(op->getLoc())
            << "every device gathers all "
            << getTileBytes(mesh, typeOf(operand), sharding) << " bytes of "
            << operand.getType() << " as " << reason;
    }
    operands.push_back(get(operand, sharding, reason));
  }
  SmallVector<Tile> results = emitLocalOp(b, op, rule, assignment, operands,
                                          shardings[op->getNumOperands()]);
  for (auto [result, tile] : llvm::zip_equal(op->getResults(), results))
    tiles[result] = {tile};
}

void Partitioner::partitionControlFlow(Operation *op) {
  bool isLoop = weir::isLoop(op);
  auto getAll = [&](ValueRange values, ValueRange like) {
    SmallVector<Value> all;
    for (auto [value, model] : llvm::zip_equal(values, like))
      all.push_back(
          get(value, propagation.get(model),
              isLoop ? "value carried by a loop" : "result of a branch")
              .value);
    return all;
  };
  SmallVector<Type> types;
  for (Value result : op->getResults())
    types.push_back(mesh.getTileType(typeOf(result), propagation.get(result)));
  ValueRange like = isLoop ? ValueRange(op->getResults()) : op->getOperands();
  OperationState state(op->getLoc(), op->getName(),
                       getAll(op->getOperands(), like), types, op->getAttrs());
  for (size_t i = 0; i < op->getNumRegions(); ++i)
    state.addRegion();
  Operation *local = b.OpBuilder::create(state);

  for (auto [from, to] : llvm::zip(op->getRegions(), local->getRegions())) {
    OpBuilder::InsertionGuard guard(b);
    Block *block = b.createBlock(&to);
    for (auto [argument, type] : llvm::zip(from.getArguments(), types))
      define(argument, block->addArgument(type, argument.getLoc()));
    partitionOps(from.front());
    b.setLoc(op->getLoc());
    ValueRange yielded = from.front().back().getOperands();
    bool isTest = isa<stablehlo::WhileOp>(op) && from.getRegionNumber() == 0;
    stablehlo::ReturnOp::create(
        b, getAll(yielded, isTest ? yielded : op->getResults()));
  }
  for (auto [result, tile] : llvm::zip(op->getResults(), local->getResults()))
    define(result, tile);
}

void Partitioner::partitionOps(Block &block) {
  for (Operation &op : block.without_terminator()) {
    b.setLoc(op.getLoc());
    Value result = op.getResult(0);
    if (weir::isControlFlow(&op))
      partitionControlFlow(&op);
    else if (auto weight = dyn_cast<WeightOp>(op))
      define(result, load(weight, propagation.get(result)).value);
    else if (isa<ConstrainOp>(op))
      define(result, get(op.getOperand(0), propagation.get(result),
                         "sharding that the program asks for")
                         .value);
    else if (!isRemade(result))
      partitionOp(&op);
  }
}

/// The user's own tiling, if no sharding on the mesh expresses it.
TilingAttr Partitioner::getPortTiling(ConstrainOp constraint,
                                      const Sharding &sharding) const {
  if (!constraint || mesh.expresses(constraint.getTiling()))
    return mesh.getTiling(sharding);
  TilingAttr tiling = constraint.getTiling();
  return TilingAttr::get(tiling.getContext(), tiling.getTiles(),
                         tiling.getTileOf(), {});
}

void Partitioner::addArguments(func::FuncOp local) {
  PortAttributes ports(local);
  for (BlockArgument argument : function.getArguments()) {
    Sharding sharding = propagation.get(argument);
    TilingAttr port = getPortTiling(getOnlyConstraint(argument), sharding);
    Value tile = local.front().addArgument(
        mesh.getTileType(typeOf(argument), sharding), argument.getLoc());
    define(argument, b.permute(tile, port, mesh.getTiling(sharding),
                               "order of an input's devices"));
    NamedAttrList &attributes = ports.arguments[argument.getArgNumber()];
    attributes.set(kTilingAttr, port);
    attributes.set(kWholeTypeAttr, TypeAttr::get(argument.getType()));
  }
  ports.writeTo(local);
}

void Partitioner::addResults(func::FuncOp local) {
  PortAttributes ports(local);
  Operation &terminator = function.front().back();
  SmallVector<Value> donors(function.getNumResults()), results;
  for (BlockArgument argument : function.getArguments())
    if (auto result = function.getArgAttrOfType<IntegerAttr>(
            argument.getArgNumber(), kDonatedAttr))
      donors[result.getInt()] = argument;

  for (auto [index, value, donor] :
       llvm::enumerate(terminator.getOperands(), donors)) {
    // A result that may be fed back as its donor should lie as that does.
    auto constraint = value.getDefiningOp<ConstrainOp>();
    bool followsDonor =
        donor && !constraint && shapeOf(donor) == shapeOf(value);
    Sharding sharding = getCurrentSharding(followsDonor ? donor : value);
    TilingAttr port = getPortTiling(constraint, sharding);
    b.setLoc(value.getLoc());
    results.push_back(b.permute(get(value, sharding, "donated result").value,
                                mesh.getTiling(sharding), port,
                                "order of a result's devices"));
    ports.results[index].set(kTilingAttr, port);
    ports.results[index].set(kWholeTypeAttr, TypeAttr::get(value.getType()));
    if (donor && getTileBytes(mesh, typeOf(donor), propagation.get(donor)) !=
                     getTileBytes(mesh, typeOf(value), sharding))
      ports.arguments[cast<BlockArgument>(donor).getArgNumber()].erase(
          kDonatedAttr);
  }
  ports.writeTo(local);
  func::ReturnOp::create(b, terminator.getLoc(), results);
}

void Partitioner::run() {
  b.setInsertionPoint(function);
  func::FuncOp local = b.cloneWithoutRegions(function);
  b.createBlock(&local.getBody());
  addArguments(local);
  partitionOps(function.front());
  addResults(local);
  local.setFunctionType(
      b.getFunctionType(local.front().getArgumentTypes(),
                        local.front().back().getOperandTypes()));
  function.erase();
}

/// The mesh's axes say nothing about the devices of a manual region that it
/// does not express. Then no value may be sharded along them inside one.
void closeManualRegions(ModuleOp module, const Mesh &mesh) {
  SmallVector<Operation *> edges;
  bool isExpressed = true;
  module.walk([&](Operation *op) {
    if (auto constraint = dyn_cast<ConstrainOp>(op);
        op->hasAttr(kManualAttr) && constraint)
      isExpressed &= mesh.expresses(constraint.getTiling());
    if (!isa<EnterOp, LeaveOp>(op))
      return;
    edges.push_back(op);
    for (StringRef name : {"tiling", "manual"})
      isExpressed &= mesh.expresses(op->getAttrOfType<TilingAttr>(name));
  });
  if (isExpressed)
    return;
  Shape devices = llvm::to_vector(llvm::seq(mesh.getDeviceCount()));
  TilingAttr all =
      TilingAttr::get(module.getContext(), std::ssize(devices), devices, {});
  for (Operation *edge : edges)
    edge->setAttr("manual", all);
  module.walk([](ConstrainOp op) {
    if (!op->hasAttr(kManualAttr))
      return;
    op.replaceAllUsesWith(op.getSource());
    op.erase();
  });
}

} // namespace

LogicalResult partition(ModuleOp module) {
  if (getMeshSize(module) == 1)
    return success();
  Mesh mesh = Mesh::infer(module);
  closeManualRegions(module, mesh);
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
    Partitioner(function, mesh).run();
  return success();
}

} // namespace weir::spmd
