#include "runtime/api/Views.h"

#include "runtime/hal/Join.h"

#include <list>

using namespace weir;

namespace {

/// A tensor knows its device, but not the set that has the device's pool.
struct Enrolment {
  const hal::Device *device;
  std::weak_ptr<const vm::DeviceSet> set;
  size_t index;
};

std::mutex enrolmentMutex;
[[maybe_unused]] const int kRegistered = holdAcrossFork<enrolmentMutex>();

/// Never destroyed, since other threads may outlive `exit`.
std::list<Enrolment> &getEnrolments() {
  static auto *enrolments = new std::list<Enrolment>;
  return *enrolments;
}

/// What a queued copy holds.
struct Work {
  /// Keeps a caller that releases the devices from waiting for the copy.
  Ref<const vm::DeviceSet> devices;
  std::vector<hal::Step> steps;
  hal::Bindings bindings;
  /// Reached once the buffers are let go, whether the copy failed or not.
  hal::TimePoint released{std::make_shared<hal::Timeline>(), 1};

  ~Work() {
    bindings.clear();
    released.timeline->signal(released.value);
  }
};

} // namespace

void api::enrol(const Ref<const vm::DeviceSet> &devices) {
  std::scoped_lock lock(enrolmentMutex);
  std::erase_if(getEnrolments(),
                [](const Enrolment &each) { return each.set.expired(); });
  for (size_t i = 0; i < devices->size(); ++i)
    getEnrolments().push_front({(*devices)[i].device.get(), devices, i});
}

Result<Ref<hal::Buffer>> api::takeBuffer(hal::Device &device,
                                         const io::TensorType &type) {
  std::unique_lock lock(enrolmentMutex);
  for (const Enrolment &each : getEnrolments()) {
    Ref<const vm::DeviceSet> set =
        each.device == &device ? each.set.lock() : nullptr;
    if (!set)
      continue;
    size_t index = each.index;
    lock.unlock();
    return vm::takeTensorBuffer(*set, index, type);
  }
  lock.unlock();
  return device.allocate(*type.sizeBytes());
}

Status api::refuseCopy(std::string_view reason) {
  return makeError(ErrorCode::Unsupported,
                   "a copy is needed, but was ruled out: ", reason);
}

Status api::checkCopyMode(weir_copy copy) {
  if (auto mode = static_cast<uint32_t>(copy); mode > WEIR_COPY_NEVER)
    return makeError(ErrorCode::InvalidArgument, "unknown copy mode ", mode);
  return {};
}

Result<api::View> api::copyOnDevice(const Ref<const vm::DeviceSet> &devices,
                                    size_t index, const View &source,
                                    const hal::StridedCopy &copy,
                                    const io::TensorType &type) {
  // The queue must not be given work that waits for what it will get later.
  WEIR_TRY(hal::waitForFence(source.ready, hal::kForever).status());
  View result{.ready = {std::make_shared<hal::Timeline>(), 1}};
  WEIR_ASSIGN(result.buffer, vm::takeTensorBuffer(*devices, index, type));
  hal::Command command = copy.toCommand(0, 1);
  WEIR_ASSIGN(auto commands,
              (*devices)[index].device->record(nullptr, {&command, 1}));
  auto work = std::make_shared<Work>();
  work->devices = devices;
  work->steps.emplace_back(std::move(commands));
  work->bindings = {source.buffer, result.buffer};
  for (const Ref<hal::Buffer> &buffer : work->bindings)
    vm::BufferPool::expectBack(buffer, work->released);
  WEIR_TRY(
      devices->queue(2 * index).submit({.waits = {&source.ready, 1},
                                        .steps = {work, &work->steps},
                                        .bindings = {work, &work->bindings},
                                        .signal = result.ready,
                                        .label = "a copy of an array"}));
  return result;
}

Result<api::View> api::copyToDevice(const vm::DeviceSet &devices, size_t index,
                                    const View &source,
                                    const io::TensorType &type) {
  WEIR_TRY(source.ready.wait());
  View result;
  WEIR_ASSIGN(result.buffer, vm::takeTensorBuffer(devices, index, type));
  WEIR_TRY(
      hal::transfer(*source.buffer, 0, *result.buffer, 0, *type.sizeBytes()));
  return result;
}

Status api::holdUp(hal::Interop &interop, hal::Interop::Stream stream,
                   const hal::TimePoint &point,
                   std::chrono::nanoseconds timeout) {
  WEIR_ASSIGN(Ref<const hal::Fence> fence, hal::waitForFence(point, timeout));
  for (const Ref<const hal::Fence> &part : hal::getParts(fence)) {
    WEIR_ASSIGN(bool isHeld, interop.holdUp(stream, *part));
    if (!isHeld)
      return point.wait(timeout);
  }
  return {};
}
