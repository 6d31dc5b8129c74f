#include "runtime/tools/weir-run/Profile.h"

#include "runtime/collectives/Rounds.h"

#include <algorithm>
#include <cinttypes>

namespace weir::run {
namespace {

Profile::Command describe(const vm::Instance &instance, uint32_t function,
                          const schema::Partition &partition,
                          const vm::Trace::Submission &submission,
                          const hal::Timing &timing) {
  auto location = [&](uint32_t index) {
    return instance.module().metadata().locations()->Get(index)->string_view();
  };
  if (const auto *collective =
          partition.steps()->Get(submission.firstStep)->collective())
    return {"collective", std::string(collectives::getName(collective->kind())),
            location(collective->location()),
            collective->destination()->size()};
  const schema::Step &step =
      *partition.steps()->Get(submission.firstStep + timing.step);
  if (const schema::Transfer *transfer = step.transfer())
    return {"transfer",
            concat("transfer ", transfer->from(), " -> ", transfer->to()),
            location(transfer->location()), transfer->source()->size()};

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
  return {"dispatch", target.kernels()->Get(command.kernel())->name()->str(),
          location(command.location())};
}

int64_t findStartNs(const vm::Trace &trace) {
  int64_t startNs = INT64_MAX;
  for (const vm::Trace::Submission &submission : trace.submissions)
    for (const hal::Timing &timing : submission.timings)
      startNs = std::min(startNs, timing.beginNs);
  return startNs;
}

double toMs(int64_t ns) { return static_cast<double>(ns) / 1e6; }

double percent(int64_t part, int64_t whole) {
  return whole ? 100 * static_cast<double>(part) / static_cast<double>(whole)
               : 0;
}

void printCostliest(const Profile &profile, std::FILE *stream) {
  constexpr size_t kMostShown = 25;
  struct Group {
    const Profile::Command *sample = nullptr;
    int64_t totalNs = 0, count = 0;
  };
  std::map<std::pair<std::string_view, std::string_view>, Group> byName;
  int64_t totalNs = 0;
  for (const Profile::Run &run : profile.runs)
    for (const Profile::Command &command : run.commands) {
      Group &group = byName[{command.name, command.location}];
      group.sample = &command;
      group.totalNs += command.endNs - command.beginNs;
      ++group.count;
      totalNs += command.endNs - command.beginNs;
    }
  std::vector<Group> groups;
  groups.reserve(byName.size());
  for (const auto &[name, group] : byName)
    groups.push_back(group);
  std::ranges::sort(groups, std::greater(), &Group::totalNs);
  groups.resize(std::min(groups.size(), kMostShown));

  int width = 0;
  for (const Group &group : groups)
    width = std::max(width, static_cast<int>(group.sample->name.size()));
  std::fprintf(stream, "Costliest dispatches (%zu of %zu):\n", groups.size(),
               byName.size());
  std::fprintf(stream, "%10s %6s %6s %10s  %-*s  source\n", "total ms", "share",
               "count", "each us", width, "kernel");
  for (const Group &group : groups)
    std::fprintf(stream, "%10.3f %5.1f%% %6" PRId64 " %10.1f  %-*s  %s\n",
                 toMs(group.totalNs), percent(group.totalNs, totalNs),
                 group.count, 1e3 * toMs(group.totalNs / group.count), width,
                 group.sample->name.c_str(),
                 std::string(group.sample->location).c_str());
}

} // namespace

Profile Profile::create(const vm::Instance &instance, uint32_t function,
                        const vm::Trace &trace) {
  const schema::Module &module = instance.module().metadata();
  const auto &partitions = *module.functions()->Get(function)->partitions();
  Profile profile;
  profile.function = module.functions()->Get(function)->name()->string_view();
  profile.droppedRunCount = trace.droppedCount;
  for (uint32_t device = 0; device < module.device_count(); ++device)
    profile.devices.push_back(instance.devices().describe(device));

  int64_t startNs = findStartNs(trace);
  std::vector<std::optional<size_t>> latestRun(partitions.size());
  for (const vm::Trace::Submission &submission : trace.submissions) {
    if (submission.timings.empty())
      continue;
    const schema::Partition &partition = *partitions[submission.partition];
    Run run{submission.partition, submission.device, INT64_MAX};
    for (const hal::Timing &timing : submission.timings) {
      Command command =
          describe(instance, function, partition, submission, timing);
      command.beginNs = timing.beginNs - startNs;
      command.endNs = timing.endNs - startNs;
      run.beginNs = std::min(run.beginNs, command.beginNs);
      run.endNs = std::max(run.endNs, command.endNs);
      run.commands.push_back(std::move(command));
    }
    for (const auto *waits : {partition.waits(), partition.extra_waits()})
      for (uint32_t wait : *waits)
        if (latestRun[wait] && partitions[wait]->device() != partition.device())
          run.waits.push_back(*latestRun[wait]);
    profile.endNs = std::max(profile.endNs, run.endNs);
    latestRun[run.partition] = profile.runs.size();
    profile.runs.push_back(std::move(run));
  }
  return profile;
}

void Profile::print(std::FILE *stream) const {
  printCostliest(*this, stream);
  std::vector<int64_t> busyNs(devices.size());
  for (const Run &run : runs)
    busyNs[run.device] += run.endNs - run.beginNs;
  for (size_t device = 0; device < devices.size(); ++device)
    std::fprintf(stream, "%s: busy %.1f%% of %.3f ms\n",
                 devices[device].c_str(), percent(busyNs[device], endNs),
                 toMs(endNs));
  if (droppedRunCount > 0)
    std::fprintf(stream,
                 "The trace is full, and leaves out the last %" PRIu64
                 " runs of partitions.\n",
                 droppedRunCount);
}

} // namespace weir::run
