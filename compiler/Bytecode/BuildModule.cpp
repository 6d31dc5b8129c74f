//===- BuildModule.cpp - Fills the schema from plans and kernels ----------===//

#include "compiler/Bytecode/Module.h"
#include "compiler/Bytecode/Sizes.h"
#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Codegen/CodegenOps.h"
#include "compiler/Dialects/Codegen/Library.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "compiler/Dialects/Stablehlo/StablehloOps.h"
#include "compiler/Dialects/Weir/Counts.h"
#include "compiler/Dialects/Weir/Devices.h"
#include "compiler/Dialects/Weir/Locations.h"
#include "compiler/Dialects/Weir/Quantization.h"
#include "compiler/Dialects/Weir/Signature.h"

namespace weir::bytecode {
namespace {

using commands::Plan;
using commands::Space;
using schema::Opcode;

template <typename T>
T &append(std::vector<std::unique_ptr<T>> &tables) {
  return *tables.emplace_back(std::make_unique<T>());
}

template <typename T>
std::unique_ptr<T> box(T value) {
  return std::make_unique<T>(std::move(value));
}

/// The index of `text` in `table`, where it is added if it is new.
uint32_t intern(StringRef text, llvm::StringMap<uint32_t> &indices,
                std::vector<std::string> &table) {
  auto [entry, isNew] = indices.try_emplace(text, table.size());
  if (isNew)
    table.push_back(text.str());
  return entry->second;
}

/// The type that callers see, given the attributes of an argument, a result or
/// a weight.
std::unique_ptr<schema::TensorTypeT> getType(const io::TensorType &seen) {
  auto type = std::make_unique<schema::TensorTypeT>();
  type->element = seen.element;
  type->shape = seen.shape;
  return type;
}

std::unique_ptr<schema::TensorTypeT> getType(Value value,
                                             DictionaryAttr attributes) {
  Type declared = value.getType();
  for (StringRef name : {spmd::kWholeTypeAttr, kTypeAttr})
    if (auto found = attributes.getAs<TypeAttr>(name))
      declared = found.getValue();
  return getType(getRuntimeType(cast<RankedTensorType>(declared)));
}

schema::Range getRange(const Plan &plan, const commands::Slice &slice) {
  const commands::Buffer &buffer = plan.buffers[slice.buffer];
  return schema::Range(static_cast<schema::Space>(buffer.space),
                       buffer.space == Space::Arena ? buffer.device
                                                    : buffer.index,
                       buffer.offset + slice.offset, slice.sizeBytes);
}

std::vector<uint32_t> getTouchedInputs(const Plan &plan,
                                       const commands::Partition &partition) {
  std::set<uint32_t> inputs;
  forEachCommand(partition, [&](const commands::Command &command) {
    for (const commands::Slice &slice : command.getSlices())
      if (plan.buffers[slice.buffer].space == Space::Input)
        inputs.insert(plan.buffers[slice.buffer].index);
  });
  return {inputs.begin(), inputs.end()};
}

/// The `live_bytes` of a transfer or a collective.
int32_t addLiveBytes(Operation *op, SizeWriter &sizes) {
  Attribute count = op->getAttr(kLiveCountAttr);
  int64_t elementBytes = getElementBytes(elementTypeOf(op->getResult(0)));
  return count ? static_cast<int32_t>(sizes.add(Size(count) * elementBytes))
               : -1;
}

/// The VM's code for a plan's blocks, and the scalars that the code reads.
void addCode(const Plan &plan, SizeWriter &sizes, schema::FunctionT &function) {
  // Until all code has been emitted, a jump's `b` is the index of a block.
  auto emit = [&](Opcode opcode, uint32_t a, uint32_t b = 0, int64_t n = 0) {
    function.code.emplace_back(opcode, a, b, n);
  };
  std::vector<uint32_t> blockStarts = {0};
  // The register that counts a varying loop down, by the loop's first block.
  DenseMap<unsigned, uint32_t> countdowns;
  for (const commands::BasicBlock &block : plan.blocks) {
    for (commands::PartitionId id = block.begin; id < block.end; ++id)
      emit(Opcode::Submit, id);
    ArrayRef<unsigned> successors = block.successors;
    uint32_t freeRegister = function.register_count;
    bool countsUp =
        block.repeatCount > 0 && !countdowns.contains(successors[1]);
    function.register_count += block.selector || block.tripCount || countsUp;
    if (block.selector) {
      emit(Opcode::Read, freeRegister, function.reads.size());
      schema::ReadT &read = append(function.reads);
      read.device = plan.buffers[block.selector->buffer].device;
      read.range = box(getRange(plan, *block.selector));
      read.waits = ArrayRef(block.selectorWaits).vec();
      read.is_per_device = block.diverges;
      for (int64_t value = 0; unsigned successor : successors.drop_back())
        emit(Opcode::JumpIfEqual, freeRegister, successor, value++);
    } else if (block.tripCount) {
      countdowns[successors[1]] = freeRegister;
      emit(Opcode::SetSize, freeRegister, sizes.add(Size(block.tripCount)),
           plan.blocks[successors[0] - 1].repeatCount);
      emit(Opcode::JumpIfEqual, freeRegister, successors[0]);
    } else if (countsUp) {
      emit(Opcode::Add, freeRegister, 0, 1);
      emit(Opcode::JumpIfEqual, freeRegister, successors[0], block.repeatCount);
    } else if (block.repeatCount > 0) {
      emit(Opcode::Add, countdowns[successors[1]], 0, -1);
      emit(Opcode::JumpIfEqual, countdowns[successors[1]], successors[0]);
    }
    if (successors.empty())
      emit(Opcode::Return, 0);
    else if (successors.back() != blockStarts.size())
      emit(Opcode::Jump, 0, successors.back());
    blockStarts.push_back(function.code.size());
    // A loop's exit resets its counter, for an outer loop to enter it again.
    if (countsUp)
      emit(Opcode::Set, freeRegister);
  }
  for (schema::Instruction &jump : function.code)
    if (jump.opcode() == Opcode::Jump || jump.opcode() == Opcode::JumpIfEqual)
      jump = {jump.opcode(), jump.a(), blockStarts[jump.b()], jump.value()};
}

class ModuleBuilder {
public:
  ModuleBuilder(ArrayRef<codegen::Target> targets, const commands::Plans &plans,
                Module &module)
      : targets(targets), plans(plans), metadata(module.metadata),
        blobs(module.blobs) {}

  void build() {
    ModuleOp program = *targets.front().program;
    metadata.is_sharded = spmd::getMeshSize(program) > 1;
    metadata.device_count =
        spmd::getMeshSize(program) *
        program->getAttrOfType<IntegerAttr>(kDeviceCountAttr).getInt();
    for (auto global : program.getOps<fusion::GlobalOp>()) {
      schema::GlobalT &added = append(metadata.globals);
      added.device = getDevice(global);
      added.is_temporary = global->hasAttr(kTemporaryAttr);
      added.holds_sizes = isSizeTable(global.getValue());
    }
    for (const codegen::Target &target : targets)
      addTarget(target);
    for (auto function : program.getOps<func::FuncOp>())
      addFunction(function, plans.find(function)->second);
  }

private:
  uint32_t getLocationIndex(Location location) {
    return intern(describeLocation(location), locationIndices,
                  metadata.locations);
  }

  uint32_t getLabelIndex(StringRef label) {
    return intern(label, labelIndices, metadata.labels);
  }

  uint32_t getListIndex(ArrayRef<int64_t> list) {
    auto [entry, isNew] =
        listIndices.try_emplace(list, metadata.device_lists.size());
    if (isNew)
      append(metadata.device_lists).entries.assign(list.begin(), list.end());
    return entry->second;
  }

  /// Null unless the module is sharded. The parts of a complex number, which
  /// `type` does not count as a dimension, always stay together.
  std::unique_ptr<schema::ShardingT>
  getSharding(DictionaryAttr attributes, const schema::TensorTypeT &type) {
    auto tiling = attributes.getAs<spmd::TilingAttr>(spmd::kTilingAttr);
    if (!tiling)
      return nullptr;
    auto sharding = std::make_unique<schema::ShardingT>();
    sharding->tiles = tiling.getTiles().take_front(type.shape.size()).vec();
    sharding->tile_of = getListIndex(tiling.getTileOf());
    return sharding;
  }

  int32_t getPartIndex(const Quantization &whole, const io::WantedWeight &part,
                       int32_t scales) {
    auto [entry, isNew] =
        weightIndices.try_emplace(part.key, metadata.weights.size());
    if (isNew) {
      schema::WeightT &added = append(metadata.weights);
      added.key = part.key;
      added.type = getType(part.type);
      added.wide = std::make_unique<schema::WeightT>();
      added.wide->key = whole.key;
      added.wide->type = getType(getRuntimeType(whole.type));
      added.axis = whole.format.axis;
      added.bits = whole.format.bits;
      added.scales = scales;
    }
    return entry->second;
  }

  int32_t getWeightIndex(WeightOp weight) {
    if (std::optional<Quantization> whole = Quantization::of(weight)) {
      int32_t scales = getPartIndex(*whole, whole->getScales(), -1);
      return elementTypeOf(weight).isFloat()
                 ? scales
                 : getPartIndex(*whole, whole->getWords(), scales);
    }
    auto [entry, isNew] =
        weightIndices.try_emplace(weight.getKey(), metadata.weights.size());
    if (isNew) {
      schema::WeightT &added = append(metadata.weights);
      added.key = weight.getKey();
      added.type = getType(weight, weight->getAttrDictionary());
    }
    return entry->second;
  }

  schema::WorkT getWork(fusion::DispatchOp dispatch) {
    schema::WorkT work;
    work.kind = getLabelIndex(stringifyKind(codegen::getShownKind(dispatch)));
    for (TypeRange types :
         {TypeRange(dispatch.getInputs()), TypeRange(dispatch.getResults())})
      for (Type type : types)
        work.types.push_back(
            getLabelIndex(getRuntimeType(cast<RankedTensorType>(type)).str()));
    if (int64_t bytes = codegen::getWorkspaceBytes(dispatch))
      work.types.push_back(getLabelIndex(
          getRuntimeType(
              RankedTensorType::get(bytes, Builder(dispatch).getI8Type()))
              .str()));
    Cost cost = getCost(dispatch);
    work.operations = std::min(cost.operations, 0x1p63);
    work.bytes = cost.memoryBytes;
    return work;
  }

  void addCommands(const Plan &plan, const commands::CommandList &commands,
                   const codegen::Target &target, schema::CommandListT &list) {
    for (const commands::Command &command : commands) {
      uint32_t location = getLocationIndex(command.location);
      if (command.startsWave && !list.commands.empty()) {
        schema::CommandT &barrier = append(list.commands);
        barrier.kind = schema::CommandKind::Barrier;
        barrier.location = location;
      }
      schema::CommandT &added = append(list.commands);
      added.location = location;
      if (command.isCopy()) {
        added.kind = schema::CommandKind::Copy;
      } else {
        added.kernel = target.kernelOf.at(command.dispatch);
        if (std::string scope = describeScope(command.location); !scope.empty())
          added.scope = getLabelIndex(scope);
        auto &kernels = metadata.targets[&target - targets.data()]->kernels;
        if (auto &work = kernels[added.kernel]->work; !work)
          work = box(getWork(command.dispatch));
      }
      for (const commands::Slice &slice : llvm::concat<const commands::Slice>(
               command.getOperands(), command.writes))
        added.ranges.push_back(getRange(plan, slice));
    }
  }

  // What each target adds.

  void addTarget(const codegen::Target &target) {
    schema::TargetT &added = append(metadata.targets);
    added.name = target.machine.getTargetName();
    added.requirements = target.requirements;
    added.image = box(blobs.add(target.image));
    for (const codegen::Kernel &kernel : target.kernels) {
      schema::KernelT &entry = append(added.kernels);
      entry.name = kernel.name;
      entry.grid.assign(kernel.grid.begin(), kernel.grid.end());
      entry.scratch_bytes = kernel.scratchBytes;
      entry.workgroup_size = kernel.workgroupSize;
    }
    for (auto [dispatch, index] : target.kernelOf) {
      schema::KernelT &entry = *added.kernels[index];
      entry.result_count = dispatch->getNumResults() +
                           (codegen::getWorkspaceBytes(dispatch) > 0);
      entry.binding_count = dispatch->getNumOperands() + entry.result_count;
    }
    ModuleOp program = *target.program;
    for (auto global : program.getOps<fusion::GlobalOp>())
      addInitializer(global, target, added);
  }

  void addInitializer(fusion::GlobalOp global, const codegen::Target &target,
                      schema::TargetT &owner) {
    schema::InitializerT &added = append(owner.initializers);
    added.size_bytes = fusion::getSizeBytes(global.getValue().getType());
    for (Operation *op : commands::getSources(global)) {
      schema::SourceT &source = append(added.sources);
      if (auto weight = dyn_cast<WeightOp>(op)) {
        source.weight = getWeightIndex(weight);
        source.sharding = getSharding(op->getAttrDictionary(),
                                      *metadata.weights[source.weight]->type);
      } else if (auto scalars = dyn_cast<spmd::PerDeviceOp>(op)) {
        source.constant = box(blobs.add(scalars.getValues()));
        source.is_per_device = true;
      } else {
        source.constant =
            box(blobs.add(cast<stablehlo::ConstantOp>(op).getValue()));
      }
    }
    if (!plans.contains(global))
      return;
    const Plan &plan = plans.find(global)->second;
    added.arena_bytes = plan.arenas[getDevice(global)].sizeBytes;
    added.commands = std::make_unique<schema::CommandListT>();
    addCommands(plan, plan.partitions[0].steps[0].commands[0], target,
                *added.commands);
  }

  // Functions.

  void addFunction(func::FuncOp function, const Plan &plan) {
    schema::FunctionT &added = append(metadata.functions);
    added.name = function.getName();
    SizeWriter sizes(function, added);
    addSignature(function, plan, sizes, added);
    for (auto &target : metadata.targets) {
      schema::FunctionCodeT &code = append(target->functions);
      for (const commands::Arena &arena : plan.arenas)
        code.arena_bytes.push_back(arena.sizeBytes);
    }
    for (const commands::Partition &partition : plan.partitions)
      addPartition(plan, partition, sizes, append(added.partitions));
    addCode(plan, sizes, added);
  }

  void addSignature(func::FuncOp function, const Plan &plan, SizeWriter &sizes,
                    schema::FunctionT &added) {
    auto describe = [&](auto &entry, Value value, DictionaryAttr attributes) {
      if (auto name = attributes.getAs<StringAttr>(kNameAttr))
        entry.name = name.str();
      if (auto state = attributes.getAs<StringAttr>(kStateAttr))
        entry.state = state.str();
      entry.type = getType(value, attributes);
      entry.sharding = getSharding(attributes, *entry.type);
      entry.extents = sizes.describePort(attributes);
    };
    for (auto [index, argument] : llvm::enumerate(function.getArguments())) {
      describe(append(added.inputs), argument, function.getArgAttrDict(index));
      added.inputs.back()->device = getDevice(argument);
    }
    for (auto [index, value, planned] :
         llvm::enumerate(function.front().back().getOperands(), plan.outputs)) {
      const commands::Buffer &buffer = plan.buffers[planned.buffer];
      schema::OutputT &output = append(added.outputs);
      describe(output, value, function.getResultAttrDict(index));
      output.device = buffer.device;
      if (buffer.space == Space::Input)
        output.donor = static_cast<int32_t>(buffer.index);
      output.waits = ArrayRef(planned.waits).vec();
    }
  }

  void addPartition(const Plan &plan, const commands::Partition &partition,
                    SizeWriter &sizes, schema::PartitionT &added) {
    added.device = partition.device;
    if (partition.onTransferQueue)
      added.queue = schema::Queue::Transfer;
    added.waits = ArrayRef(partition.waits).vec();
    added.extra_waits = ArrayRef(partition.extraWaits).vec();
    added.inputs = getTouchedInputs(plan, partition);
    for (const commands::Step &step : partition.steps) {
      schema::StepT &entry = append(added.steps);
      if (step.isCollective()) {
        entry.collective = box(getCollective(plan, step));
        entry.collective->live_bytes =
            addLiveBytes(step.commands[0][0].collective, sizes);
        continue;
      }
      if (step.isTransfer) {
        entry.transfer = box(getTransfer(plan, step.commands[0][0]));
        entry.transfer->live_bytes =
            addLiveBytes(step.commands[0][0].transfer, sizes);
        continue;
      }
      for (auto [commands, target, owner] :
           llvm::zip_equal(step.commands, targets, metadata.targets)) {
        auto &segments = owner->functions.back()->segments;
        entry.segment = segments.size();
        addCommands(plan, commands, target, append(segments));
      }
    }
  }

  schema::CollectiveT getCollective(const Plan &plan,
                                    const commands::Step &step) {
    const commands::Command &command = step.commands[0][0];
    auto op = cast<spmd::CollectiveOp>(command.collective);
    schema::CollectiveT collective;
    collective.kind = static_cast<schema::CollectiveKind>(op.getKind());
    collective.reduction = static_cast<schema::Reduction>(op.getReduction());
    collective.element = getRuntimeType(op.getType()).element;
    collective.source = box(getRange(plan, command.reads[0]));
    collective.destination = box(getRange(plan, command.writes[0]));
    collective.scratch = box(
        command.dispatch ? getRange(plan, command.writes[1]) : schema::Range());
    collective.devices = getListIndex(op.getDevices());
    collective.group_size = op.getGroupSize();
    collective.pieces = op.getPieces();
    collective.combines_all = spmd::combinesAll(op);
    collective.location = getLocationIndex(command.location);
    collective.reason = op.getReason();
    if (!command.dispatch)
      return collective;
    if (op->hasAttr(kLiveCountAttr))
      collective.size_table = box(getRange(plan, command.reads[1]));
    for (auto [commands, target, owner] :
         llvm::zip_equal(step.commands, targets, metadata.targets)) {
      std::vector<uint32_t> &combiners = owner->functions.back()->combiners;
      collective.combiner = combiners.size();
      combiners.push_back(target.kernelOf.at(commands[0].dispatch));
      if (auto &work = owner->kernels[combiners.back()]->work; !work)
        work = box(getWork(commands[0].dispatch));
    }
    return collective;
  }

  schema::TransferT getTransfer(const Plan &plan,
                                const commands::Command &copy) {
    schema::TransferT transfer;
    transfer.from = plan.buffers[copy.reads[0].buffer].device;
    transfer.to = plan.buffers[copy.writes[0].buffer].device;
    transfer.source = box(getRange(plan, copy.reads[0]));
    transfer.destination = box(getRange(plan, copy.writes[0]));
    transfer.location = getLocationIndex(copy.location);
    return transfer;
  }

  ArrayRef<codegen::Target> targets;
  const commands::Plans &plans;
  schema::ModuleT &metadata;
  Blobs &blobs;
  llvm::StringMap<uint32_t> locationIndices, labelIndices;
  llvm::StringMap<int32_t> weightIndices;
  /// The keys point into attributes.
  DenseMap<ArrayRef<int64_t>, uint32_t> listIndices;
};

} // namespace

void buildModule(ArrayRef<codegen::Target> targets,
                 const commands::Plans &plans, Module &module) {
  ModuleBuilder(targets, plans, module).build();
}

} // namespace weir::bytecode
