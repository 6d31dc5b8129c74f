#include "runtime/vm/Scheduler.h"

namespace weir::vm {

Result<std::vector<std::unique_ptr<Tensor>>>
Scheduler::start(Instance &instance, const Program &program,
                 std::span<Tensor *const> inputs,
                 std::span<const int64_t> sizes, Ref<Trace> trace) {
  // The call is made in a list of its own, so that adding it to `calls` cannot
  // fail once inputs are consumed.
  std::list<Call> entry;
  Call &call = entry.emplace_back(instance, program, std::move(trace));
  std::vector<std::unique_ptr<Tensor>> outputs;
  bool isOldest = false;
  {
    WEIR_ASSIGN(auto admitting, lockAdmission());
    WEIR_TRY(allocateFrame(call, instance, program, inputs, sizes));
    // Calls must be ordered as they took their tensors, on all schedulers.
    std::scoped_lock taking(Tensor::mutex());
    WEIR_ASSIGN(outputs, call.bindTensors(inputs));
    std::scoped_lock lock(mutex);
    isOldest = calls.empty();
    calls.splice(calls.end(), entry);
  }
  if (isOldest)
    advance(&call);
  return outputs;
}

void Scheduler::advance(Call *oldest) {
  // Tiny work runs on this thread, which a long loop must not keep for itself.
  constexpr int kMaxTurns = 64;
  for (int turn = 0; oldest; ++turn) {
    try {
      if (turn == kMaxTurns)
        return resumeOnQueue(*oldest);
      Call::Pause pause = oldest->run();
      if (pause && !pause->poll())
        return resumeAfter(*pause, *oldest);
      if (pause)
        continue;
    } catch (...) {
      oldest->fail(currentException());
      turn = 0;
    }
    oldest = removeOldest();
  }
}

Call *Scheduler::removeOldest() {
  std::list<Call> finished; // Destroyed after the lock is released.
  std::scoped_lock lock(mutex);
  finished.splice(finished.end(), calls, calls.begin());
  return calls.empty() ? nullptr : &calls.front();
}

void Scheduler::resumeAfter(const hal::TimePoint &point, Call &oldest) {
  // If the wait failed, the call finds that out when it is resumed.
  point.timeline->whenSettled(
      point.value, [self = shared_from_this(), &oldest](const Status &) {
        self->advance(&oldest);
      });
}

void Scheduler::resumeOnQueue(Call &oldest) {
  // A submission that cannot start at once is left to the queue's thread.
  hal::TimePoint gate{std::make_shared<hal::Timeline>(), 1};
  hal::TimePoint turn{std::make_shared<hal::Timeline>(), 1};
  Status status =
      oldest.latestQueue().submit({.waits = {&gate, 1}, .signal = turn});
  assert(status.ok() && "a submission without steps is always valid");
  try {
    resumeAfter(turn, oldest);
  } catch (...) {
    gate.timeline->signal(gate.value);
    throw;
  }
  gate.timeline->signal(gate.value);
}

} // namespace weir::vm
