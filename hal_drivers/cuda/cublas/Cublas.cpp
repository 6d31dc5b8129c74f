#include "hal_drivers/cuda/cublas/Cublas.h"

#ifdef WEIR_HAS_CUBLAS
#include "hal_drivers/cuda/cublas/Capture.h"
#include "hal_drivers/cuda/cublas/CublasCall.h"

#include <numeric>
#endif

namespace weir::hal::cuda {
namespace {

#ifdef WEIR_HAS_CUBLAS

using Pointers = CublasCall::Pointers;
using enum CublasCall::Pointer;

/// What kernels may assume of any buffer. No algorithm gains by more.
constexpr uint64_t kBufferAlignment = 16;
/// The library needs this of its workspace, which is more than an arena gives.
constexpr uint64_t kWorkspaceAlignment = 256;

/// Where the library's arguments start, given where the bindings do.
Pointers locate(const CudaProduct &product,
                std::span<const CUdeviceptr> bindings) {
  auto [operandBytes, resultBytes] = getElementBytes(product);
  uint64_t result = bindings[bindings.size() - 2];
  auto find = [&](const CudaProduct::Input &input, uint64_t bytes) -> uint64_t {
    return input.binding < 0 ? result
                             : bindings[input.binding] + input.offset * bytes;
  };
  return {find(product.rhs, operandBytes), find(product.lhs, operandBytes),
          find(product.residual, resultBytes), result,
          find(product.bias, resultBytes)};
}

void *toPointer(uint64_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is the GPU's address.
  return reinterpret_cast<void *>(address);
}

/// The library runs on CUDA's runtime API, which adopts the driver API's
/// current context. So every call needs the device's context to be current.
class Library final : public Cublas {
public:
  explicit Library(Ref<const Context> context) : context(std::move(context)) {}
  ~Library() override {
    if (handle)
      (void)context->with([&] {
        // The library synchronises the context, so no other logical device may
        // be capturing.
        std::unique_lock lock = context->captureGate().enter();
        RelaxedCaptureMode relaxed;
        return WEIR_CUBLAS(Destroy, handle);
      });
  }

  Result<Ref<const Matmul>> prepare(const CudaProduct &product,
                                    std::span<const Range> ranges) override;

private:
  class Product;

  Status start();

  Ref<const Context> context;
  /// Guards `started`.
  std::mutex mutex;
  std::optional<Status> started;
  cublasLtHandle_t handle = nullptr;
  Stream capturing;
};

class Library::Product final : public Matmul {
public:
  Product(Library &library, const CudaProduct &product,
          std::span<const Range> ranges)
      : library(library), product(product),
        workspaceBytes(std::max(ranges.back().size, kWorkspaceAlignment) -
                       kWorkspaceAlignment) {
    std::vector<CUdeviceptr> offsets;
    for (const Range &range : ranges)
      offsets.push_back(range.offset);
    alignments = locate(product, offsets);
    for (uint64_t &alignment : alignments)
      alignment = std::gcd(alignment, kBufferAlignment);
  }

  Status chooseAlgorithm() {
    CublasCall call;
    WEIR_TRY(call.describe(product, alignments[Bias]));
    WEIR_TRY(call.restrictSearch(product, alignments, workspaceBytes));
    cublasLtMatmulHeuristicResult_t best{};
    int count = 0;
    WEIR_TRY(WEIR_CUBLAS(MatmulAlgoGetHeuristic, library.handle,
                         call.operation.handle, call.a.handle, call.b.handle,
                         call.d.handle, call.d.handle, call.preference.handle,
                         1, &best, &count));
    if (count == 0 || best.state != CUBLAS_STATUS_SUCCESS)
      return makeError(ErrorCode::Unsupported, "it has no algorithm");
    algorithm = best.algo;
    return {};
  }

  Status launch(std::span<const CUdeviceptr> addresses,
                CUstream stream) const override {
    Pointers at = locate(product, addresses);
    for (size_t i = 0; i < at.size(); ++i)
      if (at[i] % alignments[i] != 0)
        return makeError(ErrorCode::Unsupported, "a buffer is not aligned to ",
                         kBufferAlignment, " bytes");
    uint64_t workspace =
        (addresses.back() + kWorkspaceAlignment - 1) & -kWorkspaceAlignment;
    RelaxedCaptureMode relaxed;
    CublasCall call;
    WEIR_TRY(call.describe(product, at[Bias]));
    return WEIR_CUBLAS(
        Matmul, library.handle, call.operation.handle, call.one,
        toPointer(at[A]), call.a.handle, toPointer(at[B]), call.b.handle,
        product.residual.binding < 0 ? call.zero : call.one, toPointer(at[C]),
        call.d.handle, toPointer(at[D]), call.d.handle, &algorithm,
        workspaceBytes ? toPointer(workspace) : nullptr, workspaceBytes,
        stream);
  }

  Result<Graph> capture(std::span<const CUdeviceptr> addresses) const override {
    CUstream stream = library.capturing.get();
    return captureGraph(library.context, stream,
                        [&] { return launch(addresses, stream); });
  }

private:
  Library &library;
  CudaProduct product;
  uint64_t workspaceBytes;
  Pointers alignments{};
  cublasLtMatmulAlgo_t algorithm{};
};

Status Library::start() {
  WEIR_TRY(loadCublas());
  WEIR_ASSIGN(capturing, makeStream(context));
  context->captureGate().expectToStayActive();
  cublasLtHandle_t made = nullptr;
  WEIR_TRY(WEIR_CUBLAS(Create, &made));
  handle = made;
  return {};
}

Result<Ref<const Matmul>> Library::prepare(const CudaProduct &product,
                                           std::span<const Range> ranges) {
  return context->with([&]() -> Result<Ref<const Matmul>> {
    RelaxedCaptureMode relaxed;
    std::unique_lock lock(mutex);
    if (!started)
      started = start();
    WEIR_TRY(*started);
    lock.unlock();
    auto prepared = std::make_shared<Product>(*this, product, ranges);
    WEIR_TRY(prepared->chooseAlgorithm());
    return prepared;
  });
}

#else

class Library final : public Cublas {
public:
  explicit Library(const Ref<const Context> &) {}

  Result<Ref<const Matmul>> prepare(const CudaProduct &,
                                    std::span<const Range>) override {
    return makeError(ErrorCode::Unavailable,
                     "Weir was built without cublasLt.h");
  }
};

#endif

} // namespace

std::unique_ptr<Cublas> Cublas::create(Ref<const Context> context) {
  return std::make_unique<Library>(std::move(context));
}

} // namespace weir::hal::cuda
