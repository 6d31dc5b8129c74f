//===- Device.h - Devices, and what they make -----------------------------===//
// Public methods validate their arguments. Drivers implement the private
// virtual ones, and trust what they are given. Nothing here orders work: a
// method returns when it is done, and `Queue` decides when to call it.

#pragma once

#include "runtime/base/Status.h"

#include <array>
#include <atomic>
#include <cstddef>
#include <span>
#include <vector>

namespace weir::hal {

class CliqueMaker;
class Device;
class Interop;
class NativeQueue;
struct StridedCopy;

/// A device's two queues, as in `Module.fbs`. They run side by side.
enum class QueueKind : uint8_t { Compute, Transfer };

/// A buffer, an executable or a command buffer. A resource keeps its device
/// alive.
class Resource {
public:
  Resource(const Resource &) = delete;
  Resource &operator=(const Resource &) = delete;
  virtual ~Resource() = default;

  Device &device() const { return *owner; }

protected:
  Resource() = default;
  /// Set by `Device`, once the driver has returned the resource.
  Ref<Device> owner;
  friend class Device;
};

/// Memory of one device, aligned to 64 bytes unless it is borrowed.
/// Threading: any thread may call any method. Uses of the same bytes must be
/// ordered by the caller, with timelines, unless all of them only read. No
/// method waits for work that is queued or running on the device.
class Buffer : public Resource {
public:
  ~Buffer() override;

  uint64_t sizeBytes() const { return size; }
  /// The size that the buffer was allocated with, which counts against the
  /// limit.
  uint64_t capacityBytes() const { return capacity; }
  /// Where the host can use the bytes coherently, or null if it cannot.
  std::byte *hostAddress() const { return address; }

  /// `upload` and `download` copy from and to the host. A range outside the
  /// buffer is an error.
  Status upload(uint64_t offset, std::span<const std::byte> source);
  Status download(uint64_t offset, std::span<std::byte> destination) const;
  /// Declares the contents dead, as before an arena is used again. A device
  /// under `stress` overwrites them with poison; any other does nothing.
  Status discard();
  /// Discards the contents, and sets a size of at most the capacity. Nothing
  /// else may be using the buffer.
  Status reuse(uint64_t sizeBytes);
  /// A hint, before the first use, that most bytes may never be touched.
  virtual void adviseSparse() {}
  /// A hint, before the first use, that the buffer lasts as long as a model.
  /// This may change `hostAddress`.
  virtual void adviseLasting() {}

  /// The pool that made the buffer, if one did. Set before the first use.
  std::weak_ptr<void> pool;

protected:
  Buffer(uint64_t sizeBytes, std::byte *hostAddress)
      : size(sizeBytes), capacity(sizeBytes), address(hostAddress) {}
  void setHostAddress(std::byte *hostAddress) { address = hostAddress; }

private:
  virtual Status write(uint64_t offset, std::span<const std::byte> source) = 0;
  virtual Status read(uint64_t offset,
                      std::span<std::byte> destination) const = 0;
  /// Does a `transfer`, if the driver has a better way than `read` and `write`.
  virtual std::optional<Status> sendTo(uint64_t offset, Buffer &destination,
                                       uint64_t destinationOffset,
                                       uint64_t sizeBytes) const {
    return std::nullopt;
  }
  friend Status transfer(const Buffer &, uint64_t, Buffer &, uint64_t,
                         uint64_t);

  uint64_t size, capacity;
  std::byte *address;
  /// Whether `capacity` counts against the device's limit.
  bool isCounted = false;
  /// Null unless the bytes are borrowed.
  Ref<const void> lender;
  friend class Device;
};

/// What `stress` fills dead memory with: NaN in every floating-point type.
inline constexpr std::byte kPoison{0xFF};

/// Copies bytes between buffers of any two devices, through the host where it
/// must, under the rules of `Buffer`. Ranges that overlap are an error.
Status transfer(const Buffer &source, uint64_t sourceOffset,
                Buffer &destination, uint64_t destinationOffset,
                uint64_t sizeBytes);

struct Kernel {
  std::string name;
  /// The number of workgroups along x, y and z. At most 2^31 in all.
  std::array<uint32_t, 3> grid = {1, 1, 1};
  uint32_t bindingCount = 0;
  /// Private memory for each running workgroup.
  uint64_t scratchBytes = 0;
  /// The threads of one workgroup. Ignored by a driver whose image fixes them.
  uint32_t workgroupSize = 1;
};

/// Kernels that are loaded on one device. Immutable.
class Executable : public Resource {
public:
  std::span<const Kernel> kernels() const { return table; }

private:
  std::vector<Kernel> table;
  friend class Device;
};

/// The buffer in each slot. Slots that the work does not use may be null, or
/// hold buffers of other devices, so one table can serve a whole call.
using Bindings = std::vector<Ref<Buffer>>;

/// Bytes of whichever buffer is bound to `slot`.
struct Range {
  uint32_t slot = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// Fails unless the range's slot holds a buffer, and the range lies inside it.
Status checkBound(const Bindings &bindings, const Range &range);
/// Fails unless the ranges have one size, and do not overlap.
Status checkCopy(const Range &from, const Range &to);

/// Commands between two barriers may run in any order, or at once. A guard is a
/// barrier that then reads one byte. If that is zero, the commands up to the
/// next guard are skipped.
struct Command {
  enum class Kind : uint8_t { Dispatch, Copy, Barrier, Guard };

  Kind kind = Kind::Barrier;
  /// For a dispatch: an index into the executable's kernels.
  uint32_t kernel = 0;
  /// A dispatch's bindings, a copy's source and then its destination, or a
  /// guard's byte.
  std::vector<Range> ranges;
  /// Whether the command's operands may be on devices that its own `canRead`.
  bool readsPeers = false;
  /// If set, a copy moves only these runs of its ranges, which start at zero.
  Ref<const StridedCopy> strided;
};

/// When a command or a transfer ran, in nanoseconds of `steady_clock`.
struct Timing {
  /// An index into a submission's steps.
  uint32_t step = 0;
  /// An index into the commands that were recorded; zero for a transfer.
  uint32_t command = 0;
  int64_t beginNs = 0;
  int64_t endNs = 0;
};

/// The current time, as `Timing` counts it.
int64_t nowNs();

/// Commands that are recorded once, against slots, and replayed with any
/// bindings. They start and end with a barrier.
/// Threading: immutable, so several submissions in flight may share one.
/// Ownership: a command buffer keeps its executable alive.
class CommandBuffer : public Resource {
public:
  /// Fails unless each slot in use holds enough bytes of this device's memory,
  /// or of a peer's if a command `readsPeers`.
  Status check(const Bindings &bindings) const;

  /// Runs the commands, with bindings that have passed `check`, and returns
  /// when they are done. With `timings`, appends one for each dispatch and
  /// copy, which may cost their overlap. Runs on one device take turns.
  virtual Status run(const Bindings &bindings,
                     std::vector<Timing> *timings) const = 0;
  /// Whether a run is so short that handing it to a thread would cost more.
  virtual bool isTiny() const = 0;

private:
  Ref<const Executable> executable;
  /// For each slot in use, the bytes that it must have.
  std::vector<Range> extents;
  bool readsPeers = false;
  friend class Device;
};

/// What all drivers know about a device.
struct DeviceInfo {
  /// The driver, which is also the target whose kernels the device runs.
  std::string driver;
  /// As the user could name it, such as `cpu:threads=4`.
  std::string name;
  /// The most that the device's buffers may hold together.
  uint64_t memoryLimitBytes = UINT64_MAX;
  /// For tests: seeds delays and shuffles, and has dead memory poisoned.
  std::optional<uint64_t> stressSeed;

  /// Which of the driver's physical devices this logical device uses.
  uint32_t ordinal = 0;
  /// The driver fills in the rest. The hardware's name, as its maker gives it.
  std::string model;
  /// The most that one buffer may hold.
  uint64_t maxBufferBytes = UINT64_MAX;
  /// The device's features and limits, in the forms that `Requirements.h`
  /// lists.
  std::vector<std::string> capabilities;
  /// The ordinals of other devices that this device can copy to without the
  /// host.
  std::vector<uint32_t> peerOrdinals;

  /// For a proxy, as in `Remote.h`: the process that has the real device.
  std::optional<uint32_t> remoteProcess;
};

/// Sums of `Buffer::capacityBytes`, so a driver's padding is not counted.
struct MemoryUse {
  uint64_t currentBytes = 0;
  uint64_t peakBytes = 0;
  /// How many buffers have ever been allocated.
  uint64_t allocationCount = 0;
};

/// A logical device, with memory of its own.
/// Threading: any thread may call any method.
/// Ownership: no argument is kept by pointer. On error nothing is made.
class Device : public std::enable_shared_from_this<Device> {
public:
  virtual ~Device() = default;

  const DeviceInfo &info() const { return description; }
  bool isRemote() const { return description.remoteProcess.has_value(); }
  /// Whether that driver made the device, which a proxy's driver did not.
  bool isOf(std::string_view driver) const {
    return !isRemote() && description.driver == driver;
  }
  MemoryUse memoryUse() const;

  /// The contents are undefined, and the size may be zero. This can be slow,
  /// so keep buffers that will be needed again. `OutOfMemory` past either
  /// limit.
  Result<Ref<Buffer>> allocate(uint64_t sizeBytes);
  /// As `allocate`, but in host memory that the device's native queues copy to
  /// and from, so the buffer has a `hostAddress`. It does not count against the
  /// limit, and no command buffer may bind it.
  Result<Ref<Buffer>> allocateStaging(uint64_t sizeBytes);
  /// The host's `bytes` as a buffer that is only to be read, or null if the
  /// device cannot use them where they are. The buffer holds `lender`, which
  /// keeps the bytes valid, and does not count against the limit.
  Ref<Buffer> borrow(std::span<const std::byte> bytes, Ref<const void> lender);
  /// For a driver: takes a buffer of memory that `lender` keeps valid.
  Ref<Buffer> adopt(Ref<Buffer> buffer, Ref<const void> lender);

  /// Loads native code, which is trusted. `Unsupported` if the device lacks one
  /// of `requirements`, as `Requirements.h` defines them.
  Result<Ref<const Executable>> load(std::span<const std::byte> image,
                                     std::span<const std::string> requirements,
                                     std::vector<Kernel> kernels);

  /// `executable` must be this device's. `executable` may be null if nothing
  /// dispatches.
  Result<Ref<const CommandBuffer>> record(Ref<const Executable> executable,
                                          std::span<const Command> commands);

  /// Whether this device's kernels can read the buffers of `other`, which is
  /// another device, where they are.
  virtual bool canRead(const Device &other) const { return false; }
  /// Whether the device can `record` guards. A run with guards is not timed.
  virtual bool hasGuards() { return false; }
  /// The driver's own queue, which the device's `Queue` of that kind uses. Null
  /// if the driver has none.
  virtual NativeQueue *nativeQueue(QueueKind kind) { return nullptr; }
  /// What `formClique` uses. Null if the driver has no library of collectives,
  /// or that is turned off.
  virtual CliqueMaker *cliqueMaker() { return nullptr; }
  /// Null unless other libraries can share the device's memory and streams.
  virtual Interop *interop() { return nullptr; }

protected:
  explicit Device(DeviceInfo info) : description(std::move(info)) {}

private:
  virtual Result<Ref<Buffer>> makeBuffer(uint64_t sizeBytes) = 0;
  /// Needed only by a driver with native queues.
  virtual Result<Ref<Buffer>> makeStagingBuffer(uint64_t sizeBytes);
  virtual Ref<Buffer> makeBorrowedBuffer(std::span<const std::byte> bytes) {
    return nullptr;
  }
  virtual Result<Ref<Executable>>
  makeExecutable(std::span<const std::byte> image,
                 std::span<const std::string> requirements,
                 std::span<const Kernel> kernels) = 0;
  virtual Result<Ref<CommandBuffer>>
  makeCommandBuffer(const Executable *executable,
                    std::span<const Command> commands) = 0;

  DeviceInfo description;
  std::atomic<uint64_t> currentBytes = 0, peakBytes = 0, allocationCount = 0;
  friend class Buffer;
};

} // namespace weir::hal
