#include "runtime/tools/weir-inspect/Plan.h"

#include "runtime/collectives/Rounds.h"

#include <algorithm>
#include <set>

namespace weir::inspect {
namespace {

template <typename T>
std::vector<T> toVector(const flatbuffers::Vector<T> &values) {
  return {values.begin(), values.end()};
}

/// The tables of a list that may be absent.
template <typename T>
std::vector<const T *>
listTables(const flatbuffers::Vector<flatbuffers::Offset<T>> *list) {
  return list ? std::vector<const T *>(list->begin(), list->end())
              : std::vector<const T *>();
}

/// Adds `count` times `value` to `total`. A loop may run for practically ever,
/// so the sum saturates.
void addSaturating(uint64_t &total, uint64_t value, uint64_t count = 1) {
  if (__builtin_mul_overflow(value, count, &value) ||
      __builtin_add_overflow(total, value, &total))
    total = UINT64_MAX;
}

/// A total is unknown once one of its terms is.
void addSaturating(std::optional<uint64_t> &total,
                   std::optional<uint64_t> value, uint64_t count = 1) {
  if (total && value)
    addSaturating(*total, *value, count);
  else
    total.reset();
}

/// In a sharded module, `bytes` has one entry for all devices.
void takeMaximum(std::vector<uint64_t> &most,
                 const std::vector<uint64_t> &bytes) {
  for (size_t device = 0; device < most.size(); ++device)
    most[device] = std::max(most[device], bytes[device % bytes.size()]);
}

std::vector<uint64_t> sumGlobals(const schema::Module &module,
                                 const schema::Target &target) {
  std::vector<uint64_t> bytes(vm::countNamedDevices(module));
  for (uint32_t i = 0; i < module.globals()->size(); ++i)
    if (!module.globals()->Get(i)->is_temporary())
      bytes[module.globals()->Get(i)->device()] +=
          target.initializers()->Get(i)->size_bytes();
  return bytes;
}

void addPorts(FunctionPlan &plan, const schema::Module &module,
              const schema::Function &function) {
  auto describe = [&](const auto &declared) {
    Port port{declared.name()->str(), io::TensorType::from(*declared.type()),
              vm::describeType(*declared.type(), declared.extents()),
              listTables(declared.extents()), declared.device()};
    if (declared.sharding())
      port.sharding = vm::getSharding(module, *declared.sharding());
    port.state = flatbuffers::GetString(declared.state());
    return port;
  };
  for (const schema::Input *input : *function.inputs())
    plan.inputs.push_back(describe(*input));
  for (const schema::Output *output : *function.outputs()) {
    Port port = describe(*output);
    if (output->donor() >= 0) {
      port.sharedWith = output->donor();
      plan.inputs[output->donor()].sharedWith = plan.outputs.size();
    }
    plan.outputs.push_back(std::move(port));
  }
}

void addCommand(PartitionPlan &plan, const schema::Target &target,
                const schema::Command &command) {
  if (command.kind() == schema::CommandKind::Copy) {
    ++plan.copies;
    // A copy both reads and writes its bytes.
    return addSaturating(plan.bytes, command.ranges()->Get(0)->size(), 2);
  }
  ++plan.dispatches;
  if (const schema::Work *work =
          target.kernels()->Get(command.kernel())->work()) {
    addSaturating(plan.operations, work->operations());
    addSaturating(plan.bytes, work->bytes());
  } else {
    plan.operations = plan.bytes = std::nullopt;
  }
}

PartitionPlan planPartition(const schema::Module &module,
                            const schema::FunctionCode &code,
                            const schema::Partition &partition, uint32_t id) {
  PartitionPlan plan{id, partition.device(), toVector(*partition.waits()),
                     toVector(*partition.extra_waits()),
                     partition.queue() == schema::Queue::Transfer};
  auto locate = [&](uint32_t index) {
    return module.locations()->Get(index)->str();
  };
  std::set<uint32_t> seen;
  for (const schema::Step *step : *partition.steps()) {
    if (const schema::Collective *collective = step->collective()) {
      plan.collectives.push_back(
          {collectives::getName(collective->kind()),
           collective->destination()->size(), collective->group_size(),
           locate(collective->location()), collective->reason()->str()});
      continue;
    }
    if (const schema::Transfer *transfer = step->transfer()) {
      plan.transfers.push_back({transfer->from(), transfer->to(),
                                transfer->source()->size(),
                                locate(transfer->location())});
      continue;
    }
    for (const schema::Command *command :
         *code.segments()->Get(step->segment())->commands()) {
      if (command->kind() == schema::CommandKind::Barrier)
        continue;
      addCommand(plan, *module.targets()->Get(0), *command);
      if (seen.insert(command->location()).second)
        plan.locations.push_back(locate(command->location()));
    }
  }
  std::erase(plan.locations, "");
  return plan;
}

/// A partition is in a loop if a later instruction jumps back over it.
void markLoops(FunctionPlan &plan, const schema::Function &function) {
  using schema::Opcode;
  uint32_t earliestTarget = UINT32_MAX;
  for (uint32_t pc = function.code()->size(); pc-- > 0;) {
    const schema::Instruction &instruction = *function.code()->Get(pc);
    Opcode opcode = instruction.opcode();
    if (opcode == Opcode::Jump || opcode == Opcode::JumpIfEqual)
      earliestTarget = std::min(earliestTarget, instruction.b());
    else if (opcode == Opcode::Submit && earliestTarget <= pc)
      plan.partitions[instruction.a()].isInLoop = true;
  }
}

/// Sets `runCount`, from the forms of loop that `Loops.h` shows. A count that
/// varies is taken at its most.
void countRuns(FunctionPlan &plan, const schema::Function &function) {
  using schema::Opcode;
  const auto &code = *function.code();
  for (uint32_t end = 2; end < code.size(); ++end) {
    if (code[end - 2]->opcode() != Opcode::Add ||
        code[end - 1]->opcode() != Opcode::JumpIfEqual ||
        code[end]->opcode() != Opcode::Jump)
      continue;
    uint32_t start = code[end]->b();
    bool varies = code[end - 2]->value() < 0 && start >= 2;
    int64_t trips = code[varies ? start - 2 : end - 1]->value();
    for (uint32_t pc = start; pc < end; ++pc)
      if (code[pc]->opcode() == Opcode::Submit) {
        uint64_t &count = plan.partitions[code[pc]->a()].runCount;
        addSaturating(count, std::exchange(count, 0), trips);
      }
  }
}

CallTotals sumPartitions(std::span<const PartitionPlan> partitions) {
  CallTotals totals;
  for (const PartitionPlan &partition : partitions) {
    uint64_t runs = partition.runCount;
    addSaturating(totals.dispatches, partition.dispatches, runs);
    addSaturating(totals.transfers, partition.transfers.size(), runs);
    addSaturating(totals.collectives, partition.collectives.size(), runs);
    addSaturating(totals.operations, partition.operations, runs);
    addSaturating(totals.bytes, partition.bytes, runs);
  }
  return totals;
}

/// Gives each further device of a sharded module the partitions of the first.
void addReplicas(std::vector<PartitionPlan> &partitions,
                 uint32_t replicaCount) {
  uint32_t count = partitions.size();
  while (partitions.size() < size_t{count} * replicaCount) {
    PartitionPlan next = partitions[partitions.size() - count];
    next.id += count;
    ++next.device;
    for (auto *waits : {&next.waits, &next.extraWaits})
      for (uint32_t &wait : *waits)
        wait += count;
    partitions.push_back(std::move(next));
  }
}

FunctionPlan planFunction(const vm::Module &loaded, uint32_t index) {
  const schema::Module &module = loaded.metadata();
  const schema::Function &function = *module.functions()->Get(index);
  FunctionPlan plan{.name = function.name()->str(),
                    .peakBytes = loaded.peakBytes(index)};
  addPorts(plan, module, function);
  plan.dimensions = listTables(function.dimensions());
  for (const auto *constraint : listTables(function.constraints()))
    plan.constraints.push_back(constraint->text()->str());
  plan.temporaryBytes.resize(module.device_count());
  for (const schema::Target *target : *module.targets())
    takeMaximum(plan.temporaryBytes,
                toVector(*target->functions()->Get(index)->arena_bytes()));
  const auto &code = *module.targets()->Get(0)->functions()->Get(index);
  for (const schema::Partition *partition : *function.partitions())
    plan.partitions.push_back(
        planPartition(module, code, *partition, plan.partitions.size()));
  markLoops(plan, function);
  countRuns(plan, function);
  addReplicas(plan.partitions, vm::countReplicas(module));
  plan.totals = sumPartitions(plan.partitions);
  plan.totals.dependsOnData = function.reads()->size() > 0;
  return plan;
}

} // namespace

Plan::Plan(const vm::Module &module)
    : formatVersion(module.formatVersion()),
      deviceCount(module.metadata().device_count()),
      isSharded(module.metadata().is_sharded()),
      fileBytes(module.file().bytes().size()), weightBytes(deviceCount) {
  const schema::Module &metadata = module.metadata();
  for (const schema::Target *target : *metadata.targets()) {
    targets.push_back({target->name()->str(), target->kernels()->size(),
                       target->image()->size()});
    takeMaximum(weightBytes, sumGlobals(metadata, *target));
  }
  for (const schema::Weight *weight : *metadata.weights()) {
    uint64_t size = vm::sizeBytes(*weight->type());
    addSaturating(checkpointBytes, size);
    // A quantized weight counts once, with its words.
    if (weight->wide() && weight->scales() < 0)
      continue;
    const auto &type = *(weight->wide() ? weight->wide() : weight)->type();
    ++weightCount;
    addSaturating(parameterCount,
                  vm::sizeBytes(type) / io::elementBytes(type.element()));
  }
  for (uint32_t index = 0; index < metadata.functions()->size(); ++index)
    functions.push_back(planFunction(module, index));
}

} // namespace weir::inspect
