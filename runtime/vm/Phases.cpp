#include "runtime/vm/Phases.h"

#include "runtime/collectives/Rounds.h"
#include "runtime/vm/Program.h"

#include <algorithm>
#include <cstring>

namespace weir::vm {
namespace {

class PhaseBuilder {
public:
  PhaseBuilder(const Module &module, const Program &program,
               std::span<const Kernels> kernels, Cliques &cliques)
      : module(module), program(program), kernels(kernels), cliques(cliques),
        readers(program.replicaCount) {
    startPhase(0);
  }

  Status addStep(const schema::Step &step, uint32_t device);
  Status addCollective(const schema::Collective &collective, uint32_t step);

  std::vector<Phase> phases;

private:
  const schema::FunctionCode &getCode(uint32_t device) const {
    return *kernels[device].target->functions()->Get(program.index);
  }
  void startPhase(uint32_t step);
  void addCliqueParts(std::span<const Cliques::Part> parts, uint32_t step);
  Status addActions(std::span<const collectives::Action> actions,
                    uint32_t replica, uint32_t combiner);

  const Module &module;
  const Program &program;
  std::span<const Kernels> kernels;
  Cliques &cliques;
  /// For each replica, the replicas that read its memory in the latest phase.
  std::vector<std::vector<uint32_t>> readers;
};

void PhaseBuilder::startPhase(uint32_t step) {
  phases.push_back({step});
  for (std::vector<uint32_t> &replicas : readers)
    phases.back().parts.push_back({{}, std::exchange(replicas, {})});
}

Status PhaseBuilder::addStep(const schema::Step &step, uint32_t device) {
  for (uint32_t replica = 0; replica < program.replicaCount; ++replica) {
    std::vector<hal::Step> &steps = phases.back().parts[replica].steps;
    if (const schema::Transfer *transfer = step.transfer()) {
      steps.emplace_back(
          hal::Transfer{program.locate(*transfer->source(), replica),
                        program.locate(*transfer->destination(), replica)});
      continue;
    }
    WEIR_ASSIGN(
        auto commands,
        kernels[device + replica].record(
            *getCode(device + replica).segments()->Get(step.segment()),
            [&](auto &range) { return program.locate(range, replica); }));
    steps.emplace_back(std::move(commands));
  }
  return {};
}

Status PhaseBuilder::addActions(std::span<const collectives::Action> actions,
                                uint32_t replica, uint32_t combiner) {
  Phase::Part &part = phases.back().parts[replica];
  // A running sum repeats one dispatch, which is recorded only once.
  const collectives::Action *recorded = nullptr;
  Ref<const hal::CommandBuffer> commands;
  for (const collectives::Action &action : actions) {
    hal::Range source = program.locate(action.source, action.device);
    hal::Range destination = program.locate(action.destination, replica);
    if (!action.operand) {
      part.steps.emplace_back(hal::Transfer{source, destination});
      if (action.device != replica &&
          std::ranges::find(readers[action.device], replica) ==
              readers[action.device].end()) {
        readers[action.device].push_back(replica);
        part.peers.push_back(action.device);
      }
      continue;
    }
    if (!recorded || std::memcmp(&*recorded->operand, &*action.operand,
                                 sizeof(schema::Range)) != 0) {
      hal::Command command{
          hal::Command::Kind::Dispatch,
          getCode(replica).combiners()->Get(combiner),
          {program.locate(*action.operand, replica), source, destination}};
      const Ref<const hal::Executable> &executable =
          kernels[replica].executable;
      WEIR_ASSIGN(commands,
                  executable->device().record(executable, {&command, 1}));
      recorded = &action;
    }
    part.steps.emplace_back(commands);
  }
  return {};
}

/// In each group, the first local replica runs the collective for all, and the
/// others wait for that replica.
void PhaseBuilder::addCliqueParts(std::span<const Cliques::Part> parts,
                                  uint32_t step) {
  startPhase(step);
  for (const auto &[collective, replicas] : parts) {
    Phase::Part &first = phases.back().parts[replicas.front()];
    first.steps.emplace_back(collective);
    for (uint32_t replica : std::span(replicas).subspan(1)) {
      first.peers.push_back(replica);
      readers[replica].push_back(replicas.front());
    }
  }
}

Status PhaseBuilder::addCollective(const schema::Collective &collective,
                                   uint32_t step) {
  std::span<const int16_t> list =
      getDeviceList(module.metadata(), collective.devices());
  WEIR_ASSIGN(auto parts,
              cliques.plan(collective, list,
                           std::bind_front(&Program::locate, &program)));
  if (parts) {
    addCliqueParts(*parts, step);
    startPhase(step + 1);
    return {};
  }
  for (const collectives::Round &round : collectives::planRounds(
           collective, list, cliques.devices.topology().processOfDevices())) {
    startPhase(step);
    for (uint32_t replica = 0; replica < program.replicaCount; ++replica)
      WEIR_TRY(addActions(round[replica], replica, collective.combiner()));
  }
  startPhase(step + 1);
  return {};
}

} // namespace

Result<std::vector<Phase>> makePhases(const Module &module,
                                      const Program &program,
                                      const schema::Partition &partition,
                                      std::span<const Kernels> kernels,
                                      Cliques &cliques) {
  PhaseBuilder builder(module, program, kernels, cliques);
  for (uint32_t index = 0; const schema::Step *step : *partition.steps()) {
    WEIR_TRY(step->collective()
                 ? builder.addCollective(*step->collective(), index)
                 : builder.addStep(*step, partition.device()));
    ++index;
  }
  return std::move(builder.phases);
}

} // namespace weir::vm
