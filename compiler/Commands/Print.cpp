//===- Print.cpp - A plan as text -----------------------------------------===//

#include "compiler/Commands/Plan.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InterleavedRange.h"

namespace weir::commands {
namespace {

/// As in `, waits 0 2`, or nothing if there are no numbers.
std::string formatList(StringRef label, ArrayRef<unsigned> numbers) {
  return numbers.empty() ? ""
                         : label.str() + llvm::interleaved(numbers, " ").str();
}

std::string formatSlice(const Plan &plan, const Slice &slice) {
  static constexpr std::array kSpaces = {"arena", "input", "output", "global"};
  const Buffer &buffer = plan.buffers[slice.buffer];
  const char *space = kSpaces[static_cast<size_t>(buffer.space)];
  int64_t index = buffer.space == Space::Arena ? buffer.device : buffer.index;
  if (buffer.space == Space::Arena && !plan.isLaidOut)
    std::tie(space, index) = std::make_pair("temp", slice.buffer);
  int64_t start = buffer.offset + slice.offset;
  return llvm::formatv("{0}{1}[{2}:{3}]", space, index, start,
                       start + slice.sizeBytes);
}

void printStep(const Plan &plan, const Step &step, raw_ostream &stream) {
  auto print = [&](const Slice &slice) { stream << formatSlice(plan, slice); };
  for (auto [target, commands] : llvm::enumerate(step.commands)) {
    if (plan.targetCount > 1)
      stream << "   target " << target << "\n";
    for (auto [position, command] : llvm::enumerate(commands)) {
      if (position > 0 && command.startsWave)
        stream << "    barrier\n";
      stream << (command.collective ? "    collective "
                 : step.isTransfer  ? "    transfer "
                 : command.isCopy() ? "    copy "
                                    : "    dispatch ");
      llvm::interleaveComma(command.getOperands(), stream, print);
      llvm::interleaveComma(command.writes, stream << " -> ", print);
      std::string place = describeLocation(command.location);
      stream << (place.empty() ? "" : "  # ") << place << "\n";
    }
  }
}

void printBlock(const Plan &plan, const BasicBlock &block,
                raw_ostream &stream) {
  for (PartitionId id = block.begin; id < block.end; ++id) {
    const Partition &partition = plan.partitions[id];
    stream << "  partition " << id << " on device " << partition.device
           << (partition.onTransferQueue ? ", transfer queue" : "")
           << formatList(", waits ", partition.waits)
           << formatList(", extra waits ", partition.extraWaits) << "\n";
    for (const Step &step : partition.steps)
      printStep(plan, step, stream);
  }
  if (block.successors.empty())
    return;
  stream << formatList("  go to ", block.successors);
  if (block.repeatCount > 0)
    stream << " for " << block.repeatCount << " iterations";
  if (block.tripCount)
    stream << " by " << block.tripCount;
  if (block.selector)
    stream << " by " << formatSlice(plan, *block.selector);
  stream << formatList(", waits ", block.selectorWaits) << "\n";
}

} // namespace

void printPlans(const Plans &plans, raw_ostream &stream) {
  for (const auto &[op, plan] : plans) {
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function)
      continue;
    stream << "function " << function.getName() << "\n";
    for (auto [device, arena] : llvm::enumerate(plan.arenas))
      if (plan.isLaidOut)
        stream << "  arena" << device << ": " << arena.sizeBytes << " bytes, "
               << arena.liveBytes << " live at once\n";
    for (auto [index, block] : llvm::enumerate(plan.blocks))
      printBlock(plan, block, stream << "block " << index << "\n");
    for (const Output &output : plan.outputs) {
      Slice whole{output.buffer, 0, plan.buffers[output.buffer].sizeBytes};
      stream << "  return " << formatSlice(plan, whole)
             << formatList(", waits ", output.waits) << "\n";
    }
  }
}

} // namespace weir::commands
