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

class WaveFormer {
public:
  WaveFormer(const Plan &plan, const BitVector &isLocal, CommandList &commands)
      : plan(plan), commands(commands), newBytes(commands.size()),
        dying(commands.size()) {
    DenseMap<BufferId, unsigned> lastUser;
    for (auto [position, command] : llvm::enumerate(commands))
      for (const Slice &slice : command.getSlices())
        if (isLocal[slice.buffer] &&
            lastUser.insert_or_assign(slice.buffer, position).second)
          newBytes[position] += plan.buffers[slice.buffer].sizeBytes;
    for (auto [buffer, position] : lastUser)
      dying[position].push_back(buffer);

    int64_t bytes = 0;
    for (auto [added, buffers] : llvm::zip_equal(newBytes, dying)) {
      bytes += added;
      budgetBytes = std::max(budgetBytes, bytes);
      for (BufferId buffer : buffers)
        bytes -= plan.buffers[buffer].sizeBytes;
    }
  }

  void run() {
    std::vector<unsigned> waveOf;
    for (auto [position, deps] : llvm::enumerate(findDependencies(commands))) {
      unsigned earliest = 0;
      for (unsigned dep : deps)
        earliest = std::max(earliest, waveOf[dep] + 1);
      waveOf.push_back(chooseWave(earliest, newBytes[position]));
      place(position, waveOf.back());
    }
    commands.clear();
    for (Wave &wave : waves)
      llvm::move(wave.commands, std::back_inserter(commands));
  }

private:
  struct Wave {
    int64_t liveBytes = 0;
    CommandList commands;
  };

  unsigned chooseWave(unsigned earliest, int64_t addedBytes) const {
    unsigned wave = waves.size();
    while (wave > earliest && waves.size() - wave < kMaxWavesEarlier &&
           waves[wave - 1].liveBytes + addedBytes <= budgetBytes)
      --wave;
    return wave;
  }

  void place(unsigned position, unsigned wave) {
    if (wave == waves.size())
      waves.push_back({liveBytes});
    Command &command = commands[position];
    addBytesFrom(wave, newBytes[position]);
    for (const Slice &slice : command.getSlices())
      lastWave[slice.buffer] = std::max(lastWave[slice.buffer], wave);
    for (BufferId buffer : dying[position])
      addBytesFrom(lastWave[buffer] + 1, -plan.buffers[buffer].sizeBytes);
    command.startsWave = waves[wave].commands.empty();
    waves[wave].commands.push_back(std::move(command));
  }

  void addBytesFrom(unsigned firstWave, int64_t bytes) {
    for (Wave &wave : llvm::drop_begin(waves, firstWave))
      wave.liveBytes += bytes;
    liveBytes += bytes;
  }

  const Plan &plan;
  CommandList &commands;
  /// For each command, in the written order: the bytes of the local buffers
  /// whose live ranges start there, and the buffers whose ranges end there.
  std::vector<int64_t> newBytes;
  std::vector<SmallVector<BufferId, 2>> dying;
  int64_t budgetBytes = kMinBudgetBytes;

  std::vector<Wave> waves;
  /// The bytes live after the last wave.
  int64_t liveBytes = 0;
  DenseMap<BufferId, unsigned> lastWave;
};

/// The temporaries that only one step uses. The order of its commands decides
/// their live ranges.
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
        WaveFormer(plan, isLocal, commands).run();
}

} // namespace weir::commands
