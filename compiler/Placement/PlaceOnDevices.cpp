//===- Placement.cpp - Give every value a device --------------------------===//
// Users name devices only in transfers; the rest follows from the operands.
// Devices flow forward from the inputs. A value that no input affects has none
// of its own, so needs flow backward from the results, and the function is then
// written anew with a copy of each op for each device that needs it.
//
// Expects: core ops, transfers, barriers and control flow; no calls.
// Ensures: the attributes of `Devices.h`. Every transfer joins two devices and
// moves a value that depends on an input, and none repeats one that dominates
// it.

#include "compiler/Dialects/Stablehlo/ControlFlow.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Dialects/Weir/PortAttributes.h"
#include "compiler/Placement/Passes.h"
#include "compiler/Simplify/MergeEqualOps.h"
#include "mlir/IR/IRMapping.h"

namespace weir::placement {
namespace {

/// Stands for a value in the tables below. All the forms of a carried value
/// share the entry of the loop's result, and all the results of any other op
/// that of its first.
Value getKey(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *owner = argument.getOwner()->getParentOp();
    return isLoop(owner) ? owner->getResult(argument.getArgNumber()) : value;
  }
  Operation *op = value.getDefiningOp();
  return isControlFlow(op) ? value : op->getResult(0);
}

/// Device 0, unless the input is donated and only ever sent to one device.
int64_t getInputDevice(func::FuncOp function, BlockArgument input) {
  if (!function.getArgAttr(input.getArgNumber(), kDonatedAttr))
    return 0;
  std::optional<uint64_t> device;
  for (Operation *user : input.getUsers()) {
    auto transfer = dyn_cast<TransferOp>(user);
    if (!transfer || (device && *device != transfer.getDevice()))
      return 0;
    device = transfer.getDevice();
  }
  return device.value_or(0);
}

//===----------------------------------------------------------------------===//
// Forward: where values are
//===----------------------------------------------------------------------===//

struct Place {
  /// Absent while nothing ties the value to a device.
  std::optional<int64_t> device;
  /// If not, any device can make the value, so it is never sent.
  bool dependsOnInput = false;

  bool operator==(const Place &) const = default;
};

class Places {
public:
  LogicalResult infer(func::FuncOp function) {
    for (BlockArgument input : function.getArguments())
      places[input] = {getInputDevice(function, input), true};
    return infer(function.front());
  }

  Place of(Value value) const { return places.lookup(getKey(value)); }

private:
  LogicalResult infer(Block &block);
  LogicalResult inferControlFlow(Operation *op);
  LogicalResult meet(Value value, Value source);

  DenseMap<Value, Place> places;
};

LogicalResult reportTwoDevices(Operation *op, int64_t first, int64_t second) {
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
  return error;
}

/// Notes that `value`, an op's result, is made from `source` where that is.
LogicalResult Places::meet(Value value, Value source) {
  Place other = of(source);
  Place &place = places[value];
  if (place.device && other.device && place.device != other.device)
    return reportTwoDevices(value.getDefiningOp(), *place.device,
                            *other.device);
  place.device = place.device ? place.device : other.device;
  place.dependsOnInput |= other.dependsOnInput;
  return success();
}

LogicalResult Places::infer(Block &block) {
  for (Operation &op : block.without_terminator()) {
    if (auto transfer = dyn_cast<TransferOp>(op)) {
      places[transfer] = {transfer.getDevice(),
                          of(transfer.getSource()).dependsOnInput};
    } else if (isControlFlow(&op)) {
      if (failed(inferControlFlow(&op)))
        return failure();
    } else {
      for (Value operand : op.getOperands())
        if (failed(meet(op.getResult(0), operand)))
          return failure();
    }
  }
  return success();
}

/// Places only ever gain, so a loop is gone over until its own stop changing.
LogicalResult Places::inferControlFlow(Operation *op) {
  if (isLoop(op))
    for (auto [result, init] : llvm::zip(op->getResults(), op->getOperands()))
      if (failed(meet(result, init)))
        return failure();

  for (bool again = true; std::exchange(again, false);) {
    for (Region &region : op->getRegions())
      if (failed(infer(region.front())))
        return failure();
    for (OpResult result : op->getResults()) {
      Place before = of(result);
      for (Value yielded : getYieldedValues(result))
        if (failed(meet(result, yielded)))
          return failure();
      again |= isLoop(op) && of(result) != before;
    }
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Backward: where values are needed
//===----------------------------------------------------------------------===//

using ValueOnDevice = std::pair<Value, int64_t>;

class Needs {
public:
  Needs(func::FuncOp function, const Places &places);

  /// The devices that must hold `value`. None, if it is dead.
  SmallVector<int64_t> of(Value value) const {
    return devices.lookup(getKey(value));
  }

  ValueOnDevice getResult(Value returned) const {
    return {returned, places.of(returned).device.value_or(0)};
  }

  /// What gives the result of `transfer` on `device`.
  ValueOnDevice getSource(TransferOp transfer, int64_t device) const {
    Place place = places.of(transfer.getSource());
    return {transfer.getSource(),
            place.dependsOnInput ? *place.device : device};
  }

  /// The scalar that the host reads to run `op`.
  ValueOnDevice getTest(Operation *op) const { return tests.lookup(op); }

private:
  void needSources(OpResult result, int64_t device);

  const Places &places;
  SmallVector<ValueOnDevice> worklist;
  DenseMap<Value, SmallVector<int64_t>> devices;
  DenseMap<Operation *, ValueOnDevice> tests;
};

Needs::Needs(func::FuncOp function, const Places &places) : places(places) {
  for (Value returned : function.front().getTerminator()->getOperands())
    worklist.push_back(getResult(returned));
  while (!worklist.empty()) {
    auto [value, device] = worklist.pop_back_val();
    auto key = dyn_cast<OpResult>(getKey(value));
    if (!key || llvm::is_contained(devices[key], device))
      continue;
    devices[key].insert(llvm::lower_bound(devices[key], device), device);
    needSources(key, device);
  }
}

void Needs::needSources(OpResult result, int64_t device) {
  Operation *op = result.getOwner();
  if (auto transfer = dyn_cast<TransferOp>(op)) {
    worklist.push_back(getSource(transfer, device));
    return;
  }
  if (!isControlFlow(op)) {
    for (Value operand : op->getOperands())
      worklist.emplace_back(operand, device);
    return;
  }
  if (isLoop(op))
    worklist.emplace_back(op->getOperand(result.getResultNumber()), device);
  for (Value yielded : getYieldedValues(result))
    worklist.emplace_back(yielded, device);
  // A test that is free to go anywhere goes to a device that is busy anyway.
  if (Value test = getTestedValue(op); test && !tests.contains(op))
    worklist.push_back(
        tests[op] = {test, places.of(test).device.value_or(device)});
}

//===----------------------------------------------------------------------===//
// Writing the placed function
//===----------------------------------------------------------------------===//

class Writer {
public:
  Writer(func::FuncOp function, const Needs &needs)
      : function(function), needs(needs), builder(function.getContext()) {}

  void rewriteFunction();

private:
  void write(Block &block, Block *into, ArrayRef<ValueOnDevice> yielded);
  void writeOp(Operation *op, int64_t device);
  void writeTransfer(TransferOp transfer, int64_t device);
  void writeControlFlow(Operation *op);

  func::FuncOp function;
  const Needs &needs;
  OpBuilder builder;
  DenseMap<ValueOnDevice, Value> copies;
};

void Writer::rewriteFunction() {
  PortAttributes ports(function);
  for (BlockArgument input : function.getArguments()) {
    int64_t device = getInputDevice(function, input);
    copies[{input, device}] = input;
    ports.arguments[input.getArgNumber()].set(
        kDeviceAttr, builder.getI64IntegerAttr(device));
  }
  Block *entry = &function.front();
  SmallVector<ValueOnDevice> results;
  for (OpOperand &returned : entry->getTerminator()->getOpOperands()) {
    results.push_back(needs.getResult(returned.get()));
    ports.results[returned.getOperandNumber()].set(
        kDeviceAttr, builder.getI64IntegerAttr(results.back().second));
  }
  ports.writeTo(function);
  Block *original = entry->splitBlock(entry->begin());
  write(*original, entry, results);
  original->erase();
}

void Writer::write(Block &block, Block *into, ArrayRef<ValueOnDevice> yielded) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(into);
  for (Operation &op : block.without_terminator()) {
    if (isControlFlow(&op)) {
      writeControlFlow(&op);
      continue;
    }
    for (int64_t device : needs.of(op.getResult(0))) {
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

void Writer::writeOp(Operation *op, int64_t device) {
  IRMapping operands;
  for (Value operand : op->getOperands())
    operands.map(operand, copies.at({operand, device}));
  Operation *copy = builder.clone(*op, operands);
  setDevice(copy, device);
  for (OpResult result : op->getResults())
    copies[{result, device}] = copy->getResult(result.getResultNumber());
}

void Writer::writeTransfer(TransferOp transfer, int64_t device) {
  ValueOnDevice source = needs.getSource(transfer, device);
  Value copy = copies.at(source);
  if (source.second != device) {
    copy = TransferOp::create(builder, transfer.getLoc(), copy, device);
    setDevice(copy.getDefiningOp(), device);
  }
  copies[{transfer, device}] = copy;
}

/// One loop or branch serves all devices. It has a result for each device that
/// needs one of the original's, so that each can keep its own counter.
void Writer::writeControlFlow(Operation *op) {
  SmallVector<unsigned> indices;
  SmallVector<int64_t> devices;
  OperationState state(op->getLoc(), op->getName(), {}, {}, op->getAttrs());
  for (OpResult result : op->getResults())
    for (int64_t device : needs.of(result)) {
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

  SmallVector<ValueOnDevice> test = {needs.getTest(op)};
  for (ValueOnDevice operand : isLoop(op) ? spread(op->getOperands()) : test)
    state.addOperands(copies.at(operand));
  for (Region &region : op->getRegions()) {
    Block &block = region.front(), &into = state.addRegion()->emplaceBlock();
    if (isLoop(op))
      for (ValueOnDevice carried : spread(block.getArguments()))
        copies[carried] =
            into.addArgument(carried.first.getType(), carried.first.getLoc());
    write(block, &into,
          isCondition(region) ? test : spread(block.back().getOperands()));
  }
  state.addAttribute(kDevicesAttr, builder.getDenseI64ArrayAttr(devices));
  Operation *copy = builder.create(state);
  for (auto [original, result] :
       llvm::zip(spread(op->getResults()), copy->getResults()))
    copies[original] = result;
}

/// Exporters pair donated inputs with results by type alone. Those that ended
/// up on different devices are paired anew among themselves, where possible.
void pairDonorsByDevice(func::FuncOp function) {
  auto getResultDevice = [&](int64_t result) {
    return getDevice(function.front().back().getOperand(result));
  };
  PortAttributes ports(function);
  SmallVector<BlockArgument> donors;
  SmallVector<int64_t> results;
  for (BlockArgument input : function.getArguments()) {
    auto result = function.getArgAttrOfType<IntegerAttr>(input.getArgNumber(),
                                                         kDonatedAttr);
    if (!result || getResultDevice(result.getInt()) == getDevice(input))
      continue;
    ports.arguments[input.getArgNumber()].erase(kDonatedAttr);
    donors.push_back(input);
    results.push_back(result.getInt());
  }
  for (BlockArgument donor : donors) {
    auto *match = llvm::find_if(results, [&](int64_t result) {
      return function.getResultTypes()[result] == donor.getType() &&
             getResultDevice(result) == getDevice(donor);
    });
    if (match == results.end())
      continue;
    ports.arguments[donor.getArgNumber()].set(
        kDonatedAttr, Builder(function).getI64IntegerAttr(*match));
    results.erase(match);
  }
  ports.writeTo(function);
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

  Places places;
  if (failed(places.infer(function)))
    return failure();
  Needs needs(function, places);
  Writer(function, needs).rewriteFunction();
  pairDonorsByDevice(function);

  // Where transfers vanished, ops may have become equal. The device is an
  // attribute by now, so equal ops on two devices stay apart.
  if (!transfers.empty())
    simplifier::mergeEqualOps(function);
  return success();
}

} // namespace

LogicalResult placeOnDevices(ModuleOp module) {
  int64_t deviceCount = 1;
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(placeFunction(function, deviceCount)))
      return failure();
  module->setAttr(kDeviceCountAttr,
                  Builder(module).getI64IntegerAttr(deviceCount));
  return success();
}

} // namespace weir::placement
