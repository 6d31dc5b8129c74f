#include "runtime/hal/Device.h"

#include "runtime/hal/StridedCopy.h"

#include <algorithm>
#include <chrono>

namespace weir::hal {
namespace {

/// The size of the pieces in which bytes pass through host memory.
constexpr uint64_t kStagingBytes = uint64_t{4} << 20U;
constexpr uint64_t kMaxWorkgroups = uint64_t{1} << 31U;

Status checkBounds(const Buffer &buffer, uint64_t offset, uint64_t size) {
  if (offset <= buffer.sizeBytes() && size <= buffer.sizeBytes() - offset)
    return {};
  return makeError(ErrorCode::InvalidArgument, size, " bytes at offset ",
                   offset, " do not fit in a buffer of ", buffer.sizeBytes(),
                   " bytes");
}

bool overlap(uint64_t offset, uint64_t otherOffset, uint64_t size) {
  return std::max(offset, otherOffset) - std::min(offset, otherOffset) < size;
}

Status checkGrid(const Kernel &kernel) {
  uint64_t count = 1;
  for (uint32_t extent : kernel.grid)
    count = std::min(count * extent, kMaxWorkgroups + 1);
  if (count <= kMaxWorkgroups)
    return {};
  return makeError(ErrorCode::InvalidArgument, "kernel '", kernel.name,
                   "' has ", kernel.grid[0], "x", kernel.grid[1], "x",
                   kernel.grid[2], " workgroups, expected at most ",
                   kMaxWorkgroups);
}

Status checkRangeCount(const Command &command, size_t expected) {
  if (command.ranges.size() == expected)
    return {};
  return makeError(ErrorCode::InvalidArgument, "found ", command.ranges.size(),
                   " ranges, expected ", expected);
}

Status checkCommand(Device &device, const Command &command,
                    std::span<const Kernel> kernels) {
  for (const Range &range : command.ranges)
    if (range.size > UINT64_MAX - range.offset)
      return makeError(ErrorCode::InvalidArgument, range.size,
                       " bytes at offset ", range.offset, " fit no buffer");
  if (command.kind == Command::Kind::Barrier)
    return checkRangeCount(command, 0);
  if (command.kind == Command::Kind::Guard) {
    if (!device.hasGuards())
      return makeError(ErrorCode::Unsupported, "the device has no guards");
    WEIR_TRY(checkRangeCount(command, 1));
    if (command.ranges[0].size == 1)
      return {};
    return makeError(ErrorCode::InvalidArgument, "a guard has ",
                     command.ranges[0].size, " bytes, expected 1");
  }
  if (command.kind == Command::Kind::Copy) {
    WEIR_TRY(checkRangeCount(command, 2));
    if (command.strided)
      return command.strided->check(command.ranges[0], command.ranges[1]);
    return checkCopy(command.ranges[0], command.ranges[1]);
  }
  if (command.kernel >= kernels.size())
    return makeError(ErrorCode::InvalidArgument, "found kernel ",
                     command.kernel, ", expected one below ", kernels.size());
  return checkRangeCount(command, kernels[command.kernel].bindingCount);
}

/// For each slot in use, the range from zero to the last byte that is touched.
std::vector<Range> findExtents(std::span<const Command> commands) {
  std::vector<Range> extents;
  for (const Command &command : commands) {
    for (const Range &range : command.ranges) {
      auto extent =
          std::ranges::lower_bound(extents, range.slot, {}, &Range::slot);
      if (extent == extents.end() || extent->slot != range.slot)
        extent = extents.insert(extent, {range.slot});
      extent->size = std::max(extent->size, range.offset + range.size);
    }
  }
  return extents;
}

} // namespace

int64_t nowNs() {
  auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::nanoseconds(now).count();
}

Buffer::~Buffer() {
  if (isCounted)
    owner->currentBytes -= capacity;
}

Status Buffer::upload(uint64_t offset, std::span<const std::byte> source) {
  WEIR_TRY(checkBounds(*this, offset, source.size()));
  return source.empty() ? Status() : write(offset, source);
}

Status Buffer::download(uint64_t offset,
                        std::span<std::byte> destination) const {
  WEIR_TRY(checkBounds(*this, offset, destination.size()));
  return destination.empty() ? Status() : read(offset, destination);
}

Status Buffer::discard() {
  if (!device().info().stressSeed)
    return {};
  std::vector<std::byte> poison(std::min(size, kStagingBytes), kPoison);
  for (uint64_t done = 0; done < size; done += poison.size())
    WEIR_TRY(
        write(done, {poison.data(), std::min(poison.size(), size - done)}));
  return {};
}

Status Buffer::reuse(uint64_t sizeBytes) {
  assert(sizeBytes <= capacity && "a buffer cannot grow");
  size = sizeBytes;
  return discard();
}

Status transfer(const Buffer &source, uint64_t sourceOffset,
                Buffer &destination, uint64_t destinationOffset,
                uint64_t sizeBytes) {
  WEIR_TRY(checkBounds(source, sourceOffset, sizeBytes));
  WEIR_TRY(checkBounds(destination, destinationOffset, sizeBytes));
  if (&source == &destination)
    WEIR_TRY(checkCopy({0, sourceOffset, sizeBytes},
                       {0, destinationOffset, sizeBytes}));

  if (std::optional<Status> sent = source.sendTo(sourceOffset, destination,
                                                 destinationOffset, sizeBytes))
    return *sent;

  // The source's device does the work where it can: it is the one that has
  // just made the data, while the destination may be busy with other work.
  if (std::byte *to = destination.hostAddress())
    return source.download(sourceOffset, {to + destinationOffset, sizeBytes});
  if (const std::byte *from = source.hostAddress())
    return destination.upload(destinationOffset,
                              {from + sourceOffset, sizeBytes});

  std::vector<std::byte> staging(std::min(sizeBytes, kStagingBytes));
  for (uint64_t done = 0; done < sizeBytes; done += staging.size()) {
    std::span piece(staging.data(), std::min(staging.size(), sizeBytes - done));
    WEIR_TRY(source.download(sourceOffset + done, piece));
    WEIR_TRY(destination.upload(destinationOffset + done, piece));
  }
  return {};
}

Status checkBound(const Bindings &bindings, const Range &range) {
  if (range.slot >= bindings.size() || !bindings[range.slot])
    return makeError(ErrorCode::InvalidArgument, "no buffer is bound to slot ",
                     range.slot);
  Status status = checkBounds(*bindings[range.slot], range.offset, range.size);
  return status.ok() ? status : status.withContext(concat("slot ", range.slot));
}

Status checkCopy(const Range &from, const Range &to) {
  if (from.size != to.size)
    return makeError(ErrorCode::InvalidArgument, "a copy has a source of ",
                     from.size, " bytes and a destination of ", to.size);
  if (from.slot == to.slot && overlap(from.offset, to.offset, from.size))
    return makeError(ErrorCode::InvalidArgument,
                     "a copy's source and destination overlap");
  return {};
}

Status CommandBuffer::check(const Bindings &bindings) const {
  for (const Range &extent : extents) {
    WEIR_TRY(checkBound(bindings, extent));
    const Device &holder = bindings[extent.slot]->device();
    if (&holder != &device() && !(readsPeers && device().canRead(holder)))
      return makeError(ErrorCode::InvalidArgument, "commands for device '",
                       device().info().name, "' have in slot ", extent.slot,
                       " a buffer of another device, '", holder.info().name,
                       "'; it must be transferred first");
  }
  return {};
}

MemoryUse Device::memoryUse() const {
  return {currentBytes, peakBytes, allocationCount};
}

Result<Ref<Buffer>> Device::allocate(uint64_t sizeBytes) {
  if (sizeBytes > description.maxBufferBytes)
    return makeError(ErrorCode::OutOfMemory, "device '", description.name,
                     "' cannot allocate ", sizeBytes,
                     " bytes: its limit for one buffer is ",
                     description.maxBufferBytes);
  uint64_t used = currentBytes;
  do {
    if (sizeBytes > description.memoryLimitBytes - used)
      return makeError(ErrorCode::OutOfMemory, "device '", description.name,
                       "' cannot allocate ", sizeBytes, " bytes: ", used,
                       " are in use, and its limit is ",
                       description.memoryLimitBytes);
  } while (!currentBytes.compare_exchange_weak(used, used + sizeBytes));

  Result<Ref<Buffer>> buffer = [&]() -> Result<Ref<Buffer>> {
    try {
      return makeBuffer(sizeBytes);
    } catch (...) {
      return currentException();
    }
  }();
  if (!buffer.ok()) {
    currentBytes -= sizeBytes;
    return buffer;
  }
  (*buffer)->owner = shared_from_this();
  (*buffer)->isCounted = true;
  ++allocationCount;
  uint64_t peak = peakBytes;
  while (peak < used + sizeBytes &&
         !peakBytes.compare_exchange_weak(peak, used + sizeBytes)) {
  }
  WEIR_TRY((*buffer)->discard());
  return buffer;
}

Result<Ref<Buffer>> Device::allocateStaging(uint64_t sizeBytes) {
  WEIR_ASSIGN(Ref<Buffer> buffer, makeStagingBuffer(sizeBytes));
  buffer->owner = shared_from_this();
  return buffer;
}

Result<Ref<Buffer>> Device::makeStagingBuffer(uint64_t) {
  return makeError(ErrorCode::Unsupported, "device '", description.name,
                   "' has no staging memory");
}

Ref<Buffer> Device::borrow(std::span<const std::byte> bytes,
                           Ref<const void> lender) {
  return adopt(makeBorrowedBuffer(bytes), std::move(lender));
}

Ref<Buffer> Device::adopt(Ref<Buffer> buffer, Ref<const void> lender) {
  if (buffer) {
    buffer->owner = shared_from_this();
    buffer->lender = std::move(lender);
  }
  return buffer;
}

Result<Ref<const Executable>>
Device::load(std::span<const std::byte> image,
             std::span<const std::string> requirements,
             std::vector<Kernel> kernels) {
  for (const Kernel &kernel : kernels)
    WEIR_TRY(checkGrid(kernel));
  WEIR_ASSIGN(Ref<Executable> executable,
              makeExecutable(image, requirements, kernels));
  executable->owner = shared_from_this();
  executable->table = std::move(kernels);
  return executable;
}

Result<Ref<const CommandBuffer>>
Device::record(Ref<const Executable> executable,
               std::span<const Command> commands) {
  if (executable && &executable->device() != this)
    return makeError(ErrorCode::InvalidArgument, "commands for device '",
                     description.name, "' use another device's executable");
  auto kernels = executable ? executable->kernels() : std::span<const Kernel>();
  for (size_t i = 0; i < commands.size(); ++i)
    if (Status status = checkCommand(*this, commands[i], kernels); !status.ok())
      return status.withContext(concat("command ", i));

  WEIR_ASSIGN(Ref<CommandBuffer> recorded,
              makeCommandBuffer(executable.get(), commands));
  recorded->owner = shared_from_this();
  recorded->executable = std::move(executable);
  recorded->extents = findExtents(commands);
  recorded->readsPeers = std::ranges::any_of(commands, &Command::readsPeers);
  return recorded;
}

} // namespace weir::hal
