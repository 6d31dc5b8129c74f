//===- Print.cpp - A plan as text -----------------------------------------===//

#include "compiler/Commands/Plan.h"
#include "compiler/Dialects/Weir/Locations.h"

namespace weir::commands {
namespace {

class Printer {
public:
  Printer(const Plan &plan, raw_ostream &stream) : plan(plan), stream(stream) {}

  void print() {
    for (auto [device, arena] : llvm::enumerate(plan.arenas))
      if (plan.isLaidOut)
        stream << "  arena" << device << ": " << arena.sizeBytes << " bytes, "
               << arena.liveBytes << " live at once\n";
    for (auto [index, block] : llvm::enumerate(plan.blocks)) {
      stream << "block " << index << "\n";
      for (PartitionId id = block.begin; id < block.end; ++id)
        printPartition(id);
      printExit(block);
    }
    for (const Output &output : plan.outputs) {
      stream << "  return ";
      printSlice({output.buffer, 0, plan.buffers[output.buffer].sizeBytes});
      printList(", waits ", output.waits);
      stream << "\n";
    }
  }

private:
  void printList(StringRef label, ArrayRef<unsigned> numbers) {
    if (!numbers.empty())
      llvm::interleave(numbers, stream << label, " ");
  }

  void printSlice(const Slice &slice) {
    static constexpr std::array kSpaces = {"arena", "input", "output",
                                           "global"};
    const Buffer &buffer = plan.buffers[slice.buffer];
    int64_t start = buffer.offset + slice.offset;
    bool isTemporary = buffer.space == Space::Arena;
    if (isTemporary && !plan.isLaidOut)
      stream << "temp" << slice.buffer;
    else
      stream << kSpaces[static_cast<size_t>(buffer.space)]
             << (isTemporary ? buffer.device : buffer.index);
    stream << "[" << start << ":" << start + slice.sizeBytes << "]";
  }

  void printCommand(const Step &step, const Command &command) {
    stream << (command.collective ? "    collective "
               : step.isTransfer  ? "    transfer "
               : command.isCopy() ? "    copy "
                                  : "    dispatch ");
    auto print = [&](const Slice &slice) { printSlice(slice); };
    llvm::interleaveComma(command.getOperands(), stream, print);
    llvm::interleaveComma(command.writes, stream << " -> ", print);
    if (std::string place = describeLocation(command.location); !place.empty())
      stream << "  # " << place;
    stream << "\n";
  }

  void printStep(const Step &step) {
    for (auto [target, commands] : llvm::enumerate(step.commands)) {
      if (plan.targetCount > 1)
        stream << "   target " << target << "\n";
      for (auto [position, command] : llvm::enumerate(commands)) {
        if (position > 0 && command.startsWave)
          stream << "    barrier\n";
        printCommand(step, command);
      }
    }
  }

  void printPartition(PartitionId id) {
    const Partition &partition = plan.partitions[id];
    stream << "  partition " << id << " on device " << partition.device;
    printList(", waits ", partition.waits);
    printList(", extra waits ", partition.extraWaits);
    stream << "\n";
    for (const Step &step : partition.steps)
      printStep(step);
  }

  void printExit(const BasicBlock &block) {
    if (block.successors.empty())
      return;
    printList("  go to ", block.successors);
    if (block.repeatCount > 0)
      stream << " for " << block.repeatCount << " iterations";
    if (block.selector) {
      stream << " by ";
      printSlice(*block.selector);
      printList(", waits ", block.selectorWaits);
    }
    stream << "\n";
  }

  const Plan &plan;
  raw_ostream &stream;
};

} // namespace

void printPlans(const Plans &plans, raw_ostream &stream) {
  for (const auto &[op, plan] : plans)
    if (auto function = dyn_cast<func::FuncOp>(op))
      Printer(plan, stream << "function " << function.getName() << "\n")
          .print();
}

} // namespace weir::commands
