//===- Partition.cpp - One program for all devices ------------------------===//
// Each op runs in the sharding that is cheapest for it. A value is resharded
// only when a user needs another sharding, once for all such users.
// Expects: core ops and those of the spmd dialect. Ensures: every value is one
// device's shard; only `spmd.collective` and `spmd.per_device` are left; and
// arguments, results and weights have `kTilingAttr` and `kWholeTypeAttr`.

#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Weir/Signature.h"
#include "compiler/Spmd/Passes.h"
#include "compiler/Spmd/Propagation.h"
#include "compiler/Spmd/ShardBuilder.h"

namespace weir::spmd {
namespace {

/// An all-gather of this size that an op forces is worth a warning.
constexpr int64_t kWarningBytes = int64_t{1} << 20;

/// The weight behind `value` and any constraint, if it has no other use.
WeightOp getSingleUseWeight(Value value) {
  if (auto constraint = value.getDefiningOp<ConstrainOp>();
      constraint && value.hasOneUse())
    value = constraint.getSource();
  return value.hasOneUse() ? value.getDefiningOp<WeightOp>() : nullptr;
}

class Partitioner {
public:
  Partitioner(func::FuncOp function, const Mesh &mesh, const Machine &machine)
      : function(function), mesh(mesh), machine(machine),
        analysis(function, mesh), propagation(function, mesh, analysis),
        b(mesh, analysis, function.getLoc()) {}

  /// Replaces the function by its per-device form.
  void run() {
    b.setInsertionPoint(function);
    func::FuncOp local = b.cloneWithoutRegions(function);
    PortAttributes ports(function);
    addArguments(*b.createBlock(&local.getBody()), ports);
    partitionOps(function.front());
    addResults(ports);
    ports.writeTo(local);
    local.setFunctionType(
        b.getFunctionType(local.front().getArgumentTypes(),
                          local.front().back().getOperandTypes()));
    function.erase();
  }

private:
  /// Whether `value` is computed again in each sharding, instead of resharded.
  /// That keeps a mask next to the reduction that will apply it.
  bool isRematerialized(Value value) const {
    return propagation.isGenerated(value) ||
           isa_and_present<stablehlo::BroadcastInDimOp, MaskOp>(
               value.getDefiningOp());
  }

  /// A weight is read from its file in any sharding, unless that takes more
  /// memory than the user allowed for.
  bool canLoad(Value value, const Sharding &sharding) const {
    return getSingleUseWeight(value) &&
           getShardBytes(mesh, typeOf(value), sharding) <=
               getShardBytes(mesh, typeOf(value), propagation.get(value));
  }

  Sharding getCurrentSharding(Value value) const {
    value = lookThrough<MaskOp>(value);
    return isRematerialized(value) ? propagation.get(value)
                                   : shards.at(value).front().sharding;
  }

  /// The visible shard of `value` that is cheapest to reshard, and the bytes.
  std::pair<const Shard *, int64_t>
  findNearest(Value value, const Sharding &sharding, const Cuts &cuts) const {
    std::pair<const Shard *, int64_t> nearest;
    auto found = shards.find(value);
    if (found == shards.end())
      return nearest;
    for (const Shard &shard : found->second) {
      if (!Value(shard.value)
               .getParentRegion()
               ->isAncestor(b.getInsertionBlock()->getParent()))
        continue;
      if (shard.sharding == sharding && b.hasCuts(shard, cuts))
        return {&shard, 0};
      auto plan = ReshardPlan::find(mesh, shard.whole, shard.sharding, sharding,
                                    shard.cuts);
      if (!nearest.first || plan.linkBytes < nearest.second)
        nearest = {&shard, plan.linkBytes};
    }
    return nearest;
  }

  int64_t getReshardBytes(Value value, const Sharding &sharding) const {
    if (propagation.isGenerated(value) || canLoad(value, sharding))
      return 0;
    if (!isRematerialized(value))
      return findNearest(value, sharding, analysis.get(value)).second;
    Operation *op = value.getDefiningOp();
    Rule rule = Rule::of(op, mesh);
    return getReshardBytes(
        op->getOperand(0),
        rule.project(rule.getAssignment(op->getNumOperands(), sharding), 0));
  }

  Shard get(Value value, const Sharding &sharding, const Cuts &cuts,
            const Twine &reason) {
    const Shard *nearest = findNearest(value, sharding, cuts).first;
    if (nearest && nearest->sharding == sharding && b.hasCuts(*nearest, cuts))
      return b.makeShard(nearest->value, value, sharding, cuts);
    // A weight's file is cut by its capacity.
    bool loads = canLoad(value, sharding) &&
                 b.hasCuts(b.makeShard(nullptr, value, sharding, cuts),
                           Cuts(cuts.size()));
    Shard shard =
        isRematerialized(value)
            ? rematerialize(value.getDefiningOp(), sharding, cuts, reason)
        : loads ? load(getSingleUseWeight(value), sharding)
                : b.reshard(*nearest, sharding, cuts, reason);
    return shards[value].emplace_back(shard);
  }

  /// `value` in the sharding and the cuts that are binding for `model`.
  Value getLike(Value value, Value model, const Twine &reason) {
    return get(value, propagation.get(model), analysis.get(model), reason)
        .value;
  }

  Shard rematerialize(Operation *op, const Sharding &sharding, const Cuts &cuts,
                      const Twine &reason) {
    Rule rule = Rule::of(op, mesh);
    // Each factor of these ops has the number of a dimension of the result.
    for (auto [dims, own] : llvm::zip_equal(rule.tensors, rule.cuts))
      for (auto [factors, cut] : llvm::zip_equal(dims, own))
        cut = factors.empty() ? Cut() : cuts[factors.front()];
    Assignment assignment = rule.getAssignment(op->getNumOperands(), sharding);
    SmallVector<Shard> operands;
    for (auto [index, operand] : llvm::enumerate(op->getOperands()))
      operands.push_back(get(operand, rule.project(assignment, index),
                             rule.cuts[index], reason));
    Shard shard =
        emitLocalOp(b, op, rule, assignment, operands, sharding).front();
    return b.reshard(shard, sharding, cuts, reason);
  }

  Shard load(WeightOp weight, const Sharding &sharding) {
    Operation *local = b.clone(*weight);
    local->getResult(0).setType(mesh.getShardType(weight.getType(), sharding));
    local->setAttr(kTilingAttr, mesh.getTiling(sharding));
    local->setAttr(kWholeTypeAttr, TypeAttr::get(weight.getType()));
    return b.makeShard(local->getResult(0), weight, sharding,
                       analysis.get(weight));
  }

  /// Records the shard of a value whose propagated sharding is binding.
  void define(Value value, Value shard) {
    shards[value] = {
        b.makeShard(shard, value, propagation.get(value), analysis.get(value))};
  }

  void partitionOps(Block &block) {
    for (Operation &op : block.without_terminator()) {
      b.setLoc(op.getLoc());
      Value result = op.getResult(0);
      if (weir::isControlFlow(&op))
        partitionControlFlow(&op);
      else if (auto weight = dyn_cast<WeightOp>(op))
        define(result, load(weight, propagation.get(result)).value);
      else if (isa<ConstrainOp>(op))
        define(result, getLike(op.getOperand(0), result,
                               "sharding that the program asks for"));
      else if (!isRematerialized(result))
        partitionOp(&op);
    }
  }

  void partitionOp(Operation *op) {
    Rule rule = analysis.getRule(op);
    SmallVector<Sharding> shardings;
    for (Value operand : op->getOperands())
      shardings.push_back(getCurrentSharding(operand));
    for (Value result : op->getResults())
      shardings.push_back(propagation.get(result));
    Assignment assignment = chooseAssignment(
        op, rule, shardings, machine,
        [&](unsigned operand, const Sharding &sharding) {
          return getReshardBytes(op->getOperand(operand), sharding);
        });

    StringRef name = op->getName().stripDialect();
    SmallVector<Shard> operands;
    for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
      Sharding sharding = rule.project(assignment, index);
      std::string reason = ("operand " + Twine(index) + " of " + name).str();
      if (isa<EnterOp, LeaveOp>(op)) {
        reason = "edge of a manual region";
      } else if (sharding != shardings[index] &&
                 cannotStaySharded(rule, index)) {
        reason += ", which cannot be split along a sharded dimension";
        if (getUsedAxes(sharding).empty() &&
            getReshardBytes(operand, sharding) >= kWarningBytes)
          emitWarning(op->getLoc())
              << "every device gathers all "
              << getShardBytes(mesh, typeOf(operand), sharding) << " bytes of "
              << operand.getType() << " as " << reason;
      }
      operands.push_back(get(operand, sharding, rule.cuts[index], reason));
    }
    SmallVector<Shard> results = emitLocalOp(b, op, rule, assignment, operands,
                                             shardings[op->getNumOperands()]);
    for (auto [result, shard] : llvm::zip_equal(op->getResults(), results))
      shards[result] = {shard};
  }

  void partitionControlFlow(Operation *op) {
    bool isLoop = weir::isLoop(op);
    auto getAll = [&](ValueRange values, ValueRange like) {
      SmallVector<Value> all;
      for (auto [value, model] : llvm::zip_equal(values, like))
        all.push_back(
            getLike(value, model,
                    isLoop ? "value carried by a loop" : "result of a branch"));
      return all;
    };
    ValueRange like = isLoop ? ValueRange(op->getResults()) : op->getOperands();
    SmallVector<Value> operands = getAll(op->getOperands(), like);
    Operation *local = b.cloneWithoutRegions(*op);
    local->setOperands(operands);
    for (auto [result, shard] :
         llvm::zip(op->getResults(), local->getResults())) {
      shard.setType(mesh.getShardType(typeOf(result), propagation.get(result)));
      define(result, shard);
    }

    for (auto [from, to] : llvm::zip(op->getRegions(), local->getRegions())) {
      OpBuilder::InsertionGuard guard(b);
      Block *block = b.createBlock(&to);
      for (auto [argument, type] :
           llvm::zip(from.getArguments(), local->getResultTypes()))
        define(argument, block->addArgument(type, argument.getLoc()));
      partitionOps(from.front());
      b.setLoc(op->getLoc());
      ValueRange yielded = from.front().back().getOperands();
      stablehlo::ReturnOp::create(
          b, getAll(yielded, isCondition(from) ? yielded : op->getResults()));
    }
  }

  /// Whether the op cannot run on an operand's current shards, or would need
  /// too many rounds of halo exchange.
  bool cannotStaySharded(const Rule &rule, unsigned operand) const {
    Sharding sharding = getCurrentSharding(rule.values[operand]);
    Assignment assignment = rule.getAssignment(operand, sharding);
    return rule.project(assignment, operand) != sharding ||
           llvm::any_of(rule.stencils, [&](const Stencil &stencil) {
             return !Halo::find(rule, assignment, stencil);
           });
  }

  /// The tiling in the signature: the user's own, if the mesh cannot express
  /// it.
  TilingAttr getSignatureTiling(ConstrainOp constraint,
                                const Sharding &sharding) const {
    if (!constraint || mesh.expresses(constraint.getTiling()))
      return mesh.getTiling(sharding);
    TilingAttr tiling = constraint.getTiling();
    return TilingAttr::get(tiling.getContext(), tiling.getTiles(),
                           tiling.getTileOf(), {});
  }

  void addArguments(Block &entry, PortAttributes &ports) {
    for (BlockArgument argument : function.getArguments()) {
      Sharding sharding = propagation.get(argument);
      TilingAttr external =
          getSignatureTiling(getOnlyConstraint(argument), sharding);
      Value shard = entry.addArgument(
          mesh.getShardType(typeOf(argument), sharding), argument.getLoc());
      define(argument, b.permute(shard, external, mesh.getTiling(sharding),
                                 "order of an input's devices"));
      NamedAttrList &attributes = ports.arguments[argument.getArgNumber()];
      attributes.set(kTilingAttr, external);
      attributes.set(kWholeTypeAttr, TypeAttr::get(argument.getType()));
    }
  }

  void addResults(PortAttributes &ports) {
    Operation &terminator = function.front().back();
    SmallVector<Value> donors(function.getNumResults()), results;
    for (BlockArgument argument : function.getArguments())
      if (OpOperand *result = getDonatedResult(argument))
        donors[result->getOperandNumber()] = argument;

    for (auto [index, value, donor] :
         llvm::enumerate(terminator.getOperands(), donors)) {
      // With its donor's sharding, a result can be fed back without resharding.
      auto constraint = value.getDefiningOp<ConstrainOp>();
      bool followsDonor =
          donor && !constraint && shapeOf(donor) == shapeOf(value);
      Sharding sharding = getCurrentSharding(followsDonor ? donor : value);
      TilingAttr external = getSignatureTiling(constraint, sharding);
      b.setLoc(value.getLoc());
      Cuts cuts;
      for (Size size :
           readExtents(ports.results[index].get(kExtentsAttr), shapeOf(value)))
        cuts.push_back({size});
      StringRef reason = followsDonor ? "donated result" : "tiles of a result";
      results.push_back(b.permute(get(value, sharding, cuts, reason).value,
                                  mesh.getTiling(sharding), external,
                                  "order of a result's devices"));
      ports.results[index].set(kTilingAttr, external);
      ports.results[index].set(kWholeTypeAttr, TypeAttr::get(value.getType()));
      if (donor && getShardBytes(mesh, typeOf(donor), propagation.get(donor)) !=
                       getShardBytes(mesh, typeOf(value), sharding))
        ports.arguments[cast<BlockArgument>(donor).getArgNumber()].erase(
            kDonatedAttr);
    }
    func::ReturnOp::create(b, terminator.getLoc(), results);
  }

  func::FuncOp function;
  const Mesh &mesh;
  const Machine &machine;
  CutAnalysis analysis;
  Propagation propagation;
  ShardBuilder b;
  /// The shards of each value, in every sharding so far, the original first.
  DenseMap<Value, SmallVector<Shard, 1>> shards;
};

/// If the mesh does not express some manual region, its axes say nothing about
/// that region's devices. Then no value inside a region may be sharded further.
void makeRegionsFullyManual(ModuleOp module, const Mesh &mesh) {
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
  auto all =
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

LogicalResult partition(ModuleOp module, const Machine &machine) {
  if (getMeshSize(module) == 1)
    return success();
  Mesh mesh = Mesh::infer(module);
  makeRegionsFullyManual(module, mesh);
  shardState(module, mesh);
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
    Partitioner(function, mesh, machine).run();
  return success();
}

} // namespace weir::spmd
