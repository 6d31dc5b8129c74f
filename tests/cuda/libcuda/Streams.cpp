//===- Streams.cpp - Streams, each with a thread, and events --------------===//

#include "tests/cuda/libcuda/State.h"

using namespace weir::emulator;
using Clock = std::chrono::steady_clock;

namespace {

/// One recording of an event.
struct Mark {
  std::optional<Clock::time_point> reached;
  std::condition_variable changed;

  void wait(std::unique_lock<std::mutex> &lock) {
    changed.wait(lock, [&] { return reached.has_value(); });
  }
};

void serve(CUstream_st &stream) {
  std::unique_lock lock(state().mutex);
  while (true) {
    stream.changed.wait(
        lock, [&] { return stream.isClosed || !stream.work.empty(); });
    if (stream.work.empty())
      return;
    std::function<void()> work = std::move(stream.work.front());
    stream.work.pop_front();
    // Random delays expose a missing wait.
    bool isDelayed = state().random() % 8 == 0;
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
  own(stream).work.emplace_back([=, owner = context, work = std::move(work)] {
    std::unique_lock lock(state().mutex);
    if (owner->fault && !always)
      return;
    lock.unlock();
    work();
  });
  stream->changed.notify_one();
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
  WEIR_ENTER(SoundContext);
  call.require(flags == CU_STREAM_NON_BLOCKING,
               "the stream would synchronise with the default one");
  auto *stream = new CUstream_st{call.context};
  stream->thread = std::thread(serve, std::ref(*stream));
  return call.create(out, stream);
}

CUresult cuStreamDestroy(CUstream stream) {
  WEIR_ENTER(Context);
  call.own(stream).isClosed = true;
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
  return call.enqueue(stream, [mark = event->mark] {
    std::unique_lock lock(state().mutex);
    mark->wait(lock);
  });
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
  auto reach = [mark = call.own(event).mark = std::make_shared<Mark>()] {
    std::scoped_lock lock(state().mutex);
    mark->reached = Clock::now();
    mark->changed.notify_all();
  };
  return call.enqueue(stream, reach, /*always=*/true);
}

CUresult cuEventQuery(CUevent event) {
  WEIR_ENTER(SoundContext);
  return !call.own(event).mark || event->mark->reached ? CUDA_SUCCESS
                                                       : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  WEIR_ENTER(SoundContext);
  if (std::shared_ptr<Mark> mark = call.own(event).mark)
    mark->wait(call.lock);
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
