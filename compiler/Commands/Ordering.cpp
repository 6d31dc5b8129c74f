//===- Ordering.cpp - The order of the commands in a list -----------------===//
// Commands keep their written order but for two reasons: so that an update can
// work in place, and so that independent commands need no barrier between them.

#include "compiler/Commands/Passes.h"

#include <set>

namespace weir::commands {
namespace {

/// For each command, the positions of some others.
using Edges = std::vector<SmallVector<unsigned, 2>>;

/// The later commands that must follow each one.
Edges findFollowers(const CommandList &commands) {
  struct History {
    std::optional<unsigned> writer;
    SmallVector<unsigned, 2> readers;
  };
  DenseMap<BufferId, History> histories;
  Edges followers(commands.size());
  for (auto [position, command] : llvm::enumerate(commands)) {
    for (const Slice &slice :
         llvm::concat<const Slice>(command.reads, command.writes))
      if (std::optional<unsigned> writer = histories[slice.buffer].writer)
        followers[*writer].push_back(position);
    for (const Slice &slice : command.reads)
      histories[slice.buffer].readers.push_back(position);
    for (const Slice &slice : command.writes) {
      for (unsigned reader : histories[slice.buffer].readers)
        if (reader != position)
          followers[reader].push_back(position);
      histories[slice.buffer] = {position};
    }
  }
  return followers;
}

/// The commands that would rather follow each one, to overwrite what it reads.
Edges findOverwriters(const Plan &plan, const CommandList &commands) {
  DenseMap<BufferId, unsigned> overwriterOf;
  DenseSet<BufferId> written;
  for (auto [position, command] : llvm::enumerate(commands))
    for (const Slice &slice : command.writes)
      if (auto old = plan.buffers[slice.buffer].replaces;
          old && written.insert(slice.buffer).second)
        overwriterOf[*old] = position;

  Edges overwriters(commands.size());
  for (auto [position, command] : llvm::enumerate(commands))
    for (const Slice &slice : command.reads)
      if (auto found = overwriterOf.find(slice.buffer);
          found != overwriterOf.end() && found->second != position)
        overwriters[position].push_back(found->second);
  return overwriters;
}

std::vector<unsigned> countIncoming(const Edges &edges) {
  std::vector<unsigned> counts(edges.size());
  for (ArrayRef<unsigned> ends : edges)
    for (unsigned end : ends)
      ++counts[end];
  return counts;
}

void orderReadersFirst(const Plan &plan, CommandList &commands) {
  Edges followers = findFollowers(commands);
  Edges overwriters = findOverwriters(plan, commands);
  std::vector<unsigned> pending = countIncoming(followers);
  std::vector<unsigned> readersLeft = countIncoming(overwriters);

  // A command with readers left goes only when nothing else can: some of those
  // readers then need its result.
  std::set<std::pair<bool, unsigned>> ready;
  auto markReady = [&](unsigned position) {
    ready.emplace(readersLeft[position] > 0, position);
  };
  for (unsigned position = 0; position < commands.size(); ++position)
    if (pending[position] == 0)
      markReady(position);

  CommandList ordered;
  while (!ready.empty()) {
    unsigned position = ready.extract(ready.begin()).value().second;
    ordered.push_back(std::move(commands[position]));
    for (unsigned overwriter : overwriters[position])
      if (--readersLeft[overwriter] == 0 && ready.erase({true, overwriter}))
        markReady(overwriter);
    for (unsigned follower : followers[position])
      if (--pending[follower] == 0)
        markReady(follower);
  }
  commands = std::move(ordered);
}

/// How many waves a command may move up. A bound keeps the time linear, and
/// keeps a result near its readers, in the cache.
constexpr unsigned kMaxWavesEarlier = 16;
/// Saving memory is not worth a barrier until this much is in use.
constexpr int64_t kFreeBytes = int64_t{256} * 1024;

/// Puts each command in the earliest wave that its operands allow, unless more
/// bytes would then be live at once than in the written order.
class WaveFormer {
public:
  WaveFormer(const Plan &plan, const BitVector &isLocal, CommandList &commands)
      : plan(plan), commands(commands), newBytes(commands.size()),
        dying(commands.size()) {
    DenseMap<BufferId, unsigned> lastUser;
    for (auto [position, command] : llvm::enumerate(commands))
      for (const Slice &slice :
           llvm::concat<const Slice>(command.reads, command.writes))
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
    Edges followers = findFollowers(commands);
    std::vector<unsigned> earliest(commands.size());
    for (unsigned position = 0; position < commands.size(); ++position) {
      unsigned wave = chooseWave(earliest[position], newBytes[position]);
      place(position, wave);
      for (unsigned follower : followers[position])
        earliest[follower] = std::max(earliest[follower], wave + 1);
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
    for (const Slice &slice :
         llvm::concat<const Slice>(command.reads, command.writes))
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
  /// For each command: the local buffers that it is the first and the last to
  /// use, in the written order.
  std::vector<int64_t> newBytes;
  std::vector<SmallVector<BufferId, 2>> dying;
  int64_t budgetBytes = kFreeBytes;

  std::vector<Wave> waves;
  /// The bytes live after the last wave.
  int64_t liveBytes = 0;
  DenseMap<BufferId, unsigned> lastWave;
};

/// The temporaries that only one step uses, whose lifetimes its order decides.
BitVector findLocalBuffers(const Plan &plan) {
  BitVector isLocal(plan.buffers.size());
  std::vector<const Step *> firstUser(plan.buffers.size());
  auto noteUses = [&](const Step &step, const Command &command) {
    for (const Slice &slice :
         llvm::concat<const Slice>(command.reads, command.writes)) {
      const Step *&first = firstUser[slice.buffer];
      first = first ? first : &step;
      isLocal[slice.buffer] =
          first == &step && plan.buffers[slice.buffer].home == Home::Arena;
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

void orderReadersFirst(Plan &plan) {
  for (Partition &partition : plan.partitions)
    for (Step &step : partition.steps)
      for (CommandList &commands : step.commands)
        if (!partition.onlyCopies)
          orderReadersFirst(plan, commands);
}

void formWaves(Plan &plan) {
  BitVector isLocal = findLocalBuffers(plan);
  for (Partition &partition : plan.partitions)
    for (Step &step : partition.steps)
      for (CommandList &commands : step.commands)
        WaveFormer(plan, isLocal, commands).run();
}

} // namespace weir::commands
