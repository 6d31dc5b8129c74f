//===- FormWaves.cpp - Group independent commands between barriers --------===//
// A wave is the commands between two barriers. Each command moves up to the
// earliest wave that its dependencies allow, unless the peak of live bytes
// would then be higher than in the written order.
// Ensures: `Command::startsWave` marks the barriers.

#include "compiler/Commands/Dependencies.h"
#include "compiler/Commands/Passes.h"

namespace weir::commands {
namespace {

/// How many waves a command may move up. A bound keeps the time linear, and
/// keeps a result near its readers, in the cache.
constexpr unsigned kMaxWavesEarlier = 16;
/// Saving memory is not worth a barrier until this much is in use.
constexpr int64_t kMinBudgetBytes = int64_t{256} * 1024;

/// How a command changes the live local buffers, in the written order.
struct LiveChange {
  /// The bytes of the buffers whose live ranges start at the command.
  int64_t newBytes = 0;
  /// The buffers whose live ranges end at the command.
  SmallVector<BufferId, 2> dying;
};

struct Wave {
  int64_t liveBytes = 0;
  CommandList commands;
};

void formWaves(const Plan &plan, const BitVector &isLocal,
               CommandList &commands) {
  std::vector<LiveChange> changes(commands.size());
  DenseMap<BufferId, unsigned> lastUser, lastWave;
  for (auto [position, command] : llvm::enumerate(commands))
    for (const Slice &slice : command.getSlices())
      if (isLocal[slice.buffer] &&
          lastUser.insert_or_assign(slice.buffer, position).second)
        changes[position].newBytes += plan.buffers[slice.buffer].sizeBytes;
  for (auto [buffer, position] : lastUser)
    changes[position].dying.push_back(buffer);

  int64_t budgetBytes = kMinBudgetBytes;
  for (int64_t bytes = 0; const LiveChange &change : changes) {
    budgetBytes = std::max(budgetBytes, bytes += change.newBytes);
    for (BufferId buffer : change.dying)
      bytes -= plan.buffers[buffer].sizeBytes;
  }

  // The last wave is always empty, and takes any command that fits no other.
  std::vector<Wave> waves(1);
  auto addBytesFrom = [&](unsigned firstWave, int64_t bytes) {
    for (Wave &wave : llvm::drop_begin(waves, firstWave))
      wave.liveBytes += bytes;
  };
  std::vector<unsigned> waveOf;
  for (auto [command, change, deps] :
       llvm::zip_equal(commands, changes, findDependencies(commands))) {
    unsigned last = waves.size() - 1, wave = last;
    unsigned earliest = last - std::min(last, kMaxWavesEarlier);
    for (unsigned dep : deps)
      earliest = std::max(earliest, waveOf[dep] + 1);
    while (wave > earliest &&
           waves[wave - 1].liveBytes + change.newBytes <= budgetBytes)
      --wave;
    if (wave == last)
      waves.push_back({waves.back().liveBytes});
    waveOf.push_back(wave);

    addBytesFrom(wave, change.newBytes);
    for (const Slice &slice : command.getSlices())
      lastWave[slice.buffer] = std::max(lastWave[slice.buffer], wave);
    for (BufferId buffer : change.dying)
      addBytesFrom(lastWave[buffer] + 1, -plan.buffers[buffer].sizeBytes);
    command.startsWave = waves[wave].commands.empty();
    waves[wave].commands.push_back(std::move(command));
  }
  commands.clear();
  for (Wave &wave : waves)
    llvm::move(wave.commands, std::back_inserter(commands));
}

/// A local buffer is a temporary that only one step uses, so that the order of
/// that step's commands decides its live range.
BitVector findLocalBuffers(const Plan &plan) {
  BitVector isLocal(plan.buffers.size());
  std::vector<const Step *> firstUser(plan.buffers.size());
  auto noteUses = [&](const Step &step, const Command &command) {
    for (const Slice &slice : command.getSlices()) {
      const Step *&first = firstUser[slice.buffer];
      first = first ? first : &step;
      isLocal[slice.buffer] =
          first == &step && plan.buffers[slice.buffer].space == Space::Arena;
    }
  };
  for (const Partition &partition : plan.partitions)
    for (const Step &step : partition.steps)
      for (const CommandList &commands : step.commands)
        for (const Command &command : commands)
          noteUses(step, command);
  return isLocal;
}

} // namespace

void formWaves(Plan &plan) {
  BitVector isLocal = findLocalBuffers(plan);
  for (Partition &partition : plan.partitions)
    for (Step &step : partition.steps)
      for (CommandList &commands : step.commands)
        formWaves(plan, isLocal, commands);
}

} // namespace weir::commands
