#include "runtime/vm/Program.h"

#include <algorithm>

namespace weir::vm {
namespace {

using schema::Opcode;

template <typename Declaration>
Program::Port makePort(const schema::Module &module, const Declaration &port,
                       uint32_t slot) {
  return {.type = std::make_shared<const io::TensorType>(
              io::TensorType::from(*port.type())),
          .extents = countOf(port.extents()) > 0 ? port.extents() : nullptr,
          .sharding = port.sharding()
                          ? std::make_shared<const collectives::Sharding>(
                                getSharding(module, *port.sharding()))
                          : nullptr,
          .sizeBytes = sizeBytes(*port.type(), port.sharding()),
          .device = port.device(),
          .slot = slot};
}

void addPorts(const schema::Module &module, Program &program) {
  uint32_t slot = 0;
  for (const schema::Input *input : *program.function->inputs())
    program.inputs.push_back(makePort(module, *input, slot++));
  for (const schema::Output *output : *program.function->outputs()) {
    Program::Port port = makePort(module, *output, slot++);
    if (output->donor() >= 0) {
      Program::Port &donor = program.inputs[output->donor()];
      donor.donation = static_cast<int32_t>(program.outputs.size());
      port.donation = output->donor();
      port.slot = donor.slot;
    }
    program.outputs.push_back(std::move(port));
  }
  program.firstGlobalSlot = slot;
  program.slotsPerReplica = slot + module.globals()->size();
}

Status checkPortsFit(const Program &program, std::span<const Kernels> kernels) {
  auto check = [&](const Program::Port &port, const std::string &what) {
    for (uint32_t replica = 0; replica < program.replicaCount; ++replica)
      WEIR_TRY(checkFitsOneBuffer(
          kernels[port.device + replica].executable->device(), what,
          port.sizeBytes));
    return Status();
  };
  for (size_t i = 0; i < program.inputs.size(); ++i)
    WEIR_TRY(check(program.inputs[i], describeInput(*program.function, i)));
  for (size_t i = 0; i < program.outputs.size(); ++i)
    WEIR_TRY(check(
        program.outputs[i],
        concat("output ", i, " of '", program.function->name()->c_str(), "'")));
  return {};
}

Status addArenas(const schema::Module &module, Program &program,
                 std::span<const Kernels> kernels) {
  for (uint32_t device = 0; device < kernels.size(); ++device) {
    WEIR_ASSIGN(Arena arena,
                Arena::forFunction(
                    module, *program.function,
                    *kernels[device].target->functions()->Get(program.index),
                    module.is_sharded() ? 0 : device,
                    kernels[device].executable->device()));
    arena.firstSlot = program.bindings.size();
    for (Arena::Block block : arena.blocks) {
      uint32_t slot = program.bindings.size();
      Ref<hal::Buffer> &shared = program.bindings.emplace_back();
      if (block.sizeBytes > 0) {
        program.allocations.push_back(
            {slot,
             device,
             {BufferPool::Use::Arena, block.sizeBytes, program.hasSizes}});
      } else { // All calls can share an empty buffer.
        WEIR_ASSIGN(shared, kernels[device].executable->device().allocate(0));
      }
    }
    program.arenas.push_back(std::move(arena));
  }
  return {};
}

void addFreshOutputs(Program &program) {
  for (const Program::Port &port : program.outputs)
    for (uint32_t replica = 0;
         port.donation < 0 && replica < program.replicaCount; ++replica)
      program.allocations.push_back({program.slotOf(port, replica),
                                     port.device + replica, port.request()});
}

/// A function without sizes shares the instance's copies of the tables.
void addSizeTables(const schema::Module &module, Program &program) {
  for (uint32_t i = 0; program.hasSizes && i < module.globals()->size(); ++i) {
    const schema::Global &global = *module.globals()->Get(i);
    for (uint32_t replica = 0;
         global.holds_sizes() && replica < program.replicaCount; ++replica) {
      uint32_t slot =
          replica * program.slotsPerReplica + program.firstGlobalSlot + i;
      program.sizeTableSlots.push_back(slot);
      program.allocations.push_back(
          {slot,
           global.device() + replica,
           {BufferPool::Use::Tensor, program.bindings[slot]->sizeBytes()}});
    }
  }
}

/// Clears `isLocal` on the inputs that another queue's partition touches. The
/// other members of a collective do not count, since its device waits for all
/// devices that read from it.
void findRemoteUses(Program &program, const schema::Partition &partition) {
  for (uint32_t input : *partition.inputs())
    program.inputs[input].isLocal &=
        partition.queue() == schema::Queue::Compute;
  for (const schema::Step *step : *partition.steps()) {
    const schema::Transfer *transfer = step->transfer();
    if (!transfer)
      continue;
    for (const auto *range : {transfer->source(), transfer->destination()})
      if (range->space() == schema::Space::Input) {
        Program::Port &input = program.inputs[range->index()];
        input.isLocal &= input.device == partition.device();
      }
  }
}

/// For each partition, the first instruction past all of its submissions that
/// no later instruction jumps back across.
std::vector<uint32_t> findPartitionEnds(const schema::Function &function) {
  const auto &code = *function.code();
  std::vector<uint32_t> ends(function.partitions()->size());
  uint32_t cut = code.size(), lowestTarget = code.size();
  for (uint32_t pc = code.size(); pc-- > 0;) {
    const schema::Instruction &instruction = *code[pc];
    Opcode opcode = instruction.opcode();
    if (opcode == Opcode::Submit)
      ends[instruction.a()] = std::max(ends[instruction.a()], cut);
    if (opcode == Opcode::Jump || opcode == Opcode::JumpIfEqual)
      lowestTarget = std::min(lowestTarget, instruction.b());
    if (lowestTarget >= pc)
      cut = pc;
  }
  return ends;
}

bool jumpsBack(const schema::Function &function) {
  for (uint32_t pc = 0; const schema::Instruction *step : *function.code()) {
    if ((step->opcode() == Opcode::Jump ||
         step->opcode() == Opcode::JumpIfEqual) &&
        step->b() <= pc)
      return true;
    ++pc;
  }
  return false;
}

void addPublishPoints(Program &program) {
  std::vector<uint32_t> ends = findPartitionEnds(*program.function);
  for (uint32_t index = 0; index < program.outputs.size(); ++index) {
    uint32_t from = 0;
    for (uint32_t wait : *program.function->outputs()->Get(index)->waits())
      from = std::max(from, ends[wait]);
    program.publishPoints.push_back({from, index});
  }
  std::ranges::sort(program.publishPoints, {}, &Program::PublishPoint::pc);
}

} // namespace

Result<Program> Program::create(const Module &module, uint32_t index,
                                std::span<const Kernels> kernels,
                                Cliques &cliques,
                                const hal::Bindings &globals) {
  const schema::Module &metadata = module.metadata();
  Program program;
  program.function = metadata.functions()->Get(index);
  program.index = index;
  program.replicaCount = countReplicas(metadata);
  program.hasSizes = countOf(program.function->sizes()) > 0;
  program.hasLoop = jumpsBack(*program.function);
  addPorts(metadata, program);
  addPublishPoints(program);

  auto global = globals.begin();
  for (uint32_t replica = 0; replica < program.replicaCount; ++replica) {
    program.bindings.resize(program.bindings.size() + program.firstGlobalSlot);
    while (program.bindings.size() <
           size_t{replica + 1} * program.slotsPerReplica)
      program.bindings.emplace_back(Ref<void>(), (global++)->get());
  }
  WEIR_TRY(checkPortsFit(program, kernels));
  WEIR_TRY(
      addArenas(metadata, program, kernels)
          .withContext(concat("'", program.function->name()->c_str(), "'")));
  addFreshOutputs(program);
  addSizeTables(metadata, program);
  for (const schema::Partition *partition : *program.function->partitions()) {
    findRemoteUses(program, *partition);
    program.labels.push_back(
        concat("partition ", program.labels.size(), " of '",
               program.function->name()->string_view(), "'"));
  }
  WEIR_TRY(addPhases(module, program, kernels, cliques));
  // Processes count each other's submissions, and a batch's size depends on the
  // device.
  if (program.hasLoop && !cliques.devices.communicator())
    WEIR_TRY(addBatches(program, kernels));
  return program;
}

hal::Range Program::locate(const schema::Range &range, uint32_t replica) const {
  uint32_t index = range.index();
  if (range.space() == schema::Space::Arena)
    return arenas[index + replica].locate(range);
  uint32_t slot = range.space() == schema::Space::Input ? inputs[index].slot
                  : range.space() == schema::Space::Output
                      ? outputs[index].slot
                      : firstGlobalSlot + index;
  return {replica * slotsPerReplica + slot, range.offset(), range.size()};
}

} // namespace weir::vm
