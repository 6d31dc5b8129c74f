//===- Context.h - A GPU's primary context, and what lives in it ----------===//

#pragma once

#include "hal_drivers/cuda/cublas/CaptureGate.h"

#include <map>
#include <mutex>

namespace weir::hal::cuda {

/// One logical device's share of a primary context, which the application and
/// other logical devices may use too. Threading: any thread may use it.
class Context {
public:
  static Result<Ref<Context>> open(CUdevice device, bool allowPeers);
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;
  ~Context();

  CUdevice device() const { return gpu; }
  CUcontext handle() const { return context; }
  CaptureGate &captureGate() const { return *gate; }
  Result<int> attribute(CUdevice_attribute which) const;

  /// Calls `body`, which gives a `Status` or a `Result`, with this context
  /// current. The thread's own context is current again afterwards.
  template <typename Body>
  auto with(Body body) const -> decltype(body()) {
    WEIR_TRY(WEIR_CU(CtxPushCurrent, context));
    PopOnExit pop;
    return body();
  }

  /// Whether the two contexts have peer access to each other. The first call
  /// enables it.
  bool isLinkedTo(const Context &other) const;

private:
  struct PopOnExit {
    ~PopOnExit();
  };

  Context(CUdevice gpu, bool allowPeers);
  bool enableAccessTo(const Context &other) const;

  CUdevice gpu;
  CUcontext context = nullptr;
  Ref<CaptureGate> gate;
  bool allowPeers;
  /// Identifies the context. Unlike an address or an ordinal, the id is never
  /// reused.
  uint64_t id;
  mutable std::mutex mutex;
  mutable std::map<uint64_t, bool> links;
};

/// Whether two distinct GPUs both allow access to the other's memory.
bool canLink(CUdevice one, CUdevice other);

/// A handle that is destroyed with its context current, by `Api::*Destroy`.
template <typename Handle, auto Destroy>
class Owned {
public:
  Owned() = default;
  Owned(Ref<const Context> context, Handle handle)
      : context(std::move(context)), handle(handle) {}
  Owned(Owned &&other) noexcept = default;
  Owned &operator=(Owned &&other) noexcept {
    std::swap(context, other.context);
    std::swap(handle, other.handle);
    return *this;
  }
  ~Owned() {
    // Destruction fails only in a context with a sticky error, or as the
    // process ends.
    if (context)
      (void)context->with(
          [&] { return check((api().*Destroy)(handle), "a destructor"); });
  }

  explicit operator bool() const { return context != nullptr; }
  Handle get() const { return handle; }

private:
  Ref<const Context> context;
  Handle handle{};
};

using Stream = Owned<CUstream, &Api::StreamDestroy>;
using Event = Owned<CUevent, &Api::EventDestroy>;
using Graph = Owned<CUgraph, &Api::GraphDestroy>;
using PinnedMemory = Owned<void *, &Api::MemFreeHost>;

// The functions below need the context to be current.

/// The stream does not synchronise with the application's default stream. An
/// urgent stream's blocks are the first to get a multiprocessor that is free.
Result<Stream> makeStream(const Ref<const Context> &context,
                          bool isUrgent = false);
/// The memory is portable: it counts as pinned in every context.
Result<PinnedMemory> allocatePinned(const Ref<const Context> &context,
                                    uint64_t sizeBytes);
Result<Event> makeEvent(const Ref<const Context> &context,
                        bool isTimed = false);
/// Spins briefly, and then sleeps.
Status waitFor(const Event &event);

} // namespace weir::hal::cuda
