#include "runtime/vm/Instance.h"

#include "runtime/vm/Globals.h"
#include "runtime/vm/Scheduler.h"

namespace weir::vm {
namespace {

Status checkFit(const DeviceSet &devices, uint32_t device,
                std::string_view work, uint64_t bytes) {
  uint64_t limit = devices[device].device->info().memoryLimitBytes;
  if (bytes <= limit)
    return {};
  return makeError(ErrorCode::OutOfMemory, work, " needs ", bytes, " bytes on ",
                   devices.describe(device), ", which is limited to ", limit,
                   "; compile with --split, or shard it, to spread the model "
                   "over more devices, or raise the limit");
}

/// The module's weights, in its order. Those that are not needed are left
/// empty. Where the files lack a quantized one, its place has the wide weight.
Result<std::vector<io::HostTensor>>
findWeights(const Module &module, std::span<const io::Checkpoint> checkpoints,
            const std::vector<bool> &isNeeded) {
  const auto &declared = *module.metadata().weights();
  std::vector<io::WantedWeight> wanted;
  for (uint32_t i = 0; i < declared.size(); ++i)
    if (const schema::Weight *weight = declared[i]; isNeeded[i]) {
      bool isStored = !weight->wide();
      for (const io::Checkpoint &checkpoint : checkpoints)
        isStored |= checkpoint.contains(weight->key()->string_view());
      weight = isStored ? weight : weight->wide();
      wanted.push_back(
          {weight->key()->str(), io::TensorType::from(*weight->type())});
    }
  WEIR_ASSIGN(auto found, io::findWeights(checkpoints, wanted));
  std::vector<io::HostTensor> weights(declared.size());
  for (uint32_t i = 0, next = 0; i < declared.size(); ++i)
    if (isNeeded[i])
      weights[i] = std::move(found[next++]);
  return weights;
}

/// Gives the values of the function's sizes.
Result<std::vector<int64_t>> checkInputs(const Program &program,
                                         std::span<Tensor *const> inputs) {
  if (inputs.size() != program.inputs.size())
    return makeError(ErrorCode::InvalidArgument, "found ", inputs.size(),
                     " inputs, expected ", program.inputs.size(), " for '",
                     program.function->name()->string_view(), "'");
  bool isPlain = !program.hasSizes;
  for (size_t i = 0; isPlain && i < inputs.size(); ++i)
    isPlain = inputs[i] && inputs[i]->type() == *program.inputs[i].type;
  if (isPlain)
    return std::vector<int64_t>();
  std::vector<const io::TensorType *> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    types[i] = inputs[i] ? &inputs[i]->type() : nullptr;
  return evaluateSizes(*program.function, types);
}

BufferPool::VaryingInput describeVarying(const Program::Port &port,
                                         size_t count) {
  uint64_t axes = 0;
  for (const schema::Extent *extent : *port.extents)
    axes |= uint64_t{1} << extent->axis();
  return {port.sharding ? port.sharding->tileType(*port.type) : *port.type,
          axes, port.sizeBytes, count};
}

} // namespace

Result<Ref<Instance>>
Instance::create(Ref<const Module> module, Ref<const DeviceSet> devices,
                 std::span<const io::Checkpoint> checkpoints) {
  auto instance = std::make_shared<Instance>();
  instance->loadedModule = std::move(module);
  instance->deviceSet = std::move(devices);
  WEIR_TRY(hal::failTogether(instance->devices().communicator(),
                             [&] { return instance->load(checkpoints); }));
  // Calls keep the instance alive, but not its claim on the devices' memory.
  return Ref<Instance>(instance.get(), [instance](Instance *) mutable {
    instance->movePlans.clear();
    std::exchange(instance, nullptr)->reservations.clear();
  });
}

Instance::~Instance() {
  globals.clear();
  globalsFreed.timeline->signal(globalsFreed.value);
}

Status Instance::load(std::span<const io::Checkpoint> checkpoints) {
  const Ref<hal::Communicator> &communicator = devices().communicator();
  if (communicator)
    WEIR_TRY(checkSameModule(*communicator, module()));
  WEIR_TRY(devices().checkCount(module()));
  WEIR_TRY(loadKernels());
  WEIR_TRY(checkCallsFit());
  WEIR_TRY(loadGlobals(checkpoints));
  WEIR_TRY(preparePrograms());
  // A barrier, so that the instance is created in all processes or in none.
  return communicator ? communicator->allGather("").status() : Status();
}

Status Instance::loadKernels() {
  for (uint32_t i = 0; i < module().metadata().device_count(); ++i) {
    Result<Kernels> loaded = Kernels::load(module(), *devices()[i].device);
    WEIR_TRY(loaded.status().withContext(devices().describe(i)));
    kernels.push_back(*std::move(loaded));
  }
  return {};
}

Status Instance::checkCallsFit() const {
  const auto &functions = *module().metadata().functions();
  for (uint32_t index = 0; index < functions.size(); ++index) {
    std::string work = concat("'", functions[index]->name()->c_str(), "'");
    for (const schema::Target *each : *module().metadata().targets()) {
      std::vector<uint64_t> peaks = module().peakBytes(index, each);
      for (uint32_t device = 0; device < peaks.size(); ++device)
        if (each == &target(device))
          WEIR_TRY(
              blameDimension(*functions[index],
                             checkFit(devices(), device, work, peaks[device])));
    }
  }
  return {};
}

Status Instance::loadGlobals(std::span<const io::Checkpoint> checkpoints) {
  std::vector<GlobalLoader> loaders;
  std::vector<bool> isNeeded(module().metadata().weights()->size(),
                             !devices().communicator());
  for (uint32_t device = 0; device < kernels.size(); ++device) {
    WEIR_ASSIGN(GlobalLoader loader,
                GlobalLoader::create(module(), kernels[device], device));
    loaders.push_back(std::move(loader));
    WEIR_TRY(checkFit(devices(), device, "repacking the weights at load",
                      loaders.back().peakBytes()));
    WEIR_TRY(devices()[device]
                 .pool->checkCouldFit(loaders.back().peakBytes())
                 .withContext("loading the weights"));
    if (!devices()[device].device->isRemote())
      loaders.back().markWeights(isNeeded);
  }
  WEIR_ASSIGN(auto weights, findWeights(module(), checkpoints, isNeeded));
  size_t count = module().metadata().globals()->size();
  globals.resize(count * countReplicas(module().metadata()));
  size_t stride = module().metadata().is_sharded() ? count : 0;
  for (uint32_t device = 0; device < kernels.size(); ++device)
    WEIR_TRY(loaders[device]
                 .run(weights, devices(),
                      std::span(globals).subspan(device * stride, count))
                 .withContext("loading the weights"));
  for (uint32_t device = 0; device < kernels.size(); ++device)
    reservations.emplace_back(devices()[device].pool,
                              loaders[device].finalBytes(), globalsFreed);
  return {};
}

Status Instance::preparePrograms() {
  // Each call in flight has a set of buffers, and the caller holds one more.
  size_t sets = devices().scheduler().maxFrameCount() + 1;
  Cliques cliques(devices());
  const auto &functions = *module().metadata().functions();
  for (uint32_t i = 0; i < functions.size(); ++i) {
    auto made = Program::create(module(), i, kernels, cliques, globals);
    WEIR_TRY(blameDimension(*functions[i], made.status()));
    Program &program = *made;
    std::vector<std::vector<BufferPool::Request>> requests(kernels.size());
    for (const Program::Allocation &allocation : program.allocations)
      requests[allocation.device].push_back(allocation.request);
    for (const Program::Port &port : program.inputs)
      for (uint32_t replica = 0; replica < program.replicaCount; ++replica) {
        requests[port.device + replica].push_back(port.request());
        if (port.extents)
          reservations[port.device + replica].addInput(
              describeVarying(port, sets));
      }
    for (uint32_t device = 0; device < kernels.size(); ++device)
      reservations[device].addFunction(requests[device], sets);
    programs.push_back(std::move(program));
  }
  return {};
}

bool MovePlan::suits(const Tensor &tensor) const {
  if (!tensor.hasSharding(sharding.get()) || tensor.type().shape != shape)
    return false;
  for (size_t i = 0; i < devices.size(); ++i)
    if (devices[i].lock().get() != tensor.shards[i].device)
      return false;
  return true;
}

Result<Ref<const MovePlan>> MovePlan::create(const DeviceSet &devices,
                                             const Tensor &tensor,
                                             const Program &program,
                                             const Program::Port &port) {
  auto plan = std::make_shared<MovePlan>();
  plan->shape = tensor.type().shape;
  plan->sharding = tensor.tiles;
  // The buffers keep their devices alive, even if another thread donates them.
  hal::Bindings buffers(tensor.shards.size());
  std::vector<hal::Device *> sources(buffers.size()),
      own(program.arenas.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    WEIR_ASSIGN(buffers[i], tensor.getBuffer(i));
    sources[i] = &buffers[i]->device();
    plan->devices.push_back(sources[i]->weak_from_this());
  }
  for (size_t i = 0; i < own.size(); ++i)
    own[i] = devices[i].device.get();
  auto whole = collectives::Sharding::whole(port.type->shape.size());
  const collectives::Sharding &from = tensor.tiles ? *tensor.tiles : whole;
  WEIR_ASSIGN(plan->reshard,
              collectives::Reshard::plan(tensor.type(), from, sources,
                                         port.sharding ? *port.sharding : whole,
                                         port.device, own,
                                         /*isReplayed=*/!port.extents));
  hal::TimePoint reached{std::make_shared<hal::Timeline>(), 0};
  for (auto &[device, sizeBytes] : plan->reshard.scratch) {
    // The plans for all sizes ask for the same buffers, which so stay pooled.
    if (port.extents)
      sizeBytes = sizeBytes <= port.sizeBytes
                      ? port.sizeBytes
                      : *from.tileType(*port.type).sizeBytes() +
                            collectives::Reshard::kAlignment * own.size();
    BufferPool::Request request = port.request();
    request.sizeBytes = sizeBytes;
    plan->reservations.emplace_back(devices[device].pool, 0, reached)
        .addFunction({&request, 1}, devices.scheduler().maxFrameCount());
  }
  return plan;
}

Result<Ref<const MovePlan>> Instance::getMovePlan(const Program &program,
                                                  uint32_t input,
                                                  const Tensor &tensor) {
  constexpr size_t kKeptCount = 4;
  movePlans.resize(programs.size());
  movePlans[program.index].resize(kKeptCount * program.inputs.size());
  // The plans that last moved this input, latest first, and then nulls.
  Ref<const MovePlan> *plans = &movePlans[program.index][kKeptCount * input];
  size_t found = 0;
  while (found + 1 < kKeptCount && plans[found] && !plans[found]->suits(tensor))
    ++found;
  for (; found > 0; --found)
    plans[found].swap(plans[found - 1]);
  if (!plans[0] || !plans[0]->suits(tensor)) {
    auto plan =
        MovePlan::create(devices(), tensor, program, program.inputs[input]);
    if (!plan.ok())
      return plan.status().withContext(describeInput(*program.function, input));
    plans[0] = *plan;
  }
  return plans[0];
}

Result<std::vector<std::unique_ptr<Tensor>>>
Instance::call(uint32_t function, std::span<Tensor *const> inputs,
               Ref<Trace> trace) {
  const Program &program = programs[function];
  const Ref<hal::Communicator> &communicator = devices().communicator();
  std::vector<std::unique_ptr<Tensor>> outputs;
  WEIR_TRY(hal::failTogether(communicator, [&]() -> Status {
    WEIR_ASSIGN(std::vector<int64_t> sizes, checkInputs(program, inputs));
    if (communicator) {
      WEIR_TRY(communicator->status());
      checkSameCall(communicator, module(), function, sizes);
    }
    auto started = devices().scheduler().start(*this, program, inputs, sizes,
                                               std::move(trace));
    if (!started.ok())
      return blameDimension(*program.function, started.status());
    outputs = *std::move(started);
    return {};
  }));
  return outputs;
}

} // namespace weir::vm
