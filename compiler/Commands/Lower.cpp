//===- Lower.cpp - From values to buffers and copies ----------------------===//
// The first plan is wasteful but plainly right. An update in place works on a
// copy of its operand; loops, branches and outputs have buffers of their own,
// which are filled by copies. Coalescing then removes most of these.
// Expects: partitions. Ensures: no input or global is written.

#include "compiler/Commands/Passes.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "llvm/ADT/TypeSwitch.h"

#include <map>

namespace weir::commands {
namespace {

/// The value that owns some bytes, and where they start in it.
struct Root {
  Value value;
  int64_t offset = 0;
};

/// The value whose bytes `value` merely names, if there is one.
Value getAliased(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *owner = argument.getOwner()->getParentOp();
    return isa<func::FuncOp>(owner) ? Value()
                                    : owner->getResult(argument.getArgNumber());
  }
  auto result = cast<OpResult>(value);
  Operation *op = result.getOwner();
  if (isa<fusion::ViewOp, stream::BarrierOp>(op))
    return op->getOperand(0);
  if (auto partition = dyn_cast<stream::PartitionOp>(op))
    return partition.getBody().front().back().getOperand(
        result.getResultNumber());
  return {};
}

Root getRoot(Value value) {
  Root root{value};
  while (Value aliased = getAliased(root.value)) {
    if (auto view = root.value.getDefiningOp<fusion::ViewOp>())
      root.offset += static_cast<int64_t>(view.getOffset());
    root.value = aliased;
  }
  return root;
}

/// What targets leave as it is, in the same order for each of their copies.
struct Skeleton {
  explicit Skeleton(func::FuncOp function) : values(function.getArguments()) {
    function.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isa<fusion::DispatchOp, stream::CombinerOp>(op))
        return WalkResult::skip();
      if (auto partition = dyn_cast<stream::PartitionOp>(op))
        partitions.push_back(partition);
      bool leavesDevice = isa<stream::TransferOp, spmd::CollectiveOp>(op);
      if (leavesDevice)
        values.push_back(op->getOperand(0));
      if (leavesDevice || op->getNumRegions() > 0)
        llvm::append_range(values, op->getResults());
      return WalkResult::advance();
    });
  }

  SmallVector<Value> values;
  SmallVector<stream::PartitionOp> partitions;
};

Command makeCopy(Slice source, Slice destination, Location location) {
  return {nullptr, location, {source}, {destination}};
}

/// Where a transfer goes in its partition. Those that can go first or last do,
/// so that they do not cut the dispatches into several command lists.
enum class Place : uint8_t { First, AsWritten, Last };

Place getPlace(stream::TransferOp transfer) {
  Operation *partition = transfer->getParentOp();
  Operation *producer = getRoot(transfer.getSource()).value.getDefiningOp();
  if (!producer || producer->getParentOp() != partition)
    return Place::First;
  bool onlyLeaves =
      llvm::all_of(transfer->getUsers(), llvm::IsaPred<fusion::YieldOp>);
  return onlyLeaves ? Place::Last : Place::AsWritten;
}

class Lowering {
public:
  Lowering(Operation *op, const GlobalIndices &globals) : globals(globals) {
    plan.name = SymbolTable::getSymbolName(op);
    auto module = op->getParentOfType<ModuleOp>();
    plan.arenas.resize(
        module->getAttrOfType<IntegerAttr>(kDeviceCountAttr).getInt());
    startBlock();
  }

  Plan lowerFunction(ArrayRef<func::FuncOp> versions) && {
    func::FuncOp function = versions.front();
    plan.targetCount = versions.size();
    for (BlockArgument argument : function.getArguments())
      addInput(argument);
    shareBuffers(versions);
    lowerOps(function.front());
    lowerReturn(function);
    return std::move(plan);
  }

  Plan lowerGlobal(fusion::GlobalOp global) && {
    for (Operation *source : getSources(global))
      addInput(source->getResult(0));
    CommandList commands;
    for (auto dispatch : global.getBody().getOps<fusion::DispatchOp>())
      lowerDispatch(dispatch, commands);
    Slice value = getSlice(global.getValue());
    commands.push_back(makeCopy(value, addOutput(value), global.getLoc()));
    addPartition(getDevice(global)).steps = {Step{false, {commands}}};
    return std::move(plan);
  }

private:
  // Buffers.

  BufferId addBuffer(const Buffer &buffer) {
    plan.buffers.push_back(buffer);
    return plan.buffers.size() - 1;
  }

  /// A new temporary with the device and the size of `like`.
  Slice addTemporary(Slice like) {
    int64_t device = plan.buffers[like.buffer].device;
    return {addBuffer({device, like.sizeBytes}), 0, like.sizeBytes};
  }

  /// Inputs come first, so that each one's id is its index.
  void addInput(Value value) {
    Buffer &buffer = plan.buffers[getSlice(value).buffer];
    buffer.home = Home::Input;
    buffer.index = plan.buffers.size() - 1;
  }

  Slice addOutput(Slice like) {
    Slice slice = addTemporary(like);
    plan.buffers.back().home = Home::Output;
    plan.buffers.back().index = plan.outputs.size();
    plan.outputs.push_back({slice.buffer});
    return slice;
  }

  Slice getSlice(Value value) {
    Root root = getRoot(value);
    auto [entry, isNew] = bufferOf.try_emplace(root.value);
    if (isNew) {
      Buffer buffer{getDevice(root.value),
                    fusion::getSizeBytes(root.value.getType())};
      if (auto load = root.value.getDefiningOp<fusion::LoadOp>()) {
        buffer.home = Home::Global;
        buffer.index = globals.at(load.getGlobalAttr().getAttr());
      }
      entry->second = addBuffer(buffer);
    }
    return {entry->second, root.offset, fusion::getSizeBytes(value.getType())};
  }

  SmallVector<Slice> getSlices(ValueRange values) {
    return llvm::map_to_vector(values,
                               [&](Value value) { return getSlice(value); });
  }

  /// Gives all that crosses the edge of a partition or of a device one buffer
  /// for all targets, so that devices of different kinds agree on its place.
  void shareBuffers(ArrayRef<func::FuncOp> versions) {
    for (func::FuncOp version : versions) {
      const Skeleton &skeleton = skeletons.emplace_back(version);
      for (auto [first, value] :
           llvm::zip_equal(skeletons.front().values, skeleton.values)) {
        BufferId buffer = getSlice(first).buffer;
        bufferOf[getRoot(value).value] = buffer;
      }
    }
  }

  /// Notes that it would save a copy if `value` were made in `old`.
  void wishToReplace(Slice value, BufferId old) {
    Buffer &buffer = plan.buffers[value.buffer];
    if (!buffer.replaces && value.buffer != old)
      buffer.replaces = old;
  }

  // Partitions.

  Partition &addPartition(int64_t device) {
    ++plan.blocks.back().end;
    return plan.partitions.emplace_back(Partition{device});
  }

  void lowerDispatch(fusion::DispatchOp dispatch, CommandList &commands) {
    Command command{dispatch, dispatch.getLoc(),
                    getSlices(dispatch.getInputs()),
                    getSlices(dispatch.getResults())};
    for (auto [result, operand] :
         llvm::zip(command.writes, dispatch.getTied())) {
      Slice source = getSlice(dispatch.getOperand(operand));
      commands.push_back(makeCopy(source, result, command.location));
      wishToReplace(result, source.buffer);
      command.reads[operand] = result;
      command.reads.push_back(result);
    }
    commands.push_back(std::move(command));
  }

  Command lowerCollective(spmd::CollectiveOp op, fusion::DispatchOp combiner) {
    Slice source = getSlice(op.getSource()), result = getSlice(op);
    Command command{combiner, op.getLoc(), {source}, {result}};
    command.collective = op;
    if (!combiner)
      return command;
    auto [entry, isNew] = scratchOf.try_emplace(result.buffer);
    if (isNew) {
      bool scatters = op.getKind() == spmd::CollectiveKind::ReduceScatter;
      int64_t piece = source.sizeBytes / static_cast<int64_t>(op.getPieces());
      entry->second = addTemporary(
          {result.buffer, 0, piece + (scatters ? source.sizeBytes : 0)});
    }
    command.writes.push_back(entry->second);
    return command;
  }

  /// The steps of one target's copy of a partition.
  std::vector<Step> lowerSteps(stream::PartitionOp partition) {
    std::map<Place, std::vector<Step>> stepsAt;
    std::vector<Step> &middle = stepsAt[Place::AsWritten];
    const Step noWork{false, {CommandList()}};
    middle.push_back(noWork);
    fusion::DispatchOp combiner;
    for (Operation &op : partition.getBody().front()) {
      if (auto holder = dyn_cast<stream::CombinerOp>(op))
        combiner = *holder.getBody().getOps<fusion::DispatchOp>().begin();
      if (auto collective = dyn_cast<spmd::CollectiveOp>(op)) {
        Command command =
            lowerCollective(collective, std::exchange(combiner, nullptr));
        middle.push_back({false, {CommandList{command}}});
        middle.push_back(noWork);
      }
      if (auto dispatch = dyn_cast<fusion::DispatchOp>(op))
        lowerDispatch(dispatch, middle.back().commands.front());
      auto transfer = dyn_cast<stream::TransferOp>(op);
      if (!transfer || fusion::getSizeBytes(transfer.getType()) == 0)
        continue;
      Command copy = makeCopy(getSlice(transfer.getSource()),
                              getSlice(transfer), transfer.getLoc());
      Place place = getPlace(transfer);
      stepsAt[place].push_back({true, {CommandList{copy}}});
      if (place == Place::AsWritten)
        middle.push_back(noWork);
    }
    std::vector<Step> steps;
    for (auto &[place, placed] : stepsAt)
      llvm::move(placed, std::back_inserter(steps));
    return steps;
  }

  void lowerPartition(stream::PartitionOp partition) {
    std::vector<Step> steps = lowerSteps(partition);
    for (const Skeleton &other : llvm::drop_begin(skeletons))
      for (auto &&[step, version] : llvm::zip_equal(
               steps, lowerSteps(other.partitions[partitionsLowered])))
        step.commands.push_back(std::move(version.commands.front()));
    ++partitionsLowered;
    addPartition(getDevice(partition)).steps = std::move(steps);
  }

  /// Ends a block with copies that act as if they all ran at once.
  void addCopies(ValueRange values, ArrayRef<Slice> destinations,
                 Location location) {
    CommandList copies;
    DenseSet<BufferId> overwritten;
    for (auto [source, destination] :
         llvm::zip_equal(getSlices(values), destinations)) {
      if (source == destination || source.sizeBytes == 0)
        continue;
      copies.push_back(makeCopy(source, destination, location));
      overwritten.insert(destination.buffer);
    }
    // Only the last copy from a buffer can vanish, and only if it takes all.
    auto getRank = [&](const Command &copy) {
      Slice source = copy.reads[0];
      bool isWhole = source.sizeBytes == plan.buffers[source.buffer].sizeBytes;
      return std::pair(isWhole, copy.writes[0].buffer);
    };
    llvm::sort(copies, [&](const Command &a, const Command &b) {
      return getRank(a) < getRank(b);
    });

    std::map<int64_t, CommandList> commandsOn;
    for (Command &copy : copies) {
      Slice &source = copy.reads[0];
      if (!overwritten.contains(source.buffer))
        continue;
      Slice saved = addTemporary(source);
      commandsOn[plan.buffers[saved.buffer].device].push_back(
          makeCopy(std::exchange(source, saved), saved, location));
    }
    for (Command &copy : copies)
      commandsOn[plan.buffers[copy.reads[0].buffer].device].push_back(copy);
    for (auto &[device, commands] : commandsOn) {
      Partition &partition = addPartition(device);
      partition.onlyCopies = true;
      partition.steps.emplace_back().commands.assign(plan.targetCount,
                                                     commands);
    }
  }

  // Control flow.

  unsigned getCurrentBlock() const { return plan.blocks.size() - 1; }

  /// Starts a block that `predecessors` each get as their next successor.
  unsigned startBlock(ArrayRef<unsigned> predecessors = {}) {
    PartitionId next = plan.partitions.size();
    plan.blocks.push_back({next, next, loopDepth > 0});
    for (unsigned predecessor : predecessors)
      plan.blocks[predecessor].successors.push_back(getCurrentBlock());
    return getCurrentBlock();
  }

  void lowerOps(Block &block) {
    unsigned start = getCurrentBlock();
    for (Operation &op : block) {
      plan.blocks.back().regionStart = start;
      TypeSwitch<Operation *>(&op)
          .Case([&](stream::PartitionOp op) { lowerPartition(op); })
          .Case([&](RepeatOp op) { lowerRepeat(op); })
          .Case([&](stablehlo::WhileOp op) { lowerWhile(op); })
          .Case([&](stablehlo::CaseOp op) { lowerCase(op); });
    }
  }

  /// Lowers a region that leaves its values in the results of its op.
  void lowerRegion(Region &region) {
    Operation *owner = region.getParentOp();
    OperandRange values = region.front().back().getOperands();
    SmallVector<Slice> results = getSlices(owner->getResults());
    lowerOps(region.front());
    for (auto [value, result] : llvm::zip_equal(values, results))
      wishToReplace(getSlice(value), result.buffer);
    addCopies(values, results, owner->getLoc());
  }

  /// Returns the loop's first block.
  unsigned enterLoop(Operation *loop) {
    addCopies(loop->getOperands(), getSlices(loop->getResults()),
              loop->getLoc());
    ++loopDepth;
    return startBlock(getCurrentBlock());
  }

  void lowerRepeat(RepeatOp loop) {
    unsigned start = enterLoop(loop);
    lowerRegion(loop.getBody());
    --loopDepth;
    unsigned latch = getCurrentBlock();
    startBlock(latch);
    plan.blocks[latch].successors.push_back(start);
    plan.blocks[latch].repeatCount = static_cast<int64_t>(loop.getCount());
  }

  void lowerWhile(stablehlo::WhileOp loop) {
    unsigned start = enterLoop(loop);
    Block &condition = loop.getCond().front();
    lowerOps(condition);
    unsigned test = getCurrentBlock();
    plan.blocks[test].selector = getSlice(condition.back().getOperand(0));
    plan.blocks[test].diverges = loop->hasAttr(spmd::kManualAttr);
    unsigned body = startBlock();
    lowerRegion(loop.getBody());
    plan.blocks.back().successors = {start};
    --loopDepth;
    startBlock(test);
    plan.blocks[test].successors.push_back(body);
  }

  void lowerCase(stablehlo::CaseOp branch) {
    unsigned test = getCurrentBlock();
    plan.blocks[test].selector = getSlice(branch.getIndex());
    plan.blocks[test].diverges = branch->hasAttr(spmd::kManualAttr);
    SmallVector<unsigned> ends;
    for (Region &region : branch.getBranches()) {
      startBlock(test);
      lowerRegion(region);
      ends.push_back(getCurrentBlock());
    }
    startBlock(ends);
  }

  void lowerReturn(func::FuncOp function) {
    Operation &terminator = function.front().back();
    SmallVector<Slice> values = getSlices(terminator.getOperands());
    SmallVector<Slice> outputs = llvm::map_to_vector(
        values, [&](Slice value) { return addOutput(value); });
    for (BufferId input = 0; input < function.getNumArguments(); ++input) {
      auto donated =
          function.getArgAttrOfType<IntegerAttr>(input, kDonatedAttr);
      if (!donated)
        continue;
      Slice value = values[donated.getInt()];
      if (plan.buffers[value.buffer].device != plan.buffers[input].device)
        continue;
      plan.outputs[donated.getInt()].donor = input;
      wishToReplace(value, input);
    }
    addCopies(terminator.getOperands(), outputs, terminator.getLoc());
  }

  Plan plan;
  const GlobalIndices &globals;
  /// The buffer of each root, in every target's copy.
  DenseMap<Value, BufferId> bufferOf;
  /// Each collective's, for all targets, by the buffer of its result.
  DenseMap<BufferId, Slice> scratchOf;
  std::vector<Skeleton> skeletons;
  unsigned partitionsLowered = 0;
  unsigned loopDepth = 0;
};

} // namespace

Plan lowerFunction(ArrayRef<func::FuncOp> versions,
                   const GlobalIndices &globals) {
  return Lowering(versions.front(), globals).lowerFunction(versions);
}

Plan lowerGlobal(fusion::GlobalOp global, const GlobalIndices &globals) {
  return Lowering(global, globals).lowerGlobal(global);
}

} // namespace weir::commands
