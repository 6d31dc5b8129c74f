// The native queues, their fences and their gates.

#include "runtime/hal/NativeQueue.h"
#include "tests/runtime/hal/vulkan/VulkanTest.h"

#include <cstring>
#include <set>
#include <thread>

namespace weir::hal {
namespace {

using enum ErrorCode;
using Semaphores = Spy<&vulkan::Api::vkCreateSemaphore>;

class VulkanStreamTest : public VulkanTest {
protected:
  NativeQueue &compute() { return *device->nativeQueue(QueueKind::Compute); }
  NativeQueue &transfers() { return *device->nativeQueue(QueueKind::Transfer); }
  void useDiscrete() { useAltered({{"discrete", "1"}}); }

  Ref<Buffer> stage(const Integers &values) {
    Ref<Buffer> buffer = must(device->allocateStaging(values.size() * 4));
    std::memcpy(buffer->hostAddress(), values.data(), buffer->sizeBytes());
    return buffer;
  }
  static void copyAll(NativeQueue &queue, const Ref<Buffer> &from,
                      const Ref<Buffer> &to) {
    must(queue.copy(*from, 0, *to, 0, from->sizeBytes()));
  }
  static void finish(NativeQueue &queue) {
    must(must(queue.makeFence())->wait());
  }
};
/// A suite of its own, which runs without synchronization validation.
using VulkanGateTest = VulkanStreamTest;

TEST_F(VulkanStreamTest, SubmitsAllThatWasCollectedAtOnce) {
  Submissions::watch(physical);
  useDiscrete();
  Ref<const CommandBuffer> commands = recordIncrement(2);
  Ref<Buffer> in = stage({1, 2}), out = stage({0, 0});
  Bindings first = {upload({0, 0})}, second = {upload({0, 0})};
  Submissions::calls = 0;
  copyAll(compute(), in, first[0]);
  must(compute().start(*commands, first));
  copyAll(compute(), first[0], second[0]);
  must(compute().start(*commands, second));
  must(compute().start(*commands, second));
  copyAll(compute(), second[0], out);
  EXPECT_EQ(Submissions::calls, 0U);
  finish(compute());
  finish(compute());
  EXPECT_EQ(Submissions::calls, 1U);
  EXPECT_THAT(download(out), ElementsAre(4, 5));
  EXPECT_THAT(download(first[0]), ElementsAre(2, 3));
}

TEST_F(VulkanStreamTest, CutsShortRunsThatAreLongTogether) {
  physical.operationsPerSubmission = 100 * kOperationsPerWorkgroup;
  Submissions::watch(physical);
  useAltered();
  Ref<const CommandBuffer> commands = recordIncrement(40);
  Bindings counts = {upload(Integers(40))};
  for (int i = 0; i < 5; ++i)
    must(compute().start(*commands, counts));
  finish(compute());
  EXPECT_EQ(Submissions::calls, 3U);
  EXPECT_THAT(download(counts[0]), Each(5));
}

TEST_F(VulkanStreamTest, KnowsItsOwnBuffersAndFences) {
  Bench other(named("vulkan"));
  Ref<Buffer> own = upload({0});
  EXPECT_TRUE(transfers().canCopy(*own, *stage({0})));
  EXPECT_FALSE(transfers().canCopy(*own, *other.upload({0})));
  Ref<const Fence> fence = must(compute().makeFence());
  EXPECT_TRUE(transfers().canAwait(*fence));
  EXPECT_FALSE(other.device->nativeQueue(QueueKind::Compute)->canAwait(*fence));
}

TEST_F(VulkanStreamTest, RecordsACopyOnlyTheFirstTime) {
  Recordings::watch(physical);
  useDiscrete();
  Ref<Buffer> from = stage({1}), to = stage({0});
  for (int32_t value = 0; value < 3; ++value) {
    std::memcpy(from->hostAddress(), &value, sizeof(value));
    copyAll(transfers(), from, to);
    finish(transfers());
    EXPECT_THAT(download(to), ElementsAre(value));
  }
  EXPECT_EQ(Recordings::calls, 1U);
}

TEST_F(VulkanStreamTest, ForgetsTheCopiesOfBuffersThatAreGone) {
  for (int32_t value = 1; value < 5; ++value) {
    Ref<Buffer> from = stage({value}), to = upload({0});
    copyAll(compute(), from, to);
    finish(compute());
    EXPECT_THAT(download(to), ElementsAre(value));
  }
}

TEST_F(VulkanStreamTest, KeepsABoundedNumberOfCopies) {
  using CommandBuffers = Spy<&vulkan::Api::vkAllocateCommandBuffers>;
  CommandBuffers::watch(physical);
  useAltered();
  Integers values = countingFrom(1, 1100);
  Ref<Buffer> from = stage(values), to = stage(Integers(values.size()));
  for (uint64_t offset = 0; offset < from->sizeBytes(); offset += 4) {
    must(compute().copy(*from, offset, *to, offset, 4));
    finish(compute());
  }
  EXPECT_EQ(CommandBuffers::calls, 1024U);
  EXPECT_EQ(download(to), values);
}

TEST_F(VulkanStreamTest, RefusedWorkIsDroppedAndLaterWorkRuns) {
  Submissions::watch(physical);
  useAltered();
  Ref<const CommandBuffer> commands = recordIncrement(1);
  Bindings count = {upload({0})};
  Submissions::failAfter(0, VK_ERROR_OUT_OF_DEVICE_MEMORY);
  must(compute().start(*commands, count));
  EXPECT_THAT(compute().makeFence(),
              FailsWith(OutOfMemory, "the device is out of memory"));
  Submissions::firstFailure = SIZE_MAX;
  must(compute().start(*commands, count));
  finish(compute());
  EXPECT_THAT(download(count[0]), ElementsAre(1));
}

TEST_F(VulkanStreamTest, NamesTheLimitOfStagingMemory) {
  physical.properties11.maxMemoryAllocationSize = 1024;
  EXPECT_THAT(must(openAltered())->allocateStaging(1025),
              FailsWith(OutOfMemory, "limit for one buffer is 1024"));
}

TEST_F(VulkanStreamTest, StagingBuffersAreCoherent) {
  // The first type is made up, and would be chosen if it were coherent.
  static uint32_t chosen;
  VkPhysicalDeviceMemoryProperties &memory = physical.memory;
  memory.memoryTypes[1] = memory.memoryTypes[0];
  memory.memoryTypes[0].propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  memory.memoryTypeCount = 2;
  physical.api.vkGetBufferMemoryRequirements = [](auto device, auto buffer,
                                                  auto needs) {
    real().vkGetBufferMemoryRequirements(device, buffer, needs);
    needs->memoryTypeBits = 3;
  };
  physical.api.vkAllocateMemory = [](auto, auto info, auto...) {
    chosen = info->memoryTypeIndex;
    return VK_ERROR_OUT_OF_HOST_MEMORY;
  };
  EXPECT_THAT(must(openAltered())->allocateStaging(4),
              FailsWith(OutOfMemory, "the host is out of memory"));
  EXPECT_EQ(chosen, 1U);
}

/// Families that are made up. The first real queue plays all their queues.
struct MadeUpQueues {
  /// Ten times a queue's family, plus its index.
  static inline std::vector<uint32_t> opened, submittedTo, poolFamilies;
  static inline VkQueue realQueue;
  static inline size_t waitCount;

  static void install(PhysicalDevice &physical,
                      std::vector<VkQueueFamilyProperties> families) {
    opened = submittedTo = poolFamilies = {};
    waitCount = 0;
    physical.families = std::move(families);
    vulkan::Api &api = physical.api;
    api.vkCreateDevice = [](auto handle, auto info, auto... rest) {
      for (const VkDeviceQueueCreateInfo &request :
           std::span(info->pQueueCreateInfos, info->queueCreateInfoCount))
        for (uint32_t i = 0; i < request.queueCount; ++i)
          opened.push_back(10 * request.queueFamilyIndex + i);
      VkDeviceQueueCreateInfo one = info->pQueueCreateInfos[0];
      one.queueCount = 1;
      VkDeviceCreateInfo first = *info;
      first.queueCreateInfoCount = 1;
      first.pQueueCreateInfos = &one;
      return real().vkCreateDevice(handle, &first, rest...);
    };
    api.vkGetDeviceQueue = [](auto device, auto family, auto index,
                              auto queue) {
      real().vkGetDeviceQueue(device, 0, 0, &realQueue);
      auto found = std::ranges::find(opened, 10 * family + index);
      ASSERT_NE(found, opened.end());
      *queue = reinterpret_cast<VkQueue>(&*found);
    };
    api.vkQueueSubmit = [](VkQueue queue, auto count, auto infos, auto fence) {
      submittedTo.push_back(*reinterpret_cast<uint32_t *>(queue));
      waitCount += infos->waitSemaphoreCount;
      return real().vkQueueSubmit(realQueue, count, infos, fence);
    };
    api.vkCreateCommandPool = [](auto device, auto info, auto... rest) {
      VkCommandPoolCreateInfo first = *info;
      poolFamilies.push_back(std::exchange(first.queueFamilyIndex, 0));
      return real().vkCreateCommandPool(device, &first, rest...);
    };
    api.vkCreateBuffer = [](auto device, auto info, auto... rest) {
      VkBufferCreateInfo first = *info;
      EXPECT_EQ(std::exchange(first.sharingMode, VK_SHARING_MODE_EXCLUSIVE) ==
                    VK_SHARING_MODE_CONCURRENT,
                opened.back() >= 10);
      return real().vkCreateBuffer(device, &first, rest...);
    };
  }
};

constexpr VkFlags kComputes = VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT;

TEST_F(VulkanStreamTest, GivesKernelsTransfersAndTheHostAQueueEach) {
  struct Layout {
    std::vector<VkQueueFamilyProperties> families;
    uint32_t transfer, host;
  };
  constexpr VkFlags kDma = VK_QUEUE_TRANSFER_BIT;
  for (const auto &[families, transfer, host] : std::vector<Layout>{
           {{{kComputes, 16}, {kDma, 2}, {kComputes, 8}}, 10, 11},
           {{{kComputes, 1}, {kComputes, 4}, {kDma, 1}}, 20, 10},
           {{{kComputes, 1}, {kDma, 1}}, 10, 10},
           {{{kComputes, 4}}, 1, 2},
           {{{kComputes, 1}}, 0, 0}}) {
    MadeUpQueues::install(physical, families);
    useDiscrete();
    EXPECT_EQ(transfers().canDispatch(), transfer < 10);
    Ref<const CommandBuffer> commands = recordIncrement(1);
    Bindings count = {upload({1})};
    Ref<Buffer> seen = stage({0});
    must(compute().start(*commands, count));
    must(transfers().await(*must(compute().makeFence())));
    copyAll(transfers(), count[0], seen);
    finish(transfers());
    EXPECT_THAT(download(seen), ElementsAre(2));
    EXPECT_THAT(MadeUpQueues::submittedTo, ElementsAre(host, 0, transfer));
    EXPECT_THAT(MadeUpQueues::poolFamilies,
                ElementsAre(0, 0, host / 10, transfer / 10));
    EXPECT_EQ(MadeUpQueues::waitCount, transfer == 0 ? 0U : 1U);
  }
}

TEST_F(VulkanStreamTest, ASecondComputeQueueHasTablesOfItsOwn) {
  static std::set<VkDeviceAddress> tables;
  tables.clear();
  MadeUpQueues::install(physical, {{kComputes, 2}});
  physical.api.vkCmdPushConstants = [](auto commands, auto layout, auto stages,
                                       auto offset, auto size, auto values) {
    tables.insert(*static_cast<const VkDeviceAddress *>(values));
    real().vkCmdPushConstants(commands, layout, stages, offset, size, values);
  };
  useAltered();
  Ref<const CommandBuffer> commands = recordIncrement(1);
  Bindings first = {upload({1})}, second = {upload({5})};
  must(compute().start(*commands, first));
  must(transfers().start(*commands, second));
  finish(compute());
  finish(transfers());
  EXPECT_EQ(tables.size(), 2U);
  EXPECT_THAT(download(first[0]), ElementsAre(2));
  EXPECT_THAT(download(second[0]), ElementsAre(6));
}

TEST_F(VulkanGateTest, WorkBehindAGateSeesWhatTheHostWrote) {
  Submissions::watch(physical);
  useDiscrete();
  Ref<const CommandBuffer> commands = recordIncrement(1);
  Ref<Buffer> in = stage({0}), out = stage({0});
  Bindings count = {upload({0})};
  Submissions::calls = 0;
  must(compute().start(*commands, count));
  std::unique_ptr<Gate> gate = must(compute().addGate());
  copyAll(compute(), in, count[0]);
  must(compute().start(*commands, count));
  must(transfers().await(*must(compute().makeFence())));
  copyAll(transfers(), count[0], out);
  Ref<const Fence> done = must(transfers().makeFence());
  EXPECT_EQ(Submissions::calls, 2U);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_THAT(download(out), ElementsAre(0));
  *reinterpret_cast<int32_t *>(in->hostAddress()) = 41;
  gate.reset();
  must(done->wait());
  EXPECT_THAT(download(out), ElementsAre(42));
}

TEST_F(VulkanGateTest, GatesOpenInAnyOrderAndAreUsedAgain) {
  Semaphores::watch(physical);
  useAltered();
  Ref<const CommandBuffer> commands = recordIncrement(1);
  Semaphores::calls = 0;
  for (int round = 0; round < 3; ++round) {
    Bindings count = {upload({0})};
    std::array<std::unique_ptr<Gate>, 3> gates;
    std::array<Ref<const Fence>, 3> fences;
    for (size_t i = 0; i < gates.size(); ++i) {
      gates[i] = must(compute().addGate());
      must(compute().start(*commands, count));
      fences[i] = must(compute().makeFence());
    }
    gates[2].reset();
    gates[0].reset();
    must(fences[0]->wait());
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    EXPECT_THAT(download(count[0]), ElementsAre(1));
    gates[1].reset();
    must(fences[2]->wait());
    EXPECT_THAT(download(count[0]), ElementsAre(3));
  }
  EXPECT_EQ(Semaphores::calls, 3U);
}

TEST_F(VulkanGateTest, GateMayOpenBeforeItIsSubmitted) {
  Ref<Buffer> from = stage({7}), to = stage({0});
  must(compute().addGate());
  std::unique_ptr<Gate> gate = must(compute().addGate());
  copyAll(compute(), from, to);
  Ref<const Fence> done = must(compute().makeFence());
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_THAT(download(to), ElementsAre(0));
  gate.reset();
  must(done->wait());
  EXPECT_THAT(download(to), ElementsAre(7));
}

TEST_F(VulkanGateTest, RunsInFlightKeepTheirBindingsAndWarmOnesRecordNothing) {
  Allocations::watch(physical);
  Recordings::watch(physical);
  useAltered();
  Ref<const CommandBuffer> commands = recordIncrement(1);
  std::vector<Bindings> counts(50);
  for (int32_t i = 0; i < 50; ++i)
    counts[i] = {upload({i})};
  auto runAll = [&](int times) {
    std::unique_ptr<Gate> gate = must(compute().addGate());
    for (int time = 0; time < times; ++time)
      for (const Bindings &count : counts) {
        must(compute().start(*commands, count));
        must(compute().makeFence());
      }
    gate.reset();
    finish(compute());
  };
  runAll(1);
  Allocations::calls = Recordings::calls = 0;
  runAll(3);
  EXPECT_EQ(Allocations::calls + Recordings::calls, 0U);
  for (int32_t i = 0; i < 50; ++i)
    EXPECT_THAT(download(counts[i][0]), ElementsAre(i + 4));
}

TEST_F(VulkanGateTest, RunAndReadWaitForAGateWithoutBlockingIt) {
  useDiscrete();
  Ref<const CommandBuffer> commands = recordIncrement(1);
  Bindings count = {upload({0})};
  Ref<Buffer> other = upload({9});
  Ref<const Fence> earlier = must(compute().makeFence());
  std::unique_ptr<Gate> gate = must(compute().addGate());
  Ref<const Fence> gated = must(compute().makeFence());
  std::jthread runner([&] { must(commands->run(count, nullptr)); });
  std::jthread reader([&] { EXPECT_THAT(download(other), ElementsAre(9)); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  must(earlier->wait());
  gate.reset();
  runner.join();
  EXPECT_THAT(download(count[0]), ElementsAre(1));
}

TEST_F(VulkanGateTest, GatesAndFencesMayOutliveTheDevice) {
  std::unique_ptr<Gate> gate = must(transfers().addGate());
  Ref<const Fence> fence = must(transfers().makeFence());
  std::weak_ptr<Device> watched = device;
  queue.reset();
  device.reset();
  EXPECT_TRUE(watched.expired());
  must(fence->wait());
}

TEST_F(VulkanGateTest, LossBehindAGateFailsTheFenceWithoutWaitingForIt) {
  physical.operationsPerSubmission = 100 * kOperationsPerWorkgroup;
  Submissions::watch(physical);
  useAltered();
  Ref<const CommandBuffer> commands = recordIncrement(300);
  Bindings counts = {upload(Integers(300))};
  std::unique_ptr<Gate> gate = must(compute().addGate());
  must(compute().start(*commands, counts));
  Submissions::failAfter(1, VK_ERROR_DEVICE_LOST);
  Ref<const Fence> fence = must(compute().makeFence());
  EXPECT_THAT(transfers().await(*fence), FailsWith(Unavailable, "was lost"));
  gate.reset();
  EXPECT_THAT(fence->wait(), FailsWith(Unavailable, "was lost"));
  // The part that was submitted has let go of the buffer.
  EXPECT_EQ(std::ranges::count(download(counts[0]), 1), 100);
}

TEST_F(VulkanGateTest, LossEndsAWaitThatHasBegun) {
  using Waits = Spy<&vulkan::Api::vkWaitSemaphores>;
  Waits::watch(physical);
  useAltered();
  std::unique_ptr<Gate> gate = must(compute().addGate());
  Ref<const Fence> fence = must(compute().makeFence());
  Waits::failAfter(1, VK_ERROR_DEVICE_LOST);
  EXPECT_THAT(fence->wait(), FailsWith(Unavailable, "was lost"));
  Waits::firstFailure = SIZE_MAX;
}

TEST_F(VulkanGateTest, GateOpensThoughMemoryIsShortForAMoment) {
  static int refusals;
  refusals = 3;
  physical.api.vkSignalSemaphore = [](auto... arguments) {
    return refusals-- > 0 ? VK_ERROR_OUT_OF_HOST_MEMORY
                          : real().vkSignalSemaphore(arguments...);
  };
  useAltered();
  std::unique_ptr<Gate> gate = must(compute().addGate());
  Ref<const Fence> fence = must(compute().makeFence());
  gate.reset();
  must(fence->wait());
  EXPECT_EQ(refusals, -1);
}

} // namespace
} // namespace weir::hal
