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
              declared.device()};
    if (declared.sharding())
      port.sharding = vm::getSharding(module, *declared.sharding());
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

PartitionPlan planPartition(const schema::Module &module,
                            const schema::FunctionCode &code,
                            const schema::Partition &partition, uint32_t id) {
  PartitionPlan plan{id, partition.device(), toVector(*partition.waits()),
                     toVector(*partition.extra_waits())};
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
      ++(command->kind() == schema::CommandKind::Copy ? plan.copies
                                                      : plan.dispatches);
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

/// Gives each further device of a sharded module the partitions of the first.
void addReplicas(std::vector<PartitionPlan> &partitions,
                 uint32_t replicaCount) {
  uint32_t count = partitions.size();
  while (partitions.size() < size_t{count} * replicaCount) {
    PartitionPlan next = partitions[partitions.size() - count];
    next.id += count;
    ++next.device;
    for (uint32_t &wait : next.waits)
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
  plan.temporaryBytes.resize(module.device_count());
  for (const schema::Target *target : *module.targets())
    takeMaximum(plan.temporaryBytes,
                toVector(*target->functions()->Get(index)->arena_bytes()));
  const auto &code = *module.targets()->Get(0)->functions()->Get(index);
  for (const schema::Partition *partition : *function.partitions())
    plan.partitions.push_back(
        planPartition(module, code, *partition, plan.partitions.size()));
  markLoops(plan, function);
  addReplicas(plan.partitions, vm::countReplicas(module));
  return plan;
}

} // namespace

Plan::Plan(const vm::Module &module)
    : formatVersion(module.formatVersion()),
      deviceCount(module.metadata().device_count()),
      isSharded(module.metadata().is_sharded()), weightBytes(deviceCount) {
  const schema::Module &metadata = module.metadata();
  for (const schema::Target *target : *metadata.targets()) {
    targets.push_back(target->name()->str());
    takeMaximum(weightBytes, sumGlobals(metadata, *target));
  }
  for (uint32_t index = 0; index < metadata.functions()->size(); ++index)
    functions.push_back(planFunction(module, index));
}

} // namespace weir::inspect
