//===- PlaceOnDevices.cpp - Give every value a device ---------------------===//
// Users name devices only in transfers; the rest follows from the operands.
// Devices propagate forward from the inputs. A value that depends on no input
// has no device of its own, so demand propagates backward from the results. The
// function is then rewritten, with a copy of each op on each device that needs
// it.
//
// Expects: core ops, transfers, barriers and control flow; no calls.
// Ensures: the attributes of `Devices.h`. Every transfer joins two devices and
// moves a value that depends on an input, and none repeats one that dominates
// it.

#include "compiler/Analysis/Values.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Dialects/Weir/Signature.h"
#include "compiler/Placement/LayerOrder.h"
#include "compiler/Placement/Passes.h"
#include "compiler/Simplify/Passes.h"

namespace weir::placement {
namespace {

/// The key of `value` in the tables below. A loop's block argument shares the
/// entry of the loop's result. All results of any other op share one entry.
Value getKey(Value value) {
  Operation *op = value.getDefiningOp();
  return op && !isControlFlow(op) ? op->getResult(0) : getLoopResult(value);
}

Attribute getInputAttr(BlockArgument input, StringRef name) {
  return cast<func::FuncOp>(input.getOwner()->getParentOp())
      .getArgAttr(input.getArgNumber(), name);
}

/// The device that `split` chose. Otherwise device 0, unless the input is state
/// or is donated, and is only ever sent to one device.
int64_t getInputDevice(BlockArgument input) {
  if (getInputAttr(input, kDeviceAttr))
    return getDevice(input);
  if (!getDonatedResult(input) && !getInputAttr(input, kStateAttr))
    return 0;
  std::optional<uint64_t> device;
  for (SmallVector<Operation *> users(input.getUsers()); !users.empty();) {
    Operation *user = users.pop_back_val();
    if (isa<MaskOp, RegroupOp>(user) || flattensInput(user)) {
      llvm::append_range(users, user->getUsers());
      continue;
    }
    auto transfer = dyn_cast<TransferOp>(user);
    if (!transfer || (device && *device != transfer.getDevice()))
      return 0;
    device = transfer.getDevice();
  }
  return device.value_or(0);
}

// Forward: where values are

struct Placement {
  /// Absent while nothing ties the value to a device.
  std::optional<int64_t> device;
  /// If false, any device can compute the value, so it is never sent.
  bool dependsOnInput = false;

  bool operator==(const Placement &) const = default;
};

void reportTwoDevices(Operation *op, int64_t first, int64_t second) {
  InFlightDiagnostic error = emitError(op->getLoc());
  if (isLoop(op))
    error << "a value enters this loop on device " << first
          << ", but the body yields it on device " << second;
  else if (isControlFlow(op))
    error << "one branch gives a result on device " << first
          << ", but another gives it on device " << second;
  else
    error << op->getName().getStringRef() << " has operands on device " << first
          << " and on device " << second;
  error.attachNote() << "move one of them to the other's device with a "
                        "weir.transfer";
}

class DeviceAnalysis {
public:
  explicit DeviceAnalysis(func::FuncOp function) {
    for (BlockArgument input : function.getArguments())
      placements[input] = {getInputDevice(input), true};
    infer(function.front());
  }

  Placement of(Value value) const { return placements.lookup(getKey(value)); }

  /// Whether some value is tied to two devices. Only the first is reported.
  bool hasConflict = false;

private:
  /// Merges the placement of `source` into that of `value`, which it feeds.
  void meet(Value value, Value source) {
    Placement other = of(source);
    auto &[device, dependsOnInput] = placements[value];
    if (device && other.device && device != other.device &&
        !std::exchange(hasConflict, true))
      reportTwoDevices(value.getDefiningOp(), *device, *other.device);
    device = device ? device : other.device;
    dependsOnInput |= other.dependsOnInput;
  }

  void infer(Block &block) {
    for (Operation &op : block.without_terminator()) {
      if (auto transfer = dyn_cast<TransferOp>(op))
        placements[transfer] = {transfer.getDevice(),
                                of(transfer.getSource()).dependsOnInput};
      else if (isControlFlow(&op))
        inferControlFlow(&op);
      else
        for (Value operand : op.getOperands())
          meet(op.getResult(0), operand);
    }
  }

  /// Placements only gain information, so a loop is iterated to a fixed point.
  void inferControlFlow(Operation *op) {
    if (isLoop(op))
      for (auto [result, init] : llvm::zip(op->getResults(), op->getOperands()))
        meet(result, init);
    for (bool again = true; std::exchange(again, false);) {
      for (Region &region : op->getRegions())
        infer(region.front());
      for (OpResult result : op->getResults()) {
        Placement before = of(result);
        for (Value yielded : getYieldedValues(result))
          meet(result, yielded);
        again |= isLoop(op) && of(result) != before;
      }
    }
  }

  DenseMap<Value, Placement> placements;
};

// Backward: where values are needed

using ValueOnDevice = std::pair<Value, int64_t>;

class DemandAnalysis {
public:
  DemandAnalysis(func::FuncOp function, const DeviceAnalysis &placements)
      : placements(placements) {
    for (Value returned : function.front().getTerminator()->getOperands())
      worklist.push_back(getResult(returned));
    while (!worklist.empty()) {
      auto [value, device] = worklist.pop_back_val();
      auto key = dyn_cast<OpResult>(getKey(value));
      if (!key || llvm::is_contained(devices[key], device))
        continue;
      devices[key].insert(llvm::lower_bound(devices[key], device), device);
      demandOperands(key, device);
    }
  }

  /// The devices that must hold `value`. None, if it is dead.
  SmallVector<int64_t> of(Value value) const {
    return devices.lookup(getKey(value));
  }

  ValueOnDevice getResult(Value returned) const {
    return {returned, placements.of(returned).device.value_or(0)};
  }

  /// The value and device from which `transfer` fills its result on `device`.
  ValueOnDevice getSource(TransferOp transfer, int64_t device) const {
    Placement placement = placements.of(transfer.getSource());
    return {transfer.getSource(),
            placement.dependsOnInput ? *placement.device : device};
  }

  /// The scalar that the host reads to run `op`.
  ValueOnDevice getCondition(Operation *op) const {
    return conditions.lookup(op);
  }

private:
  void demandOperands(OpResult result, int64_t device) {
    Operation *op = result.getOwner();
    if (auto transfer = dyn_cast<TransferOp>(op))
      return worklist.push_back(getSource(transfer, device));
    if (!isControlFlow(op)) {
      for (Value operand : op->getOperands())
        worklist.emplace_back(operand, device);
      return;
    }
    if (isLoop(op))
      worklist.emplace_back(op->getOperand(result.getResultNumber()), device);
    for (Value yielded : getYieldedValues(result))
      worklist.emplace_back(yielded, device);
    // A condition with no device of its own goes to a device that runs the op.
    if (Value condition = getTestedValue(op);
        condition && !conditions.contains(op))
      worklist.push_back(
          conditions[op] = {condition,
                            placements.of(condition).device.value_or(device)});
  }

  const DeviceAnalysis &placements;
  SmallVector<ValueOnDevice> worklist;
  DenseMap<Value, SmallVector<int64_t>> devices;
  DenseMap<Operation *, ValueOnDevice> conditions;
};

// Writing the placed function

class FunctionWriter {
public:
  FunctionWriter(func::FuncOp function, const DemandAnalysis &demand)
      : function(function), demand(demand), builder(function.getContext()) {}

  void rewriteFunction() {
    PortAttributes ports(function);
    for (BlockArgument input : function.getArguments()) {
      int64_t device = getInputDevice(input);
      copies[{input, device}] = input;
      ports.arguments[input.getArgNumber()].set(
          kDeviceAttr, builder.getI64IntegerAttr(device));
    }
    Block *entry = &function.front();
    SmallVector<ValueOnDevice> results;
    for (OpOperand &returned : entry->getTerminator()->getOpOperands()) {
      results.push_back(demand.getResult(returned.get()));
      ports.results[returned.getOperandNumber()].set(
          kDeviceAttr, builder.getI64IntegerAttr(results.back().second));
    }
    ports.writeTo(function);
    Block *original = entry->splitBlock(entry->begin());
    write(*original, entry, results);
    original->erase();
  }

private:
  void write(Block &block, Block *into, ArrayRef<ValueOnDevice> yielded) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToEnd(into);
    for (Operation &op : block.without_terminator()) {
      if (isControlFlow(&op)) {
        writeControlFlow(&op);
        continue;
      }
      for (int64_t device : demand.of(op.getResult(0))) {
        if (auto transfer = dyn_cast<TransferOp>(op))
          writeTransfer(transfer, device);
        else
          writeOp(&op, device);
      }
    }
    builder.clone(*block.getTerminator())
        ->setOperands(llvm::map_to_vector(
            yielded, [&](ValueOnDevice value) { return copies.at(value); }));
  }

  void writeOp(Operation *op, int64_t device) {
    Operation *copy = builder.clone(*op);
    for (OpOperand &use : copy->getOpOperands())
      use.set(copies.at({use.get(), device}));
    setDevice(copy, device);
    for (OpResult result : op->getResults())
      copies[{result, device}] = copy->getResult(result.getResultNumber());
  }

  void writeTransfer(TransferOp transfer, int64_t device) {
    ValueOnDevice source = demand.getSource(transfer, device);
    Value copy = copies.at(source);
    if (source.second != device) {
      copy = TransferOp::create(builder, transfer.getLoc(), copy, device);
      setDevice(copy.getDefiningOp(), device);
    }
    copies[{transfer, device}] = copy;
  }

  /// One loop or branch serves all devices. It has a result for each device
  /// that needs one of the original's, so that each can keep its own counter.
  void writeControlFlow(Operation *op) {
    SmallVector<unsigned> indices;
    SmallVector<int64_t> devices;
    OperationState state(op->getLoc(), op->getName(), {}, {}, op->getAttrs());
    for (OpResult result : op->getResults())
      for (int64_t device : demand.of(result)) {
        indices.push_back(result.getResultNumber());
        devices.push_back(device);
        state.addTypes(result.getType());
      }
    if (indices.empty())
      return;
    auto spread = [&](ValueRange values) {
      SmallVector<ValueOnDevice> spread;
      for (auto [index, device] : llvm::zip(indices, devices))
        spread.emplace_back(values[index], device);
      return spread;
    };

    SmallVector<ValueOnDevice> condition = {demand.getCondition(op)};
    for (ValueOnDevice operand :
         isLoop(op) ? spread(op->getOperands()) : condition)
      state.addOperands(copies.at(operand));
    for (Region &region : op->getRegions()) {
      Block &block = region.front(), &into = state.addRegion()->emplaceBlock();
      if (isLoop(op))
        for (ValueOnDevice carried : spread(block.getArguments()))
          copies[carried] =
              into.addArgument(carried.first.getType(), carried.first.getLoc());
      write(block, &into,
            isCondition(region) ? condition
                                : spread(block.back().getOperands()));
    }
    state.addAttribute(kDevicesAttr, builder.getDenseI64ArrayAttr(devices));
    Operation *copy = builder.create(state);
    for (auto [original, result] :
         llvm::zip(spread(op->getResults()), copy->getResults()))
      copies[original] = result;
  }

  func::FuncOp function;
  const DemandAnalysis &demand;
  OpBuilder builder;
  DenseMap<ValueOnDevice, Value> copies;
};

/// Exporters pair donated inputs with results by type alone. Pairs that ended
/// up on two devices are broken up, and paired again by device where possible.
void pairDonorsByDevice(func::FuncOp function) {
  PortAttributes ports(function);
  SmallVector<BlockArgument> donors;
  SmallVector<OpOperand *> results;
  for (BlockArgument input : function.getArguments()) {
    OpOperand *result = getDonatedResult(input);
    if (!result || getDevice(result->get()) == getDevice(input))
      continue;
    ports.arguments[input.getArgNumber()].erase(kDonatedAttr);
    donors.push_back(input);
    results.push_back(result);
  }
  for (BlockArgument donor : donors) {
    auto *match = llvm::find_if(results, [&](OpOperand *result) {
      return result->get().getType() == donor.getType() &&
             getDevice(result->get()) == getDevice(donor);
    });
    if (match == results.end())
      continue;
    ports.arguments[donor.getArgNumber()].set(
        kDonatedAttr,
        Builder(function).getI64IntegerAttr((*match)->getOperandNumber()));
    results.erase(match);
  }
  ports.writeTo(function);
}

/// Sends each result that is a piece of state to where that piece is read. A
/// function that is placed by hand decides that for the pieces that it reads.
void sendStateToReaders(ModuleOp module) {
  DenseMap<Attribute, int64_t> devices;
  DenseSet<std::pair<Operation *, Attribute>> placedByHand;
  for (auto function : module.getOps<func::FuncOp>())
    for (BlockArgument input : function.getArguments())
      if (Attribute name = getInputAttr(input, kStateAttr)) {
        int64_t device = getInputDevice(input);
        if (!devices.lookup(name))
          devices[name] = device;
        if (!getInputAttr(input, kDeviceAttr))
          placedByHand.insert({function, name});
      }
  bool hasTransfers =
      module.walk([](TransferOp) { return WalkResult::interrupt(); })
          .wasInterrupted();
  for (auto function : module.getOps<func::FuncOp>()) {
    OpBuilder builder(&function.front().back());
    for (OpOperand &result : function.front().back().getOpOperands())
      if (auto name =
              function.getResultAttr(result.getOperandNumber(), kStateAttr);
          hasTransfers && name && !placedByHand.contains({function, name}))
        result.set(TransferOp::create(builder, result.get().getLoc(),
                                      result.get(), devices.lookup(name)));
  }
}

LogicalResult placeFunction(func::FuncOp function, int64_t &deviceCount) {
  SmallVector<TransferOp> transfers;
  function.walk([&](TransferOp transfer) { transfers.push_back(transfer); });
  for (TransferOp transfer : transfers) {
    if (transfer.getDevice() >= kMaxDeviceCount)
      return emitError(transfer.getLoc())
             << "a transfer names device " << transfer.getDevice()
             << ", but devices are numbered from 0 to " << kMaxDeviceCount - 1;
    deviceCount = std::max<int64_t>(deviceCount, transfer.getDevice() + 1);
  }

  DeviceAnalysis placements(function);
  if (placements.hasConflict)
    return failure();
  DemandAnalysis demand(function, placements);
  FunctionWriter(function, demand).rewriteFunction();
  pairDonorsByDevice(function);

  // Where transfers vanished, ops may have become equal. The device is an
  // attribute by now, so equal ops on two devices stay apart.
  if (!transfers.empty())
    simplifier::mergeEqualOps(function);
  return success();
}

} // namespace

LogicalResult placeOnDevices(ModuleOp module) {
  sendStateToReaders(module);
  int64_t deviceCount = 1;
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(placeFunction(function, deviceCount)))
      return failure();
  module->setAttr(kDeviceCountAttr,
                  Builder(module).getI64IntegerAttr(deviceCount));
  return success();
}

} // namespace weir::placement
