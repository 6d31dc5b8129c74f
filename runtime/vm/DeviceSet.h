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

/// Devices in the order in which they play a module's logical devices.
/// Threading: immutable; any thread may use what it holds.
class DeviceSet {
public:
  struct Member {
    Ref<hal::Device> device;
    Ref<hal::Queue> queue;
    Ref<BufferPool> pool;
  };

  /// Opens a list of names, as `hal::openDevices` does. With a communicator,
  /// all its processes must do so, the list may be `none`, and the set has the
  /// devices of them all: stand-ins, where they are another's.
  static Result<Ref<const DeviceSet>>
  open(std::span<const hal::Driver> drivers, std::string_view names,
       const Ref<hal::Communicator> &communicator = nullptr);
  /// As many as `module` needs, of its first target that is available, dealt
  /// out evenly among the processes. GPUs are shared only if there are too few.
  static Result<Ref<const DeviceSet>>
  openDefault(std::span<const hal::Driver> drivers, const Module &module,
              const Ref<hal::Communicator> &communicator = nullptr);

  DeviceSet(topology::Topology topology, Ref<hal::Communicator> communicator)
      : layout(std::move(topology)), link(std::move(communicator)) {}
  DeviceSet(const DeviceSet &) = delete;
  DeviceSet &operator=(const DeviceSet &) = delete;
  ~DeviceSet();

  size_t size() const { return members.size(); }
  const Member &operator[](size_t index) const { return members[index]; }
  Scheduler &scheduler() const { return *callOrder; }
  const topology::Topology &topology() const { return layout; }
  /// Null if this process is alone.
  const Ref<hal::Communicator> &communicator() const { return link; }
  uint32_t process() const { return link ? link->process() : 0; }

  /// A module for one device takes any number; any other needs its own.
  Status checkCount(const Module &module) const;
  /// As in `device 1 (cpu:threads=2)`.
  std::string describe(size_t index) const;

private:
  static Result<Ref<const DeviceSet>>
  join(std::span<const Ref<hal::Device>> local,
       const Ref<hal::Communicator> &communicator);
  uint64_t countLocalProgress() const;

  topology::Topology layout;
  Ref<hal::Communicator> link;
  std::vector<Member> members;
  Ref<Scheduler> callOrder;
};

} // namespace weir::vm
