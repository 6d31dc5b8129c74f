//===- DeviceFaultTest.cpp - Fails each thing that a device does, in turn -===//
// A faulty device passes everything on to a real one, of each driver that this
// machine has, until it is its turn to fail.

#include "runtime/hal/DriverRegistry.h"
#include "tests/runtime/faults/Scenario.h"

namespace weir::test {
namespace {

using hal::Bindings, hal::Buffer, hal::builtInDrivers, hal::Command,
    hal::CommandBuffer, hal::Device, hal::DeviceInfo, hal::DeviceOption,
    hal::Driver, hal::Executable, hal::Kernel, hal::Resource, hal::Timing;
using ::testing::HasSubstr;

/// Shared by all faulty devices.
struct Faults {
  std::string driver;
  /// How many operations succeed before one fails.
  std::atomic<int64_t> countdown = INT64_MAX;
  /// Whether the device that fails is lost, and fails ever after.
  std::atomic<bool> losesDevice = false;
  std::atomic<int> deviceCount = 0;
} faults;

class FaultyDevice final : public Device {
public:
  FaultyDevice(DeviceInfo info, Ref<Device> real)
      : Device(std::move(info)), real(std::move(real)) {
    ++faults.deviceCount;
  }
  ~FaultyDevice() override { --faults.deviceCount; }

  /// As real drivers do, a lost device repeats the cause of its loss.
  Status operate() {
    if (!isLost && faults.countdown-- != 0)
      return {};
    if (faults.losesDevice)
      isLost = true;
    return makeError(ErrorCode::Internal, "injected fault");
  }

  std::atomic<bool> isLost = false;

private:
  Result<Ref<Buffer>> makeBuffer(uint64_t sizeBytes) override;
  Result<Ref<Executable>> makeExecutable(std::span<const std::byte>,
                                         std::span<const std::string>,
                                         std::span<const Kernel>) override {
    WEIR_TRY(operate());
    return std::make_shared<Executable>();
  }
  Result<Ref<CommandBuffer>>
  makeCommandBuffer(const Executable *, std::span<const Command>) override;

  Ref<Device> real;
};

Status operate(const Resource &resource) {
  return static_cast<FaultyDevice &>(resource.device()).operate();
}

struct FaultyBuffer final : Buffer {
  explicit FaultyBuffer(const Ref<Buffer> &real)
      : Buffer(real->sizeBytes(), nullptr), real(real) {}

  Status write(uint64_t offset, std::span<const std::byte> source) override {
    WEIR_TRY(operate(*this));
    return real->upload(offset, source);
  }
  Status read(uint64_t offset, std::span<std::byte> target) const override {
    WEIR_TRY(operate(*this));
    return real->download(offset, target);
  }

  Ref<Buffer> real;
};

struct FaultyCommands final : CommandBuffer {
  explicit FaultyCommands(Ref<const CommandBuffer> real)
      : real(std::move(real)) {}

  Status run(const Bindings &bindings,
             std::vector<Timing> *timings) const override {
    WEIR_TRY(operate(*this));
    Bindings unwrapped;
    for (const Ref<Buffer> &buffer : bindings)
      unwrapped.push_back(buffer ? static_cast<FaultyBuffer &>(*buffer).real
                                 : nullptr);
    return real->run(unwrapped, timings);
  }
  bool isTiny() const override { return real->isTiny(); }

  Ref<const CommandBuffer> real;
};

Result<Ref<Buffer>> FaultyDevice::makeBuffer(uint64_t sizeBytes) {
  WEIR_TRY(operate());
  WEIR_ASSIGN(Ref<Buffer> buffer, real->allocate(sizeBytes));
  return std::make_shared<FaultyBuffer>(buffer);
}

Result<Ref<CommandBuffer>>
FaultyDevice::makeCommandBuffer(const Executable *,
                                std::span<const Command> commands) {
  WEIR_TRY(operate());
  WEIR_ASSIGN(auto recorded, real->record(nullptr, commands));
  return std::make_shared<FaultyCommands>(std::move(recorded));
}

/// The faulty driver is called `cpu`, as the only target of the tests' modules
/// is.
const Driver kFaultyDriver{
    .name = "cpu",
    .countDevices = []() -> Result<uint32_t> { return 1; },
    .open = [](uint32_t, DeviceInfo info,
               std::span<const DeviceOption>) -> Result<Ref<Device>> {
      WEIR_ASSIGN(auto real, openDevices(builtInDrivers(), faults.driver));
      return std::make_shared<FaultyDevice>(std::move(info), real.front());
    }};

class DeviceFaultTest : public Scenario,
                        public ::testing::WithParamInterface<std::string> {
protected:
  void SetUp() override {
    faults.driver = GetParam();
    auto set = vm::DeviceSet::open({&kFaultyDriver, 1}, "cpu,cpu:stress=1");
    if (!set.ok())
      GTEST_SKIP() << set.status().message();
    devices.reset(new weir_devices{*set});
  }
  void TearDown() override {
    instance = nullptr;
    devices = nullptr;
    EXPECT_TRUE(eventually([] { return faults.deviceCount == 0; }));
  }

  FaultyDevice &faulty(size_t index) const {
    return static_cast<FaultyDevice &>(*(*devices->set)[index].device);
  }

  /// Runs the scenario once for each of its device operations, with that
  /// operation failing.
  void failEachInTurn(const std::function<void()> &afterwards) {
    for (int64_t operation = 0; !HasFailure(); ++operation) {
      SCOPED_TRACE(concat("operation ", operation));
      faults.countdown = operation;
      ErrorPtr error = runScenario(devices.get());
      EXPECT_TRUE(eventually([&] {
        return !device(0).memoryUse().currentBytes &&
               !device(1).memoryUse().currentBytes;
      }));
      bool hasFired = faults.countdown.exchange(INT64_MAX) < 0;
      // A failed allocation is tried again, and not all work is needed.
      if (error)
        EXPECT_THAT(error->status.message(), HasSubstr("injected fault"));
      else
        EXPECT_TRUE(takeCorrectResults());
      if (!hasFired) {
        EXPECT_GT(operation, 30);
        return;
      }
      afterwards();
    }
  }
};

TEST_P(DeviceFaultTest, GivesTheCauseLeaksNothingAndRecovers) {
  faults.losesDevice = false;
  failEachInTurn([&] {
    must(take(runScenario(devices.get()).release()));
    EXPECT_TRUE(takeCorrectResults());
  });
}

TEST_P(DeviceFaultTest, LostDeviceSparesInstancesOnOthers) {
  ModuleBuilder builder;
  FunctionBuilder f = builder.addFunction("copy");
  Range x = f.input(), y = f.output();
  f.submit();
  f.copy(x, y);
  std::string copier = builder.build();
  must(
      take(weir_module_load_memory(copier.data(), copier.size(), out(module))));

  faults.losesDevice = true;
  int sparedCount = 0;
  failEachInTurn([&] {
    if (!faulty(0).isLost) {
      must(take(weir_instance_create(module.get(), devices.get(), nullptr,
                                     out(instance))));
      EXPECT_EQ(valueOf(call("copy", tensor(kStart))), kStart);
      instance = nullptr;
      ++sparedCount;
    }
    faulty(0).isLost = faulty(1).isLost = false;
  });
  EXPECT_GT(sparedCount, 10);
}

std::vector<std::string> listDrivers() {
  std::vector<std::string> names;
  for (const Driver &driver : builtInDrivers())
    names.emplace_back(driver.name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Drivers, DeviceFaultTest,
                         ::testing::ValuesIn(listDrivers()),
                         [](const auto &driver) { return driver.param; });

} // namespace
} // namespace weir::test
