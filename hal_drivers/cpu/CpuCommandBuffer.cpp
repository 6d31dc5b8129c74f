#include "hal_drivers/cpu/CpuCommandBuffer.h"

#include "hal_drivers/cpu/Machine.h"
#include "runtime/hal/StridedCopy.h"

#include <algorithm>
#include <numeric>

namespace weir::hal::cpu {
namespace {

// A kernel does not say how long it takes, so its cost is guessed: the bytes
// that it binds, and some more for each workgroup.
constexpr double kWorkgroupCost = 2 << 10;
/// A wave up to this cost gains less from other threads than sharing it costs.
constexpr double kMaxSerialCost = 64 << 10;
/// Commands up to this cost take less time than waking a thread does.
constexpr double kMaxTinyCost = 512 << 10;

/// A dispatch or a copy, with at least one workgroup.
struct Task {
  /// Null for a copy.
  schema::CpuKernel entry = nullptr;
  std::vector<Range> ranges;
  /// The task's workgroups, in the numbering of its wave.
  uint32_t begin = 0, end = 0;
  uint64_t scratchBytes = 0;
  uint32_t command = 0;
  Ref<const StridedCopy> strided;
};

struct Wave {
  std::vector<Task> tasks;
  double cost = 0;
  /// Set in a wave that has no tasks, and stands for a guard.
  std::optional<Range> guard;

  uint32_t workgroupCount() const {
    return tasks.empty() ? 0 : tasks.back().end;
  }
};

std::byte *addressOf(const Range &range, const Bindings &bindings) {
  return bindings[range.slot]->hostAddress() + range.offset;
}

/// Runs the task's own workgroups `[begin, end)`.
void runTask(const Task &task, const Bindings &bindings,
             const Workspace &workspace, uint32_t begin, uint32_t end) {
  if (task.strided)
    return task.strided->run(addressOf(task.ranges[0], bindings),
                             addressOf(task.ranges[1], bindings),
                             begin * kCopyChunkBytes, end * kCopyChunkBytes);
  if (!task.entry)
    return copyChunks(
        {addressOf(task.ranges[0], bindings), task.ranges[0].size},
        addressOf(task.ranges[1], bindings), begin, end);
  auto *arguments = reinterpret_cast<void **>(workspace.arguments.get());
  for (size_t i = 0; i < task.ranges.size(); ++i)
    arguments[i] = addressOf(task.ranges[i], bindings);
  for (uint32_t workgroup = begin; workgroup < end; ++workgroup)
    task.entry(arguments, workspace.scratch.get(), workgroup);
}

const Task *findTask(std::span<const Task> tasks, uint32_t workgroup) {
  return &*std::ranges::upper_bound(tasks, workgroup, {}, &Task::end);
}

class CpuCommandBuffer final : public CommandBuffer {
public:
  CpuCommandBuffer(Executor &executor, std::vector<Wave> recorded);

  Status run(const Bindings &bindings,
             std::vector<Timing> *timings) const override;
  bool isTiny() const override { return cost <= kMaxTinyCost; }

private:
  void runTasks(const Wave &wave, std::span<const Task> tasks,
                const Bindings &bindings) const;
  void runShuffled(std::span<const Task> tasks, const Bindings &bindings,
                   Random &random) const;

  Executor &executor;
  std::vector<Wave> waves;
  double cost = 0;
  uint64_t maxBindingCount = 0, maxScratchBytes = 0;
};

CpuCommandBuffer::CpuCommandBuffer(Executor &executor,
                                   std::vector<Wave> recorded)
    : executor(executor), waves(std::move(recorded)) {
  for (const Wave &wave : waves) {
    cost += wave.cost;
    for (const Task &task : wave.tasks) {
      maxBindingCount = std::max(maxBindingCount, task.ranges.size());
      maxScratchBytes = std::max(maxScratchBytes, task.scratchBytes);
    }
  }
}

Status CpuCommandBuffer::run(const Bindings &bindings,
                             std::vector<Timing> *timings) const {
  std::scoped_lock lock(executor.mutex);
  WEIR_TRY(executor.reserve(maxBindingCount, maxScratchBytes));
  ThreadPool::Activity activity(executor.pool);
  KernelFloatMode mode;
  bool isSkipping = false;
  for (const Wave &wave : waves) {
    if (wave.guard)
      isSkipping = *addressOf(*wave.guard, bindings) == std::byte{};
    if (wave.guard || isSkipping)
      continue;
    if (!timings) {
      runTasks(wave, wave.tasks, bindings);
      continue;
    }
    for (const Task &task : wave.tasks) {
      int64_t beginNs = nowNs();
      runTasks(wave, {&task, 1}, bindings);
      timings->push_back(
          {.command = task.command, .beginNs = beginNs, .endNs = nowNs()});
    }
  }
  return {};
}

/// Runs consecutive tasks of `wave` as one loop.
void CpuCommandBuffer::runTasks(const Wave &wave, std::span<const Task> tasks,
                                const Bindings &bindings) const {
  if (executor.random)
    return runShuffled(tasks, bindings, *executor.random);

  // Captures are by value, so that a worker finds them in one cache line.
  uint32_t first = tasks.front().begin, count = tasks.back().end - first;
  auto body = [tasks, first, &bindings,
               workspaces = executor.workspaces.data()](
                  uint32_t thread, uint32_t begin, uint32_t end) {
    begin += first;
    end += first;
    for (const Task *task = findTask(tasks, begin); begin < end; ++task) {
      uint32_t stop = std::min(end, task->end);
      runTask(*task, bindings, workspaces[thread], begin - task->begin,
              stop - task->begin);
      begin = stop;
    }
  };
  if (count == 1 || wave.cost <= kMaxSerialCost)
    body(0, 0, count);
  else
    executor.pool.forEach(count, body);
}

/// Runs workgroups in a random order, each on poisoned scratch.
void CpuCommandBuffer::runShuffled(std::span<const Task> tasks,
                                   const Bindings &bindings,
                                   Random &random) const {
  uint32_t first = tasks.front().begin, count = tasks.back().end - first;
  // A stride that has no factor in common with the count visits everything.
  uint64_t start = random.below(count), stride = random.below(count) + 1;
  while (std::gcd(stride, count) != 1)
    --stride;
  executor.pool.forEach(
      count, [&](uint32_t thread, uint32_t begin, uint32_t end) {
        const Workspace &workspace = executor.workspaces[thread];
        for (uint32_t i = begin; i < end; ++i) {
          uint32_t workgroup = first + (start + i * stride) % count;
          const Task &task = *findTask(tasks, workgroup);
          std::fill_n(workspace.scratch.get(), task.scratchBytes, kPoison);
          workgroup -= task.begin;
          runTask(task, bindings, workspace, workgroup, workgroup + 1);
        }
      });
}

/// Numbers the task's workgroups, and adds it to the last wave if there is
/// room.
void addTask(std::vector<Wave> &waves, Task task, uint32_t workgroupCount) {
  if (workgroupCount > UINT32_MAX - waves.back().workgroupCount())
    waves.emplace_back();
  Wave &wave = waves.back();
  task.begin = wave.workgroupCount();
  task.end = task.begin + workgroupCount;
  wave.cost += kWorkgroupCost * workgroupCount;
  for (const Range &range : task.ranges)
    wave.cost += static_cast<double>(range.size);
  wave.tasks.push_back(std::move(task));
}

} // namespace

Result<Ref<CommandBuffer>> recordCommands(Executor &executor,
                                          const CpuExecutable *executable,
                                          std::span<const Command> commands) {
  std::vector<Wave> waves(1);
  for (uint32_t index = 0; index < commands.size(); ++index) {
    const Command &command = commands[index];
    Task task{.ranges = command.ranges, .command = index};
    uint64_t workgroupCount = 0;
    if (command.kind == Command::Kind::Barrier) {
      waves.emplace_back();
    } else if (command.kind == Command::Kind::Guard) {
      waves.emplace_back().guard = command.ranges[0];
      waves.emplace_back();
    } else if (command.kind == Command::Kind::Copy) {
      task.strided = command.strided;
      workgroupCount = countChunks(task.strided ? task.strided->sizeBytes()
                                                : command.ranges[0].size);
    } else {
      const Kernel &kernel = executable->kernels()[command.kernel];
      task.entry = executable->entry(command.kernel);
      task.scratchBytes = kernel.scratchBytes;
      workgroupCount =
          uint64_t{kernel.grid[0]} * kernel.grid[1] * kernel.grid[2];
    }
    if (workgroupCount > UINT32_MAX)
      return makeError(ErrorCode::Unsupported, "command ", index,
                       " is too large for a CPU");
    if (workgroupCount > 0)
      addTask(waves, std::move(task), workgroupCount);
  }
  std::erase_if(waves, [](const Wave &wave) {
    return wave.tasks.empty() && !wave.guard;
  });
  return std::make_shared<CpuCommandBuffer>(executor, std::move(waves));
}

} // namespace weir::hal::cpu
