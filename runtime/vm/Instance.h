//===- Instance.h - A module on its devices -------------------------------===//

#pragma once

#include "runtime/io/Safetensors.h"
#include "runtime/vm/DeviceSet.h"
#include "runtime/vm/Program.h"
#include "runtime/vm/Tensor.h"
#include "runtime/vm/Trace.h"

namespace weir::vm {

struct MovePlan;

/// Kernels, recorded commands, and one copy of the globals for all functions.
/// Threading: any thread may call any method.
/// Ownership: an instance keeps its module and devices alive, and calls keep
/// the instance alive.
class Instance : public std::enable_shared_from_this<Instance> {
public:
  /// Checks the number of devices, their targets, their memory and the weights,
  /// in that order. Then it makes the globals, and blocks until they are done.
  static Result<Ref<Instance>>
  create(Ref<const Module> module, Ref<const DeviceSet> devices,
         std::span<const io::Checkpoint> checkpoints);
  ~Instance();

  const Module &module() const { return *loadedModule; }
  const DeviceSet &devices() const { return *deviceSet; }
  /// The target that a logical device runs.
  const schema::Target &target(uint32_t device) const {
    return *kernels[device].target;
  }

  /// Starts a call of the module's function at `function`, as
  /// `Scheduler::start` does. On error nothing was queued or consumed.
  Result<std::vector<std::unique_ptr<Tensor>>>
  call(uint32_t function, std::span<Tensor *const> inputs,
       Ref<Trace> trace = nullptr);

  /// How to bring `tensor` to the port of an input. The last few plans are
  /// kept. Only for the call that the scheduler is admitting.
  Result<Ref<const MovePlan>> getMovePlan(const Program &program,
                                          uint32_t input, const Tensor &tensor);

  /// Stops the calls that have started, at their next back edge.
  void cancel() { ++cancellations; }
  uint64_t cancellationCount() const { return cancellations; }

private:
  Status load(std::span<const io::Checkpoint> checkpoints);
  Status loadKernels();
  Status checkCallsFit() const;
  Status loadGlobals(std::span<const io::Checkpoint> checkpoints);
  Status preparePrograms();

  Ref<const Module> loadedModule;
  Ref<const DeviceSet> deviceSet;
  /// The kernels of each logical device.
  std::vector<Kernels> kernels;
  /// The globals of replica 0, then those of replica 1, and so on.
  hal::Bindings globals;
  const hal::TimePoint globalsFreed{std::make_shared<hal::Timeline>(), 1};
  std::vector<Program> programs;
  /// Each logical device's claim on its pool, held until the caller releases
  /// the instance.
  std::vector<BufferPool::Reservation> reservations;
  /// For each function, those of one input after another. Released likewise.
  std::vector<std::vector<Ref<const MovePlan>>> movePlans;
  std::atomic<uint64_t> cancellations = 0;
};

} // namespace weir::vm
