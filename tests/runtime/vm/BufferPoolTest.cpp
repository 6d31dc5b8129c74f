// What a device keeps idle, and what it allocates anew.

#include "runtime/vm/BufferPool.h"
#include "runtime/hal/DriverRegistry.h"
#include "tests/runtime/StatusMatchers.h"

namespace weir::vm {
namespace {

using enum BufferPool::Use;
using Function = std::vector<BufferPool::Request>;

constexpr uint64_t kMiB = uint64_t{1} << 20U;

class BufferPoolTest : public ::testing::Test {
protected:
  void open(std::string_view name) {
    device = must(hal::openDevices(hal::builtInDrivers(), name)).front();
    pool = std::make_shared<BufferPool>(device);
  }
  void SetUp() override { open("cpu"); }

  /// Stands for an instance with these functions.
  void load(const std::vector<Function> &functions) {
    hal::TimePoint reached{std::make_shared<hal::Timeline>(), 0};
    BufferPool::Reservation &added = instances.emplace_back(pool, 0, reached);
    for (const Function &function : functions)
      added.addFunction(function, 4);
  }
  hal::Bindings call(const Function &function) const {
    hal::Bindings buffers;
    for (BufferPool::Request request : function) {
      buffers.push_back(must(pool->take(request, BufferPool::Pressure::Low)));
      EXPECT_EQ(buffers.back()->sizeBytes(), request.sizeBytes);
    }
    return buffers;
  }
  hal::MemoryUse use() const { return device->memoryUse(); }

  Ref<hal::Device> device;
  Ref<BufferPool> pool;
  std::list<BufferPool::Reservation> instances;
};

/// Functions for 16 lengths. The last needs 62 MiB, and 31 for each tensor.
std::vector<Function> makeBuckets() {
  std::vector<Function> functions;
  for (uint64_t size = 16 * kMiB + 4; size < 32 * kMiB; size += kMiB)
    functions.push_back({{Tensor, size}, {Arena, 2 * size}, {Tensor, size}});
  return functions;
}

TEST_F(BufferPoolTest, FunctionsInAnyOrderKeepOnlyWhatTheLargestNeeds) {
  for (size_t stride : {1, 15, 7}) {
    instances.clear();
    open("cpu");
    std::vector<Function> functions = makeBuckets();
    load(functions);
    auto callAll = [&] {
      for (size_t i = 1; i <= functions.size(); ++i)
        call(functions[i * stride % functions.size()]);
    };
    callAll();
    uint64_t warmCount = use().allocationCount;
    callAll();
    EXPECT_EQ(use().allocationCount, warmCount);
    EXPECT_EQ(use().peakBytes, 4 * (31 * kMiB + 4));
  }
}

TEST_F(BufferPoolTest, InstancesShareAnArenaUntilTheLargerIsReleased) {
  Function large = {{Arena, 64 * kMiB}}, small = {{Arena, kMiB}};
  load({large});
  load({small});
  for (int i = 0; i < 3; ++i) {
    call(small);
    call(large);
  }
  EXPECT_EQ(use().allocationCount, 2U);
  EXPECT_EQ(use().peakBytes, 64 * kMiB);
  instances.pop_front();
  EXPECT_EQ(use().currentBytes, 0U);
}

TEST_F(BufferPoolTest, AHeldResultWastesLessThanHalfOfItsBuffer) {
  Function large = {{Tensor, 8 * kMiB}, {Arena, 8 * kMiB}},
           small = {{Tensor, 4 * kMiB}};
  load({large, small});
  call(large);
  EXPECT_EQ(call(small).front()->capacityBytes(), 4 * kMiB);
}

TEST_F(BufferPoolTest, UnderATightLimitTensorsHaveNoSpareBytes) {
  open("cpu:memory=16M");
  Function large = {{Tensor, 8 * kMiB}}, small = {{Tensor, 7 * kMiB}};
  load({large, small});
  for (int i = 0; i < 3; ++i) {
    call(large);
    EXPECT_EQ(call(small).front()->capacityBytes(), 7 * kMiB);
  }
  EXPECT_EQ(use().allocationCount, 2U);
}

TEST_F(BufferPoolTest, FunctionsThatHoldTheirLastResultsBecomeWarm) {
  std::vector<Function> functions = {{{Tensor, 5 * kMiB}, {Arena, kMiB}},
                                     {{Tensor, 8 * kMiB}, {Tensor, 6 * kMiB}}};
  load(functions);
  std::array<Ref<hal::Buffer>, 2> results;
  auto alternate = [&](int rounds) {
    for (int i = 0; i < 2 * rounds; ++i)
      results[i % 2] = call(functions[i % 2]).front();
    return use().allocationCount;
  };
  uint64_t warmCount = alternate(3);
  EXPECT_EQ(alternate(20), warmCount);
}

} // namespace
} // namespace weir::vm
