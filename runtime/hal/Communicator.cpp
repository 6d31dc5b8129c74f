#include "runtime/hal/Communicator.h"

#include "runtime/base/System.h"
#include "runtime/hal/Watchdog.h"

#include <algorithm>
#include <array>
#include <list>
#include <thread>

#include <pthread.h>

namespace weir::hal {
namespace {

using namespace std::chrono_literals;
using Clock = Watchdog::Clock;

/// After any traffic the thread polls without pause for this long. Then it
/// sleeps for a fraction of the time that has passed, which bounds both the
/// delay that it adds and the time that it burns.
constexpr Clock::duration kSpinTime = 200us;
constexpr int kSleepDivisor = 8;
constexpr Clock::duration kLongestSleep = 2ms, kIdleSleep = 10ms;
/// How long a failing process tries to tell the others.
constexpr Clock::duration kFailureNoticeTime = 1s;
/// How long one `noteWaitingFor` counts.
constexpr Clock::duration kNotedWaitTime = 500ms;
/// A longer timeout would overflow the clock.
constexpr Clock::duration kLongestTimeout = 100 * 365 * 24h;

/// The values of the timeline that follows the thread's life.
enum Stage : uint8_t { Started = 1, Stopping, Ended };

/// What is sent on the control channel.
struct Notice {
  enum Kind : uint8_t { Question, Answer, Failure } kind = Question;
  ErrorCode code = ErrorCode::Internal;
  uint32_t sender = 0;
  Watchdog::Report report;
  std::array<char, 1000> cause{};
};

struct Message {
  bool isSend;
  uint32_t process, channel;
  std::span<std::byte> bytes;
  Ref<const void> owner;
  TimePoint done;
  Transport::Request request = nullptr;
};

template <typename T>
std::span<std::byte> bytesOf(T &value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// Holds on to memory that an abandoned request may yet read or write.
void keepForEver(Ref<const void> owner) {
  static std::mutex mutex;
  static auto &owners = *new std::vector<Ref<const void>>();
  std::scoped_lock lock(mutex);
  owners.push_back(std::move(owner));
}

} // namespace

/// The communicator's state, which its thread shares and may hold for longer.
class Communicator::State {
public:
  State(std::unique_ptr<Transport> transport, Clock::duration timeout)
      : timeout(timeout), transport(std::move(transport)) {}

  /// The body of the thread.
  void serve() noexcept;

  TimePoint post(Message message);
  Result<std::vector<std::string>> allGather(std::string_view own,
                                             Channel channel);
  void fail(const Status &cause, bool isOwn);
  Status status();
  void askToLeave();
  bool isOwnThread() const { return current == this; }

  const Clock::duration timeout;
  Timeline stages;
  /// Set before `Started`.
  Transport::Place place{};

  std::mutex mutex;
  /// Guarded by the mutex.
  std::function<uint64_t()> countProgress;
  uint32_t notedProcess = Watchdog::kNobody;
  Clock::time_point notedUntil;
  bool hasNotedProgress = false;

private:
  Status await(const TimePoint &point);
  Status sendText(uint32_t process, Channel channel, std::string_view text);
  Result<std::string> receiveText(uint32_t process, Channel channel);

  // Only the communicator's thread calls these methods.
  Status run();
  template <typename Predicate>
  Status pumpUntil(Predicate isDone);
  Status poll(Clock::time_point now);
  void backOff(Clock::time_point now);
  Status begin(Message &message);
  Status listen();
  Status handle(const Notice &notice, Clock::time_point now);
  Status notify(uint32_t process, Notice notice);
  Status notifyOthers(const Notice &notice);
  Status pollNotices();
  void abandon();

  static thread_local State *current;
  std::unique_ptr<Transport> transport;

  // Guarded by the mutex.
  std::condition_variable changed;
  std::list<Message> posted;
  Status failure;
  bool isFailureOwn = false, wantsToLeave = false, hasLeft = false;

  // Only the communicator's thread uses these fields.
  std::optional<Watchdog> watchdog;
  std::list<Message> active, outgoingNotices;
  Ref<Notice> incoming = std::make_shared<Notice>();
  Transport::Request listening = nullptr;
  Clock::time_point lastTraffic, lastCount;
  uint64_t progressCount = 0;
  /// The process that this one has been waiting for longest.
  uint32_t awaited = Watchdog::kNobody;
};

thread_local Communicator::State *Communicator::State::current = nullptr;

TimePoint Communicator::State::post(Message message) {
  TimePoint done = message.done = {std::make_shared<Timeline>(), 1};
  std::unique_lock lock(mutex);
  if (failure.ok() && !hasLeft) {
    posted.push_back(std::move(message));
    changed.notify_one();
  } else {
    lock.unlock();
    done.settle(status());
  }
  return done;
}

void Communicator::State::fail(const Status &cause, bool isOwn) {
  std::scoped_lock lock(mutex);
  if (!failure.ok() || hasLeft)
    return;
  failure = cause;
  isFailureOwn = isOwn;
  changed.notify_one();
}

Status Communicator::State::status() {
  std::scoped_lock lock(mutex);
  if (failure.ok() && hasLeft)
    return makeError(ErrorCode::Cancelled, "this process has left the others");
  return failure;
}

void Communicator::State::askToLeave() {
  std::scoped_lock lock(mutex);
  wantsToLeave = true;
  changed.notify_one();
}

Status Communicator::State::await(const TimePoint &point) {
  if (isOwnThread())
    WEIR_TRY(pumpUntil([&] { return point.poll().has_value(); }));
  return point.wait();
}

Status Communicator::State::sendText(uint32_t process, Channel channel,
                                     std::string_view text) {
  auto size = std::make_shared<uint64_t>(text.size());
  auto copy = std::make_shared<std::string>(text);
  post({true, process, channel, bytesOf(*size), size});
  return await(post({true, process, channel,
                     std::as_writable_bytes(std::span(*copy)), copy}));
}

Result<std::string> Communicator::State::receiveText(uint32_t process,
                                                     Channel channel) {
  auto size = std::make_shared<uint64_t>();
  WEIR_TRY(await(post({false, process, channel, bytesOf(*size), size})));
  if (*size > Transport::kMaxMessageBytes)
    return makeError(ErrorCode::InvalidArgument, "process ", process,
                     " is not doing the same as this one");
  auto text = std::make_shared<std::string>(*size, '\0');
  WEIR_TRY(await(post({false, process, channel,
                       std::as_writable_bytes(std::span(*text)), text})));
  return std::move(*text);
}

/// Process 0 collects the texts, and sends them all back, each prefixed by its
/// size.
Result<std::vector<std::string>>
Communicator::State::allGather(std::string_view own, Channel channel) {
  std::string joined;
  if (place.process != 0) {
    WEIR_TRY(sendText(0, channel, own));
    WEIR_ASSIGN(joined, receiveText(0, channel));
  } else {
    joined = concat(own.size(), " ", own);
    for (uint32_t process = 1; process < place.processCount; ++process) {
      WEIR_ASSIGN(std::string text, receiveText(process, channel));
      joined += concat(text.size(), " ", text);
    }
    for (uint32_t process = 1; process < place.processCount; ++process)
      WEIR_TRY(sendText(process, channel, joined));
  }
  std::vector<std::string> texts;
  std::string_view rest = joined;
  for (uint32_t process = 0; process < place.processCount; ++process) {
    size_t space = rest.find(' ');
    std::optional<uint64_t> size = parseUnsigned(rest.substr(0, space));
    if (!size || space == std::string_view::npos ||
        *size >= rest.size() - space)
      return makeError(ErrorCode::InvalidArgument,
                       "process 0 is not doing the same as this one");
    texts.emplace_back(rest.substr(space + 1, *size));
    rest.remove_prefix(space + 1 + *size);
  }
  return texts;
}

void Communicator::State::serve() noexcept {
  current = this;
  ::pthread_setname_np(::pthread_self(), "weir-messages");
  Status outcome;
  try {
    outcome = run();
  } catch (...) {
    outcome = currentException();
  }
  if (outcome.ok())
    return stages.signal(Ended);
  fail(outcome, /*isOwn=*/true);
  try {
    abandon();
  } catch (...) { // NOLINT(bugprone-empty-catch): the first cause stands.
  }
  Status cause = status();
  stages.fail(hasLeft ? outcome : cause);
}

Status Communicator::State::run() {
  WEIR_ASSIGN(place, transport->start());
  watchdog.emplace(place.process, place.processCount, timeout, Clock::now());
  WEIR_TRY(listen());
  stages.signal(Started);

  WEIR_TRY(pumpUntil([&] {
    std::scoped_lock lock(mutex);
    return wantsToLeave;
  }));
  WEIR_TRY(allGather("", Leaving).status());
  // The other processes need nothing more from this one, but its last messages
  // may not have completed yet.
  WEIR_TRY(pumpUntil([&] {
    std::scoped_lock lock(mutex);
    return hasLeft =
               posted.empty() && active.empty() && outgoingNotices.empty();
  }));
  stages.signal(Stopping);
  transport->cancel(std::exchange(listening, nullptr));
  return transport->finish();
}

template <typename Predicate>
Status Communicator::State::pumpUntil(Predicate isDone) {
  while (true) {
    Clock::time_point now = Clock::now();
    WEIR_TRY(poll(now));
    if (isDone())
      return {};
    backOff(now);
  }
}

Status Communicator::State::begin(Message &message) {
  WEIR_ASSIGN(
      message.request,
      message.isSend
          ? transport->send(message.process, message.channel, message.bytes)
          : transport->receive(message.process, message.channel,
                               message.bytes));
  return {};
}

Status Communicator::State::poll(Clock::time_point now) {
  bool wasWaiting = awaited != Watchdog::kNobody, hasFinishedAny = false;
  {
    std::scoped_lock lock(mutex);
    WEIR_TRY(failure);
    if (!posted.empty())
      lastTraffic = now;
    active.splice(active.end(), posted);
    awaited = now < notedUntil ? notedProcess : Watchdog::kNobody;
    if (std::exchange(hasNotedProgress, false))
      watchdog->noteWork(now);
    if (countProgress && now - lastCount >= kIdleSleep) {
      lastCount = now;
      if (uint64_t count = countProgress();
          std::exchange(progressCount, count) != count)
        watchdog->noteWork(now);
    }
  }
  for (Message &message : active)
    if (!message.request)
      WEIR_TRY(begin(message));

  for (auto message = active.begin(); message != active.end();) {
    Result<bool> isDone = transport->test(message->request);
    if (!isDone.ok())
      return isDone.status().withContext(concat("a message ",
                                                message->isSend ? "to" : "from",
                                                " process ", message->process));
    if (!*isDone) {
      ++message;
      continue;
    }
    TimePoint done = std::move(message->done);
    message = active.erase(message);
    done.settle({});
    hasFinishedAny = true;
  }
  if (!active.empty())
    awaited = active.front().process;
  if (hasFinishedAny || (!wasWaiting && awaited != Watchdog::kNobody))
    watchdog->noteTraffic(lastTraffic = Clock::now());

  WEIR_TRY(pollNotices());
  WEIR_ASSIGN(bool hasNotice, transport->test(listening));
  if (hasNotice) {
    Notice notice = *incoming;
    WEIR_TRY(listen());
    return handle(notice, now);
  }
  if (awaited == Watchdog::kNobody)
    return {};
  WEIR_ASSIGN(bool mustAsk, watchdog->check(now, awaited));
  return mustAsk ? notifyOthers({.kind = Notice::Question}) : Status();
}

void Communicator::State::backOff(Clock::time_point now) {
  Clock::duration quiet = now - lastTraffic;
  if (quiet < kSpinTime && !active.empty())
    return yieldCpu();
  std::unique_lock lock(mutex);
  if (posted.empty() && failure.ok())
    changed.wait_for(lock,
                     std::min(std::max(quiet, kSpinTime) / kSleepDivisor,
                              active.empty() ? kIdleSleep : kLongestSleep));
}

Status Communicator::State::listen() {
  WEIR_ASSIGN(listening, transport->receive(Transport::kAnyProcess, Control,
                                            bytesOf(*incoming)));
  return {};
}

Status Communicator::State::handle(const Notice &notice,
                                   Clock::time_point now) {
  lastTraffic = now; // More notices may follow this one.
  if (notice.kind == Notice::Question)
    return notify(
        notice.sender,
        {.kind = Notice::Answer, .report = watchdog->makeReport(now, awaited)});
  if (notice.kind == Notice::Answer)
    watchdog->noteReport(notice.sender, notice.report);
  else
    fail(makeError(notice.code, "in process ", notice.sender, ": ",
                   notice.cause.data()),
         /*isOwn=*/false);
  return {};
}

Status Communicator::State::notify(uint32_t process, Notice notice) {
  notice.sender = place.process;
  auto copy = std::make_shared<Notice>(notice);
  Message message{true, process, Control, bytesOf(*copy), copy};
  WEIR_TRY(begin(message));
  outgoingNotices.push_back(std::move(message));
  return {};
}

Status Communicator::State::notifyOthers(const Notice &notice) {
  Status first;
  for (uint32_t process = 0; process < place.processCount; ++process)
    if (process != place.process)
      if (Status status = notify(process, notice); first.ok())
        first = status;
  return first;
}

Status Communicator::State::pollNotices() {
  Status first;
  std::erase_if(outgoingNotices, [&](const Message &message) {
    Result<bool> isDone = transport->test(message.request);
    if (first.ok())
      first = isDone.status();
    return !isDone.ok() || *isDone;
  });
  return first;
}

/// Tells the other processes of this one's own failure, and fails all pending
/// messages. `failure` is final by now, and no more messages can be posted.
void Communicator::State::abandon() {
  if (isFailureOwn && watchdog) {
    Notice notice{.kind = Notice::Failure, .code = failure.code()};
    failure.message().copy(notice.cause.data(), notice.cause.size() - 1);
    (void)notifyOthers(notice);
    for (Clock::time_point end = Clock::now() + kFailureNoticeTime;
         (void)pollNotices(), !outgoingNotices.empty() && Clock::now() < end;)
      std::this_thread::sleep_for(kLongestSleep);
  }
  keepForEver(incoming);
  active.splice(active.end(), posted);
  active.splice(active.end(), outgoingNotices);
  for (Message &message : std::exchange(active, {})) {
    if (message.request)
      keepForEver(std::move(message.owner));
    message.done.settle(failure);
  }
}

Result<Ref<Communicator>>
Communicator::create(std::unique_ptr<Transport> transport,
                     std::chrono::nanoseconds timeout) {
  timeout = std::min(timeout, kLongestTimeout);
  auto state = std::make_shared<State>(std::move(transport), timeout);
  std::thread([state] { state->serve(); }).detach();
  Status status = state->stages.wait(Started, timeout);
  if (status.ok())
    return Ref<Communicator>(new Communicator(std::move(state)));
  if (status.code() == ErrorCode::Timeout)
    status = makeError(ErrorCode::Timeout, status.message(),
                       ": some process has not started");
  state->fail(status, /*isOwn=*/true);
  return status;
}

Communicator::~Communicator() { (void)leave(); }

uint32_t Communicator::process() const { return state->place.process; }

uint32_t Communicator::processCount() const {
  return state->place.processCount;
}

TimePoint Communicator::send(uint32_t process, uint32_t channel,
                             std::span<const std::byte> bytes,
                             Ref<const void> owner) {
  std::span unwritten(const_cast<std::byte *>(bytes.data()), bytes.size());
  return state->post({true, process, channel, unwritten, std::move(owner)});
}

TimePoint Communicator::receive(uint32_t process, uint32_t channel,
                                std::span<std::byte> bytes,
                                Ref<const void> owner) {
  return state->post({false, process, channel, bytes, std::move(owner)});
}

Result<std::vector<std::string>> Communicator::allGather(std::string_view own) {
  Result<std::vector<std::string>> texts = state->allGather(own, Host);
  if (!texts.ok())
    fail(texts.status());
  return texts;
}

void Communicator::watchProgress(std::function<uint64_t()> count) {
  std::scoped_lock lock(state->mutex);
  std::swap(state->countProgress, count);
}

void Communicator::noteWaitingFor(uint32_t process) {
  std::scoped_lock lock(state->mutex);
  state->notedProcess = process;
  state->notedUntil = Clock::now() + kNotedWaitTime;
}

void Communicator::noteProgress() {
  std::scoped_lock lock(state->mutex);
  state->hasNotedProgress = true;
}

void Communicator::fail(const Status &cause) {
  state->fail(cause, /*isOwn=*/true);
}

Status Communicator::status() const { return state->status(); }

Status Communicator::leave() {
  state->askToLeave();
  // A callback may drop the last reference, and cannot wait for its own thread.
  if (state->isOwnThread())
    return {};
  WEIR_TRY(state->stages.wait(Stopping));
  return state->stages.wait(Ended, state->timeout)
      .withContext("shutting the transport down");
}

} // namespace weir::hal
