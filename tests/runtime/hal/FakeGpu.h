//===- FakeGpu.h - A driver with native queues, each of them a thread -----===//
// It puts the code that runs ahead under the sanitizers, which cannot follow
// the real drivers.

#pragma once

#include "runtime/hal/Clique.h"
#include "runtime/hal/NativeQueue.h"

#include <cstring>
#include <deque>
#include <thread>

namespace weir::hal::fake {

class Memory final : public Buffer {
public:
  Memory(std::vector<std::byte> made, bool isVisible)
      : Buffer(made.size(), isVisible ? made.data() : nullptr),
        bytes(std::move(made)) {}

  mutable std::vector<std::byte> bytes;

private:
  Status write(uint64_t offset, std::span<const std::byte> source) override {
    std::memcpy(&bytes[offset], source.data(), source.size());
    return {};
  }
  Status read(uint64_t offset, std::span<std::byte> target) const override {
    std::memcpy(target.data(), &bytes[offset], target.size());
    return {};
  }
};

/// Adds one to the first integer in slot 0.
class Increment final : public CommandBuffer {
  Status run(const Bindings &bindings, std::vector<Timing> *) const override {
    ++*reinterpret_cast<int32_t *>(
        static_cast<Memory &>(*bindings[0]).bytes.data());
    return {};
  }
  bool isTiny() const override { return false; }
};

/// Awaits only its own device's fences, and copies only within that device.
class Stream final : public NativeQueue {
public:
  Stream(const Device &device, bool withGates)
      : device(device), withGates(withGates) {}
  ~Stream() override {
    push(nullptr);
    thread.join();
  }

  /// Keeps all later work from running until `point` is settled.
  void hold(const TimePoint &point) {
    push([point] { (void)point.wait(); });
  }
  void push(std::function<void()> task) {
    std::scoped_lock lock(mutex);
    tasks.push_back(std::move(task));
    changed.notify_one();
  }

  bool canAwait(const Fence &fence) const override {
    return fence.driver() == "fake" &&
           static_cast<const Mark &>(fence).device == &device;
  }
  bool canCopy(const Buffer &source, const Buffer &destination) override {
    return &source.device() == &device && &destination.device() == &device;
  }
  bool hasGates() const override { return withGates; }

  Status await(const Fence &fence) override {
    hold(static_cast<const Mark &>(fence).point);
    return {};
  }
  Result<std::unique_ptr<Gate>> addGate() override {
    auto gate = std::make_unique<Latch>();
    hold(gate->point);
    return gate;
  }
  Status start(const CommandBuffer &commands,
               const Bindings &bindings) override {
    WEIR_TRY(launchError);
    push([&] { (void)commands.run(bindings, nullptr); });
    launches.signal(++launchCount);
    return {};
  }
  Status copy(const Buffer &source, uint64_t sourceOffset, Buffer &destination,
              uint64_t destinationOffset, uint64_t sizeBytes) override {
    push([to = &static_cast<Memory &>(destination).bytes[destinationOffset],
          from = &static_cast<const Memory &>(source).bytes[sourceOffset],
          sizeBytes] { std::memcpy(to, from, sizeBytes); });
    return {};
  }
  Result<Ref<const Fence>> makeFence() override {
    auto mark = std::make_shared<Mark>();
    mark->device = &device;
    push([this, point = mark->point] { point.settle(fault); });
    ++fenceCount;
    return mark;
  }

  /// Counts the command buffers that were started.
  Timeline launches;
  std::atomic<int> fenceCount = 0;
  /// What `start` gives, and what each fence gives.
  Status launchError, fault;

private:
  struct Mark final : Fence {
    Status wait() const override { return point.wait(); }
    std::string_view driver() const override { return "fake"; }
    const Device *device = nullptr;
    TimePoint point{std::make_shared<Timeline>(), 1};
  };
  struct Latch final : Gate {
    ~Latch() override { point.settle({}); }
    TimePoint point{std::make_shared<Timeline>(), 1};
  };

  std::function<void()> pop() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return !tasks.empty(); });
    std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    return task;
  }

  const Device &device;
  const bool withGates;
  uint64_t launchCount = 0;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  std::thread thread{[this] {
    while (std::function<void()> task = pop())
      task();
  }};
};

/// Two ranks, whose collectives move nothing, but wait for each other.
class Pair final : public Clique {
public:
  Status start(const Collective &collective, const Bindings &,
               NativeQueue &queue) override {
    WEIR_TRY(status());
    uint32_t rank = collective.rank;
    started[rank].push_back(collective.kind);
    static_cast<Stream &>(queue).push(
        [this, rank, count = started[rank].size()] {
          (void)arrivals[rank].wait(count - 1);
          arrivals[rank].signal(count);
          (void)arrivals[1 - rank].wait(count);
        });
    return {};
  }
  void abort(const Status &cause) override {
    for (Timeline &timeline : arrivals)
      timeline.fail(cause);
  }
  Status status() const override {
    return arrivals[0].poll(UINT64_MAX).value_or(Status());
  }

  std::array<std::vector<Collective::Kind>, 2> started;

private:
  std::array<Timeline, 2> arrivals;
};

class Gpu final : public Device {
public:
  Gpu(std::string name, bool withGates)
      : Device({.driver = "fake", .name = std::move(name)}),
        compute(*this, withGates), transfer(*this, withGates) {}

  NativeQueue *nativeQueue(QueueKind kind) override {
    return kind == QueueKind::Compute ? &compute : &transfer;
  }

  Stream compute, transfer;

private:
  Result<Ref<Buffer>> makeBuffer(uint64_t size) override {
    return std::make_shared<Memory>(std::vector<std::byte>(size), false);
  }
  Result<Ref<Buffer>> makeStagingBuffer(uint64_t size) override {
    return std::make_shared<Memory>(std::vector<std::byte>(size), true);
  }
  Result<Ref<Executable>> makeExecutable(std::span<const std::byte>,
                                         std::span<const std::string>,
                                         std::span<const Kernel>) override {
    return std::make_shared<Executable>();
  }
  Result<Ref<CommandBuffer>>
  makeCommandBuffer(const Executable *, std::span<const Command>) override {
    return std::make_shared<Increment>();
  }
};

} // namespace weir::hal::fake
