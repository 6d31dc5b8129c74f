//===- Globals.h - Turns weights and constants into device buffers --------===//

#pragma once

#include "runtime/io/TensorType.h"
#include "runtime/vm/Arena.h"
#include "runtime/vm/Kernels.h"

namespace weir::vm {

class DeviceSet;

/// Fills a global that `holds_sizes`, for a call of `function` that has
/// `sizes`. Without a function, all dimensions are zero.
Status fillSizeTable(hal::Buffer &table,
                     const schema::Function *function = nullptr,
                     std::span<const int64_t> sizes = {});

/// Makes the globals of one device, one at a time, so that little more than the
/// finished ones is ever resident, on the device or in mapped files.
class GlobalLoader {
public:
  /// Keeps `module` and `kernels` by reference. Fails if a tensor is too large
  /// for one buffer of the device.
  static Result<GlobalLoader> create(const Module &module,
                                     const Kernels &kernels, uint32_t device);

  /// The most that `run` holds on the device at once.
  uint64_t peakBytes() const;
  /// What the finished globals hold.
  uint64_t finalBytes() const;
  /// Sets the entry of each weight that `run` reads.
  void markWeights(std::vector<bool> &isNeeded) const;
  /// Fills in this device's part of `globals`, and blocks until it is done.
  /// `globals` are one replica's. `weights` are the module's, in its order.
  /// Any that is still wide is quantized as it is needed.
  Status run(std::span<io::HostTensor> weights, const DeviceSet &devices,
             std::span<Ref<hal::Buffer>> globals) const;

private:
  struct Job {
    uint32_t global;
    const schema::Initializer *initializer;
    Arena arena;
    /// The sizes of the initializer's arena blocks and then of its sources.
    /// Empty if it has no commands.
    std::vector<uint64_t> temporaries;
    uint64_t temporaryBytes = 0;
    /// The other globals that the job reads, in order.
    std::vector<uint32_t> reads;
    /// The temporary globals that no later job reads.
    std::vector<uint32_t> frees;
  };

  GlobalLoader(const Module &module, const Kernels &kernels, uint32_t device)
      : module(module), kernels(kernels), device(device) {}

  Result<Job> planJob(uint32_t global) const;
  uint64_t getSizeBytes(uint32_t global) const {
    return kernels.target->initializers()->Get(global)->size_bytes();
  }
  Status upload(const schema::Source &source, std::span<io::HostTensor> weights,
                hal::Buffer &buffer) const;
  Status runJob(const Job &job, std::span<io::HostTensor> weights,
                const hal::Bindings &bindings) const;

  const Module &module;
  const Kernels &kernels;
  uint32_t device;
  /// First the jobs that depend on each other, in the module's order. Then the
  /// rest, by falling size of temporaries, so that the largest run while the
  /// device still has room.
  std::vector<Job> jobs;
};

} // namespace weir::vm
