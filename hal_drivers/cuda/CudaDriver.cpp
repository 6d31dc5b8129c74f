#include "hal_drivers/cuda/CudaDriver.h"

#include "hal_drivers/cuda/CudaBuffer.h"
#include "hal_drivers/cuda/CudaCommandBuffer.h"
#include "hal_drivers/cuda/CudaInterop.h"
#include "hal_drivers/cuda/Guards.h"
#include "hal_drivers/cuda/Nccl.h"
#include "hal_drivers/cuda/StagingBuffer.h"
#include "runtime/hal/Requirements.h"

#include <algorithm>

namespace weir::hal::cuda {
namespace {

constexpr std::array<std::string_view, 4> kOptionKeys = {"peer", "nccl",
                                                         "cublas", "capture"};
/// The values of the option `cublas`.
enum class CublasUse : uint8_t { Never, WhereItWorks, Required };
/// The pool keeps at most this share of the device's memory idle, and at most
/// these bytes. Buffers that calls will need again are kept above the driver.
constexpr uint64_t kIdleShare = 32, kMaxIdleBytes = uint64_t{64} << 20U;

struct Streams {
  /// The transfer queue's stream is urgent, so that a collective's kernel does
  /// not wait, with its peers, for all blocks of a long kernel beside it.
  Ref<QueueStream> compute, transfer;
  /// For `CommandBuffer::run`, which must not wait behind either queue's work.
  Ref<QueueStream> synchronous;
};

class CudaDevice final : public Device {
public:
  CudaDevice(DeviceInfo description, const Ref<const Context> &context,
             Streams streams, [[maybe_unused]] bool allowNccl,
             CublasUse cublasUse)
      : Device(std::move(description)),
        memory{
            context,
            MemoryPool(context, std::min(info().memoryLimitBytes / kIdleShare,
                                         kMaxIdleBytes)),
            CopyStream(context)},
        streams(std::move(streams)), stridedKernels(context),
        sharing(makeInterop(*this, memory)), cublasUse(cublasUse),
        cublas(Cublas::create(context)) {
#ifdef WEIR_HAS_NCCL
    if (allowNccl)
      nccl = makeNcclMaker(context);
#endif
  }

  NativeQueue *nativeQueue(QueueKind kind) override {
    return (kind == QueueKind::Compute ? streams.compute : streams.transfer)
        .get();
  }
  bool canRead(const Device &other) const override {
    return other.isOf("cuda") &&
           memory.context->isLinkedTo(
               *static_cast<const CudaDevice &>(other).memory.context);
  }
  bool hasGuards() override {
    std::call_once(guardKernelLoaded,
                   [&] { guardKernel = loadGuardKernel(memory.context); });
    return guardKernel != nullptr;
  }
  Interop *interop() override { return sharing.get(); }
  CliqueMaker *cliqueMaker() override { return nccl.get(); }

private:
  Result<Ref<Buffer>> makeBuffer(uint64_t sizeBytes) override {
    Result<Allocation> taken = memory.pool.take(sizeBytes);
    if (!taken.ok())
      return taken.status().withContext(concat(
          "device '", info().name, "' cannot allocate ", sizeBytes, " bytes"));
    return std::make_shared<CudaBuffer>(memory, *std::move(taken), sizeBytes);
  }

  Result<Ref<Buffer>> makeStagingBuffer(uint64_t sizeBytes) override {
    // An empty buffer needs an address too.
    Result<PinnedMemory> pinned = memory.context->with([&] {
      return allocatePinned(memory.context, std::max<uint64_t>(sizeBytes, 1));
    });
    if (!pinned.ok())
      return pinned.status().withContext(concat(
          "device '", info().name, "' cannot pin ", sizeBytes, " bytes"));
    return std::make_shared<StagingBuffer>(*std::move(pinned), sizeBytes);
  }

  Result<Ref<Executable>>
  makeExecutable(std::span<const std::byte> image,
                 std::span<const std::string> requirements,
                 std::span<const Kernel> kernels) override {
    const std::string &architecture = info().capabilities.front();
    if (std::string unmet = listUnmet(requirements, info().capabilities);
        !unmet.empty())
      return makeError(ErrorCode::Unsupported, "the CUDA kernels need ", unmet,
                       ", but this GPU is ", architecture,
                       "; compile with --cuda-arch ", architecture);
    return CudaExecutable::load(memory.context, image, kernels);
  }

  /// Null if Weir's own kernel is to run the dispatch.
  Result<std::unique_ptr<LibraryCall>>
  prepareLibraryCall(const CudaExecutable &executable, const Command &command) {
    const CudaProduct *product = executable.productOf(command.kernel);
    if (!product || cublasUse == CublasUse::Never)
      return nullptr;
    const std::string &name = executable.kernels()[command.kernel].name;
    WEIR_TRY(checkProduct(*product, command.ranges)
                 .withContext(concat("the CUDA image describes kernel '", name,
                                     "' wrongly")));
    auto call = std::make_unique<LibraryCall>(
        name, cublas->prepare(*product, command.ranges),
        cublasUse == CublasUse::Required);
    WEIR_TRY(call->status());
    return call->isInUse() ? std::move(call) : nullptr;
  }

  Result<Ref<CommandBuffer>>
  makeCommandBuffer(const Executable *executable,
                    std::span<const Command> commands) override {
    std::vector<StridedKernels::Launch> strided;
    std::vector<std::unique_ptr<LibraryCall>> calls;
    const auto *kernels = static_cast<const CudaExecutable *>(executable);
    for (const Command &command : commands) {
      calls.emplace_back();
      if (command.kind == Command::Kind::Dispatch) {
        WEIR_ASSIGN(calls.back(), prepareLibraryCall(*kernels, command));
      } else if (command.kind == Command::Kind::Copy && command.strided) {
        WEIR_ASSIGN(strided.emplace_back(),
                    stridedKernels.prepare(*command.strided));
      }
    }
    return std::make_shared<CudaCommandBuffer>(
        *streams.synchronous, kernels, guardKernel, commands, strided, calls);
  }

  Memory memory;
  Streams streams;
  StridedKernels stridedKernels;
  std::unique_ptr<Interop> sharing;
  std::unique_ptr<CliqueMaker> nccl;
  CublasUse cublasUse;
  std::unique_ptr<Cublas> cublas;
  /// Loaded by `hasGuards`, so only for a module with a while loop.
  std::once_flag guardKernelLoaded;
  Ref<const CudaExecutable> guardKernel;
};

Result<uint32_t> countDevices() {
  WEIR_TRY(loadApi());
  int count = 0;
  WEIR_TRY(WEIR_CU(DeviceGetCount, &count));
  return count;
}

GpuKind getGpuKind(uint32_t ordinal) {
  // A GPU that does not answer says why when it is opened.
  CUdevice gpu = 0;
  int isIntegrated = 0;
  if (api().DeviceGet(&gpu, static_cast<int>(ordinal)) == CUDA_SUCCESS)
    api().DeviceGetAttribute(&isIntegrated, CU_DEVICE_ATTRIBUTE_INTEGRATED,
                             gpu);
  return isIntegrated ? GpuKind::Integrated : GpuKind::Discrete;
}

/// The architecture comes first, as in `sm_86`.
Result<std::vector<std::string>> listCapabilities(const Context &context) {
  WEIR_ASSIGN(int major,
              context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  WEIR_ASSIGN(int minor,
              context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  WEIR_ASSIGN(int multiprocessors,
              context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  WEIR_ASSIGN(int l2Bytes,
              context.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
  return std::vector{concat("sm_", major * 10 + minor),
                     concat("multiprocessors=", multiprocessors),
                     concat("l2Bytes=", l2Bytes)};
}

Status describe(const Context &context, bool allowPeers, DeviceInfo &info) {
  size_t totalBytes = 0;
  WEIR_TRY(WEIR_CU(DeviceTotalMem, &totalBytes, context.device()));
  info.memoryLimitBytes = std::min<uint64_t>(info.memoryLimitBytes, totalBytes);
  std::array<char, 256> model{};
  WEIR_TRY(
      WEIR_CU(DeviceGetName, model.data(), model.size() - 1, context.device()));
  info.model = model.data();
  WEIR_ASSIGN(info.capabilities, listCapabilities(context));

  WEIR_ASSIGN(uint32_t count, countDevices());
  for (uint32_t ordinal = 0; allowPeers && ordinal < count; ++ordinal) {
    CUdevice other = 0;
    WEIR_TRY(WEIR_CU(DeviceGet, &other, static_cast<int>(ordinal)));
    if (canLink(context.device(), other))
      info.peerOrdinals.push_back(ordinal);
  }
  return {};
}

Result<Ref<Device>> open(uint32_t ordinal, DeviceInfo info,
                         std::span<const DeviceOption> options) {
  bool allowPeers = true, allowNccl = true, allowCaptures = true;
  auto cublasUse = CublasUse::WhereItWorks;
  for (const DeviceOption &option : options) {
    if (option.key == "cublas") {
      WEIR_ASSIGN(uint64_t use, option.asInteger(0, 2));
      cublasUse = static_cast<CublasUse>(use);
      continue;
    }
    bool &isAllowed = option.key == "peer"   ? allowPeers
                      : option.key == "nccl" ? allowNccl
                                             : allowCaptures;
    WEIR_ASSIGN(isAllowed, option.asInteger(0, 1));
  }
  CUdevice gpu = 0;
  WEIR_TRY(WEIR_CU(DeviceGet, &gpu, static_cast<int>(ordinal)));
  WEIR_ASSIGN(Ref<const Context> context, Context::open(gpu, allowPeers));
  if (!allowCaptures)
    context->captureGate().close();
  WEIR_TRY(describe(*context, allowPeers, info));
  Streams streams;
  WEIR_ASSIGN(streams.compute, QueueStream::create(context));
  WEIR_ASSIGN(streams.transfer,
              QueueStream::create(context, /*isUrgent=*/true));
  WEIR_ASSIGN(streams.synchronous, QueueStream::create(context));
  return std::make_shared<CudaDevice>(std::move(info), context,
                                      std::move(streams), allowNccl, cublasUse);
}

} // namespace

Driver driver() {
  return {"cuda", kOptionKeys, countDevices, open, getGpuKind};
}

} // namespace weir::hal::cuda
