#include "hal_drivers/vulkan/VulkanDriver.h"

#include "hal_drivers/vulkan/Gates.h"
#include "hal_drivers/vulkan/Requirements.h"
#include "hal_drivers/vulkan/Staging.h"
#include "hal_drivers/vulkan/Variants.h"
#include "runtime/hal/Requirements.h"
#include "runtime/hal/StridedCopy.h"

#include <algorithm>
#include <cstring>

namespace weir::hal::vulkan {
namespace {

constexpr std::array<std::string_view, 4> kOptionKeys = {
    "cache", "discrete", "max_buffer", "variants"};

/// What a device shares with the things that it makes.
struct DeviceState {
  DeviceState(Ref<Context> opened, MemoryKind kind)
      : context(std::move(opened)), heap(*context, kind),
        stagedTables(*context, MemoryKind::Upload),
        stagingBuffers(*context, MemoryKind::Coherent), staging(*context),
        runStream(*context, context->computeQueue()) {}

  Ref<Context> context;
  Heap heap, stagedTables, stagingBuffers;
  Staging staging;
  std::unique_ptr<Pipelines> pipelines;
  /// Held during a `CommandBuffer::run`, which uses `runStream`.
  std::mutex runMutex;
  Stream runStream;
};

class VulkanBuffer final : public Buffer {
public:
  VulkanBuffer(Allocation memory, uint64_t sizeBytes, Staging &staging)
      : Buffer(sizeBytes, memory.hostAddress()), memory(std::move(memory)),
        staging(staging) {}

  static const Allocation &memoryOf(const Buffer &buffer) {
    return static_cast<const VulkanBuffer &>(buffer).memory;
  }

private:
  Status write(uint64_t offset, std::span<const std::byte> source) override {
    if (!hostAddress())
      return staging.upload(memory, offset, source);
    std::memcpy(hostAddress() + offset, source.data(), source.size());
    return {};
  }
  Status read(uint64_t offset,
              std::span<std::byte> destination) const override {
    if (!hostAddress())
      return staging.download(memory, offset, destination);
    std::memcpy(destination.data(), hostAddress() + offset, destination.size());
    return {};
  }

  Allocation memory;
  Staging &staging;
};

struct VulkanExecutable final : Executable {
  std::vector<Pipeline> pipelines;
};

class VulkanCommandBuffer final : public CommandBuffer {
public:
  explicit VulkanCommandBuffer(DeviceState &state) : state(state) {}

  Status record(const VulkanExecutable *kernels,
                std::span<const Command> commands);
  /// Adds a run to a stream whose queue is of the kernels' family.
  Status start(Stream &stream, const Bindings &bindings) const;
  Status run(const Bindings &bindings,
             std::vector<Timing> *timings) const override;
  /// Any submission takes tens of microseconds, and may wait behind a transfer.
  bool isTiny() const override { return false; }

private:
  /// An address in the buffer of a slot or, without a slot, a number.
  struct Entry {
    std::optional<uint32_t> slot;
    uint64_t offset;
  };

  Result<Launch> planStridedCopy(const Command &command);
  Result<Launch> planLaunch(const VulkanExecutable *kernels,
                            const Command &command);
  void addGuardEntries(std::span<const Command> commands);
  Result<Recording> makeRecording(bool isTimed) const;
  std::vector<uint64_t> fillTable(const Bindings &bindings) const;

  DeviceState &state;
  std::vector<Launch> launches;
  std::vector<Entry> entries;
  /// For the compute queue.
  mutable std::optional<Recording> plain;
  /// For a second queue, whose runs need a table of their own. Made on first
  /// use, by the one thread that gives that queue work.
  mutable std::optional<Recording> beside;
  /// Made on first use, under the run mutex.
  mutable std::optional<Recording> timed;
};

Result<Launch> VulkanCommandBuffer::planStridedCopy(const Command &command) {
  const StridedCopy &copy = *command.strided;
  uint64_t units = copy.sizeBytes() / copy.unitBytes();
  if (units > UINT32_MAX - Pipelines::kStridedUnitsPerWorkgroup)
    return makeError(ErrorCode::Unsupported, "a strided copy of ", units,
                     " pieces is too large for Vulkan");
  size_t firstEntry = entries.size();
  std::vector<StridedCopy::Axis> axes = copy.getUnitAxes();
  entries.push_back({command.ranges[0].slot, copy.from});
  entries.push_back({command.ranges[1].slot, copy.to});
  auto addNumber = [&](uint64_t number) {
    entries.push_back({std::nullopt, number});
  };
  addNumber(units);
  addNumber(axes.size());
  for (auto [count, from, to] : axes) {
    addNumber(count);
    addNumber(from);
    addNumber(to);
  }
  uint32_t count = (units - 1) / Pipelines::kStridedUnitsPerWorkgroup + 1;
  WEIR_ASSIGN(const Pipeline *kernel, state.pipelines->stridedCopyKernel());
  return Launch{kernel, {count, 1, 1}, firstEntry};
}

Result<Launch> VulkanCommandBuffer::planLaunch(const VulkanExecutable *kernels,
                                               const Command &command) {
  if (command.kind == Command::Kind::Guard) {
    WEIR_ASSIGN(const Pipeline *guard, state.pipelines->guardKernel());
    return Launch{.pipeline = guard, .grid = {1, 1, 1}, .isGuard = true};
  }
  if (command.kind == Command::Kind::Copy && command.strided)
    return planStridedCopy(command);
  size_t firstEntry = entries.size();
  for (const Range &range : command.ranges)
    entries.push_back({range.slot, range.offset});
  if (command.kind == Command::Kind::Dispatch)
    return Launch{&kernels->pipelines[command.kernel],
                  kernels->pipelines[command.kernel].grid, firstEntry};

  const Range &to = command.ranges[1];
  entries.push_back({std::nullopt, to.size});
  uint64_t span = to.offset % Pipelines::kCopyAlignment + to.size;
  uint32_t count =
      to.size == 0 ? 0 : (span - 1) / Pipelines::kCopyBytesPerWorkgroup + 1;
  WEIR_ASSIGN(const Pipeline *copy, state.pipelines->copyKernel());
  return Launch{copy, {count, 1, 1}, firstEntry};
}

Status VulkanCommandBuffer::record(const VulkanExecutable *kernels,
                                   std::span<const Command> commands) {
  bool followsBarrier = false;
  for (uint32_t i = 0; i < commands.size(); ++i) {
    if (commands[i].kind == Command::Kind::Barrier) {
      followsBarrier = true;
      continue;
    }
    WEIR_ASSIGN(Launch launch, planLaunch(kernels, commands[i]));
    if (std::ranges::min(launch.grid) == 0)
      continue;
    launch.command = i;
    launch.followsBarrier =
        std::exchange(followsBarrier, false) || launch.isGuard;
    launches.push_back(launch);
  }
  if (launches.empty())
    return {};
  addGuardEntries(commands);
  WEIR_ASSIGN(plain, makeRecording(/*isTimed=*/false));
  return {};
}

/// Appends the table of `Guard.comp` for each guard.
void VulkanCommandBuffer::addGuardEntries(std::span<const Command> commands) {
  std::optional<size_t> countEntry;
  for (Launch &launch : launches) {
    if (launch.isGuard) {
      const Range &byte = commands[launch.command].ranges[0];
      launch.firstEntry = entries.size();
      entries.push_back({byte.slot, byte.offset});
      countEntry = entries.size();
      entries.push_back({std::nullopt, 0});
    } else if (countEntry) {
      launch.firstGridEntry = entries.size();
      for (const Box &box : cutIntoBoxes(state.context->physical, launch)) {
        auto [x, y, z] = box.size;
        entries.push_back({std::nullopt, x | uint64_t{y} << 32U});
        entries.push_back({std::nullopt, z});
        ++entries[*countEntry].offset;
      }
    }
  }
}

Result<Recording> VulkanCommandBuffer::makeRecording(bool isTimed) const {
  WEIR_ASSIGN(BindingTable table,
              BindingTable::create(*state.context, state.heap,
                                   state.stagedTables, entries.size()));
  return Recording::create(*state.context, state.pipelines->layout(),
                           std::move(table), launches, isTimed);
}

std::vector<uint64_t>
VulkanCommandBuffer::fillTable(const Bindings &bindings) const {
  std::vector<uint64_t> table;
  table.reserve(entries.size());
  for (auto [slot, offset] : entries)
    table.push_back(
        slot ? VulkanBuffer::memoryOf(*bindings[*slot]).deviceAddress() + offset
             : offset);
  return table;
}

Status VulkanCommandBuffer::start(Stream &stream,
                                  const Bindings &bindings) const {
  if (launches.empty())
    return {};
  std::optional<Recording> &recording =
      &stream.queue == &state.context->computeQueue() ? plain : beside;
  if (!recording) {
    WEIR_ASSIGN(recording, makeRecording(/*isTimed=*/false));
  }
  stream.start(*recording, fillTable(bindings));
  return {};
}

Status VulkanCommandBuffer::run(const Bindings &bindings,
                                std::vector<Timing> *timings) const {
  if (launches.empty())
    return {};
  std::scoped_lock lock(state.runMutex);
  if (timings && !timed) {
    WEIR_ASSIGN(timed, makeRecording(/*isTimed=*/true));
  }
  int64_t beginNs = nowNs();
  state.runStream.start(timings ? *timed : *plain, fillTable(bindings));
  WEIR_ASSIGN(Ref<const Fence> fence, state.runStream.submit());
  WEIR_TRY(fence->wait());
  return timings ? timed->readTimings(launches, beginNs, nowNs(), *timings)
                 : Status();
}

/// A stream, in the HAL's terms.
class VulkanQueue final : public NativeQueue {
public:
  VulkanQueue(const Device &device, Context &context, DeviceQueue &queue)
      : device(device), stream(context, queue),
        gates(std::make_shared<Gates>(context.shared_from_this())) {}

  /// Lets all work end, whoever still holds a gate.
  void openGates() { gates->openAll(); }

  bool canAwait(const Fence &fence) const override {
    return stream.canAwait(fence);
  }
  bool canCopy(const Buffer &source, const Buffer &destination) override {
    return &source.device() == &device && &destination.device() == &device;
  }
  bool canDispatch() const override {
    return stream.queue.family == stream.context.computeQueue().family;
  }
  bool hasGates() const override { return true; }

  Status await(const Fence &fence) override { return stream.await(fence); }
  Result<std::unique_ptr<Gate>> addGate() override {
    WEIR_ASSIGN(Gates::Closed closed, gates->close());
    stream.await(closed.semaphore, closed.value);
    return std::move(closed.gate);
  }
  Status start(const CommandBuffer &commands,
               const Bindings &bindings) override {
    return static_cast<const VulkanCommandBuffer &>(commands).start(stream,
                                                                    bindings);
  }
  Status copy(const Buffer &source, uint64_t sourceOffset, Buffer &destination,
              uint64_t destinationOffset, uint64_t sizeBytes) override {
    stream.copy(VulkanBuffer::memoryOf(source), sourceOffset,
                VulkanBuffer::memoryOf(destination), destinationOffset,
                sizeBytes);
    return {};
  }
  Result<Ref<const Fence>> makeFence() override { return stream.submit(); }

private:
  const Device &device;
  Stream stream;
  Ref<Gates> gates;
};

class VulkanDevice final : public Device {
public:
  VulkanDevice(DeviceInfo info, std::unique_ptr<DeviceState> opened)
      : Device(std::move(info)), state(std::move(opened)),
        compute(*this, *state->context, state->context->computeQueue()),
        transfer(*this, *state->context, state->context->transferQueue()) {}
  ~VulkanDevice() override {
    compute.openGates();
    transfer.openGates();
    state->context->drain();
  }

  bool hasGuards() override { return true; }
  NativeQueue *nativeQueue(QueueKind kind) override {
    return kind == QueueKind::Compute ? &compute : &transfer;
  }

private:
  Result<Ref<Buffer>> makeBufferIn(Heap &heap, uint64_t sizeBytes) {
    Result<Allocation> memory = heap.allocate(sizeBytes);
    if (!memory.ok())
      return memory.status().withContext(concat("device '", info().name, "'"));
    return std::make_shared<VulkanBuffer>(*std::move(memory), sizeBytes,
                                          state->staging);
  }

  Result<Ref<Buffer>> makeBuffer(uint64_t sizeBytes) override {
    return makeBufferIn(state->heap, sizeBytes);
  }

  Result<Ref<Buffer>> makeStagingBuffer(uint64_t sizeBytes) override {
    if (uint64_t limit = findMaxBufferBytes(state->context->physical);
        sizeBytes > limit)
      return makeError(ErrorCode::OutOfMemory, "device '", info().name,
                       "' cannot stage ", sizeBytes,
                       " bytes: its limit for one buffer is ", limit);
    return makeBufferIn(state->stagingBuffers, sizeBytes);
  }

  Result<Ref<Executable>>
  makeExecutable(std::span<const std::byte> image,
                 std::span<const std::string> requirements,
                 std::span<const Kernel> kernels) override {
    if (std::string unmet = listUnmet(requirements, info().capabilities);
        !unmet.empty())
      return makeError(ErrorCode::Unsupported, "the module needs what '",
                       info().model, "' lacks: ", unmet);
    WEIR_ASSIGN(auto shaders, chooseShaders(info(), image, kernels));
    auto executable = std::make_shared<VulkanExecutable>();
    WEIR_ASSIGN(executable->pipelines,
                state->pipelines->load(shaders, kernels));
    return executable;
  }

  Result<Ref<CommandBuffer>>
  makeCommandBuffer(const Executable *executable,
                    std::span<const Command> commands) override {
    auto recorded = std::make_shared<VulkanCommandBuffer>(*state);
    WEIR_TRY(recorded->record(static_cast<const VulkanExecutable *>(executable),
                              commands));
    return recorded;
  }

  std::unique_ptr<DeviceState> state;
  VulkanQueue compute, transfer;
};

Result<uint32_t> countDevices() {
  WEIR_ASSIGN(auto devices, physicalDevices());
  return devices.size();
}

GpuKind getGpuKind(uint32_t ordinal) {
  VkPhysicalDeviceType type =
      (*physicalDevices())[ordinal].properties.deviceType;
  if (type == VK_PHYSICAL_DEVICE_TYPE_CPU)
    return GpuKind::Software;
  return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? GpuKind::Discrete
                                                      : GpuKind::Integrated;
}

Result<Ref<Device>> open(uint32_t ordinal, DeviceInfo info,
                         std::span<const DeviceOption> options) {
  WEIR_ASSIGN(auto devices, physicalDevices());
  return openDevice(devices[ordinal], std::move(info), options);
}

} // namespace

Result<Ref<Device>> openDevice(const PhysicalDevice &physical, DeviceInfo info,
                               std::span<const DeviceOption> options) {
  uint64_t isForcedDiscrete = 0;
  std::string_view cacheFolder, variants = "auto";
  for (const DeviceOption &option : options) {
    if (option.key == "cache") {
      cacheFolder = option.value;
    } else if (option.key == "variants") {
      variants = option.value;
    } else if (option.key == "max_buffer") {
      WEIR_ASSIGN(info.maxBufferBytes, option.asInteger(1U << 20U, UINT64_MAX));
    } else {
      WEIR_ASSIGN(isForcedDiscrete, option.asInteger(0, 1));
    }
  }
  WEIR_ASSIGN(auto classes, listClasses(physical, variants));
  WEIR_ASSIGN(Ref<Context> opened, Context::open(physical));

  bool isUnified =
      !isForcedDiscrete && findMemoryType(physical, MemoryKind::Unified) &&
      physical.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  MemoryKind kind = isUnified ? MemoryKind::Unified : MemoryKind::Local;
  auto state = std::make_unique<DeviceState>(std::move(opened), kind);
  Context &context = *state->context;
  WEIR_ASSIGN(state->pipelines, Pipelines::create(context, cacheFolder));

  // Vulkan promises that there is local memory.
  const VkMemoryType &type =
      physical.memory.memoryTypes[*findMemoryType(physical, kind)];
  info.memoryLimitBytes = std::min<uint64_t>(
      info.memoryLimitBytes, physical.memory.memoryHeaps[type.heapIndex].size);
  info.maxBufferBytes =
      std::min(info.maxBufferBytes, findMaxBufferBytes(physical));
  info.model = physical.properties.deviceName;
  info.capabilities = capabilitiesOf(physical);
  std::ranges::move(classes, std::back_inserter(info.capabilities));
  return std::make_shared<VulkanDevice>(std::move(info), std::move(state));
}

Driver driver() {
  return {"vulkan", kOptionKeys, countDevices, open, getGpuKind};
}

} // namespace weir::hal::vulkan
