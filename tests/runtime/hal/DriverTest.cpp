// The layer above the drivers, on a driver that is unlike the CPU's: it has
// three devices, memory that the host cannot address, and commands that fail.

#include "tests/runtime/hal/HalTest.h"

#include <algorithm>
#include <cstdlib>

namespace weir::hal {
namespace {

using enum ErrorCode;

class HiddenBuffer final : public Buffer {
public:
  explicit HiddenBuffer(uint64_t size) : Buffer(size, nullptr), bytes(size) {}

private:
  Status write(uint64_t offset, std::span<const std::byte> source) override {
    std::ranges::copy(source, &bytes[offset]);
    return {};
  }
  Status read(uint64_t offset, std::span<std::byte> target) const override {
    std::copy_n(&bytes[offset], target.size(), target.begin());
    return {};
  }

  std::vector<std::byte> bytes;
};

class ThrowingCommands final : public CommandBuffer {
  Status run(const Bindings &, std::vector<Timing> *) const override {
    throw std::runtime_error("device lost");
  }
  bool isTiny() const override { return false; }
};

class FakeDevice final : public Device {
public:
  explicit FakeDevice(DeviceInfo info) : Device(std::move(info)) {}

private:
  Result<Ref<Buffer>> makeBuffer(uint64_t size) override {
    return std::make_shared<HiddenBuffer>(size);
  }
  Result<Ref<Executable>> makeExecutable(std::span<const std::byte>,
                                         std::span<const std::string>,
                                         std::span<const Kernel>) override {
    return std::make_shared<Executable>();
  }
  Result<Ref<CommandBuffer>>
  makeCommandBuffer(const Executable *, std::span<const Command>) override {
    return std::make_shared<ThrowingCommands>();
  }
};

std::array<GpuKind, 3> fakeKinds = {};

Result<std::vector<Ref<Device>>> openAny(std::string_view names) {
  Driver fake{.name = "fake",
              .countDevices = []() -> Result<uint32_t> { return 3; },
              .open = [](uint32_t, DeviceInfo info,
                         std::span<const DeviceOption>) -> Result<Ref<Device>> {
                return std::make_shared<FakeDevice>(std::move(info));
              }};
  Driver absent{.name = "absent", .countDevices = []() -> Result<uint32_t> {
                  return makeError(Unavailable, "no loader");
                }};
  fake.getGpuKind = [](uint32_t ordinal) { return fakeKinds[ordinal]; };
  return openDevices(std::array{builtInDrivers()[0], fake, absent}, names);
}

std::vector<std::string> namesOf(std::string_view list) {
  std::vector<std::string> names;
  for (const Ref<Device> &device : must(openAny(list)))
    names.push_back(device->info().name);
  return names;
}

TEST(DeviceNameTest, NamingADeviceTwiceGivesTwo) {
  std::vector<Ref<Device>> devices = must(openAny("cpu,cpu:0"));
  ASSERT_EQ(devices.size(), 2U);
  EXPECT_NE(devices[0], devices[1]);
}

TEST(DeviceNameTest, AllOpensEachDeviceWithTheOptions) {
  EXPECT_THAT(namesOf("fake:all:memory=1M,cpu"),
              ElementsAre("fake:0:memory=1M", "fake:1:memory=1M",
                          "fake:2:memory=1M", "cpu"));
}

TEST(DeviceNameTest, LocalFollowsTheRankOnTheHost) {
  ::setenv("OMPI_COMM_WORLD_LOCAL_RANK", "5", /*replace=*/1);
  EXPECT_THAT(namesOf("fake:local,cpu:local"), ElementsAre("fake:2", "cpu:0"));
  ::unsetenv("OMPI_COMM_WORLD_LOCAL_RANK");
}

TEST(DeviceNameTest, SoftwareDeviceIsChosenOnlyWithoutARealOne) {
  using enum GpuKind;
  fakeKinds = {Software, Integrated, Discrete};
  EXPECT_THAT(namesOf("fake:all,fake:local,fake:0"),
              ElementsAre("fake:2", "fake:1", "fake:2", "fake:0"));
  fakeKinds.fill(Software);
  EXPECT_THAT(namesOf("fake:all"), ElementsAre("fake:0", "fake:1", "fake:2"));
  fakeKinds = {};
}

TEST(DeviceNameTest, MemorySuffixesArePowersOf1024) {
  std::vector<uint64_t> limits;
  for (const Ref<Device> &device :
       must(openAny("fake:memory=7,fake:memory=2k,fake:memory=3M,"
                    "fake:memory=8G")))
    limits.push_back(device->info().memoryLimitBytes);
  EXPECT_THAT(limits, ElementsAre(7U, 2048U, 3U << 20U, uint64_t{8} << 30U));
}

TEST(DeviceNameTest, ExplainsMalformedNames) {
  for (auto [name, message] :
       std::initializer_list<std::array<const char *, 2>>{
           {"", "found driver ''"},
           {"cpu,", "found driver ''"},
           {"cpu:first", "found 'first', expected an ordinal"},
           {"cpu:threads=2:0", "found '0', expected key=value"},
           {"cpu:cores=2", "'cores', expected one of threads, memory, stress"},
           {"cpu:threads=0", "threads=0, expected an integer from 1 to 1024"},
           {"cpu:threads=-1", "found threads=-1"},
           {"cpu:threads=1:threads=2", "'threads' is given twice"},
           {"cpu:memory=", "expected a whole number of bytes"},
           {"cpu:memory=1.5G", "expected a whole number of bytes"},
           {"cpu:memory=99999999999G", "found memory=99999999999G"}})
    EXPECT_THAT(openAny(name), FailsWith(InvalidArgument, message)) << name;
}

TEST(DeviceNameTest, SaysWhyADeviceIsUnavailable) {
  EXPECT_THAT(openAny("tpu"), FailsWith(Unavailable, "has: cpu, fake, absent"));
  EXPECT_THAT(openAny("cpu,absent"),
              FailsWith(Unavailable, "device 'absent': no loader"));
  EXPECT_THAT(openAny("fake:3"),
              FailsWith(Unavailable, "ordinal 3, expected one below 3"));
}

TEST(MixedDriversTest, TransfersToBetweenAndFromHiddenMemory) {
  std::vector<Ref<Device>> devices = must(openAny("cpu,fake:0,fake:1,cpu"));
  Integers values = countingFrom(0, 2'500'000); // Several pieces of staging.
  Ref<Buffer> current = upload(*devices[0], values);
  for (const Ref<Device> &device : std::span(devices).subspan(1)) {
    Ref<Buffer> next = must(device->allocate(current->sizeBytes()));
    must(transfer(*current, 0, *next, 0, current->sizeBytes()));
    current = next;
  }
  EXPECT_TRUE(download(current) == values);
}

TEST(MixedDriversTest, FaultSkipsLaterStepsAndNamesItsDevice) {
  std::vector<Ref<Device>> devices = must(openAny("fake:1,cpu"));
  Ref<Queue> faulty = must(Queue::create(devices[0]));
  Ref<Queue> healthy = must(Queue::create(devices[1]));
  Ref<Buffer> target = upload(*devices[1], {0});
  TimePoint sent = submit(*faulty,
                          {must(devices[0]->record(nullptr, {})),
                           Transfer{words(0, 1), words(1, 1)}},
                          {upload(*devices[0], {1}), target});
  EXPECT_THAT(submit(*healthy, {}, {}, {sent}).wait(kTestTimeout),
              FailsWith(Internal, "device 'fake:1': device lost"));
  EXPECT_THAT(download(target), ElementsAre(0));
}

} // namespace
} // namespace weir::hal
