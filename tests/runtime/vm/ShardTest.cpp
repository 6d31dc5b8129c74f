// Sharded tensors in the C API, and sharded modules.

#include "runtime/io/Dlpack.h"
#include "tests/runtime/vm/ApiTest.h"

#include <numeric>

namespace weir::test {
namespace {

using testing::_;
using testing::ElementsAre;
using Numbers = std::vector<int32_t>;

constexpr std::array<int64_t, 2> kShape = {3, 3};
constexpr weir_type kMatrix{WEIR_ELEMENT_I32, 2, kShape.data()};
constexpr size_t kMatrixBytes = 9 * sizeof(int32_t);

struct Layout {
  std::vector<int64_t> tiles;
  std::vector<uint32_t> tileOf;

  weir_sharding get() const {
    return {tiles.data(), tileOf.size(), tileOf.data()};
  }
};

Numbers countFromOne() {
  Numbers numbers(9);
  std::iota(numbers.begin(), numbers.end(), 1);
  return numbers;
}

Numbers readShard(const TensorPtr &tensor, size_t device, size_t count) {
  Numbers numbers(count);
  must(take(weir_tensor_read_shard(tensor.get(), device,
                                   count * sizeof(int32_t), numbers.data())));
  return numbers;
}

Numbers readWhole(const TensorPtr &tensor) {
  Numbers numbers(9);
  must(take(weir_tensor_read(tensor.get(), kMatrixBytes, numbers.data())));
  return numbers;
}

/// `main(x)` on two devices copies a matrix, whose first two columns are on the
/// second device.
class ShardTest : public ApiTest {
protected:
  ShardTest() {
    FunctionBuilder f = builder.addFunction();
    f.input();
    f.output();
    f.submit();
    f.copy({schema::Space::Input, 0, 0, 24}, {schema::Space::Output, 0, 0, 24});
    auto describe = [](auto &port) {
      port.type->shape = {3, 3};
      port.sharding = std::make_unique<schema::ShardingT>();
      port.sharding->tiles = {1, 2};
    };
    describe(*f.function.inputs[0]);
    describe(*f.function.outputs[0]);
    builder.module.device_count = 2;
    builder.module.is_sharded = true;
    builder.module.device_lists.push_back(
        std::make_unique<schema::DeviceListT>());
    builder.module.device_lists[0]->entries = {1, 0};
    load(builder, kTwoDevices);
  }

  Result<TensorPtr> tryToShard(const Layout &layout,
                               size_t sizeBytes = kMatrixBytes) const {
    TensorPtr made;
    weir_sharding sharding = layout.get();
    WEIR_TRY(take(weir_tensor_create_sharded(devices.get(), &kMatrix, &sharding,
                                             countFromOne().data(), sizeBytes,
                                             out(made))));
    return made;
  }

  void expectColumns(const TensorPtr &tensor) {
    EXPECT_THAT(readShard(tensor, 0, 6), ElementsAre(3, _, 6, _, 9, _));
    EXPECT_THAT(readShard(tensor, 1, 6), ElementsAre(1, 2, 4, 5, 7, 8));
    EXPECT_EQ(readWhole(tensor), countFromOne());
  }

  ModuleBuilder builder;
};

TEST_F(ShardTest, EachDeviceGetsItsTileOfAWholeArray) {
  expectColumns(must(tryToShard({{1, 2}, {1, 0}})));
}

TEST_F(ShardTest, PortsAndResultsGiveTheirSharding) {
  TensorPtr result = call("main", must(tryToShard({{1, 2}, {1, 0}})));
  for (weir_sharding sharding :
       {weir_tensor_get_sharding(result.get()),
        weir_module_get_function(module.get(), 0)->inputs[0]->sharding}) {
    EXPECT_THAT(Numbers(sharding.tiles, sharding.tiles + 2), ElementsAre(1, 2));
    EXPECT_THAT(Numbers(sharding.tile_of_device,
                        sharding.tile_of_device + sharding.device_count),
                ElementsAre(1, 0));
  }
  EXPECT_EQ(weir_tensor_get_sharding(tensor({}).get()).device_count, 0U);
}

TEST_F(ShardTest, SingleShardsMakeAWholeArray) {
  Numbers top = {1, 2, 3, 4, 5, 6}, bottom = {7, 8, 9, -1, -1, -1};
  std::array<const void *, 2> shards = {top.data(), bottom.data()};
  Layout rows{{2, 1}, {0, 1}};
  weir_sharding sharding = rows.get();
  TensorPtr made;
  must(take(weir_tensor_from_shards(devices.get(), &kMatrix, &sharding,
                                    shards.data(), 24, out(made))));
  EXPECT_EQ(readWhole(made), countFromOne());
}

TEST_F(ShardTest, AnInputInAnotherShardingIsResharded) {
  for (const Layout &layout : std::vector<Layout>{{{1, 2}, {1, 0}},
                                                  {{1, 2}, {0, 1}},
                                                  {{2, 1}, {0, 1}},
                                                  {{1, 1}, {0, 0}}})
    expectColumns(call("main", must(tryToShard(layout))));
  TensorPtr whole;
  must(
      take(weir_tensor_create(devices.get(), 1, &kMatrix, countFromOne().data(),
                              kMatrixBytes, out(whole))));
  expectColumns(call("main", whole));
}

TEST_F(ShardTest, AWarmMoveAllocatesNothing) {
  TensorPtr rows = must(tryToShard({{2, 1}, {0, 1}}));
  auto countAllocations = [&] {
    return device(0).memoryUse().allocationCount +
           device(1).memoryUse().allocationCount;
  };
  expectColumns(call("main", rows));
  uint64_t before = countAllocations();
  expectColumns(call("main", rows));
  EXPECT_EQ(countAllocations(), before);
}

TEST_F(ShardTest, AnExportedShardLeavesOutItsPadding) {
  TensorPtr result = call("main", must(tryToShard({{1, 2}, {1, 0}})));
  DLManagedTensorVersioned *view = nullptr;
  must(take(weir_tensor_export_dlpack(result.get(), 0, nullptr, &view)));
  const DLTensor &array = view->dl_tensor;
  EXPECT_THAT(Numbers(array.shape, array.shape + 2), ElementsAre(3, 1));
  EXPECT_THAT(Numbers(array.strides, array.strides + 2), ElementsAre(2, 1));
  const auto *numbers = static_cast<const int32_t *>(array.data);
  EXPECT_THAT(Numbers(numbers, numbers + 5), ElementsAre(3, _, 6, _, 9));
  view->deleter(view);
}

TEST_F(ShardTest, ShardsOfAResultAreAssembledOnAnyDevices) {
  TensorPtr result = call("main", must(tryToShard({{1, 2}, {1, 0}})));
  std::array<TensorPtr, 2> shards;
  for (size_t i : {0, 1}) {
    must(take(weir_tensor_get_shard(result.get(), i, out(shards[i]))));
    EXPECT_TRUE(weir_tensor_is_on(shards[i].get(), devices.get(), i));
  }
  result.reset();
  auto assemble = [&](const Layout &layout, std::array<weir_tensor *, 2> parts,
                      weir_copy copy) -> Result<TensorPtr> {
    TensorPtr made;
    weir_sharding sharding = layout.get();
    WEIR_TRY(take(weir_tensor_assemble(devices.get(), &kMatrix, &sharding,
                                       parts.data(), copy, out(made))));
    return made;
  };
  weir_tensor *right = shards[0].get(), *left = shards[1].get();
  expectColumns(
      must(assemble({{1, 2}, {1, 0}}, {right, left}, WEIR_COPY_NEVER)));
  Layout swapped{{1, 2}, {0, 1}};
  expectColumns(call(
      "main", must(assemble(swapped, {left, right}, WEIR_COPY_IF_NEEDED))));
  EXPECT_THAT(assemble(swapped, {left, right}, WEIR_COPY_NEVER),
              FailsWith(ErrorCode::Unsupported, "it is not on device 0"));
  EXPECT_THAT(assemble(swapped, {left, nullptr}, WEIR_COPY_IF_NEEDED),
              isInvalid("shard 1: 'shards[i]' must not be NULL"));
}

TEST_F(ShardTest, AModuleForOneDeviceTakesAnySharding) {
  ModuleBuilder plain;
  addAdd(plain);
  load(plain, kTwoDevices);
  Layout halves{{2}, {1, 0}};
  weir_sharding sharding = halves.get();
  Pair value = {3, 4};
  TensorPtr made;
  must(take(weir_tensor_create_sharded(devices.get(), &kPairType, &sharding,
                                       value.data(), sizeof value, out(made))));
  EXPECT_EQ(valueOf(call("add", made, tensor({10, 20}))), Pair({13, 24}));
}

TEST_F(ShardTest, RefusesWrongShardingsAndSizes) {
  EXPECT_THAT(tryToShard({{1, 1}, {0}}),
              isInvalid("for 1 devices, expected 2"));
  EXPECT_THAT(tryToShard({{0, 1}, {0, 0}}), isInvalid("found 0 tiles"));
  EXPECT_THAT(tryToShard({{2, 2}, {0, 1}}), isInvalid("found 2 tiles"));
  EXPECT_THAT(tryToShard({{2, 1}, {0, 2}}), isInvalid("found tile 2"));
  EXPECT_THAT(tryToShard({{2, 1}, {1, 1}}),
              isInvalid("tile 0 is on no device"));
  EXPECT_THAT(tryToShard({{2, 1}, {0, 1}}, 8),
              isInvalid("found 8 bytes, expected 36"));
  Numbers room(6);
  EXPECT_THAT(
      take(weir_tensor_read_shard(must(tryToShard({{2, 1}, {0, 1}})).get(), 2,
                                  24, room.data())),
      isInvalid("found device index 2"));
  EXPECT_THAT(take(weir_tensor_read_shard(tensor({}).get(), 0, 8, room.data())),
              isInvalid("is not sharded"));
}

TEST_F(ShardTest, RefusesAModuleWhoseShardingIsDamaged) {
  builder.module.device_lists[0]->entries = {1, 1};
  EXPECT_THAT(tryToLoad(builder, kTwoDevices),
              FailsWith(ErrorCode::Damaged, "tile 0 is on no device"));
}

} // namespace
} // namespace weir::test
