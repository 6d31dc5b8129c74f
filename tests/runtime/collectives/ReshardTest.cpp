// What a plan costs. tests/e2e/python/test_python_shards.py checks the values.

#include "runtime/collectives/Reshard.h"
#include "runtime/hal/Remote.h"
#include "tests/runtime/StatusMatchers.h"

#include <numeric>

namespace weir::collectives {
namespace {

/// A device of this process that reads no other, and only counts recordings.
class Counter final : public hal::Device {
public:
  Counter() : Device({}) {}

  size_t commandCount = 0;

private:
  struct Commands final : hal::CommandBuffer {
    Status run(const hal::Bindings &,
               std::vector<hal::Timing> *) const override {
      return {};
    }
    bool isTiny() const override { return true; }
  };

  Result<Ref<hal::Buffer>> makeBuffer(uint64_t) override { return nullptr; }
  Result<Ref<hal::Executable>>
  makeExecutable(std::span<const std::byte>, std::span<const std::string>,
                 std::span<const hal::Kernel>) override {
    return nullptr;
  }
  Result<Ref<hal::CommandBuffer>>
  makeCommandBuffer(const hal::Executable *,
                    std::span<const hal::Command> commands) override {
    commandCount += commands.size();
    return std::make_shared<Commands>();
  }
};

struct Mesh {
  /// Each of the devices after the local ones is in a process of its own.
  Mesh(uint32_t count, uint32_t localCount) : inOrder(count) {
    for (uint32_t i = 0; i < count; ++i) {
      owners.push_back(i < localCount ? std::make_shared<Counter>()
                                      : hal::makeRemoteDevice(
                                            {.remoteProcess = i}, nullptr));
      devices.push_back(owners.back().get());
    }
    std::iota(inOrder.begin(), inOrder.end(), 0);
  }

  Reshard plan(std::vector<int64_t> shape, const Sharding &from,
               const Sharding &to) const {
    return must(Reshard::plan({io::ElementType::F32, std::move(shape)}, from,
                              std::span(devices).first(from.tileOf.size()), to,
                              0, devices));
  }

  std::vector<Ref<hal::Device>> owners;
  std::vector<hal::Device *> devices;
  std::vector<uint32_t> inOrder;
};

size_t countSteps(const Reshard &plan) {
  size_t count = plan.packs.size();
  for (const Reshard::Work &fill : plan.fills)
    count += fill.steps.size();
  return count;
}

uint64_t countTransferredBytes(const Reshard::Work &fill) {
  uint64_t bytes = 0;
  for (const hal::Step &step : fill.steps)
    if (const auto *transfer = std::get_if<hal::Transfer>(&step))
      bytes += transfer->source.size;
  return bytes;
}

TEST(ReshardTest, StepsDoNotDependOnTheRuns) {
  for (int64_t rows : {2, 1 << 20}) {
    Mesh mesh(4, 4);
    Reshard plan =
        mesh.plan({rows, 4}, Sharding::whole(2), {{1, 4}, mesh.inOrder});
    // Device 0 copies its own column and packs three, each for one transfer.
    EXPECT_EQ(countSteps(plan), 5U);
    EXPECT_EQ(static_cast<Counter *>(mesh.devices[0])->commandCount, 4U);
  }
}

TEST(ReshardTest, OnlyWhatADeviceLacksCrossesToIt) {
  Mesh mesh(2, 2);
  Reshard plan = mesh.plan({3, 5, 7}, {{1, 2, 1}, {0, 1}}, {{1, 1, 2}, {0, 1}});
  EXPECT_EQ(countTransferredBytes(plan.fills[0]), 3 * 2 * 4 * sizeof(float));
  EXPECT_EQ(countTransferredBytes(plan.fills[1]), 3 * 3 * 3 * sizeof(float));
}

TEST(ReshardTest, ReplicasOfATileShareOnePack) {
  Mesh mesh(4, 4);
  Reshard plan = mesh.plan({64, 2}, Sharding::whole(2), {{1, 2}, {0, 1, 1, 1}});
  ASSERT_EQ(plan.scratch.size(), 1U);
  EXPECT_EQ(plan.scratch[0].sizeBytes, 64 * sizeof(float));
}

TEST(ReshardTest, OneDevicesShareOfAnAllToAllIsLinearInTheMesh) {
  constexpr int64_t kCount = 4096;
  Mesh mesh(kCount, 1);
  Reshard plan =
      mesh.plan({2 * kCount, 2 * kCount}, {{kCount, 1}, mesh.inOrder},
                {{1, kCount}, mesh.inOrder});
  // A pack on every device, a transfer to and from each other one, and a copy.
  EXPECT_EQ(countSteps(plan), kCount + 2 * (kCount - 1) + 1);
}

} // namespace
} // namespace weir::collectives
