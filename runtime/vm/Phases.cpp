#include "runtime/vm/Phases.h"

#include "runtime/collectives/Rounds.h"
#include "runtime/vm/Program.h"

#include <algorithm>

namespace weir::vm {
namespace {

using collectives::Action;
using collectives::Operand;

/// The largest collective that goes through mailboxes.
constexpr uint64_t kMaxMailedBytes = uint64_t{2} << 20U;
/// In a larger group, recording a command for each peer costs too much memory.
constexpr uint32_t kMaxInPlaceMembers = 16;

bool isSame(const hal::Range &a, const hal::Range &b) {
  return a.slot == b.slot && a.offset == b.offset && a.size == b.size;
}

bool isInSameBuffer(const schema::Range &a, const schema::Range &b) {
  return a.space() == b.space() && a.index() == b.index();
}

/// The least range that covers two ranges of one buffer.
schema::Range unite(const schema::Range &a, const schema::Range &b) {
  uint64_t begin = std::min(a.offset(), b.offset());
  uint64_t end = std::max(a.offset() + a.size(), b.offset() + b.size());
  return {a.space(), a.index(), begin, end - begin};
}

/// A staging buffer in which a GPU leaves what others need in one round, if
/// they cannot read its memory. The GPU then copies its bytes out once, and
/// every device launches only its own work. Each queue has two mailboxes, so
/// that one can be filled while the last round's is read.
struct Mailbox {
  /// Zero until the mailbox is used.
  uint32_t slot = 0;
  uint64_t capacityBytes = 0;
};

class PhaseBuilder {
public:
  PhaseBuilder(const Module &module, Program &program,
               std::span<const Kernels> kernels, Cliques &cliques);

  Status addPartition(const schema::Partition &partition);
  Status allocateMailboxes();

private:
  /// What happens to one replica's memory in the latest phase.
  struct Exposure {
    /// The other replicas that read the memory, or the mailbox.
    std::vector<uint32_t> readers;
    std::vector<hal::Transfer> mailed;
  };

  const schema::FunctionCode &getCode(uint32_t device) const {
    return *kernels[device].target->functions()->Get(program.index);
  }
  hal::Device &getDevice(uint32_t device) const {
    return *cliques.devices[device].device;
  }
  void append(Phase &phase, uint32_t replica, hal::Step step) const {
    phase.parts[replica].steps.push_back(std::move(step));
    phase.parts[replica].origins.push_back(origin);
    phase.hasSizes |= findLiveBytes(*partition->steps()->Get(origin)) >= 0;
  }
  void startPhase();
  bool overwritesExposed(const schema::Step &step) const;
  Status addStep(const schema::Step &step);
  Status addCollective(const schema::Collective &collective);
  Status addAction(const Action &action, const schema::Collective &collective);
  hal::Range expose(const Operand &operand, uint32_t reader, bool mayMail);
  hal::Range mail(uint32_t replica, const hal::Range &range);

  const Module &module;
  Program &program;
  std::span<const Kernels> kernels;
  Cliques &cliques;
  collectives::Mesh mesh;
  /// For each replica, two for each kind of queue.
  std::vector<std::array<Mailbox, 4>> mailboxes;

  const schema::Partition *partition = nullptr;
  /// The index of the partition's current step.
  uint32_t origin = 0;
  std::vector<Phase> phases;
  std::vector<Exposure> exposures;
  /// Covers all that replicas read of one another's memory in the latest phase.
  std::vector<schema::Range> exposed;
  /// The latest call of a combiner, which a running sum repeats.
  hal::Command combiner;
  Ref<const hal::CommandBuffer> recordedCombiner;
};

PhaseBuilder::PhaseBuilder(const Module &module, Program &program,
                           std::span<const Kernels> kernels, Cliques &cliques)
    : module(module), program(program), kernels(kernels), cliques(cliques),
      mesh{cliques.devices.topology().processOfDevices(),
           cliques.devices.process(), /*isUniform=*/true},
      mailboxes(program.replicaCount), exposures(program.replicaCount) {
  const hal::DeviceInfo &first = getDevice(0).info();
  for (uint32_t replica = 1; replica < program.replicaCount; ++replica) {
    const hal::DeviceInfo &info = getDevice(replica).info();
    mesh.isUniform &= info.driver == first.driver && info.model == first.model;
  }
}

void PhaseBuilder::startPhase() {
  std::vector<Phase::Part> &parts = phases.emplace_back().parts;
  parts.resize(program.replicaCount);
  for (uint32_t replica = 0; replica < parts.size(); ++replica)
    parts[replica].peers = std::exchange(exposures[replica], {}).readers;
  exposed.clear();
}

bool PhaseBuilder::overwritesExposed(const schema::Step &step) const {
  auto isExposed = [&](const schema::Range *written) {
    return std::ranges::any_of(exposed, [&](const schema::Range &range) {
      return isInSameBuffer(range, *written) &&
             unite(range, *written).size() < range.size() + written->size();
    });
  };
  if (exposed.empty() || step.transfer())
    return !exposed.empty();
  if (step.collective())
    return isExposed(step.collective()->destination());
  for (const schema::Target *target : *module.metadata().targets()) {
    const schema::FunctionCode &code = *target->functions()->Get(program.index);
    for (const schema::Command *command :
         *code.segments()->Get(step.segment())->commands()) {
      if (command->kind() == schema::CommandKind::Barrier || !command->ranges())
        continue;
      uint32_t count =
          command->kind() == schema::CommandKind::Copy
              ? 1
              : target->kernels()->Get(command->kernel())->result_count();
      for (uint32_t i = 1; i <= count; ++i)
        if (isExposed(command->ranges()->Get(command->ranges()->size() - i)))
          return true;
    }
  }
  return false;
}

Status PhaseBuilder::addStep(const schema::Step &step) {
  for (uint32_t replica = 0; replica < program.replicaCount; ++replica) {
    auto locate = [&](const schema::Range &range) {
      return program.locate(range, replica);
    };
    uint32_t device = partition->device() + replica;
    if (const schema::Transfer *transfer = step.transfer()) {
      append(phases.back(), replica,
             hal::Transfer{locate(*transfer->source()),
                           locate(*transfer->destination())});
    } else if (!getDevice(device).isRemote()) {
      WEIR_ASSIGN(
          auto commands,
          kernels[device].record(
              *getCode(device).segments()->Get(step.segment()), locate));
      append(phases.back(), replica, std::move(commands));
    }
  }
  return {};
}

/// Copies `range` to the replica's mailbox at the end of the phase before.
hal::Range PhaseBuilder::mail(uint32_t replica, const hal::Range &range) {
  std::vector<hal::Transfer> &mailed = exposures[replica].mailed;
  uint64_t offset = 0;
  for (const auto &[source, destination] : mailed) {
    if (isSame(source, range))
      return destination;
    offset += source.size;
  }
  Mailbox &mailbox =
      mailboxes[replica][2 * static_cast<size_t>(partition->queue()) +
                         phases.size() % 2];
  if (mailbox.slot == 0) {
    mailbox.slot = program.bindings.size();
    program.bindings.emplace_back();
  }
  mailbox.capacityBytes = std::max(mailbox.capacityBytes, offset + range.size);
  mailed.push_back({range, {mailbox.slot, offset, range.size}});
  append(phases[phases.size() - 2], replica, mailed.back());
  return mailed.back().destination;
}

/// Where `reader` finds an operand. Adds the waits that reading it takes.
hal::Range PhaseBuilder::expose(const Operand &operand, uint32_t reader,
                                bool mayMail) {
  hal::Range range = program.locate(operand.range, operand.device);
  if (operand.device == reader)
    return range;
  exposures[operand.device].readers.push_back(reader);
  phases.back().parts[reader].peers.push_back(operand.device);
  hal::Device &holder = getDevice(operand.device), &other = getDevice(reader);
  if (mayMail && holder.nativeQueue(hal::QueueKind::Compute) &&
      !other.isRemote() && !other.canRead(holder))
    return mail(operand.device, range);
  auto known = std::ranges::find_if(exposed, [&](const schema::Range &other) {
    return isInSameBuffer(other, operand.range);
  });
  if (known == exposed.end())
    exposed.push_back(operand.range);
  else
    *known = unite(*known, operand.range);
  return range;
}

Status PhaseBuilder::addAction(const Action &action,
                               const schema::Collective &collective) {
  bool mayMail = std::max(collective.source()->size(),
                          collective.destination()->size()) <= kMaxMailedBytes;
  bool combines = action.operands.size() > 1;
  bool mayReadInPlace =
      combines && (collective.combines_all() ||
                   collective.group_size() <= kMaxInPlaceMembers);
  hal::Device &device = getDevice(action.device);
  hal::Range destination = program.locate(action.destination, action.device);
  hal::Command command{.kind = hal::Command::Kind::Dispatch};
  for (const Operand &operand : action.operands) {
    const hal::Device &holder = getDevice(operand.device);
    if (device.isRemote() && holder.isRemote())
      continue;
    hal::Range range = expose(operand, action.device, mayMail);
    if (mayReadInPlace && &holder != &device && device.canRead(holder)) {
      command.readsPeers = true;
    } else if (!combines || &holder != &device) {
      hal::Range copy =
          combines ? program.locate(operand.inbox, action.device) : destination;
      append(phases.back(), action.device, hal::Transfer{range, copy});
      range = copy;
    }
    command.ranges.push_back(range);
  }
  if (!combines || device.isRemote())
    return {};
  command.kernel =
      getCode(action.device).combiners()->Get(collective.combiner());
  if (const schema::Range *table = collective.size_table())
    command.ranges.push_back(program.locate(*table, action.device));
  command.ranges.push_back(destination);
  if (command.kernel != combiner.kernel ||
      !std::ranges::equal(command.ranges, combiner.ranges, isSame)) {
    combiner = std::move(command);
    WEIR_ASSIGN(
        recordedCombiner,
        device.record(kernels[action.device].executable, {&combiner, 1}));
  }
  append(phases.back(), action.device, recordedCombiner);
  return {};
}

Status PhaseBuilder::addCollective(const schema::Collective &collective) {
  std::span<const int16_t> list =
      getDeviceList(module.metadata(), collective.devices());
  WEIR_ASSIGN(auto steps,
              cliques.plan(collective, list,
                           std::bind_front(&Program::locate, &program)));
  for (uint32_t replica = 0; replica < steps.size(); ++replica)
    if (steps[replica]) {
      append(phases.back(), replica, std::move(steps[replica]));
      program.usesCliques = phases.back().usesCliques = true;
    }
  if (!steps.empty())
    return {};
  for (const collectives::Round &round :
       collectives::planRounds(collective, list, mesh)) {
    if (!round.empty())
      startPhase();
    for (const Action &action : round)
      WEIR_TRY(addAction(action, collective));
  }
  return {};
}

Status PhaseBuilder::addPartition(const schema::Partition &added) {
  partition = &added;
  startPhase();
  for (origin = 0; origin < added.steps()->size(); ++origin) {
    const schema::Step &step = *added.steps()->Get(origin);
    if (overwritesExposed(step))
      startPhase();
    WEIR_TRY(step.collective() ? addCollective(*step.collective())
                               : addStep(step));
  }
  if (std::ranges::any_of(exposures, [](const Exposure &exposure) {
        return !exposure.readers.empty();
      }))
    startPhase();
  for (Phase &phase : phases)
    for (Phase::Part &part : phase.parts) {
      std::ranges::sort(part.peers);
      part.peers = {part.peers.begin(),
                    std::ranges::unique(part.peers).begin()};
    }
  program.phases.push_back(std::exchange(phases, {}));
  return {};
}

Status PhaseBuilder::allocateMailboxes() {
  for (uint32_t replica = 0; replica < mailboxes.size(); ++replica)
    for (auto [slot, capacityBytes] : mailboxes[replica])
      if (slot != 0) {
        WEIR_ASSIGN(program.bindings[slot],
                    getDevice(replica).allocateStaging(capacityBytes));
      }
  return {};
}

} // namespace

Status addPhases(const Module &module, Program &program,
                 std::span<const Kernels> kernels, Cliques &cliques) {
  PhaseBuilder builder(module, program, kernels, cliques);
  for (const schema::Partition *partition : *program.function->partitions())
    WEIR_TRY(builder.addPartition(*partition));
  return builder.allocateMailboxes();
}

} // namespace weir::vm
