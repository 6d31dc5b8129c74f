// Signatures, devices, weights, memory, and the lifetimes of handles.

#include "tests/runtime/vm/ApiTest.h"

#include <algorithm>

namespace weir::test {
namespace {

using ::testing::AllOf;
using InstanceTest = ApiTest;

/// A function that adds a global to its input.
void addShift(ModuleBuilder &builder, const std::string &name, Range global) {
  FunctionBuilder f = builder.addFunction(name);
  Range x = f.input(), result = f.output();
  f.submit();
  f.sum(x, global, result);
}

TEST_F(InstanceTest, ReflectsNamesTypesDevicesAndDonation) {
  ModuleBuilder builder(2);
  FunctionBuilder f = builder.addFunction("step");
  f.input(0);
  f.donate(f.input(1));
  std::string file = save("step.weir", builder.build());
  must(take(weir_module_load(file.c_str(), out(module))));

  EXPECT_EQ(weir_module_get_device_count(module.get()), 2U);
  EXPECT_EQ(weir_module_get_function(module.get(), 1), nullptr);
  const weir_function &step = *weir_module_get_function(module.get(), 0);
  EXPECT_STREQ(step.name, "step");
  ASSERT_EQ(step.input_count, 2U);
  ASSERT_EQ(step.output_count, 1U);
  const weir_port &state = *step.inputs[1];
  EXPECT_STREQ(state.name, "x1");
  EXPECT_EQ(state.device, 1U);
  EXPECT_EQ(must(api::convert(state.type)).str(), "i32[2]");
  EXPECT_EQ(step.inputs[0]->donation, -1);
  EXPECT_EQ(state.donation, 0);
  EXPECT_EQ(step.outputs[0]->donation, 1);
}

TEST_F(InstanceTest, ListsTheFunctionsWhenOneIsNotFound) {
  ModuleBuilder builder;
  addAdd(builder);
  addDelay(builder);
  load(builder);
  EXPECT_THAT(tryToCall(nullptr),
              FailsWith(ErrorCode::NotFound,
                        "no function 'main'; name one of 'add', 'delay'"));
}

TEST_F(InstanceTest, GivesACodeAMessageAndNoHandleOnFailure) {
  auto *loaded = reinterpret_cast<weir_module *>(this);
  ErrorPtr error(weir_module_load(path("absent.weir").c_str(), &loaded));
  EXPECT_EQ(loaded, nullptr);
  EXPECT_EQ(weir_error_get_code(error.get()), WEIR_ERROR_NOT_FOUND);
  EXPECT_THAT(weir_error_get_message(error.get()),
              ::testing::HasSubstr("absent.weir"));
}

TEST_F(InstanceTest, RefusesNullArguments) {
  EXPECT_THAT(take(weir_module_load(nullptr, out(module))),
              isInvalid("'path' must not be NULL"));
  EXPECT_THAT(take(weir_devices_open(nullptr, nullptr, out(devices))),
              isInvalid("'list' must not be NULL"));
  EXPECT_THAT(take(weir_tensor_wait(nullptr, 0)), isInvalid("'tensor'"));
  EXPECT_THAT(
      take(weir_instance_call(nullptr, nullptr, nullptr, 0, 0, nullptr)),
      isInvalid("'instance'"));
}

TEST_F(InstanceTest, RefusesATensorOfTheWrongSizeOrDevice) {
  must(take(weir_devices_open("cpu", nullptr, out(devices))));
  Pair data{};
  auto create = [&](size_t device, weir_type type, size_t size) {
    TensorPtr made;
    return take(weir_tensor_create(devices.get(), device, &type, data.data(),
                                   size, out(made)));
  };
  EXPECT_THAT(create(0, kPairType, 4),
              isInvalid("found 4 bytes, expected 8 for i32[2]"));
  EXPECT_THAT(create(1, kPairType, 8), isInvalid("found device index 1"));
  EXPECT_THAT(create(0, {weir_element_type(31)}, 8),
              isInvalid("unknown element type 31"));
  EXPECT_THAT(take(weir_tensor_read(tensor({}).get(), 4, data.data())),
              isInvalid("found 4 bytes, expected 8"));
}

TEST_F(InstanceTest, SizesATypeWithoutOverflow) {
  std::array<int64_t, 2> shape = {int64_t{1} << 32, int64_t{1} << 32};
  weir_type type{WEIR_ELEMENT_F16, 1, shape.data()};
  EXPECT_EQ(weir_type_get_size_bytes(&type), size_t{1} << 33);
  type.rank = 2;
  EXPECT_EQ(weir_type_get_size_bytes(&type), SIZE_MAX);
}

TEST_F(InstanceTest, ChecksTheDeviceCountBeforeTheWeights) {
  ModuleBuilder builder(2);
  addShift(builder, "main", builder.weight("w"));
  EXPECT_THAT(tryToLoad(builder, "cpu,cpu,cpu"),
              isInvalid("found 3 devices, expected 2 devices to run 'main'"));
}

TEST_F(InstanceTest, RunsAModuleForOneDeviceOnTheFirstOfSeveral) {
  ModuleBuilder builder;
  addAdd(builder);
  load(builder, kTwoDevices);
  EXPECT_EQ(valueOf(call("add", tensor({1, 2}), tensor({3, 4}))), Pair({4, 6}));
  EXPECT_EQ(device(1).memoryUse().allocationCount, 0U);
}

TEST_F(InstanceTest, OpensAsManyDevicesAsTheModuleNeedsByDefault) {
  load(ModuleBuilder(3), "cpu,cpu,cpu");
  must(take(weir_devices_open(nullptr, module.get(), out(devices))));
  EXPECT_EQ(devices->set->size(), 3U);
}

TEST_F(InstanceTest, RefusesADeviceThatTheModuleHasNoTargetFor) {
  ModuleBuilder builder;
  builder.target.name = "abacus";
  EXPECT_THAT(tryToLoad(builder, "cpu"),
              FailsWith(ErrorCode::Unsupported,
                        "found kernels for abacus, expected kernels for cpu"));
  EXPECT_THAT(take(weir_devices_open(nullptr, module.get(), out(devices))),
              FailsWith(ErrorCode::Unavailable, "abacus"));
}

TEST_F(InstanceTest, RefusesADeviceThatLacksARequirement) {
  ModuleBuilder builder;
  builder.target.requirements = {"pdp11"};
  EXPECT_THAT(tryToLoad(builder, "cpu"),
              FailsWith(ErrorCode::Unsupported, "pdp11"));
}

TEST_F(InstanceTest, NamesEveryMissingOrMismatchedWeight) {
  ModuleBuilder builder;
  builder.weight("absent");
  builder.weight("other");
  openWeights({"other"}, {}, "F32");
  EXPECT_THAT(tryToLoad(builder, "cpu"),
              AllOf(isInvalid("'absent'"), isInvalid("'other'"),
                    isInvalid("f32[2]"), isInvalid("i32[2]")));
}

TEST_F(InstanceTest, FunctionsShareGlobalsThatAreMadeOnceAtLoad) {
  ModuleBuilder builder;
  Range shifted = builder.shiftedWeight("w", {100, 200});
  addShift(builder, "first", shifted);
  addShift(builder, "second", shifted);
  addShift(builder, "third", builder.weight("v"));
  openWeights({"v", "w"}, {10, 20});
  load(builder);
  weights = nullptr;
  EXPECT_EQ(device().memoryUse().currentBytes, 2 * kPairBytes);
  EXPECT_EQ(valueOf(call("first", tensor({1, 2}))), Pair({111, 222}));
  EXPECT_EQ(valueOf(call("second", tensor({3, 4}))), Pair({113, 224}));
  EXPECT_EQ(valueOf(call("third", tensor({5, 6}))), Pair({15, 26}));
}

TEST_F(InstanceTest, AllocatesExactlyThePeakThatTheModuleStates) {
  ModuleBuilder builder;
  addShift(builder, "main", builder.shiftedWeight("w", {}));
  openWeights({"w"}, {});
  load(builder);
  TensorPtr x = tensor({});
  for (int i = 0; i < 3; ++i)
    must(waitFor(call("main", x)));
  EXPECT_EQ(device().memoryUse().peakBytes,
            instance->instance->module().peakBytes(0)[0]);
}

TEST_F(InstanceTest, RefusesAModuleOverTheMemoryLimitWithBothFigures) {
  ModuleBuilder builder;
  addAdd(builder);
  uint64_t peak = kArenaBytes + 3 * kPairBytes;
  EXPECT_THAT(tryToLoad(builder, concat("cpu:memory=", peak - 1)),
              AllOf(FailsWith(ErrorCode::OutOfMemory, concat("needs ", peak)),
                    FailsWith(ErrorCode::OutOfMemory,
                              concat("limited to ", peak - 1,
                                     "; compile with --split"))));
}

TEST_F(InstanceTest, RefusesLoadTimeTemporariesOverTheMemoryLimit) {
  ModuleBuilder builder;
  builder.shiftedWeight("w", {});
  openWeights({"w"}, {});
  EXPECT_THAT(tryToLoad(builder, "cpu:memory=23"),
              FailsWith(ErrorCode::OutOfMemory, "at load needs 24 bytes"));
  load(builder, "cpu:memory=24");
}

TEST_F(InstanceTest, CallsTakeTurnsWhenOnlyOneFrameFits) {
  ModuleBuilder builder;
  addAccumulate(builder);
  addAdd(builder);
  builder.target.functions[1]->arena_bytes = {kArenaBytes - kPairBytes};
  load(builder, concat("cpu:stress=1:memory=", kArenaBytes + 2 * kPairBytes));
  TensorPtr total = tensor({0, 0}), step = tensor({1, 2});
  for (int i = 0; i < 20; ++i)
    total = call("accumulate", total, step);
  // The other function needs the memory of the idle arena.
  EXPECT_EQ(valueOf(call("add", total, step)), Pair({21, 42}));
}

TEST_F(InstanceTest, WarmCallsAllocateNoDeviceMemory) {
  ModuleBuilder builder;
  addAdd(builder);
  addDelay(builder);
  load(builder);
  gate.isOpen = true;
  auto callBoth = [&] {
    must(waitFor(call("add", tensor({}), tensor({}))));
    must(waitFor(call("delay", tensor({}), addressOf(gate))));
  };
  callBoth();
  uint64_t count = device().memoryUse().allocationCount;
  for (int i = 0; i < 1000; ++i)
    callBoth();
  EXPECT_EQ(device().memoryUse().allocationCount, count);
}

TEST_F(InstanceTest, ReleasingItFreesItsIdleMemory) {
  ModuleBuilder builder;
  addAdd(builder);
  load(builder);
  must(waitFor(call("add", tensor({}), tensor({}))));
  instance = nullptr;
  EXPECT_EQ(device().memoryUse().currentBytes, 0U);
}

TEST_F(InstanceTest, HandlesCanBeReleasedInAnyOrderWithWorkInFlight) {
  ModuleBuilder builder;
  addDelay(builder);
  std::array order = {0, 1, 2, 3};
  do {
    load(builder);
    gate.isOpen = false;
    gate.arrivals = 0;
    TensorPtr x = tensor({7, 8});
    TensorPtr first = call("delay", x, addressOf(gate));
    TensorPtr second = call("delay", first, addressOf(gate));
    gate.awaitArrivals(1);
    std::array<std::function<void()>, 4> releases = {
        [&] { module = nullptr; }, [&] { devices = nullptr; },
        [&] { instance = nullptr; }, [&] { x = nullptr, first = nullptr; }};
    for (int which : order)
      releases[which]();
    gate.isOpen = true;
    EXPECT_EQ(valueOf(second), Pair({7, 8}));
  } while (std::ranges::next_permutation(order).found);
}

} // namespace
} // namespace weir::test
