//===- Batches.cpp - Records many iterations of a loop as one -------------===//
// If all of a loop's work is commands of one device, a batch of iterations is
// those commands over and over. In a while loop, each iteration of a batch is
// behind a guard on the loop's flag. Once the flag is clear nothing else runs,
// so it stays clear, and the host may submit more batches than the loop needs.
//
// A batch waits for nothing. The call has submitted each of the loop's
// partitions before, to the same queue and with all of their waits.

#include "runtime/vm/Program.h"

#include <algorithm>

namespace weir::vm {
namespace {

/// A batch has at most this many commands, barriers included, so that it is
/// cheap to record. A while loop's single iteration may have the second number.
constexpr size_t kMaxCommands = 2048, kMaxIterationCommands = 16384;
/// A call can be cancelled only between batches, so their operations and bytes
/// are bounded: to about a millisecond of a CPU or a GPU, and for a while
/// loop's single iteration to about 100 ms of a GPU.
constexpr double kMaxCpuWork = 0x1p23, kMaxGpuWork = 0x1p29,
                 kMaxIterationWork = 0x1p37;
/// A skipped iteration still costs a GPU some microseconds.
constexpr int64_t kMaxGuardedIterations = 64, kFirstGuardedIterations = 8;
/// The two copies of a while loop's flag lie this far apart.
constexpr uint64_t kFlagStride = 64;

/// Old modules do not state a kernel's work, so its bindings stand for it.
double estimateWork(const schema::Target &target,
                    const schema::Command &command) {
  if (command.kind() == schema::CommandKind::Dispatch)
    if (const auto *work = target.kernels()->Get(command.kernel())->work())
      return static_cast<double>(work->operations()) +
             static_cast<double>(work->bytes());
  double bytes = 0;
  if (command.ranges())
    for (const schema::Range *range : *command.ranges())
      bytes += static_cast<double>(range->size());
  return bytes;
}

/// One iteration of a loop, on one replica.
struct Iteration {
  /// Leaves `commands` empty unless they can be a batch.
  Iteration(const Program &program, const Loop &loop, uint32_t replica,
            const Kernels &kernels, const hal::Range *flag);

  hal::Device &device() const { return kernels.executable->device(); }
  Result<Ref<const hal::CommandBuffer>> record(int64_t count) const;
  /// How many iterations a batch may have, up to `wanted`. Zero if batches
  /// would gain nothing.
  Result<int64_t> limitCount(int64_t wanted) const;

  const Kernels &kernels;
  bool isGuarded;
  std::vector<hal::Command> commands;
  double work = 0;
};

Iteration::Iteration(const Program &program, const Loop &loop, uint32_t replica,
                     const Kernels &kernels, const hal::Range *flag)
    : kernels(kernels), isGuarded(flag != nullptr) {
  const auto &partitions = *program.function->partitions();
  const auto &segments =
      *kernels.target->functions()->Get(program.index)->segments();
  uint32_t queue = 2 * partitions[loop.partitions[0]]->device();
  for (uint32_t index : loop.partitions)
    if (program.queueOf(*partitions[index], 0) != queue)
      return;
  for (uint32_t index : loop.partitions)
    for (const schema::Step *step : *partitions[index]->steps()) {
      if (step->transfer() || step->collective() ||
          commands.size() > kMaxIterationCommands) {
        commands.clear();
        return;
      }
      const schema::CommandList &list = *segments[step->segment()];
      commands.emplace_back();
      appendCommands(
          list, [&](auto &range) { return program.locate(range, replica); },
          commands);
      for (const schema::Command *command : *list.commands())
        work += estimateWork(*kernels.target, *command);
    }
  if (flag && !commands.empty())
    commands[0] = {hal::Command::Kind::Guard, 0, {*flag}};
}

Result<Ref<const hal::CommandBuffer>> Iteration::record(int64_t count) const {
  std::vector<hal::Command> batch(count * commands.size());
  for (size_t i = 0; i < batch.size(); ++i)
    batch[i] = commands[i % commands.size()];
  return device().record(kernels.executable, batch);
}

Result<int64_t> Iteration::limitCount(int64_t wanted) const {
  if (commands.empty() || (isGuarded && !device().hasGuards()))
    return 0;
  bool isGpu = device().nativeQueue(hal::QueueKind::Compute) != nullptr;
  auto count = static_cast<int64_t>(
      std::min({static_cast<double>(wanted),
                kMaxCommands / static_cast<double>(commands.size()),
                (isGpu ? kMaxGpuWork : kMaxCpuWork) / (work + 1)}));
  // Even one guarded iteration lets the host submit it ahead of its test.
  if (isGpu && isGuarded && work <= kMaxIterationWork)
    return std::max<int64_t>(count, 1);
  // Tiny work runs on the caller's thread, which is faster for a short loop.
  if (!isGpu && count > 1) {
    WEIR_ASSIGN(auto recorded, record(1));
    for (bool isTiny = recorded->isTiny(); isTiny && count > 1; count /= 2) {
      WEIR_ASSIGN(recorded, record(count));
      if (recorded->isTiny())
        break;
    }
  }
  return count > 1 ? count : 0;
}

/// Leaves the batches empty if the loop is better off without them.
Status recordCounted(const Program &program, Batches &batches,
                     std::span<const Kernels> kernels) {
  int64_t left = batches.loop.count - 1, count = left;
  std::vector<Iteration> iterations;
  for (uint32_t replica = 0; replica < program.replicaCount && count > 0;
       ++replica) {
    iterations.emplace_back(program, batches.loop, replica,
                            kernels[batches.device + replica], nullptr);
    WEIR_ASSIGN(count, iterations.back().limitCount(count));
  }
  // Halves, quarters and so on make up any count.
  for (; count > 0; count = batches.loop.varies ? count / 2 : left %= count) {
    Batches::Batch &batch = batches.choices.emplace_back();
    batch.count = count;
    for (const Iteration &iteration : iterations) {
      WEIR_ASSIGN(auto commands, iteration.record(count));
      batch.steps.emplace_back().emplace_back(std::move(commands));
    }
  }
  return {};
}

Status recordGuarded(Program &program, Batches &batches,
                     const Kernels &kernels) {
  const schema::Function &function = *program.function;
  const schema::Read &read =
      *function.reads()->Get(function.code()->Get(batches.loop.pc)->b());
  if (program.replicaCount > 1 || read.device() != batches.device ||
      read.range()->size() != 1)
    return {};
  hal::Range flag = program.locate(*read.range(), 0);
  Iteration iteration(program, batches.loop, 0, kernels, &flag);
  WEIR_ASSIGN(int64_t count, iteration.limitCount(kMaxGuardedIterations));
  if (count == 0)
    return {};

  // An iteration may use the flag's bytes for something else, so the host reads
  // a copy that the batch after does not touch.
  auto slot = static_cast<uint32_t>(program.bindings.size());
  program.bindings.emplace_back();
  program.allocations.push_back(
      {slot, batches.device, {BufferPool::Use::Tensor, 2 * kFlagStride}});
  batches.flags = {{{slot, 0, 1}, {slot, kFlagStride, 1}}};
  int64_t smallCount = std::min(count, kFirstGuardedIterations);
  batches.choices.emplace_back().count = count;
  batches.choices.emplace_back().count = smallCount;
  WEIR_ASSIGN(auto large, iteration.record(count));
  Ref<const hal::CommandBuffer> small = large;
  if (smallCount < count) {
    WEIR_ASSIGN(small, iteration.record(smallCount));
  }
  for (const hal::Range &copy : batches.flags) {
    hal::Command command{hal::Command::Kind::Copy, 0, {flag, copy}};
    WEIR_ASSIGN(auto save, iteration.device().record(nullptr, {&command, 1}));
    batches.choices[0].steps.push_back({large, save});
    batches.choices[1].steps.push_back({small, save});
  }
  return {};
}

} // namespace

Status addBatches(Program &program, std::span<const Kernels> kernels) {
  for (Loop &loop : findLoops(*program.function, kMaxIterationCommands / 2)) {
    uint32_t device =
        program.function->partitions()->Get(loop.partitions[0])->device();
    Batches batches{std::move(loop), device};
    WEIR_TRY(batches.loop.count > 0
                 ? recordCounted(program, batches, kernels)
                 : recordGuarded(program, batches, kernels[device]));
    if (batches.choices.empty())
      continue;
    program.batchesAt.resize(program.function->code()->size());
    uint32_t pc = batches.loop.pc;
    program.batchesAt[pc] = std::make_unique<const Batches>(std::move(batches));
  }
  return {};
}

} // namespace weir::vm
