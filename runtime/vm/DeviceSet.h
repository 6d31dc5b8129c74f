//===- DeviceSet.h - Open devices, and what their users share -------------===//

#pragma once

#include "runtime/hal/Communicator.h"
#include "runtime/hal/Driver.h"
#include "runtime/hal/Queue.h"
#include "runtime/topology/Topology.h"
#include "runtime/vm/BufferPool.h"
#include "runtime/vm/module/Module.h"

namespace weir::vm {

class Scheduler;

/// Open devices: the one at index `i` is a module's logical device `i`.
/// Threading: immutable; any thread may use what it holds.
class DeviceSet {
public:
  struct Member {
    Ref<hal::Device> device;
    /// By `hal::QueueKind`.
    std::array<Ref<hal::Queue>, 2> queues;
    Ref<BufferPool> pool;
  };

  /// Opens a list of names, as `hal::openDevices` does. With a communicator,
  /// all its processes must do so, the list may be `none`, and the set has the
  /// devices of them all: those of other processes are proxies.
  static Result<Ref<const DeviceSet>>
  open(std::span<const hal::Driver> drivers, std::string_view names,
       const Ref<hal::Communicator> &communicator = nullptr);
  /// Opens as many devices as `module` needs, of its first target that is
  /// available, dealt out evenly among the processes. GPUs are shared only if
  /// there are too few.
  static Result<Ref<const DeviceSet>>
  openDefault(std::span<const hal::Driver> drivers, const Module &module,
              const Ref<hal::Communicator> &communicator = nullptr);

  DeviceSet(topology::Topology topology, Ref<hal::Communicator> communicator)
      : allDevices(std::move(topology)),
        sharedCommunicator(std::move(communicator)) {}
  DeviceSet(const DeviceSet &) = delete;
  DeviceSet &operator=(const DeviceSet &) = delete;
  ~DeviceSet();

  size_t size() const { return members.size(); }
  const Member &operator[](size_t index) const { return members[index]; }
  /// Device `i` has the compute queue `2 * i`, and the transfer queue after it.
  hal::Queue &queue(size_t number) const {
    return *members[number / 2].queues[number % 2];
  }
  Scheduler &scheduler() const { return *callScheduler; }
  const topology::Topology &topology() const { return allDevices; }
  /// Null if this process is alone.
  const Ref<hal::Communicator> &communicator() const {
    return sharedCommunicator;
  }
  uint32_t process() const {
    return sharedCommunicator ? sharedCommunicator->process() : 0;
  }

  /// A module for one device accepts any number of devices; any other module
  /// needs its exact number.
  Status checkCount(const Module &module) const;
  /// As in `device 1 (cpu:threads=2)`.
  std::string describe(size_t index) const;

private:
  static Result<Ref<const DeviceSet>>
  join(std::span<const Ref<hal::Device>> local,
       const Ref<hal::Communicator> &communicator);
  uint64_t countLocalProgress() const;

  topology::Topology allDevices;
  Ref<hal::Communicator> sharedCommunicator;
  std::vector<Member> members;
  Ref<Scheduler> callScheduler;
};

} // namespace weir::vm
