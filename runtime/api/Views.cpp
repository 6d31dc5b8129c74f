#include "runtime/api/Views.h"

#include "runtime/hal/Join.h"

using namespace weir;

Status api::refuseCopy(std::string_view reason) {
  return makeError(ErrorCode::Unsupported,
                   "a copy is needed, but was ruled out: ", reason);
}

Status api::checkCopyMode(weir_copy copy) {
  if (auto mode = static_cast<uint32_t>(copy); mode > WEIR_COPY_NEVER)
    return makeError(ErrorCode::InvalidArgument, "unknown copy mode ", mode);
  return {};
}

Result<api::View> api::copyOnDevice(const vm::DeviceSet &devices, size_t index,
                                    const View &source,
                                    const hal::StridedCopy &copy,
                                    uint64_t sizeBytes) {
  // The queue must not be given work that waits for what it will get later.
  WEIR_TRY(hal::waitForFence(source.ready, hal::kForever).status());
  View result{.ready = {std::make_shared<hal::Timeline>(), 1}};
  WEIR_ASSIGN(result.buffer, vm::takeTensorBuffer(devices, index, sizeBytes));
  hal::Command command = copy.toCommand(0, 1);
  WEIR_ASSIGN(auto commands,
              devices[index].device->record(nullptr, {&command, 1}));
  struct Work {
    std::vector<hal::Step> steps;
    hal::Bindings bindings;
  };
  auto work = std::make_shared<Work>();
  work->steps.emplace_back(std::move(commands));
  work->bindings = {source.buffer, result.buffer};
  WEIR_TRY(devices.queue(2 * index).submit({.waits = {&source.ready, 1},
                                            .steps = {work, &work->steps},
                                            .bindings = {work, &work->bindings},
                                            .signal = result.ready,
                                            .label = "a copy of an array"}));
  return result;
}

Result<api::View> api::copyToDevice(const vm::DeviceSet &devices, size_t index,
                                    const View &source) {
  WEIR_TRY(source.ready.wait());
  uint64_t sizeBytes = source.buffer->sizeBytes();
  View result;
  WEIR_ASSIGN(result.buffer, vm::takeTensorBuffer(devices, index, sizeBytes));
  WEIR_TRY(hal::transfer(*source.buffer, 0, *result.buffer, 0, sizeBytes));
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
