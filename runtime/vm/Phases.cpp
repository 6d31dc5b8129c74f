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
        readers(program.laneCount) {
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
  Status addActions(std::span<const collectives::Action> actions, uint32_t lane,
                    uint32_t combiner);

  const Module &module;
  const Program &program;
  std::span<const Kernels> kernels;
  Cliques &cliques;
  /// For each lane, those that read its memory in the latest phase.
  std::vector<std::vector<uint32_t>> readers;
};

void PhaseBuilder::startPhase(uint32_t step) {
  phases.push_back({step});
  for (std::vector<uint32_t> &lanes : readers)
    phases.back().parts.push_back({{}, std::exchange(lanes, {})});
}

Status PhaseBuilder::addStep(const schema::Step &step, uint32_t device) {
  for (uint32_t lane = 0; lane < program.laneCount; ++lane) {
    std::vector<hal::Step> &steps = phases.back().parts[lane].steps;
    if (const schema::Transfer *transfer = step.transfer()) {
      steps.emplace_back(
          hal::Transfer{program.locate(*transfer->source(), lane),
                        program.locate(*transfer->destination(), lane)});
      continue;
    }
    WEIR_ASSIGN(auto commands,
                kernels[device + lane].record(
                    *getCode(device + lane).segments()->Get(step.segment()),
                    [&](auto &range) { return program.locate(range, lane); }));
    steps.emplace_back(std::move(commands));
  }
  return {};
}

Status PhaseBuilder::addActions(std::span<const collectives::Action> actions,
                                uint32_t lane, uint32_t combiner) {
  Phase::Part &part = phases.back().parts[lane];
  // A running sum makes the same call again and again.
  const collectives::Action *recorded = nullptr;
  Ref<const hal::CommandBuffer> commands;
  for (const collectives::Action &action : actions) {
    hal::Range source = program.locate(action.source, action.device);
    hal::Range destination = program.locate(action.destination, lane);
    if (!action.operand) {
      part.steps.emplace_back(hal::Transfer{source, destination});
      if (action.device != lane &&
          std::ranges::find(readers[action.device], lane) ==
              readers[action.device].end()) {
        readers[action.device].push_back(lane);
        part.peers.push_back(action.device);
      }
      continue;
    }
    if (!recorded || std::memcmp(&*recorded->operand, &*action.operand,
                                 sizeof(schema::Range)) != 0) {
      hal::Command command{
          hal::Command::Kind::Dispatch,
          getCode(lane).combiners()->Get(combiner),
          {program.locate(*action.operand, lane), source, destination}};
      const Ref<const hal::Executable> &executable = kernels[lane].executable;
      WEIR_ASSIGN(commands,
                  executable->device().record(executable, {&command, 1}));
      recorded = &action;
    }
    part.steps.emplace_back(commands);
  }
  return {};
}

/// The first member here runs it for all, and the others wait for that one.
void PhaseBuilder::addCliqueParts(std::span<const Cliques::Part> parts,
                                  uint32_t step) {
  startPhase(step);
  for (const auto &[collective, lanes] : parts) {
    Phase::Part &first = phases.back().parts[lanes.front()];
    first.steps.emplace_back(collective);
    for (uint32_t lane : std::span(lanes).subspan(1)) {
      first.peers.push_back(lane);
      readers[lane].push_back(lanes.front());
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
    for (uint32_t lane = 0; lane < program.laneCount; ++lane)
      WEIR_TRY(addActions(round[lane], lane, collective.combiner()));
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
