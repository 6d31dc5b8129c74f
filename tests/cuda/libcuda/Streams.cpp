//===- Streams.cpp - Streams, each with a thread, and events --------------===//

#include "tests/cuda/libcuda/State.h"

using namespace weir::emulator;
using Clock = std::chrono::steady_clock;

namespace {

constexpr int kGreatestPriority = -5;

/// Whether the host can see that the mark has been reached.
bool isReached(const std::shared_ptr<Mark> &mark) {
  return simulated::poll(mark, mark->reached.has_value());
}

void serve(CUstream_st &stream) {
  simulated::cursor() = {stream.context->device, stream.isUrgent};
  std::unique_lock lock(state().mutex);
  while (true) {
    stream.changed.wait(
        lock, [&] { return stream.isClosed || !stream.work.empty(); });
    if (stream.work.empty())
      return;
    std::function<void()> work = std::move(stream.work.front());
    stream.work.pop_front();
    // Random delays expose a missing wait.
    bool isDelayed = !state().settings.clock && !state().settings.dry &&
                     state().random() % 8 == 0;
    lock.unlock();
    if (isDelayed)
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    work();
    lock.lock();
  }
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): cuda.h names it.
struct CUevent_st {
  bool isTimed;
  /// Null until the event is recorded.
  std::shared_ptr<Mark> mark;
};

CUresult Call::enqueue(CUstream stream, std::function<void()> work,
                       bool always) const {
  require(!own(stream).captured, "the stream is being captured");
  own(stream).work.emplace_back([=, owner = context,
                                 queuedAt = simulated::hostTime(),
                                 work = std::move(work)] {
    simulated::cursor().queuedAt = queuedAt;
    std::unique_lock lock(state().mutex);
    if (owner->fault && !always)
      return;
    lock.unlock();
    work();
  });
  own(stream).changed.notify_one();
  return CUDA_SUCCESS;
}

std::shared_ptr<Mark> Call::record(CUstream stream) const {
  auto mark = std::make_shared<Mark>();
  mark->recordedAt = simulated::hostTime();
  mark->followed = own(stream).followed;
  auto reach = [mark] {
    std::scoped_lock lock(state().mutex);
    mark->reached = Clock::now();
    mark->point = simulated::addRecord();
    mark->notify();
  };
  enqueue(stream, reach, /*always=*/true);
  return mark;
}

CUresult Call::await(CUstream stream, const std::shared_ptr<Mark> &mark) const {
  Followed &followed = own(stream).followed;
  for (size_t gpu = 0; gpu < followed.size(); ++gpu)
    followed[gpu] = std::max(followed[gpu], mark->followed[gpu]);
  return enqueue(stream, [mark] {
    std::unique_lock lock(state().mutex);
    mark->changed.wait(lock, [&] { return mark->reached.has_value(); });
    simulated::addWait(mark->point);
  });
}

CUstream weir::emulator::startStream(CUcontext context, bool isUrgent) {
  auto *stream = new CUstream_st{context, isUrgent};
  stream->thread = std::thread(serve, std::ref(*stream));
  state().streams.insert(stream);
  return stream;
}

static CUresult createStream(const Call &call, CUstream *out, unsigned flags,
                             int priority) {
  call.require(flags == CU_STREAM_NON_BLOCKING,
               "the stream would synchronise with the default one");
  return call.create(out, startStream(call.context, priority < 0));
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
  WEIR_ENTER(SoundContext);
  return createStream(call, out, flags, 0);
}

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags,
                                    int priority) {
  WEIR_ENTER(SoundContext);
  return createStream(call, out, flags, priority);
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  WEIR_ENTER(SoundContext);
  if (least)
    *least = 0;
  if (greatest)
    *greatest = kGreatestPriority;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  WEIR_ENTER(Context);
  call.require(!call.own<CUstream_st>(stream).captured,
               "a capture has not ended");
  stream->isClosed = true;
  state().streams.erase(stream);
  stream->changed.notify_one();
  call.lock.unlock();
  stream->thread.join();
  call.lock.lock();
  return call.destroy(stream);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  WEIR_ENTER(SoundContext);
  call.ownerOf(event);
  call.require(flags == 0 && event->mark,
               "the event was never recorded, so this waits for nothing");
  simulated::catchUp(event->mark->recordedAt);
  return call.await(stream, event->mark);
}

CUresult cuEventCreate(CUevent *out, unsigned flags) {
  WEIR_ENTER(SoundContext);
  return call.create(out, new CUevent_st{!(flags & CU_EVENT_DISABLE_TIMING)});
}

CUresult cuEventDestroy(CUevent event) {
  WEIR_ENTER(Context);
  return call.destroy(event);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  WEIR_ENTER(SoundContext);
  call.own(event).mark = call.record(stream);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  WEIR_ENTER(SoundContext);
  return !call.own(event).mark || isReached(event->mark) ? CUDA_SUCCESS
                                                         : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  WEIR_ENTER(SoundContext);
  if (std::shared_ptr<Mark> mark = call.own(event).mark)
    mark->changed.wait(call.lock, [&] { return isReached(mark); });
  return call.context->fault;
}

#undef cuEventElapsedTime
WEIR_EXPORT CUresult cuEventElapsedTime(float *milliseconds, CUevent start,
                                        CUevent end) {
  WEIR_ENTER(SoundContext);
  for (CUevent event : {start, end})
    call.require(call.own(event).isTimed && event->mark && event->mark->reached,
                 "an event is not timed, or has not been reached");
  *milliseconds = std::chrono::duration<float, std::milli>(
                      *end->mark->reached - *start->mark->reached)
                      .count();
  return CUDA_SUCCESS;
}
