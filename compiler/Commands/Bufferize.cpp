//===- Bufferize.cpp - From values to buffers and copies ------------------===//
// The first plan is wasteful but obviously correct. Every value gets its own
// buffer, and an update in place works on a copy of its operand. Loops,
// branches and outputs have buffers too, which are filled by copies.
// Expects: partitions, and ids if there are several targets.
// Ensures: no input is written, and a global only by its own plan.

#include "compiler/Analysis/Values.h"
#include "compiler/Commands/Passes.h"
#include "compiler/Dialects/Codegen/Library.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "compiler/Dialects/Weir/Counts.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "llvm/ADT/TypeSwitch.h"

#include <map>

namespace weir::commands {
namespace {

/// The index of each global in its module, by its name.
using GlobalIndices = DenseMap<StringAttr, unsigned>;

/// The value that owns some bytes, and where they start in it.
struct Root {
  Value value;
  int64_t offset = 0;
};

/// Looks through the views, barriers, partitions and loops that alias a value.
Root getRoot(Value value) {
  for (int64_t offset = 0;;) {
    if (auto view = value.getDefiningOp<fusion::ViewOp>()) {
      offset += static_cast<int64_t>(view.getOffset());
      value = view.getSource();
    } else if (auto barrier = value.getDefiningOp<stream::BarrierOp>()) {
      value = barrier.getSource();
    } else if (auto partition = value.getDefiningOp<stream::PartitionOp>()) {
      value = partition.getBody().front().back().getOperand(
          cast<OpResult>(value).getResultNumber());
    } else {
      return {getLoopResult(value), offset};
    }
  }
}

/// The values of a shared op that cross the edge of a partition or a device.
SmallVector<Value> getSharedValues(Operation *op) {
  if (auto function = dyn_cast<func::FuncOp>(op))
    return SmallVector<Value>(function.getArguments());
  if (isa<stream::TransferOp, spmd::CollectiveOp>(op))
    return {op->getOperand(0), op->getResult(0)};
  return op->getResults();
}

Command makeCopy(Slice source, Slice destination, Location location) {
  return {nullptr, location, {source}, {destination}};
}

/// Where a transfer goes in its partition. It goes first or last if it can, so
/// that it does not cut the dispatches into several command lists.
enum class Position : uint8_t { First, AsWritten, Last };

Position getPosition(stream::TransferOp transfer) {
  Operation *partition = transfer->getParentOp();
  Operation *producer = getRoot(transfer.getSource()).value.getDefiningOp();
  if (!producer || producer->getParentOp() != partition)
    return Position::First;
  bool isOnlyYielded =
      llvm::all_of(transfer->getUsers(), llvm::IsaPred<fusion::YieldOp>);
  return isOnlyYielded ? Position::Last : Position::AsWritten;
}

class Bufferizer {
public:
  Bufferizer(ArrayRef<ModuleOp> programs, const GlobalIndices &globals,
             const Counterparts &counterparts)
      : globals(globals), counterparts(counterparts) {
    plan.targetCount = programs.size();
    for (auto [target, program] : llvm::enumerate(programs))
      if (program->hasAttr(kLimitsBuffersAttr))
        plan.limitedTarget = target;
    plan.arenas.resize(
        programs[0]->getAttrOfType<IntegerAttr>(kDeviceCountAttr).getInt());
    startBlock();
  }

  Plan lowerFunction(func::FuncOp function) && {
    for (BlockArgument argument : function.getArguments())
      addInput(argument);
    shareBuffers(function);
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
    Slice output =
        addOutput(value, Space::Global, globals.at(global.getSymNameAttr()));
    commands.push_back(makeCopy(value, output, global.getLoc()));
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
    buffer.space = Space::Input;
    buffer.index = plan.buffers.size() - 1;
  }

  Slice addOutput(Slice like, Space space, unsigned index) {
    Slice slice = addTemporary(like);
    plan.buffers.back().space = space;
    plan.buffers.back().index = index;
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
        buffer.space = Space::Global;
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

  /// Gives each shared value one buffer for all targets, so that devices of
  /// different kinds agree on where it is.
  void shareBuffers(func::FuncOp function) {
    for (Operation *op : getSharedOps(function)) {
      SmallVector<Slice> slices = getSlices(getSharedValues(op));
      for (Operation *other : counterparts.lookup(op))
        for (auto [slice, value] :
             llvm::zip_equal(slices, getSharedValues(other)))
          bufferOf[getRoot(value).value] = slice.buffer;
    }
  }

  /// Notes that writing `value` into the buffer `old` would save a copy.
  void hintReuse(Slice value, BufferId old) {
    Buffer &buffer = plan.buffers[value.buffer];
    if (!buffer.reuseHint && value.buffer != old)
      buffer.reuseHint = old;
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
      hintReuse(result, source.buffer);
      command.reads[operand] = result;
      command.reads.push_back(result);
    }
    if (int64_t bytes = codegen::getWorkspaceBytes(dispatch))
      command.writes.push_back(
          addTemporary({command.writes[0].buffer, 0, bytes}));
    commands.push_back(std::move(command));
  }

  Command lowerCollective(spmd::CollectiveOp op, fusion::DispatchOp combiner) {
    Slice source = getSlice(op.getSource()), result = getSlice(op);
    Command command{combiner, op.getLoc(), {source}, {result}};
    command.collective = op;
    if (!combiner)
      return command;
    auto [entry, isNew] = scratchOf.try_emplace(result.buffer);
    if (isNew)
      entry->second =
          addTemporary({result.buffer, 0, spmd::getScratchBytes(op)});
    command.writes.push_back(entry->second);
    if (op->hasAttr(kLiveCountAttr)) // The table of sizes.
      command.reads.push_back(getSlice(combiner.getInputs().back()));
    return command;
  }

  /// The steps of one target's copy of a partition.
  std::vector<Step> lowerSteps(stream::PartitionOp partition) {
    std::map<Position, std::vector<Step>> stepsAt;
    std::vector<Step> &middle = stepsAt[Position::AsWritten];
    const Step noWork{false, {CommandList()}};
    middle.push_back(noWork);
    fusion::DispatchOp combiner;
    // The source of a one-round reduction stays live until the next collective,
    // so that no member has to wait for the others to finish reading it.
    std::optional<Slice> lingering;
    for (Operation &op : partition.getBody().front()) {
      if (auto holder = dyn_cast<stream::CombinerOp>(op))
        combiner = *holder.getBody().getOps<fusion::DispatchOp>().begin();
      if (auto collective = dyn_cast<spmd::CollectiveOp>(op)) {
        Command command =
            lowerCollective(collective, std::exchange(combiner, nullptr));
        if (std::optional<Slice> source = std::exchange(lingering, {}))
          command.reads.push_back(*source);
        Value source = collective.getSource();
        if (spmd::combinesAll(collective) && source.hasOneUse() &&
            source.getDefiningOp<fusion::DispatchOp>())
          lingering = command.reads[0];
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
      copy.transfer = transfer;
      Position position = getPosition(transfer);
      stepsAt[position].push_back({true, {CommandList{copy}}});
      if (position == Position::AsWritten)
        middle.push_back(noWork);
    }
    std::vector<Step> steps;
    for (auto &[position, placed] : stepsAt)
      llvm::move(placed, std::back_inserter(steps));
    return steps;
  }

  void lowerPartition(stream::PartitionOp partition) {
    std::vector<Step> steps = lowerSteps(partition);
    for (Operation *other : counterparts.lookup(partition))
      for (auto &&[step, otherStep] :
           llvm::zip_equal(steps, lowerSteps(cast<stream::PartitionOp>(other))))
        step.commands.push_back(std::move(otherStep.commands.front()));
    idOf[partition] = plan.partitions.size();
    Partition &added = addPartition(getDevice(partition));
    added.steps = std::move(steps);
    added.onTransferQueue = partition.getOnTransferQueue();
    if (Value ends = partition.getEnds())
      added.ends = idOf.at(ends.getDefiningOp());
  }

  /// Ends a block with a parallel copy: all sources are read before any
  /// destination is written.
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
    // Coalescing removes only the last copy from a buffer, and only if it
    // copies the whole buffer. So those copies go last.
    auto getSortKey = [&](const Command &copy) {
      Slice source = copy.reads[0];
      bool isWhole = source.sizeBytes == plan.buffers[source.buffer].sizeBytes;
      return std::pair(isWhole, copy.writes[0].buffer);
    };
    llvm::sort(copies, [&](const Command &a, const Command &b) {
      return getSortKey(a) < getSortKey(b);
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

  /// Starts a block, and appends it to the successors of `predecessors`.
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

  /// Lowers a region, and copies what it yields to the results of its op.
  void lowerRegion(Region &region) {
    Operation *owner = region.getParentOp();
    OperandRange values = region.front().back().getOperands();
    SmallVector<Slice> results = getSlices(owner->getResults());
    lowerOps(region.front());
    for (auto [value, result] : llvm::zip_equal(values, results))
      hintReuse(getSlice(value), result.buffer);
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
    if (Attribute count = loop->getAttr(kTripCountAttr)) {
      plan.blocks[start - 1].tripCount = count;
      plan.blocks[start - 1].successors = plan.blocks[latch].successors;
    }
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
    SmallVector<Slice> outputs;
    for (Slice value : getSlices(terminator.getOperands()))
      outputs.push_back(addOutput(value, Space::Output, outputs.size()));
    for (BlockArgument input : function.getArguments()) {
      OpOperand *result = getDonatedResult(input);
      if (!result ||
          getDevice(getRoot(result->get()).value) != getDevice(input))
        continue;
      plan.outputs[result->getOperandNumber()].donor = input.getArgNumber();
      hintReuse(getSlice(result->get()), input.getArgNumber());
    }
    addCopies(terminator.getOperands(), outputs, terminator.getLoc());
  }

  Plan plan;
  const GlobalIndices &globals;
  const Counterparts &counterparts;
  /// The buffer of each root, in every target's copy.
  DenseMap<Value, BufferId> bufferOf;
  /// The scratch buffer of each collective, by the buffer of its result.
  DenseMap<BufferId, Slice> scratchOf;
  DenseMap<Operation *, PartitionId> idOf;
  unsigned loopDepth = 0;
};

/// All targets number globals alike, so `program` gets an empty one in the
/// place of each global that only `other` has.
void addMissingGlobals(ModuleOp program, ModuleOp other) {
  SymbolTable symbols(program);
  auto b = OpBuilder::atBlockBegin(program.getBody());
  for (auto global : other.getOps<fusion::GlobalOp>()) {
    Operation *own = symbols.lookup(global.getSymName());
    if (!own) {
      own = b.cloneWithoutRegions(global);
      b.createBlock(&own->getRegion(0));
      auto type = RankedTensorType::get({0}, b.getI8Type());
      Value empty = stablehlo::ConstantOp::create(
          b, own->getLoc(), DenseElementsAttr::get(type, ArrayRef<int8_t>()));
      fusion::YieldOp::create(b, own->getLoc(), empty);
    }
    b.setInsertionPointAfter(own);
  }
}

} // namespace

SmallVector<Operation *> getSources(fusion::GlobalOp global) {
  SmallVector<Operation *> sources;
  for (Operation &op : global.getBody().front())
    if (isa<WeightOp, stablehlo::ConstantOp, spmd::PerDeviceOp>(op) &&
        !op.use_empty())
      sources.push_back(&op);
  return sources;
}

FailureOr<Plans> bufferize(ArrayRef<ModuleOp> programs) {
  FailureOr<Counterparts> counterparts = matchSharedOps(programs);
  if (failed(counterparts))
    return failure();
  for (ModuleOp program : programs)
    for (ModuleOp other : programs)
      addMissingGlobals(program, other);
  ModuleOp first = programs.front();
  GlobalIndices globals;
  for (auto global : first.getOps<fusion::GlobalOp>())
    globals.try_emplace(global.getSymNameAttr(), globals.size());

  Plans plans;
  for (auto function : first.getOps<func::FuncOp>())
    plans[function] =
        Bufferizer(programs, globals, *counterparts).lowerFunction(function);
  for (ModuleOp program : programs)
    for (auto global : program.getOps<fusion::GlobalOp>())
      if (llvm::any_of(global.getBody().front(),
                       llvm::IsaPred<fusion::DispatchOp, fusion::LoadOp>))
        plans[global] =
            Bufferizer(program, globals, *counterparts).lowerGlobal(global);
  return plans;
}

} // namespace weir::commands
