// The HAL's suite on Vulkan, and what the suite cannot show on a software
// device.

#include "tests/runtime/hal/vulkan/VulkanTest.h"

#include "hal_drivers/vulkan/Requirements.h"
#include "runtime/hal/Requirements.h"

#include <cstring>
#include <fstream>
#include <map>

namespace weir::hal {
namespace {

using enum ErrorCode;
using Bytes = std::vector<uint8_t>;

INSTANTIATE_TEST_SUITE_P(
    Vulkan, HalTest,
    ::testing::Values(named("vulkan"), named("vulkan:discrete=1:stress=1")));

TEST_F(VulkanTest, ValidationLayerSeesAHazard) {
  if (!std::getenv("VK_LAYER_ENABLES"))
    GTEST_SKIP() << "ctest turns the layer on, in weir-vulkan-hazard-test";
  physical.api.vkCmdCopyBuffer = [](auto... arguments) {
    real().vkCmdCopyBuffer(arguments...);
    real().vkCmdCopyBuffer(arguments...);
  };
  useAltered({{"discrete", "1"}});
  ::testing::internal::CaptureStdout();
  upload({1});
  EXPECT_THAT(::testing::internal::GetCapturedStdout(),
              ::testing::HasSubstr("WRITE-AFTER-WRITE"));
}

TEST_F(VulkanTest, DiscreteMemoryIsNotShownToTheHost) {
  EXPECT_EQ(must(open("vulkan:discrete=1")->allocate(4))->hostAddress(),
            nullptr);
  physical.properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  EXPECT_EQ(must(must(openAltered())->allocate(4))->hostAddress(), nullptr);
}

TEST_F(VulkanTest, TransfersBetweenEveryKindOfMemory) {
  Integers values = countingFrom(0, 1'300'001); // Three pieces of staging.
  std::vector<Ref<Buffer>> sources, targets;
  for (const char *name : {"cpu", "vulkan", "vulkan:discrete=1"}) {
    sources.push_back(hal::upload(*open(name), values));
    targets.push_back(must(open(name)->allocate(sources[0]->sizeBytes())));
  }
  for (const Ref<Buffer> &source : sources)
    for (const Ref<Buffer> &target : targets) {
      must(target->upload(0, std::vector<std::byte>(target->sizeBytes())));
      must(transfer(*source, 0, *target, 0, source->sizeBytes()));
      EXPECT_TRUE(download(target) == values)
          << source->device().info().name << " to "
          << target->device().info().name;
    }
}

TEST_F(VulkanTest, CopiesAtEveryAlignmentAcrossWorkgroups) {
  constexpr size_t kStride = 33'024;
  Bytes original(kStride), expected;
  for (size_t i = 0; i < original.size(); ++i)
    original[i] = i % 251 + 1;
  std::vector<Command> commands;
  for (uint64_t from : {0, 1, 2, 3, 4, 13, 16})
    for (uint64_t to : {0, 1, 4, 13, 15})
      for (uint64_t size : {15, 16, 31, 16'371, 16'384, 32'769}) {
        commands.push_back(
            copy({0, from, size}, {1, expected.size() + to, size}));
        expected.resize(expected.size() + kStride);
        std::copy_n(&original[from], size,
                    &expected[commands.back().ranges[1].offset]);
      }
  Ref<Buffer> target = hal::upload(*device, Bytes(expected.size()));
  run(record(commands), {hal::upload(*device, original), target});
  EXPECT_TRUE(download<uint8_t>(target) == expected);
}

TEST_F(VulkanTest, CopiesToNeighbouringBytesAtOnce) {
  std::vector<Command> commands(64);
  for (uint64_t i = 0; i < 64; ++i)
    commands[i] = copy({0, i, 1}, {1, 63 - i, 1});
  Bytes values = countingFrom<uint8_t>(1, 64);
  Ref<Buffer> target = hal::upload(*device, Bytes(64, 0xFF));
  run(record(commands), {hal::upload(*device, values), target});
  std::ranges::reverse(values);
  EXPECT_EQ(download<uint8_t>(target), values);
}

TEST_F(VulkanTest, ReachesPastTheRangeOfADescriptor) {
  constexpr uint64_t kFirst = 40'000'000; // 152 MiB in.
  Ref<Buffer> large = must(device->allocate((kFirst + 1) * sizeof(int32_t)));
  Ref<Buffer> small = upload({6});
  run(record({copy(words(1, 1), words(0, 1, kFirst)), barrier(),
              dispatch(0, {words(0, 1, kFirst)}), barrier(),
              copy(words(0, 1, kFirst), words(1, 1))},
             {{"increment", {1, 1, 1}, 1}}),
      {large, small});
  EXPECT_THAT(download(small), ElementsAre(7));
}

TEST_F(VulkanTest, CutsGridsAlongEveryAxis) {
  std::ranges::fill(physical.properties.limits.maxComputeWorkGroupCount, 3);
  physical.api.vkCmdDispatch = [](VkCommandBuffer commands, auto... counts) {
    EXPECT_LE(std::max({counts...}), 3U);
    real().vkCmdDispatch(commands, counts...);
  };
  useAltered();
  Ref<Buffer> cube = upload(Integers(1000));
  run(record({dispatch(0, {words(0, 1000)})},
             {{"incrementCube", {10, 10, 10}, 1}}),
      {cube});
  EXPECT_THAT(download(cube), Each(1));
}

TEST_F(VulkanTest, CutsLongWorkIntoSubmissions) {
  physical.operationsPerSubmission = 100 * kOperationsPerWorkgroup;
  Submissions::watch(physical);
  useAltered();
  Ref<Buffer> counts = upload(Integers(250));
  Submissions::calls = 0;
  run(record({dispatch(0, {words(0, 250)}), barrier(),
              dispatch(1, {words(0, 50)}), barrier(),
              dispatch(1, {words(0, 50)})},
             {{"increment", {250, 1, 1}, 1}, {"increment", {50, 1, 1}, 1}}),
      {counts});
  EXPECT_EQ(Submissions::calls, 4U); // 100, 100, 50 + 50, and 50.
  Integers expected(50, 3);
  expected.resize(250, 1);
  EXPECT_EQ(download(counts), expected);
}

TEST_F(VulkanTest, PutsBarriersOnlyBetweenWork) {
  Barriers::watch(physical);
  useAltered();
  Command first = dispatch(0, {words(0, 1)}),
          second = dispatch(0, {words(1, 1)});
  record({barrier(), first, second, barrier(), barrier(), first, barrier()},
         {{"increment", {1, 1, 1}, 1}});
  // Two more are around the table's upload, and the last is for the host.
  EXPECT_EQ(Barriers::calls, 4U);
}

TEST_F(VulkanTest, WarmRunRecordsAndAllocatesNothing) {
  Allocations::watch(physical);
  Recordings::watch(physical);
  useAltered({{"discrete", "1"}});
  Ref<const CommandBuffer> commands = record({copy(words(0, 1), words(1, 1))});
  Bindings buffers = {upload({1}), upload({2}), upload({3})};
  Allocations::calls = Recordings::calls = 0;
  run(commands, {buffers[0], buffers[1]});
  run(commands, {buffers[2], buffers[0]});
  EXPECT_EQ(Allocations::calls + Recordings::calls, 0U);
  EXPECT_THAT(download(buffers[0]), ElementsAre(3));
  EXPECT_THAT(download(buffers[1]), ElementsAre(1));
}

TEST_F(VulkanTest, SmallBuffersShareABlockAndGiveItBackWhole) {
  Allocations::watch(physical);
  useAltered({{"discrete", "1"}});
  Bindings buffers(5000);
  for (Ref<Buffer> &buffer : buffers)
    buffer = must(device->allocate(12'000));
  for (size_t first : {1, 2})
    for (size_t i = first; i < buffers.size(); i += 2)
      buffers[i] = nullptr;
  must(device->allocate(60 << 20));
  EXPECT_EQ(Allocations::calls, 1U);
}

TEST_F(VulkanTest, ExhaustedMemoryIsAnErrorThatPasses) {
  Allocations::watch(physical);
  useAltered();
  Allocations::failAfter(0, VK_ERROR_OUT_OF_DEVICE_MEMORY);
  EXPECT_THAT(device->allocate(1024),
              FailsWith(OutOfMemory, "'altered': cannot allocate 1024 bytes: "
                                     "the device is out of memory"));
  Allocations::firstFailure = SIZE_MAX;
  EXPECT_THAT(download(upload({5})), ElementsAre(5));
}

TEST_F(VulkanTest, NamesTheLimitOfOneBuffer) {
  physical.properties11.maxMemoryAllocationSize = 1024;
  EXPECT_THAT(must(openAltered())->allocate(1025),
              FailsWith(OutOfMemory, "limit for one buffer is 1024"));
}

TEST_F(VulkanTest, LossOfTheDeviceFailsWorkAndTransfers) {
  physical.operationsPerSubmission = 100 * kOperationsPerWorkgroup;
  Submissions::watch(physical);
  useAltered({{"discrete", "1"}});
  Ref<Buffer> counts = upload(Integers(300));
  Submissions::failAfter(1, VK_ERROR_DEVICE_LOST);
  EXPECT_THAT(
      submit(*queue, {recordIncrement(300)}, {counts}).wait(kTestTimeout),
      FailsWith(Unavailable,
                "'altered': cannot submit work: the device was lost"));
  std::array<std::byte, 4> host{};
  EXPECT_THAT(counts->download(0, host), FailsWith(Unavailable, "was lost"));
  EXPECT_THAT(counts->upload(0, host), FailsWith(Unavailable, "was lost"));
}

TEST_F(VulkanTest, NamesAllThatAModuleNeedsAndTheDeviceLacks) {
  physical.features.shaderFloat64 = VK_FALSE;
  physical.properties.limits.maxComputeSharedMemorySize = 16384;
  std::vector<std::string> needs = {
      "subgroupBasic", "shaderFloat64", "maxComputeSharedMemorySize>=16384",
      "maxComputeSharedMemorySize>=16385", "warp"};
  EXPECT_THAT(
      must(openAltered())->load({}, needs, {}),
      FailsWith(Unsupported,
                "lacks: shaderFloat64, maxComputeSharedMemorySize>=16385"
                " (it has 16384), warp"));
}

TEST_F(VulkanTest, KnowsEveryRequirementThatACompilerMayName) {
  std::vector<std::string> needs(schema::kVulkanFeatures.begin(),
                                 schema::kVulkanFeatures.end());
  for (std::string_view limit : schema::kVulkanLimits)
    needs.push_back(concat(limit, ">=1"));
  auto setAll = [](auto &...parts) {
    (std::memset(&parts, 0xFF, sizeof parts), ...);
  };
  setAll(physical.features, physical.features11, physical.features12,
         physical.properties11, physical.properties12);
  EXPECT_EQ(listUnmet(needs, capabilitiesOf(physical)), "");
}

TEST_F(VulkanTest, RefusesDevicesThatAreTooOld) {
  physical.features12.timelineSemaphore = VK_FALSE;
  EXPECT_THAT(openAltered(), FailsWith(Unsupported, "timelineSemaphore"));
  physical.features12.bufferDeviceAddress = VK_FALSE;
  EXPECT_THAT(openAltered(), FailsWith(Unsupported, "bufferDeviceAddress"));
  physical.properties.apiVersion = VK_API_VERSION_1_1;
  EXPECT_THAT(openAltered(), FailsWith(Unsupported, "found Vulkan 1.1"));
}

TEST_F(VulkanTest, RequiresFullSubgroupsWhereTheRulesAllow) {
  static VkFlags flags;
  physical.api.vkCreateComputePipelines = [](auto device, auto cache,
                                             auto count, auto info,
                                             auto... rest) {
    flags = info->stage.flags;
    return real().vkCreateComputePipelines(device, cache, count, info, rest...);
  };
  auto runAndGetFlags = [&] {
    useAltered();
    Ref<Buffer> lanes = upload({0});
    run(record({dispatch(0, {words(0, 1)})}, {{"countLanes", {1, 1, 1}, 1}}),
        {lanes});
    if (flags != 0)
      EXPECT_THAT(download(lanes), ElementsAre(128));
    return flags;
  };
  constexpr VkFlags
      kFull = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
      kVarying =
          VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT;
  if (!physical.subgroupControl.computeFullSubgroups)
    GTEST_SKIP() << "the device has no control over its subgroups";
  useAltered();
  load({{"increment"}}); // It uses no subgroups.
  EXPECT_EQ(flags, 0U);
  image =
      must(io::MappedFile::open(locateTestFile(WEIR_VULKAN_SUBGROUP_KERNEL)));
  EXPECT_EQ(runAndGetFlags(), kFull | kVarying);
  physical.properties.apiVersion = VK_API_VERSION_1_2; // With the extension.
  EXPECT_EQ(runAndGetFlags(), kFull | kVarying);
  physical.subgroupSizes.maxSubgroupSize = 256;
  EXPECT_EQ(runAndGetFlags(), kFull);
  physical.properties11.subgroupSize = 256;
  EXPECT_EQ(runAndGetFlags(), 0U);
  physical.properties11.subgroupSize = 8;
  physical.subgroupControl = {};
  EXPECT_EQ(runAndGetFlags(), 0U);
}

TEST_F(VulkanTest, KeepsThePipelineCacheUnlessItIsDamaged) {
  static size_t initialBytes;
  physical.api.vkCreatePipelineCache = [](VkDevice device, const auto *info,
                                          auto... rest) {
    initialBytes = info->initialDataSize;
    return real().vkCreatePipelineCache(device, info, rest...);
  };
  std::string cache = path("new/cache");
  auto loadWithCache = [&] {
    useAltered({{"cache", cache}});
    load({{"add"}});
    return initialBytes;
  };
  EXPECT_EQ(loadWithCache(), 0U);
  EXPECT_GT(loadWithCache(), 0U);
  std::ofstream(std::filesystem::directory_iterator(cache)->path(),
                std::ios::app)
      << "damage";
  EXPECT_EQ(loadWithCache(), 0U);
  EXPECT_GT(loadWithCache(), 0U);
}

/// Gives the host a copy of each mapping, which only a flush or an invalidation
/// brings into step with the device.
void makeIncoherent(vulkan::Api &api) {
  struct Mapping {
    std::vector<std::byte> host;
    std::byte *device;
  };
  static std::map<VkDeviceMemory, Mapping> mappings;
  api.vkAllocateMemory = [](VkDevice device, const auto *info, auto allocator,
                            VkDeviceMemory *memory) {
    VkResult result = real().vkAllocateMemory(device, info, allocator, memory);
    mappings[*memory].host.assign(info->allocationSize, kPoison);
    return result;
  };
  api.vkMapMemory = [](VkDevice device, VkDeviceMemory memory, auto offset,
                       auto size, auto flags, void **address) {
    VkResult result =
        real().vkMapMemory(device, memory, offset, size, flags, address);
    mappings[memory].device = static_cast<std::byte *>(
        std::exchange(*address, mappings[memory].host.data()));
    return result;
  };
  api.vkFlushMappedMemoryRanges = [](VkDevice device, auto count, auto range) {
    auto &[host, onDevice] = mappings[range->memory];
    std::memcpy(onDevice + range->offset, &host[range->offset], range->size);
    return real().vkFlushMappedMemoryRanges(device, count, range);
  };
  api.vkInvalidateMappedMemoryRanges = [](VkDevice device, auto count,
                                          auto range) {
    VkResult result =
        real().vkInvalidateMappedMemoryRanges(device, count, range);
    auto &[host, onDevice] = mappings[range->memory];
    std::memcpy(&host[range->offset], onDevice + range->offset, range->size);
    return result;
  };
}

TEST_F(VulkanTest, StagingMemoryNeedNotBeCoherent) {
  constexpr uint32_t kCount = 1'300'001;
  makeIncoherent(physical.api);
  useAltered({{"discrete", "1"}});
  Integers values = countingFrom(0, kCount);
  Ref<Buffer> buffer = upload(values);
  run(recordIncrement(1), {buffer});
  ++values[0];
  EXPECT_TRUE(download(buffer) == values);
}

} // namespace
} // namespace weir::hal
