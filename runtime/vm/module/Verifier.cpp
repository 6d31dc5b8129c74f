#include "runtime/vm/module/Verifier.h"

#include "runtime/io/TensorType.h"
#include "runtime/schema/FileFormat.h"
#include "runtime/vm/module/Module.h"
#include "runtime/vm/module/Sizes.h"

#include <algorithm>
#include <array>

namespace weir::vm {
namespace {

using namespace schema;
using Indices = flatbuffers::Vector<uint32_t>;

template <typename... Parts>
Status invalid(const Parts &...parts) {
  return makeError(ErrorCode::Damaged, parts...);
}

Status checkIndex(std::string_view what, uint64_t index, uint64_t count) {
  if (index < count)
    return {};
  return invalid("found ", what, " ", index, ", expected one below ", count);
}

Status checkIndices(std::string_view what, const Indices &indices,
                    uint64_t count) {
  for (uint32_t index : indices)
    WEIR_TRY(checkIndex(what, index, count));
  return {};
}

Status checkCount(std::string_view what, uint64_t found, uint64_t expected) {
  if (found == expected)
    return {};
  return invalid("found ", found, " ", what, ", expected ", expected);
}

Status checkLimit(std::string_view what, uint64_t found, uint64_t limit) {
  if (found <= limit)
    return {};
  return invalid("found ", found, " ", what, ", expected at most ", limit);
}

Status checkExtent(uint64_t offset, uint64_t size, uint64_t available) {
  if (offset <= available && size <= available - offset)
    return {};
  return invalid("found ", size, " bytes at offset ", offset,
                 ", expected them to lie within ", available, " bytes");
}

/// FlatBuffers' own verifier aligns a list only as its 4-byte length needs.
template <typename T>
Status checkAligned(std::string_view what, const flatbuffers::Vector<T> *list) {
  if (!list || list->size() == 0 ||
      reinterpret_cast<uintptr_t>(list->Data()) % 8 == 0)
    return {};
  return invalid("found ", what, " at an odd place, expected 8-byte alignment");
}

Status checkType(const TensorType &type) {
  WEIR_TRY(checkAligned("a shape", type.shape()));
  WEIR_TRY(checkLimit("dimensions", type.shape()->size(), kMaxRank));
  WEIR_ASSIGN(uint64_t size, io::TensorType::from(type).sizeBytes());
  return checkLimit("bytes", size, kMaxBufferBytes);
}

Status checkDeviceList(const schema::Module &module, uint32_t index) {
  WEIR_TRY(checkIndex("device list", index, countOf(module.device_lists())));
  return checkCount("entries in a device list",
                    getDeviceList(module, index).size(), module.device_count());
}

Status checkSharding(const schema::Module &module, const TensorType &type,
                     const Sharding *sharding) {
  WEIR_TRY(checkCount("shardings", sharding != nullptr, module.is_sharded()));
  if (!sharding)
    return {};
  WEIR_TRY(checkAligned("tiles", sharding->tiles()));
  WEIR_TRY(checkDeviceList(module, sharding->tile_of()));
  return getSharding(module, *sharding).check(type.shape()->size());
}

/// Checks a collective's kind, groups and sizes. The target's verifier checks
/// where its ranges lie, and its combiner.
Status checkExchange(const schema::Module &module,
                     const Collective &collective) {
  using enum CollectiveKind;
  CollectiveKind kind = collective.kind();
  if (!module.is_sharded() || kind > MAX ||
      collective.reduction() > Reduction::MAX ||
      collective.element() > ElementType::MAX ||
      (kind <= ReduceScatter) == (collective.reduction() == Reduction::None))
    return invalid("found a collective of no known kind");
  WEIR_TRY(checkIndex("location", collective.location(),
                      module.locations()->size()));
  WEIR_TRY(checkDeviceList(module, collective.devices()));
  uint64_t count = module.device_count(), members = collective.group_size();
  std::vector<bool> isSeen(count);
  for (int16_t device : getDeviceList(module, collective.devices())) {
    if (kind == Permute && device == -1)
      continue;
    WEIR_TRY(checkIndex("device", device, count));
    if (kind != Permute && isSeen[device])
      return invalid("device ", device, " is in two groups");
    isSeen[device] = true;
  }
  uint64_t pieces = collective.pieces();
  if (pieces == 0 || pieces > members || count % members != 0 ||
      (kind == AllReduce ? collective.combines_all() && pieces != 1
                         : pieces != members))
    return invalid("found ", pieces, " pieces for groups of ", members);
  uint64_t from = collective.source()->size(),
           to = collective.destination()->size();
  if (kind == Permute)
    return checkCount("bytes of destination", to, from);
  uint64_t piece = kind == AllGather ? from : from / pieces;
  WEIR_TRY(checkCount("bytes of source", from,
                      kind == AllGather ? piece : piece * pieces));
  WEIR_TRY(checkCount("bytes of destination", to,
                      kind == ReduceScatter ? piece : piece * pieces));
  return checkCount("bytes of scratch", collective.scratch()->size(),
                    kind > ReduceScatter        ? 0
                    : collective.combines_all() ? piece * members
                    : kind == AllReduce         ? piece
                                                : piece + from);
}

Status inItem(const Status &status, std::string_view what, uint32_t index) {
  return status.withContext(concat(what, " ", index));
}

/// Calls `check(item, index)` on each item, and names the item that fails.
template <typename Items, typename Check>
Status checkEach(std::string_view what, const Items &items, Check check) {
  for (uint32_t index = 0; index < items.size(); ++index)
    if (Status status = check(*items.Get(index), index); !status.ok())
      return inItem(status, what, index);
  return {};
}

enum class Access : uint8_t { Absent, Read, Write };

/// A buffer that a range may name.
struct Memory {
  uint64_t sizeBytes = 0;
  uint32_t device = 0;
  Access access = Access::Absent;
};

/// Checks one target's view of the module.
class TargetVerifier {
public:
  TargetVerifier(const schema::Module &module, const Target &target,
                 uint64_t blobBytes)
      : module(module), target(target), blobBytes(blobBytes) {}

  Status check();

private:
  Status checkKernel(const Kernel &kernel) const;
  Status checkInitializer(const Initializer &initializer, uint32_t index);
  Status checkSource(const Source &source) const;
  Status checkSizeTable(uint64_t sizeBytes) const;
  Status checkFunction(const Function &function, const FunctionCode &code);
  Status checkPartition(const Partition &partition, const FunctionCode &code);
  Status checkTransfer(const Transfer &transfer, uint32_t device) const;
  Status checkCollective(const Collective &collective,
                         const FunctionCode &code) const;
  Status checkCommands(const CommandList &list, uint32_t device) const;
  Status checkCommand(const Command &command, uint32_t device) const;
  Status checkCopy(const Range &source, uint32_t from, const Range &destination,
                   uint32_t to) const;
  Status checkRange(const Range &range, uint32_t device, Access access) const;

  std::vector<Memory> &memoryIn(Space space) {
    return memory[static_cast<size_t>(space)];
  }

  const schema::Module &module;
  const Target &target;
  uint64_t blobBytes;
  /// The buffers by space and index, for the initializer or function being
  /// checked.
  std::array<std::vector<Memory>, static_cast<size_t>(Space::MAX) + 1> memory;
  /// While a partition is being checked, the inputs that it waits for.
  const Indices *awaitedInputs = nullptr;
};

Status TargetVerifier::check() {
  WEIR_TRY(
      checkExtent(target.image()->offset(), target.image()->size(), blobBytes)
          .withContext("image"));
  WEIR_TRY(checkEach("kernel", *target.kernels(), [&](auto &kernel, uint32_t) {
    return checkKernel(kernel);
  }));
  WEIR_TRY(checkCount("initializers", target.initializers()->size(),
                      module.globals()->size()));
  WEIR_TRY(checkCount("functions", target.functions()->size(),
                      module.functions()->size()));

  memoryIn(Space::Global).resize(module.globals()->size());
  WEIR_TRY(checkEach("initializer", *target.initializers(),
                     [&](auto &initializer, uint32_t index) {
                       return checkInitializer(initializer, index);
                     }));
  for (uint32_t index = 0; index < module.globals()->size(); ++index)
    if (module.globals()->Get(index)->is_temporary())
      memoryIn(Space::Global)[index].access = Access::Absent;
  return checkEach(
      "function", *module.functions(), [&](auto &function, uint32_t index) {
        return checkFunction(function, *target.functions()->Get(index));
      });
}

Status TargetVerifier::checkKernel(const Kernel &kernel) const {
  WEIR_TRY(checkCount("grid dimensions", kernel.grid()->size(), 3));
  uint64_t workgroups = 1;
  for (uint32_t extent : *kernel.grid()) {
    workgroups *= extent;
    WEIR_TRY(checkLimit("workgroups", workgroups, uint64_t{1} << 31));
  }
  WEIR_TRY(
      checkLimit("results", kernel.result_count(), kernel.binding_count()));
  if (const Work *work = kernel.work()) {
    WEIR_TRY(checkIndex("kind label", work->kind(), countOf(module.labels())));
    WEIR_TRY(
        checkCount("types", work->types()->size(), kernel.binding_count()));
    WEIR_TRY(
        checkIndices("type label", *work->types(), countOf(module.labels())));
  }
  return checkLimit("bytes of scratch", kernel.scratch_bytes(),
                    kMaxBufferBytes);
}

Status TargetVerifier::checkInitializer(const Initializer &initializer,
                                        uint32_t index) {
  uint32_t device = module.globals()->Get(index)->device();
  uint64_t size = initializer.size_bytes();
  WEIR_TRY(checkLimit("bytes", std::max(size, initializer.arena_bytes()),
                      kMaxBufferBytes));
  std::vector<Memory> &sources = memoryIn(Space::Input);
  sources.clear();
  for (const Source *source : *initializer.sources()) {
    WEIR_TRY(checkSource(*source));
    sources.push_back({sourceBytes(module, *source), device, Access::Write});
  }

  // Later globals are still absent, so initializers cannot form a cycle.
  Memory &global = memoryIn(Space::Global)[index];
  global = {size, device, Access::Write};
  bool holdsSizes = module.globals()->Get(index)->holds_sizes();
  if (holdsSizes)
    WEIR_TRY(checkSizeTable(size));
  if (hasCommands(initializer)) {
    memoryIn(Space::Arena)
        .assign(countNamedDevices(module),
                {initializer.arena_bytes(), device, Access::Write});
    WEIR_TRY(checkCommands(*initializer.commands(), device));
  } else if (!holdsSizes) {
    WEIR_TRY(checkCount("sources", sources.size(), 1));
    WEIR_TRY(checkCount("bytes in its source", sources[0].sizeBytes, size));
  }
  global.access = Access::Read;
  return {};
}

Status TargetVerifier::checkSizeTable(uint64_t sizeBytes) const {
  uint64_t count = sizeBytes / sizeof(int32_t);
  WEIR_TRY(checkLimit("slots for sizes", count, kMaxSizeSlots));
  bool isUsed = false;
  for (const Function *function : *module.functions())
    for (uint32_t i = 0; i < countOf(function->dimensions()); ++i) {
      WEIR_TRY(
          checkIndex("slot", function->dimensions()->Get(i)->slot(), count));
      isUsed = true;
    }
  return isUsed ? Status()
                : invalid("it holds sizes, but no function has a dimension");
}

Status TargetVerifier::checkSource(const Source &source) const {
  if (source.is_per_device() && (source.weight() >= 0 || !module.is_sharded()))
    return invalid("only a sharded module's constants may differ by device");
  if (source.weight() >= 0) {
    WEIR_TRY(checkIndex("weight", source.weight(), module.weights()->size()));
    return checkSharding(module,
                         *module.weights()->Get(source.weight())->type(),
                         source.sharding());
  }
  const Blob *constant = source.constant();
  if (!constant || source.sharding())
    return invalid("found an empty source, expected a weight or a constant");
  return checkExtent(constant->offset(), constant->size(), blobBytes);
}

Status TargetVerifier::checkFunction(const Function &function,
                                     const FunctionCode &code) {
  WEIR_TRY(checkAligned("arenas", code.arena_bytes()));
  WEIR_TRY(checkCount("arenas", code.arena_bytes()->size(),
                      countNamedDevices(module)));
  for (Space space : {Space::Arena, Space::Input, Space::Output})
    memoryIn(space).clear();
  for (uint32_t device = 0; device < countNamedDevices(module); ++device) {
    uint64_t size = code.arena_bytes()->Get(device);
    WEIR_TRY(checkLimit("bytes of arena", size, kMaxBufferBytes));
    memoryIn(Space::Arena).push_back({size, device, Access::Write});
  }
  for (const Input *input : *function.inputs())
    memoryIn(Space::Input)
        .push_back({sizeBytes(*input->type(), input->sharding()),
                    input->device(), Access::Read});
  for (const Output *output : *function.outputs()) {
    bool hasDonor = output->donor() >= 0;
    if (hasDonor)
      memoryIn(Space::Input)[output->donor()].access = Access::Write;
    memoryIn(Space::Output)
        .push_back({sizeBytes(*output->type(), output->sharding()),
                    output->device(),
                    hasDonor ? Access::Absent : Access::Write});
  }

  WEIR_TRY(checkEach("partition", *function.partitions(),
                     [&](auto &partition, uint32_t) {
                       return checkPartition(partition, code);
                     }));
  return checkEach("read", *function.reads(), [&](auto &read, uint32_t) {
    return checkRange(*read.range(), read.device(), Access::Read);
  });
}

Status TargetVerifier::checkPartition(const Partition &partition,
                                      const FunctionCode &code) {
  if (partition.queue() > Queue::MAX)
    return invalid("found queue ", static_cast<unsigned>(partition.queue()),
                   ", expected Compute or Transfer");
  awaitedInputs = partition.inputs();
  Status status = checkEach(
      "step", *partition.steps(), [&](const Step &step, uint32_t) -> Status {
        if (step.collective())
          return checkCollective(*step.collective(), code);
        if (step.transfer())
          return checkTransfer(*step.transfer(), partition.device());
        if (partition.queue() == Queue::Transfer)
          return invalid("found commands on the Transfer queue, expected only "
                         "transfers and collectives");
        WEIR_TRY(
            checkIndex("segment", step.segment(), code.segments()->size()));
        return checkCommands(*code.segments()->Get(step.segment()),
                             partition.device());
      });
  awaitedInputs = nullptr;
  return status;
}

Status TargetVerifier::checkTransfer(const Transfer &transfer,
                                     uint32_t device) const {
  if (device != transfer.from() && device != transfer.to())
    return invalid("found a transfer run by device ", device, ", expected ",
                   transfer.from(), " or ", transfer.to());
  WEIR_TRY(
      checkIndex("location", transfer.location(), module.locations()->size()));
  return checkCopy(*transfer.source(), transfer.from(), *transfer.destination(),
                   transfer.to());
}

Status TargetVerifier::checkCollective(const Collective &collective,
                                       const FunctionCode &code) const {
  WEIR_TRY(checkExchange(module, collective));
  WEIR_TRY(checkRange(*collective.source(), 0, Access::Read));
  WEIR_TRY(checkRange(*collective.destination(), 0, Access::Write));
  if (collective.reduction() == Reduction::None)
    return {};
  WEIR_TRY(checkRange(*collective.scratch(), 0, Access::Write));
  const Indices *combiners = code.combiners();
  WEIR_TRY(checkIndex("combiner", collective.combiner(), countOf(combiners)));
  uint32_t kernel = combiners->Get(collective.combiner());
  WEIR_TRY(checkIndex("kernel", kernel, target.kernels()->size()));
  const Range *table = collective.size_table();
  if (table)
    WEIR_TRY(checkRange(*table, 0, Access::Read));
  if (table && table->space() != Space::Global)
    return invalid("found a combiner's sizes outside the globals");
  return checkCount("bindings of a combiner",
                    target.kernels()->Get(kernel)->binding_count(),
                    (collective.combines_all() ? collective.group_size() : 2) +
                        (table ? 2 : 1));
}

Status TargetVerifier::checkCommands(const CommandList &list,
                                     uint32_t device) const {
  return checkEach("command", *list.commands(), [&](auto &command, uint32_t) {
    return checkCommand(command, device);
  });
}

Status TargetVerifier::checkCommand(const Command &command,
                                    uint32_t device) const {
  const auto *ranges = command.ranges();
  WEIR_TRY(checkAligned("ranges", ranges));
  uint32_t rangeCount = countOf(ranges);
  WEIR_TRY(checkIndex("command kind", static_cast<uint64_t>(command.kind()),
                      static_cast<uint64_t>(CommandKind::MAX) + 1));
  if (command.kind() == CommandKind::Barrier)
    return checkCount("ranges", rangeCount, 0);
  WEIR_TRY(
      checkIndex("location", command.location(), module.locations()->size()));
  if (command.scope() >= 0)
    WEIR_TRY(
        checkIndex("scope label", command.scope(), countOf(module.labels())));
  if (command.kind() == CommandKind::Copy) {
    WEIR_TRY(checkCount("ranges", rangeCount, 2));
    return checkCopy(*ranges->Get(0), device, *ranges->Get(1), device);
  }
  WEIR_TRY(checkIndex("kernel", command.kernel(), target.kernels()->size()));
  const Kernel &kernel = *target.kernels()->Get(command.kernel());
  WEIR_TRY(checkCount("ranges", rangeCount, kernel.binding_count()));
  for (uint32_t i = 0; i < rangeCount; ++i) {
    bool isResult = rangeCount - i <= kernel.result_count();
    WEIR_TRY(checkRange(*ranges->Get(i), device,
                        isResult ? Access::Write : Access::Read));
  }
  return {};
}

Status TargetVerifier::checkCopy(const Range &source, uint32_t from,
                                 const Range &destination, uint32_t to) const {
  WEIR_TRY(checkRange(source, from, Access::Read));
  WEIR_TRY(checkRange(destination, to, Access::Write));
  return checkCount("bytes of destination", destination.size(), source.size());
}

Status TargetVerifier::checkRange(const Range &range, uint32_t device,
                                  Access access) const {
  auto space = static_cast<size_t>(range.space());
  WEIR_TRY(checkIndex("space", space, memory.size()));
  std::string_view name = EnumNameSpace(range.space());
  WEIR_TRY(checkIndex(name, range.index(), memory[space].size()));
  const Memory &found = memory[space][range.index()];
  if (found.access < access)
    return invalid(name, " ", range.index(), " cannot be ",
                   access == Access::Write ? "written" : "used", " here");
  if (found.device != device)
    return invalid("found ", name, " ", range.index(), " on device ",
                   found.device, ", expected device ", device);
  if (range.space() == Space::Input && awaitedInputs &&
      std::find(awaitedInputs->begin(), awaitedInputs->end(), range.index()) ==
          awaitedInputs->end())
    return invalid("input ", range.index(), " is used, but not waited for");
  return checkExtent(range.offset(), range.size(), found.sizeBytes);
}

// What all targets share.

Status checkDonor(const Function &function, const Output &output,
                  std::vector<bool> &isDonated) {
  WEIR_TRY(checkIndex("donor", output.donor(), function.inputs()->size()));
  if (isDonated[output.donor()])
    return invalid("input ", output.donor(), " is donated twice");
  isDonated[output.donor()] = true;
  const Input &donor = *function.inputs()->Get(output.donor());
  if (donor.device() != output.device())
    return invalid("found its donor on device ", donor.device(),
                   ", expected device ", output.device());
  return checkCount("bytes in its donor",
                    sizeBytes(*donor.type(), donor.sharding()),
                    sizeBytes(*output.type(), output.sharding()));
}

Status checkBounds(int64_t min, int64_t max, int64_t lowest, int64_t highest) {
  if (lowest <= min && min <= max && max <= highest)
    return {};
  return invalid("found sizes ", min, "..", max, ", expected a range within ",
                 lowest, "..", highest);
}

Status checkExtents(const Function &function, const TensorType &type,
                    const Extents *extents) {
  for (uint32_t i = 0; i < countOf(extents); ++i) {
    const Extent &extent = *extents->Get(i);
    WEIR_TRY(checkIndex("axis", extent.axis(), type.shape()->size()));
    if (findExtent(extents, extent.axis()) != &extent)
      return invalid("axis ", extent.axis(), " has two extents");
    WEIR_TRY(checkIndex("size", extent.size(), countOf(function.sizes())));
    WEIR_TRY(checkBounds(extent.min(), extent.max(), 0,
                         type.shape()->Get(extent.axis())));
  }
  return {};
}

Status checkAxis(const Function &function, uint32_t input, uint32_t axis) {
  WEIR_TRY(checkIndex("input", input, function.inputs()->size()));
  return checkIndex("axis", axis,
                    function.inputs()->Get(input)->type()->shape()->size());
}

Status checkSize(const Function &function, uint32_t index) {
  const Size &size = *function.sizes()->Get(index);
  WEIR_TRY(checkIndex("op", static_cast<uint64_t>(size.op()),
                      static_cast<uint64_t>(SizeOp::MAX) + 1));
  if (size.op() == SizeOp::Constant)
    return {};
  if (size.op() == SizeOp::Axis)
    return checkAxis(function, size.a(), size.b());
  return checkIndex("operand", std::max(size.a(), size.b()), index);
}

Status checkDimension(const Function &function, uint32_t index) {
  const Dimension &dimension = *function.dimensions()->Get(index);
  WEIR_TRY(checkIndex("size", dimension.size(), countOf(function.sizes())));
  WEIR_TRY(checkAxis(function, dimension.input(), dimension.axis()));
  WEIR_TRY(checkBounds(dimension.min(), dimension.max(), 0, INT32_MAX));
  WEIR_TRY(checkAligned("choices", dimension.choices()));
  for (uint32_t i = 0; i < countOf(dimension.choices()); ++i) {
    int64_t choice = dimension.choices()->Get(i);
    WEIR_TRY(checkBounds(choice, choice, dimension.min(), dimension.max()));
  }
  bool isTaken = false;
  for (uint32_t i = 0; i < index; ++i)
    isTaken |= function.dimensions()->Get(i)->slot() == dimension.slot();
  return isTaken ? invalid("slot ", dimension.slot(), " is taken") : Status();
}

Status checkSizes(const Function &function) {
  WEIR_TRY(checkAligned("sizes", function.sizes()));
  uint32_t sizeCount = countOf(function.sizes());
  for (uint32_t i = 0; i < sizeCount; ++i)
    WEIR_TRY(inItem(checkSize(function, i), "size", i));
  uint32_t count = countOf(function.dimensions());
  WEIR_TRY(checkLimit("named dimensions", count, kMaxSizeSlots));
  for (uint32_t i = 0; i < count; ++i)
    WEIR_TRY(inItem(checkDimension(function, i), "dimension", i));
  for (uint32_t i = 0; i < countOf(function.constraints()); ++i) {
    const Constraint &constraint = *function.constraints()->Get(i);
    Status status = checkIndex("size", constraint.size(), sizeCount);
    if (status.ok())
      status = checkIndices("dimension", *constraint.dimensions(), count);
    WEIR_TRY(inItem(status, "constraint", i));
  }
  return checkIndex("costliest dimension", function.costliest_dimension(),
                    std::max(count, 1U));
}

Status checkSignature(const schema::Module &module, const Function &function) {
  auto checkPort = [&](auto &port, uint32_t) -> Status {
    WEIR_TRY(checkIndex("device", port.device(), countNamedDevices(module)));
    WEIR_TRY(checkType(*port.type()));
    WEIR_TRY(checkExtents(function, *port.type(), port.extents()));
    return checkSharding(module, *port.type(), port.sharding());
  };
  WEIR_TRY(checkEach("input", *function.inputs(), checkPort));
  std::vector<bool> isDonated(function.inputs()->size());
  return checkEach("output", *function.outputs(),
                   [&](const Output &output, uint32_t index) -> Status {
                     WEIR_TRY(checkPort(output, index));
                     if (output.donor() >= 0)
                       WEIR_TRY(checkDonor(function, output, isDonated));
                     return checkIndices("partition", *output.waits(),
                                         function.partitions()->size());
                   });
}

Status checkSchedule(const Function &function, uint32_t deviceCount) {
  auto checkStep = [&](const Step &step, uint32_t) {
    int32_t size = findLiveBytes(step);
    return size < 0 ? Status()
                    : checkIndex("size", size, countOf(function.sizes()));
  };
  uint32_t count = function.partitions()->size();
  WEIR_TRY(checkEach(
      "partition", *function.partitions(),
      [&](const Partition &partition, uint32_t) -> Status {
        WEIR_TRY(checkIndex("device", partition.device(), deviceCount));
        WEIR_TRY(checkIndices("partition", *partition.waits(), count));
        WEIR_TRY(checkIndices("partition", *partition.extra_waits(), count));
        WEIR_TRY(checkEach("step", *partition.steps(), checkStep));
        return checkIndices("input", *partition.inputs(),
                            function.inputs()->size());
      }));
  return checkEach(
      "read", *function.reads(), [&](const Read &read, uint32_t) -> Status {
        uint64_t size = read.range()->size();
        if (size != 1 && size != 4)
          return invalid("found ", size, " bytes, expected 1 or 4");
        return checkIndices("partition", *read.waits(), count);
      });
}

Status checkInstruction(const Function &function, const Instruction &current) {
  auto checkRegister = [&] {
    return checkIndex("register", current.a(), function.register_count());
  };
  switch (current.opcode()) {
  case Opcode::Return:
    return {};
  case Opcode::Submit:
    return checkIndex("partition", current.a(), function.partitions()->size());
  case Opcode::Read:
    WEIR_TRY(checkRegister());
    return checkIndex("read", current.b(), function.reads()->size());
  case Opcode::SetSize:
    WEIR_TRY(checkIndex("size", current.b(), countOf(function.sizes())));
    [[fallthrough]];
  case Opcode::Set:
  case Opcode::Add:
    return checkRegister();
  case Opcode::JumpIfEqual:
    WEIR_TRY(checkRegister());
    [[fallthrough]];
  case Opcode::Jump:
    return checkIndex("jump target", current.b(), function.code()->size());
  }
  return checkIndex("opcode", static_cast<uint64_t>(current.opcode()),
                    static_cast<uint64_t>(Opcode::MAX) + 1);
}

Status checkCode(const Function &function) {
  WEIR_TRY(
      checkLimit("registers", function.register_count(), kMaxRegisterCount));
  const auto &code = *function.code();
  WEIR_TRY(checkAligned("bytecode", &code));
  WEIR_TRY(checkEach("instruction", code, [&](auto &current, uint32_t) {
    return checkInstruction(function, current);
  }));
  if (code.size() > 0) {
    Opcode last = code.Get(code.size() - 1)->opcode();
    if (last == Opcode::Return || last == Opcode::Jump)
      return {};
  }
  return invalid("the code runs past its end");
}

} // namespace

Status verify(const schema::Module &module, uint64_t blobBytes) {
  uint32_t deviceCount = module.device_count();
  WEIR_TRY(checkLimit("devices", deviceCount, schema::kMaxDeviceCount));
  if (deviceCount == 0 || module.targets()->size() == 0)
    return invalid("found ", deviceCount, " devices and ",
                   module.targets()->size(),
                   " targets, expected at least one of each");
  WEIR_TRY(checkEach("weight", *module.weights(), [](auto &weight, uint32_t i) {
    if (weight.wide())
      WEIR_TRY(checkType(*weight.wide()->type()));
    if (weight.scales() >= 0)
      WEIR_TRY(checkIndex("earlier weight", weight.scales(), i));
    return checkType(*weight.type());
  }));
  WEIR_TRY(checkEach("global", *module.globals(), [&](auto &global, uint32_t) {
    if (global.holds_sizes() && global.is_temporary())
      return invalid("a global that holds sizes cannot be temporary");
    return checkIndex("device", global.device(), countNamedDevices(module));
  }));
  WEIR_TRY(checkEach("function", *module.functions(),
                     [&](const Function &function, uint32_t) -> Status {
                       WEIR_TRY(checkSignature(module, function));
                       WEIR_TRY(checkSizes(function));
                       WEIR_TRY(
                           checkSchedule(function, countNamedDevices(module)));
                       return checkCode(function);
                     }));
  return checkEach("target", *module.targets(), [&](auto &target, uint32_t) {
    return TargetVerifier(module, target, blobBytes).check();
  });
}

} // namespace weir::vm
