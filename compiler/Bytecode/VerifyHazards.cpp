//===- VerifyHazards.cpp - A race detector for finished modules -----------===//
// Follows the bytecode as the VM would, along a fixed sample of paths, and
// keeps a vector clock for each queue. Every access to a byte must be ordered
// after the last write to it, and a write also after the reads since then. The
// detector sees only offsets, barriers and waits, so it checks the planner from
// the outside.

#include "compiler/Bytecode/Module.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>
#include <random>

namespace weir::bytecode {
namespace {

using schema::Opcode;
using schema::Range;
using schema::Space;

/// Code that branches is followed this many times.
constexpr unsigned kPathCount = 16;

/// For each queue of each device, how many of its waves are known to have
/// ended. A wave is the commands between two barriers. A transfer or a
/// collective counts as a wave of the queue that runs it.
using Clock = SmallVector<uint64_t, 4>;

void join(Clock &clock, const Clock &other) {
  for (auto [mine, theirs] : llvm::zip(clock, other))
    mine = std::max(mine, theirs);
}

/// What has happened to the bytes of one buffer.
struct History {
  /// For each queue, the last wave that wrote or read a run of bytes.
  struct Run {
    Clock written;
    Clock read;
  };

  auto getRuns(const Range &range) {
    auto end = cutAt(range.offset() + range.size());
    return llvm::make_second_range(
        llvm::make_range(cutAt(range.offset()), end));
  }

  void overwrite(const Range &range, const Clock &wave) {
    auto end = cutAt(range.offset() + range.size());
    runs.erase(cutAt(range.offset()), end);
    runs[range.offset()] = {wave, Clock(wave.size())};
  }

  std::map<uint64_t, Run>::iterator cutAt(uint64_t offset) {
    return runs.emplace(offset, std::prev(runs.upper_bound(offset))->second)
        .first;
  }

  /// The runs, by the offset at which they start.
  std::map<uint64_t, Run> runs = {{0, {}}};
  /// Whether the bytes may be read before the call writes them.
  bool startsFilled = false;
};

/// The memory of one call or one initializer, and the first fault in its use.
class Memory {
public:
  using Name = std::pair<Space, uint32_t>;

  /// A buffer that is not declared is read-only.
  void declareWritable(Name name, bool startsFilled) {
    buffers[name].startsFilled = startsFilled;
  }

  void checkRead(const Range &range, const Clock &now) {
    History *buffer = find(range);
    if (!buffer)
      return;
    for (const History::Run &run : buffer->getRuns(range)) {
      if (run.written.empty() && !buffer->startsFilled)
        report(range, "is read before it is written");
      if (!hasEnded(run.written, now))
        report(range, "is read while it may be written");
    }
  }

  void checkWrite(const Range &range, const Clock &now) {
    History *buffer = find(range);
    if (!buffer)
      return report(range, "is read-only, but is written");
    for (const History::Run &run : buffer->getRuns(range))
      if (!hasEnded(run.written, now) || !hasEnded(run.read, now))
        report(range, "is written while it may be in use");
  }

  /// Runs one command in the wave that `queue` starts at `now`.
  void run(ArrayRef<Range> reads, ArrayRef<Range> writes, uint32_t queue,
           const Clock &now, bool isKernel = false) {
    checkOverlap(reads, writes, /*mayCoincide=*/isKernel);
    Clock wave(now.size());
    wave[queue] = now[queue] + 1;
    for (const Range &range : reads)
      checkRead(range, now);
    for (const Range &range : writes) {
      checkWrite(range, now);
      if (History *buffer = find(range))
        buffer->overwrite(range, wave);
    }
    for (const Range &range : reads)
      if (History *buffer = find(range))
        for (History::Run &run : buffer->getRuns(range)) {
          run.read.resize(now.size());
          join(run.read, wave);
        }
  }

  void runList(const schema::CommandListT &list, const schema::TargetT &target,
               uint32_t queue, Clock &now) {
    for (const auto &command : list.commands) {
      if (command->kind == schema::CommandKind::Barrier) {
        ++now[queue];
        continue;
      }
      bool isCopy = command->kind == schema::CommandKind::Copy;
      size_t count = isCopy ? 1 : target.kernels[command->kernel]->result_count;
      ArrayRef<Range> ranges = command->ranges;
      run(ranges.drop_back(count), ranges.take_back(count), queue, now,
          !isCopy);
    }
    ++now[queue];
  }

  /// A kernel may write exactly the bytes of an operand, but not some of them.
  void checkOverlap(ArrayRef<Range> reads, ArrayRef<Range> writes,
                    bool mayCoincide) {
    for (const Range &write : writes)
      for (const Range &read : reads) {
        bool overlaps = getName(read) == getName(write) &&
                        read.offset() < write.offset() + write.size() &&
                        write.offset() < read.offset() + read.size();
        bool coincides =
            read.offset() == write.offset() && read.size() == write.size();
        if (overlaps && !(coincides && mayCoincide))
          report(write, "overlaps an operand of the command that writes it");
      }
  }

  std::string fault;

private:
  static bool hasEnded(const Clock &waves, const Clock &now) {
    return std::equal(waves.begin(), waves.end(), now.begin(),
                      std::less_equal());
  }

  static Name getName(const Range &range) {
    return {range.space(), range.index()};
  }

  History *find(const Range &range) {
    auto found = buffers.find(getName(range));
    return found == buffers.end() ? nullptr : &found->second;
  }

  void report(const Range &range, StringRef what) {
    if (fault.empty())
      fault =
          llvm::formatv("{0} {1}, from byte {2} to {3}, {4}",
                        schema::EnumNameSpace(range.space()), range.index(),
                        range.offset(), range.offset() + range.size(), what);
  }

  std::map<Name, History> buffers;
};

/// The replicas of a sharded module run one program, and others touch a
/// replica's bytes only while it runs a collective, so checking one is enough.
uint32_t countDevices(const schema::ModuleT &module) {
  return module.is_sharded ? 1 : module.device_count;
}

uint32_t getQueueIndex(uint32_t device, schema::Queue queue) {
  return 2 * device + (queue == schema::Queue::Transfer);
}

/// One call, along one path.
class Call {
public:
  Call(const schema::ModuleT &module, const schema::TargetT &target,
       size_t index)
      : function(*module.functions[index]), code(*target.functions[index]),
        target(target), host(2 * countDevices(module)),
        queues(host.size(), host), ended(function.partitions.size(), host) {
    for (uint32_t device = 0; device < countDevices(module); ++device)
      memory.declareWritable({Space::Arena, device}, /*startsFilled=*/false);
    for (auto [position, output] : llvm::enumerate(function.outputs))
      memory.declareWritable(getName(position), output->donor >= 0);
  }

  /// Returns the first fault, if any. `random` decides each branch.
  std::string run(std::minstd_rand &random) {
    for (size_t next = 0; function.code[next].opcode() != Opcode::Return;) {
      const schema::Instruction &instruction = function.code[next++];
      if (instruction.opcode() == Opcode::Submit) {
        submit(instruction.a());
        if (!memory.fault.empty())
          return llvm::formatv("in partition {0}, {1}", instruction.a(),
                               memory.fault);
      } else if (instruction.opcode() == Opcode::Read) {
        const schema::ReadT &read = *function.reads[instruction.b()];
        await(read.waits, host);
        memory.checkRead(*read.range, host);
      } else if (instruction.opcode() == Opcode::Jump ||
                 (instruction.opcode() == Opcode::JumpIfEqual &&
                  random() % countWays(next) == 0)) {
        next = instruction.b();
      }
      if (!memory.fault.empty())
        return "for the host, " + memory.fault;
    }
    checkOutputs();
    return memory.fault;
  }

private:
  Memory::Name getName(size_t output) const {
    int32_t donor = function.outputs[output]->donor;
    return donor >= 0 ? Memory::Name(Space::Input, donor)
                      : Memory::Name(Space::Output, output);
  }

  /// How many ways the code can go from the test just before `next`.
  unsigned countWays(size_t next) const {
    unsigned count = 2;
    while (function.code[next++].opcode() == Opcode::JumpIfEqual)
      ++count;
    return count;
  }

  void await(ArrayRef<uint32_t> partitions, Clock &now) const {
    for (uint32_t partition : partitions)
      join(now, ended[partition]);
  }

  void submit(uint32_t index) {
    const schema::PartitionT &partition = *function.partitions[index];
    uint32_t queue = getQueueIndex(partition.device, partition.queue);
    Clock &now = queues[queue];
    join(now, host);
    await(partition.waits, now);
    await(partition.extra_waits, now);
    for (const auto &step : partition.steps) {
      if (const auto &transfer = step->transfer) {
        memory.run(*transfer->source, *transfer->destination, queue, now);
        ++now[queue];
      } else if (const auto &collective = step->collective) {
        SmallVector<Range> writes = {*collective->destination};
        if (collective->reduction != schema::Reduction::None)
          writes.push_back(*collective->scratch);
        memory.run(*collective->source, writes, queue, now);
        ++now[queue];
      } else {
        memory.runList(*code.segments[step->segment], target, queue, now);
      }
    }
    ended[index] = now;
  }

  /// Once an output is ready, the caller may do anything to it.
  void checkOutputs() {
    for (auto [position, output] : llvm::enumerate(function.outputs)) {
      Clock now = host;
      await(output->waits, now);
      auto [space, index] = getName(position);
      if (llvm::is_contained(output->type->shape, 0))
        continue;
      // An output is written whole, so its first byte stands for all.
      memory.checkRead({space, index, 0, 1}, now);
      memory.checkWrite({space, index, 0, 1}, now);
    }
  }

  const schema::FunctionT &function;
  const schema::FunctionCodeT &code;
  const schema::TargetT &target;
  Memory memory;
  /// What the host has waited for, and so what all later work comes after.
  Clock host;
  /// The clocks at the end of each queue's, and of each partition's, latest
  /// submission.
  std::vector<Clock> queues;
  std::vector<Clock> ended;
};

std::string findFault(const schema::ModuleT &module,
                      const schema::TargetT &target) {
  for (auto [index, initializer] : llvm::enumerate(target.initializers)) {
    if (!initializer->commands)
      continue;
    uint32_t device = module.globals[index]->device;
    Memory memory;
    memory.declareWritable({Space::Arena, device}, /*startsFilled=*/false);
    memory.declareWritable({Space::Global, index}, /*startsFilled=*/false);
    Clock now(1);
    memory.runList(*initializer->commands, target, /*queue=*/0, now);
    if (!memory.fault.empty())
      return llvm::formatv("global {0}: {1}", index, memory.fault);
  }
  for (auto [index, function] : llvm::enumerate(module.functions)) {
    // A fixed seed, so that a verdict can be reproduced.
    std::minstd_rand random(index + 1);
    unsigned pathCount = function->register_count > 0 ? kPathCount : 1;
    for (unsigned path = 0; path < pathCount; ++path)
      if (std::string fault = Call(module, target, index).run(random);
          !fault.empty())
        return llvm::formatv("function '{0}': {1}", function->name, fault);
  }
  return "";
}

} // namespace

LogicalResult verifyHazards(const schema::ModuleT &module, Location location) {
  for (const auto &target : module.targets)
    if (std::string fault = findFault(module, *target); !fault.empty())
      return emitError(location) << "the commands for target '" << target->name
                                 << "' are unsafe: " << fault;
  return success();
}

} // namespace weir::bytecode
