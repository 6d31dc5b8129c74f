// Processes that work and fail together. Threads play them here, over mailboxes
// in memory; the end-to-end tests use real ones, and MPI.

#include "runtime/hal/Remote.h"
#include "runtime/hal/Watchdog.h"
#include "runtime/topology/Exchange.h"
#include "tests/runtime/hal/HalTest.h"

#include <future>
#include <latch>
#include <list>

namespace weir::hal {
namespace {

using namespace std::chrono_literals;
using enum ErrorCode;

struct Network {
  struct Letter {
    uint32_t from, to, tag;
    std::vector<std::byte> bytes;
  };

  explicit Network(uint32_t count) : count(count), started(count) {}

  const uint32_t count;
  std::latch started;
  std::atomic<uint32_t> deaf = UINT32_MAX, finishedCount = 0;
  std::mutex mutex;
  std::list<Letter> letters;
};

class Mailbox final : public Transport {
public:
  Mailbox(Ref<Network> network, uint32_t self)
      : network(std::move(network)), self(self) {}

  Result<Place> start() override {
    network->started.arrive_and_wait();
    return Place{self, network->count};
  }
  Result<Request> send(uint32_t process, uint32_t tag,
                       std::span<const std::byte> bytes) override {
    std::scoped_lock lock(network->mutex);
    network->letters.push_back(
        {self, process, tag, {bytes.begin(), bytes.end()}});
    return &receipts.emplace_back(Receipt{.isDone = true});
  }
  Result<Request> receive(uint32_t process, uint32_t tag,
                          std::span<std::byte> bytes) override {
    return &receipts.emplace_back(Receipt{process, tag, bytes});
  }
  Result<bool> test(Request request) override {
    std::scoped_lock lock(network->mutex);
    if (network->deaf != self)
      std::erase_if(network->letters, [&](auto &it) { return deliver(it); });
    if (!static_cast<Receipt *>(request)->isDone)
      return false;
    cancel(request);
    return true;
  }
  void cancel(Request request) override {
    std::erase_if(receipts, [&](Receipt &it) { return &it == request; });
  }
  Status finish() override {
    ++network->finishedCount;
    return {};
  }

private:
  struct Receipt {
    uint32_t from, tag;
    std::span<std::byte> bytes;
    bool isDone = false;
  };

  bool deliver(const Network::Letter &letter) {
    for (Receipt &receipt : receipts) {
      if (receipt.isDone || letter.to != self || receipt.tag != letter.tag ||
          (receipt.from != letter.from && receipt.from != kAnyProcess))
        continue;
      EXPECT_EQ(receipt.bytes.size(), letter.bytes.size());
      std::ranges::copy(letter.bytes, receipt.bytes.begin());
      return receipt.isDone = true;
    }
    return false;
  }

  Ref<Network> network;
  uint32_t self;
  std::list<Receipt> receipts;
};

/// Runs `body(communicator)` in each process, and gives what each returned.
template <typename Body>
std::vector<Status> launch(const Ref<Network> &network, Body body,
                           std::chrono::nanoseconds timeout = kTestTimeout) {
  std::vector<std::future<Status>> processes(network->count);
  for (uint32_t i = 0; i < network->count; ++i)
    processes[i] = std::async(std::launch::async, [&, i]() -> Status {
      return body(must(Communicator::create(
          std::make_unique<Mailbox>(network, i), timeout)));
    });
  std::vector<Status> outcomes(processes.size());
  std::ranges::transform(processes, outcomes.begin(),
                         &std::future<Status>::get);
  return outcomes;
}

Ref<Network> networkOf(uint32_t count) {
  return std::make_shared<Network>(count);
}

Status awaitNothingFrom(Communicator &self, uint32_t process) {
  return self.receive(process, Communicator::Host, {}, nullptr).wait();
}

auto succeeds() { return ::testing::Property(&Status::ok, true); }

TEST(CommunicatorTest, GathersTextsOfAnySizeAndLeaves) {
  Ref<Network> network = networkOf(3);
  auto body = [](const Ref<Communicator> &self) {
    std::array texts = {"", "1 2 ", "c"};
    EXPECT_THAT(must(self->allGather(texts[self->process()])),
                ::testing::ElementsAreArray(texts));
    must(self->leave());
    return self->allGather("").status();
  };
  EXPECT_THAT(launch(network, body), Each(FailsWith(Cancelled, "has left")));
  EXPECT_EQ(network->finishedCount, 3U);
}

TEST(CommunicatorTest, DisagreementFailsEveryProcess) {
  auto body = [](const Ref<Communicator> &self) {
    return topology::checkAgreement(*self, "colour",
                                    self->process() == 2 ? "red" : "blue");
  };
  EXPECT_THAT(launch(networkOf(3), body),
              Each(FailsWith(InvalidArgument, "differ in colour: process 0 has "
                                              "blue, but process 2 has red")));
}

TEST(CommunicatorTest, FailureEndsTheWaitsOfAllWithItsCause) {
  Ref<Network> network = networkOf(3);
  auto body = [](const Ref<Communicator> &self) {
    if (self->process() != 1)
      return awaitNothingFrom(*self, 2 - self->process());
    self->fail(makeError(OutOfMemory, "full"));
    return self->leave();
  };
  auto heard = FailsWith(OutOfMemory, "in process 1: full");
  EXPECT_THAT(launch(network, body),
              ElementsAre(heard, FailsWith(OutOfMemory, "full"), heard));
  EXPECT_EQ(network->finishedCount, 0U);
}

TEST(CommunicatorTest, GivesUpOnAProcessThatDoesNotStart) {
  Ref<Network> network = networkOf(2);
  EXPECT_THAT(Communicator::create(std::make_unique<Mailbox>(network, 0), 10ms),
              FailsWith(Timeout, "after 10 ms: some process has not started"));
  network->started.count_down();
}

TEST(CommunicatorTest, NamesTheSilentProcessAndNotThoseBehindIt) {
  Ref<Network> network = networkOf(3);
  network->deaf = 2;
  std::latch othersFailed(2);
  auto body = [&](const Ref<Communicator> &self) {
    if (self->process() != 2) {
      Status outcome = awaitNothingFrom(*self, self->process() + 1);
      othersFailed.count_down();
      return outcome;
    }
    othersFailed.wait();
    network->deaf = UINT32_MAX;
    return Status();
  };
  auto named = FailsWith(Unavailable, "process 2 does not answer");
  EXPECT_THAT(launch(network, body, 2s), ElementsAre(named, named, succeeds()));
}

TEST(CommunicatorTest, TimesOutAWaitThatIsNotForAMessage) {
  Ref<Network> network = networkOf(2);
  network->deaf = 1;
  std::latch otherFailed(1);
  auto body = [&](const Ref<Communicator> &self) {
    if (self->process() == 1) {
      otherFailed.wait();
      network->deaf = UINT32_MAX;
      return Status();
    }
    for (; self->status().ok(); std::this_thread::sleep_for(1ms))
      self->noteWaitingFor(1);
    otherFailed.count_down();
    return self->status();
  };
  EXPECT_THAT(launch(network, body, 2s),
              ElementsAre(FailsWith(Unavailable, "process 1 does not answer"),
                          succeeds()));
}

TEST(RemoteTest, TransfersAndDownloadsCrossProcesses) {
  Integers values =
      countingFrom(0, 3'500'001); // More pieces than are in flight.
  auto body = [&](const Ref<Communicator> &self) {
    std::vector<Ref<Queue>> queues;
    Bindings buffers;
    for (uint32_t id = 0; id < 3; ++id) {
      Ref<Device> device = id == self->process()
                               ? open("cpu:threads=1")
                               : makeRemoteDevice({.remoteProcess = id}, self);
      queues.push_back(must(Queue::create(device, id)));
      buffers.push_back(upload(*device, id ? Integers(values.size()) : values));
    }
    auto copy = [&](uint32_t from, uint32_t to) {
      return Transfer{words(from, values.size()), words(to, values.size())};
    };
    // One is run by its source, and one by its destination.
    TimePoint sent = submit(*queues[0], {copy(0, 1)}, buffers);
    must(submit(*queues[2], {copy(1, 2)}, buffers, {sent}).wait());

    Integers found(values.size());
    std::span bytes = std::as_writable_bytes(std::span(found));
    must(downloadTogether(*self, *buffers[2], bytes.size(), kEveryProcess,
                          bytes));
    EXPECT_TRUE(found == values);
    return buffers[2]->download(0, bytes);
  };
  auto refused = FailsWith(InvalidArgument, "the data is in process 2");
  EXPECT_THAT(launch(networkOf(3), body),
              ElementsAre(refused, refused, succeeds()));
}

/// Process 0 of three, which began to wait for process 1 at time zero.
class WatchdogTest : public ::testing::Test {
protected:
  Result<bool> checkAt(std::chrono::seconds time) {
    return watchdog.check(Watchdog::Clock::time_point(time), 1);
  }
  Watchdog watchdog{0, 3, 10s, {}};
};

TEST_F(WatchdogTest, WaitsAsLongAsAnyProcessMakesProgress) {
  EXPECT_FALSE(must(checkAt(9s)));
  EXPECT_TRUE(must(checkAt(10s)));
  watchdog.noteReport(1, {10s, 2});
  watchdog.noteReport(2, {3s});
  EXPECT_FALSE(must(checkAt(10s)));
  EXPECT_FALSE(must(checkAt(16s)));
  EXPECT_TRUE(must(checkAt(17s)));
}

TEST_F(WatchdogTest, NamesTheEndOfTheChainOfWaits) {
  EXPECT_TRUE(must(checkAt(10s)));
  watchdog.noteReport(1, {10s, 2});
  watchdog.noteReport(2, {11s});
  EXPECT_THAT(checkAt(10s), FailsWith(Unavailable, "process 2 has stalled"));
}

TEST_F(WatchdogTest, NamesAllThatAreSilentAfterAGrace) {
  EXPECT_TRUE(must(checkAt(10s)));
  EXPECT_FALSE(must(checkAt(11s)));
  EXPECT_THAT(checkAt(12s),
              FailsWith(Unavailable, "processes 1, 2 do not answer"));
}

} // namespace
} // namespace weir::hal
