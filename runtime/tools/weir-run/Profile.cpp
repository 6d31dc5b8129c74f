#include "runtime/tools/weir-run/Profile.h"

#include "runtime/collectives/Rounds.h"
#include "runtime/tools/common/Text.h"

#include <algorithm>

namespace weir::run {
namespace {

/// The largest of some weights.
struct LargestWeight {
  std::string_view key;
  uint64_t sizeBytes = 0;

  void consider(const LargestWeight &other) {
    if (other.sizeBytes > sizeBytes)
      *this = other;
  }

  /// Considers the weights behind the globals that `command` binds.
  void consider(const schema::Command &command,
                std::span<const LargestWeight> globals) {
    if (command.ranges())
      for (const schema::Range *range : *command.ranges())
        if (range->space() == schema::Space::Global)
          consider(globals[range->index()]);
  }
};

/// For each global, the largest weight that it is made from, whether directly
/// or through earlier globals.
std::vector<LargestWeight> traceGlobals(const schema::Module &module,
                                        const schema::Target &target) {
  std::vector<LargestWeight> globals(module.globals()->size());
  for (uint32_t index = 0; index < globals.size(); ++index) {
    const schema::Initializer &initializer = *target.initializers()->Get(index);
    for (const schema::Source *source : *initializer.sources())
      if (source->weight() >= 0)
        globals[index].consider(
            {module.weights()->Get(source->weight())->key()->string_view(),
             vm::sourceBytes(module, *source)});
    if (vm::hasCommands(initializer))
      for (const schema::Command *command : *initializer.commands()->commands())
        globals[index].consider(*command, globals);
  }
  return globals;
}

Profile::Command describeDispatch(const schema::Module &module,
                                  const schema::Target &target,
                                  const schema::Command &command,
                                  std::span<const LargestWeight> globals) {
  const schema::Kernel &kernel = *target.kernels()->Get(command.kernel());
  LargestWeight weight;
  weight.consider(command, globals);
  return {.category = "dispatch",
          .name = kernel.name()->str(),
          .location =
              module.locations()->Get(command.location())->string_view(),
          .sizeBytes = kernel.work() ? kernel.work()->bytes() : 0,
          .layer = command.scope() >= 0
                       ? module.labels()->Get(command.scope())->string_view()
                       : weight.key,
          .kernel = kernel.work() ? &kernel : nullptr};
}

Profile::Command describe(const vm::Instance &instance, uint32_t function,
                          const schema::Partition &partition,
                          std::span<const int64_t> sizes,
                          const vm::Trace::Submission &submission,
                          const hal::Timing &timing,
                          std::span<const LargestWeight> globals) {
  auto location = [&](uint32_t index) {
    return instance.module().metadata().locations()->Get(index)->string_view();
  };
  const schema::Step &step =
      *partition.steps()->Get(submission.origins[timing.step]);
  if (const auto *collective = step.collective()) {
    uint64_t pieceBytes = collectives::getPieceBytes(*collective);
    return {"collective", std::string(collectives::getName(collective->kind())),
            location(collective->location()),
            collective->destination()->size() /
                std::max<uint64_t>(pieceBytes, 1) *
                vm::getLiveBytes(step, pieceBytes, sizes)};
  }
  if (const schema::Transfer *transfer = step.transfer())
    return {"transfer",
            concat("transfer ", transfer->from(), " -> ", transfer->to()),
            location(transfer->location()),
            vm::getLiveBytes(step, transfer->source()->size(), sizes)};

  const schema::Target &target = instance.target(submission.device);
  const schema::Command &command = *target.functions()
                                        ->Get(function)
                                        ->segments()
                                        ->Get(step.segment())
                                        ->commands()
                                        ->Get(timing.command);
  if (command.kind() == schema::CommandKind::Copy)
    return {"copy", "copy", location(command.location()),
            command.ranges()->Get(0)->size()};
  return describeDispatch(instance.module().metadata(), target, command,
                          globals);
}

int64_t findStartNs(const vm::Trace &trace) {
  int64_t startNs = INT64_MAX;
  for (const vm::Trace::Submission &submission : trace.submissions)
    for (const hal::Timing &timing : submission.timings)
      startNs = std::min(startNs, timing.beginNs);
  return startNs;
}

} // namespace

Profile Profile::create(const vm::Instance &instance, uint32_t function,
                        const vm::Trace &trace) {
  const schema::Module &module = instance.module().metadata();
  const auto &partitions = *module.functions()->Get(function)->partitions();
  Profile profile;
  profile.module = &module;
  profile.function = module.functions()->Get(function)->name()->string_view();
  profile.droppedRunCount = trace.droppedCount;
  for (uint32_t device = 0; device < module.device_count(); ++device)
    profile.devices.push_back(instance.devices().describe(device));
  std::map<const schema::Target *, std::vector<LargestWeight>> globals;
  for (const schema::Target *target : *module.targets())
    globals[target] = traceGlobals(module, *target);

  profile.hasSizes =
      vm::countOf(module.functions()->Get(function)->sizes()) > 0;
  int64_t startNs = findStartNs(trace);
  std::vector<std::optional<size_t>> latestRun(
      size_t{vm::countReplicas(module)} * partitions.size());
  for (const vm::Trace::Submission &submission : trace.submissions) {
    if (submission.timings.empty())
      continue;
    const schema::Partition &partition = *partitions[submission.partition];
    Run run{submission.partition, submission.device, INT64_MAX};
    run.onTransferQueue = partition.queue() == schema::Queue::Transfer;
    for (const hal::Timing &timing : submission.timings) {
      Command command =
          describe(instance, function, partition, trace.sizes, submission,
                   timing, globals[&instance.target(submission.device)]);
      command.beginNs = timing.beginNs - startNs;
      command.endNs = timing.endNs - startNs;
      run.beginNs = std::min(run.beginNs, command.beginNs);
      run.endNs = std::max(run.endNs, command.endNs);
      run.commands.push_back(std::move(command));
    }
    // A replica's waits are for its own runs.
    size_t firstId =
        module.is_sharded() ? size_t{run.device} * partitions.size() : 0;
    for (const auto *waits : {partition.waits(), partition.extra_waits()})
      for (uint32_t wait : *waits)
        if (auto latest = latestRun[firstId + wait];
            latest && (partitions[wait]->device() != partition.device() ||
                       partitions[wait]->queue() != partition.queue()))
          run.waits.push_back(*latest);
    profile.endNs = std::max(profile.endNs, run.endNs);
    latestRun[firstId + run.partition] = profile.runs.size();
    profile.runs.push_back(std::move(run));
  }
  return profile;
}

std::string_view Profile::getKind(const Command &command) const {
  if (!command.kernel)
    return command.category;
  return module->labels()->Get(command.kernel->work()->kind())->string_view();
}

std::string Profile::describeShapes(const schema::Kernel &kernel,
                                    size_t limit) const {
  std::vector<std::string_view> operands, results;
  uint32_t operandCount = kernel.binding_count() - kernel.result_count();
  for (uint32_t binding = 0; uint32_t label : *kernel.work()->types()) {
    auto &types = binding++ < operandCount ? operands : results;
    if (types.size() < limit)
      types.push_back(module->labels()->Get(label)->string_view());
    else if (types.size() == limit)
      types.emplace_back("...");
  }
  return concat(join(operands), operands.empty() ? "-> " : " -> ",
                join(results));
}

} // namespace weir::run
