// Calls whose sizes vary, on modules that copy their whole buffers.

#include "runtime/io/Dlpack.h"
#include "tests/runtime/vm/ApiTest.h"

#include <numeric>

#include <sys/mman.h>

namespace weir::test {
namespace {

using namespace schema;
using testing::ElementsAre;
using Numbers = std::vector<int32_t>;
using Shape = std::vector<int64_t>;

template <typename T>
T &append(std::vector<std::unique_ptr<T>> &items) {
  return *items.emplace_back(std::make_unique<T>());
}

/// `main(x: i32[a,3], y: i32[2*b], z: i32[a])`, where `a` is 0..`rows`, `b` is
/// 1, 2 or 4, and `a >= b - 1`. It gives `x`, all of the buffer of `x`, and the
/// table of sizes.
struct Varying : ModuleBuilder {
  enum SizeIndex : uint32_t { A, Y, Two, B, TwiceB, MinusOne, MinusB, Gap };

  explicit Varying(int64_t rows = 8) : main(addFunction()) {
    FunctionT &f = main.function;
    f.sizes = {{SizeOp::Axis, 0, 0, 0},
               {SizeOp::Axis, 1, 0, 0},
               {SizeOp::Constant, 0, 0, 2},
               {SizeOp::Divide, Y, Two, 0},
               {SizeOp::Multiply, Two, B, 0},
               {SizeOp::Constant, 0, 0, -1},
               {SizeOp::Multiply, MinusOne, B, 0},
               {SizeOp::Add, A, MinusB, 0}};
    uint32_t slack = addSize(SizeOp::Add, Gap, Two);
    append(f.constraints) = {
        .size = addSize(SizeOp::Maximum, slack, addSize(SizeOp::Constant)),
        .text = "a >= b - 1",
        .dimensions = {0, 1}};
    append(f.dimensions) = {.name = "a", .size = A, .max = rows, .slot = 2};
    append(f.dimensions) = {.name = "b",
                            .size = B,
                            .input = 1,
                            .min = 1,
                            .max = 4,
                            .choices = {1, 2, 4},
                            .slot = 1};
    for (int i = 0; i < 3; ++i) {
      main.input();
      main.output();
    }
    vary(*f.inputs[0], {rows, 3}, A, "a");
    vary(*f.inputs[1], {8}, TwiceB, "2*b");
    vary(*f.inputs[2], {rows}, A, "a");
    vary(*f.outputs[0], {rows, 3}, A, "a");
    f.outputs[1]->type->shape = {rows * 3};
    f.outputs[2]->type->shape = {3};

    append(module.globals).holds_sizes = true;
    append(target.initializers).size_bytes = 12;
    uint64_t bytes = std::min<int64_t>(rows, 8) * 12;
    main.submit();
    for (uint32_t output : {0, 1})
      main.copy({Space::Input, 0, 0, bytes}, {Space::Output, output, 0, bytes});
    main.copy({Space::Global, 0, 0, 12}, {Space::Output, 2, 0, 12});
  }

  uint32_t addSize(SizeOp op, uint32_t a = 0, uint32_t b = 0,
                   int64_t value = 0) const {
    main.function.sizes.emplace_back(op, a, b, value);
    return main.function.sizes.size() - 1;
  }

  static void vary(auto &port, const Shape &shape, uint32_t size,
                   const char *formula) {
    port.type->shape = shape;
    append(port.extents) = {.size = size, .max = shape[0], .formula = formula};
  }

  /// Cuts `x` and the first result into rows, and gives each device's table.
  void shardOverTwo() {
    module.device_count = 2;
    module.is_sharded = true;
    append(module.device_lists).entries = {0, 1};
    append(module.device_lists).entries = {0, 0};
    auto shard = [](auto &port, const Shape &tiles) {
      port->sharding = std::make_unique<ShardingT>(
          ShardingT{.tiles = tiles, .tile_of = tiles[0] == 1});
    };
    FunctionT &f = main.function;
    shard(f.inputs[0], {2, 1});
    shard(f.inputs[1], {1});
    shard(f.inputs[2], {1});
    shard(f.outputs[0], {2, 1});
    shard(f.outputs[1], {2});
    shard(f.outputs[2], {2});
    f.outputs[2]->type->shape = {6};
    for (int segment : {0, 1})
      for (Range &range : main.code.segments[segment]->commands[0]->ranges)
        range = {range.space(), range.index(), 0, range.size() / 2};
  }

  FunctionBuilder main;
};

Numbers countTo(int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 1);
  return numbers;
}

Shape shapeOf(const TensorPtr &tensor) {
  return api::unwrap(tensor.get())->type().shape;
}

Numbers read(const TensorPtr &tensor) {
  weir_type type = weir_tensor_get_type(tensor.get());
  size_t size = weir_type_get_size_bytes(&type);
  Numbers numbers(size / 4);
  must(take(weir_tensor_read(tensor.get(), size, numbers.data())));
  return numbers;
}

class SizesTest : public ApiTest {
protected:
  /// The numbers from 1 up. A wrapped array has no room to spare.
  TensorPtr array(const Shape &shape, bool isWrapped = false,
                  size_t device = 0) const {
    static const Numbers kNumbers = countTo(100);
    weir_type type{WEIR_ELEMENT_I32, shape.size(), shape.data()};
    size_t size = weir_type_get_size_bytes(&type);
    TensorPtr made;
    must(take(isWrapped
                  ? weir_tensor_wrap(devices.get(), device, &type,
                                     kNumbers.data(), size, nullptr, nullptr,
                                     out(made))
                  : weir_tensor_create(devices.get(), device, &type,
                                       kNumbers.data(), size, out(made))));
    return made;
  }

  Result<Tensors> tryShapes(const Shape &x, int64_t y, int64_t z) const {
    return tryToCall("main", array(x), array({y}), array({z}));
  }
  Tensors callWith(const TensorPtr &x) const {
    return must(tryToCall("main", x, array({2}), array({shapeOf(x)[0]})));
  }
};

TEST_F(SizesTest, ResultsHaveTheTrueSizeAndThePaddingIsPoison) {
  load(Varying(), "cpu:stress=1");
  for (bool isWrapped : {false, true})
    for (int64_t rows : {8, 3, 0, 1, 7}) {
      Tensors results = callWith(array({rows, 3}, isWrapped));
      EXPECT_THAT(shapeOf(results[0]), ElementsAre(rows, 3));
      EXPECT_EQ(read(results[0]), countTo(rows * 3));
      Numbers buffer = countTo(rows * 3);
      buffer.resize(24, -1);
      EXPECT_EQ(read(results[1]), buffer);
    }
}

TEST_F(SizesTest, ATransferMovesItsLiveBytesWithinItsRange) {
  Varying builder;
  FunctionT &f = builder.main.function;
  auto addConstant = [&](int64_t value) {
    return builder.addSize(SizeOp::Constant, 0, 0, value);
  };
  // 16 * (a - 2) bytes, over the second row and those after it.
  uint32_t live = builder.addSize(
      SizeOp::Multiply, addConstant(16),
      builder.addSize(SizeOp::Add, Varying::A, addConstant(-2)));
  builder.main.transfer({Space::Input, 0, 0, 24}, 0, {Space::Output, 0, 12, 24},
                        0);
  f.partitions[0]->steps.back()->transfer->live_bytes =
      static_cast<int32_t>(live);
  load(builder, "cpu:stress=1");
  for (auto [rows, moved] : {std::pair(1, 0), {2, 0}, {3, 4}, {8, 6}}) {
    Numbers expected = countTo(int64_t{3} * rows);
    std::iota(expected.begin() + 3, expected.begin() + 3 + moved, 1);
    EXPECT_EQ(read(callWith(array({rows, 3}))[0]), expected) << rows;
  }
}

TEST_F(SizesTest, CallsInFlightHaveTablesOfTheirOwn) {
  Varying builder;
  addDelay(builder);
  load(builder);
  TensorPtr held = call("delay", tensor({}), addressOf(gate));
  Tensors first = must(tryShapes({5, 3}, 8, 5));
  Tensors second = must(tryShapes({2, 3}, 4, 2));
  EXPECT_TRUE(isPending(first[2]));
  gate.isOpen = true;
  EXPECT_THAT(read(first[2]), ElementsAre(0, 4, 5));
  EXPECT_THAT(read(second[2]), ElementsAre(0, 2, 2));
}

TEST_F(SizesTest, RefusesSizesByName) {
  load(Varying());
  EXPECT_THAT(tryShapes({2, 4}, 2, 2),
              isInvalid("input 0 ('x0') of 'main': found i32[2,4], expected "
                        "i32[a,3]"));
  EXPECT_THAT(tryShapes({2}, 2, 2), isInvalid("i32[2], expected i32[a,3]"));
  EXPECT_THAT(tryShapes({9, 3}, 2, 9),
              isInvalid("input 0 ('x0') of 'main': found i32[9,3], whose axis "
                        "0 makes dimension 'a' 9, expected 0..8"));
  EXPECT_THAT(tryShapes({5, 3}, 6, 5),
              isInvalid("dimension 'b' 3, expected one of 1,2,4"));
  EXPECT_THAT(tryShapes({5, 3}, 2, 4),
              isInvalid("input 2 ('x2') of 'main': found i32[4], expected axis "
                        "0 to be a = 5; dimension 'a' (0..8) is 5, from axis 0 "
                        "of input 0 ('x0')"));
  EXPECT_THAT(tryShapes({5, 3}, 5, 5),
              isInvalid("found i32[5], expected axis 0 to be 2*b = 4; "
                        "dimension 'b' (1,2,4) is 2"));
  EXPECT_THAT(tryShapes({2, 3}, 8, 2),
              isInvalid("break the constraint a >= b - 1; dimension 'a' (0..8) "
                        "is 2, from axis 0 of input 0 ('x0'); dimension 'b' "
                        "(1,2,4) is 4"));
}

TEST_F(SizesTest, RefusesAnOutputThatWouldNotFit) {
  Varying builder;
  ExtentT &extent = *builder.main.function.outputs[0]->extents[0];
  extent.size = builder.addSize(SizeOp::Multiply, Varying::Gap, Varying::Two);
  load(builder);
  EXPECT_THAT(shapeOf(callWith(array({5, 3}))[0]), ElementsAre(8, 3));
  EXPECT_THAT(tryShapes({6, 3}, 2, 6), isInvalid(" = 10, expected 0..8"));
  EXPECT_THAT(tryShapes({0, 3}, 2, 0), isInvalid(" = -2, expected 0..8"));
}

TEST_F(SizesTest, ArithmeticNeverTraps) {
  Varying builder;
  uint32_t least = builder.addSize(SizeOp::Constant, 0, 0, INT64_MIN);
  builder.addSize(SizeOp::Divide, least, Varying::Gap);
  builder.addSize(SizeOp::Multiply, least, Varying::B);
  load(builder);
  EXPECT_TRUE(tryShapes({3, 3}, 2, 3).ok());
  for (auto [rows, y] : {std::pair(0, 2), {1, 2}, {5, 4}})
    EXPECT_THAT(tryShapes({rows, 3}, y, rows),
                isInvalid("overflows, or is divided by zero; dimension 'a'"));
}

TEST(SizeOpTest, DivisionRoundsDown) {
  bool isExact = true;
  for (auto [a, b, quotient] : {std::array{7, 2, 3},
                                {-7, 2, -4},
                                {7, -2, -4},
                                {-7, -2, 3},
                                {-8, 2, -4}})
    EXPECT_EQ(vm::combineSizes(SizeOp::Divide, a, b, isExact), quotient);
  EXPECT_TRUE(isExact);
}

TEST_F(SizesTest, AResultIsDonatedInPlaceAndARefusalConsumesNothing) {
  Varying builder;
  builder.main.function.outputs[0]->donor = 0;
  builder.main.code.segments[0]->commands.clear();
  load(builder);
  TensorPtr x = std::move(callWith(array({3, 3}, /*isWrapped=*/true))[0]);
  const hal::Buffer *buffer = must(api::unwrap(x.get())->getBuffer(0)).get();
  EXPECT_FALSE(tryToCall("main", x, array({2}), array({4})).ok());
  TensorPtr y = std::move(callWith(x)[0]);
  EXPECT_EQ(must(api::unwrap(y.get())->getBuffer(0)).get(), buffer);
  EXPECT_EQ(read(y), countTo(9));
  EXPECT_THAT(waitFor(x), isInvalid("was donated"));
}

TEST_F(SizesTest, AWarmCallAtANewSizeAllocatesNothing) {
  load(Varying());
  for (bool isWrapped : {false, true}) {
    read(callWith(array({4, 3}, isWrapped))[2]);
    uint64_t count = device().memoryUse().allocationCount;
    for (int64_t rows : {1, 8, 2, 7, 3})
      EXPECT_EQ(read(callWith(array({rows, 3}, isWrapped))[2])[2], rows);
    EXPECT_EQ(device().memoryUse().allocationCount, count);
  }
  instance = nullptr;
  EXPECT_EQ(device().memoryUse().currentBytes, 0U);
}

TEST_F(SizesTest, OnlyAFewOfTheCallersTensorsTakeTheCapacity) {
  constexpr int64_t kRows = 10000;
  load(Varying(kRows));
  Tensors held;
  for (int i = 0; i < 100; ++i)
    held.push_back(array({1, 3}));
  EXPECT_LT(device().memoryUse().currentBytes, 5 * kRows * 12);
  EXPECT_EQ(read(callWith(held.back())[0]), countTo(3));
}

TEST_F(SizesTest, ASmallCallTouchesFewPages) {
  load(Varying(1 << 20));
  Tensors results = callWith(array({8, 3}));
  EXPECT_EQ(read(results[0]), countTo(24));
  auto buffer = must(api::unwrap(results[0].get())->getBuffer(0));
  std::vector<unsigned char> pages(buffer->sizeBytes() / ::getpagesize());
  ASSERT_EQ(::mincore(buffer->hostAddress(), buffer->sizeBytes(), pages.data()),
            0);
  EXPECT_EQ(std::ranges::count(pages, 1), 1);
}

TEST_F(SizesTest, AnExportedCopyHasTheTrueSize) {
  load(Varying());
  weir_dlpack_options options{sizeof options, 0, 0, WEIR_COPY_ALWAYS};
  DLManagedTensor *view = nullptr;
  must(take(weir_tensor_export_legacy_dlpack(
      callWith(array({2, 3}))[0].get(), WEIR_WHOLE_TENSOR, &options, &view)));
  const auto *data = static_cast<int32_t *>(view->dl_tensor.data);
  EXPECT_EQ(view->dl_tensor.shape[0], 2);
  EXPECT_EQ(Numbers(data, data + 6), countTo(6));
  view->deleter(view);
}

TEST_F(SizesTest, ShardsComeFromAnyLayoutAtAnySize) {
  Varying builder;
  builder.shardOverTwo();
  load(builder, "cpu:threads=1:stress=1,cpu:threads=1:stress=2");
  for (int64_t rows : {5, 8, 1, 0, 2, 7, 4}) {
    Shape shape = {rows, 3}, tiles = {1, 2};
    std::array<uint32_t, 2> tileOf = {1, 0};
    weir_type type{WEIR_ELEMENT_I32, 2, shape.data()};
    weir_sharding columns{tiles.data(), 2, tileOf.data()};
    Tensors inputs(1);
    must(take(weir_tensor_create_sharded(devices.get(), &type, &columns,
                                         countTo(rows * 3).data(), rows * 12,
                                         out(inputs[0]))));
    inputs.push_back(array(shape, /*isWrapped=*/false, 1));
    inputs.push_back(std::move(callWith(inputs[0])[0]));
    for (const TensorPtr &x : inputs) {
      Tensors results = callWith(x);
      EXPECT_EQ(read(results[0]), countTo(rows * 3));
      EXPECT_THAT(read(results[2]), ElementsAre(0, 1, rows, 0, 1, rows));
      TensorPtr shard;
      must(take(weir_tensor_get_shard(results[0].get(), 0, out(shard))));
      EXPECT_EQ(read(shard), countTo((rows + 1) / 2 * 3));
    }
  }
}

TEST_F(SizesTest, ALackOfMemoryNamesTheCostliestDimension) {
  auto blamesRows = FailsWith(ErrorCode::OutOfMemory,
                              "dimension 'a' (0..100000) costs the most, so "
                              "narrow its --dim");
  EXPECT_THAT(tryToLoad(Varying(100000), "cpu:memory=2M"), blamesRows);
  load(Varying(100000), "cpu:memory=6M");
  Tensors first = callWith(array({1, 3}));
  EXPECT_THAT(tryShapes({1, 3}, 2, 1), blamesRows);
}

TEST_F(SizesTest, PortsAndFunctionsGiveTheirRanges) {
  load(Varying());
  const weir_function &function = *weir_module_get_function(module.get(), 0);
  ASSERT_EQ(function.dimension_count, 2U);
  const weir_dimension &b = *function.dimensions[1];
  EXPECT_STREQ(b.name, "b");
  EXPECT_THAT((Shape{b.min, b.max}), ElementsAre(1, 4));
  EXPECT_THAT(Shape(b.choices, b.choices + b.choice_count),
              ElementsAre(1, 2, 4));
  ASSERT_EQ(function.constraint_count, 1U);
  EXPECT_STREQ(function.constraints[0], "a >= b - 1");
  const weir_extent *const *axes = function.outputs[0]->extents;
  EXPECT_STREQ(axes[0]->formula, "a");
  EXPECT_STREQ(axes[1]->formula, nullptr);
  EXPECT_THAT((Shape{axes[0]->min, axes[0]->max, axes[1]->min, axes[1]->max}),
              ElementsAre(0, 8, 3, 3));
}

TEST(SizesVerifierTest, RefusesDamage) {
  using F = FunctionT;
  auto expect = [](const char *text, auto damage) {
    Varying builder;
    if constexpr (std::invocable<decltype(damage), F &>)
      damage(builder.main.function);
    else
      damage(builder);
    EXPECT_THAT(vm::Module::load(io::asBytes(builder.build())),
                FailsWith(ErrorCode::Damaged, text));
  };
  expect("size 0: found op 7", [](F &f) { f.sizes[0] = {SizeOp{7}, 0, 0, 0}; });
  expect("size 1: found operand 1",
         [](F &f) { f.sizes[1] = {SizeOp::Add, 0, 1, 0}; });
  expect("found input 3", [](F &f) { f.sizes[0] = {SizeOp::Axis, 3, 0, 0}; });
  expect("found axis 2", [](F &f) { f.sizes[0] = {SizeOp::Axis, 0, 2, 0}; });
  expect("input 0: found size 0", [](F &f) { f.sizes.clear(); });
  expect("found size 99", [](F &f) { f.dimensions[0]->size = 99; });
  expect("found axis 1", [](F &f) { f.dimensions[1]->axis = 1; });
  expect("sizes -1..8", [](F &f) { f.dimensions[0]->min = -1; });
  expect("0..2147483647", [](F &f) { f.dimensions[0]->max = 1L << 31; });
  expect("5..5", [](F &f) { f.dimensions[1]->choices = {5}; });
  expect("slot 2 is taken", [](F &f) { f.dimensions[1]->slot = 2; });
  expect("found slot 3", [](F &f) { f.dimensions[1]->slot = 3; });
  expect("within 0..8", [](F &f) { f.outputs[0]->extents[0]->max = 9; });
  expect("found axis 2", [](F &f) { f.outputs[0]->extents[0]->axis = 2; });
  expect("two extents",
         [](F &f) { append(f.inputs[0]->extents).formula = "a"; });
  expect("constraint 0: found size", [](F &f) { f.constraints[0]->size = 99; });
  expect("found dimension 2", [](F &f) { f.constraints[0]->dimensions = {2}; });
  expect("costliest dimension 2", [](F &f) { f.costliest_dimension = 2; });
  expect("bytes in its donor", [](F &f) { f.outputs[0]->donor = 1; });
  expect("found size 99",
         [](Varying &v) { v.main.emit(Opcode::SetSize, 0, 99, 1); });
  expect("found size 99", [](Varying &v) {
    v.main.transfer(temporary(0), 0, temporary(0, 1), 0);
    v.main.function.partitions[0]->steps.back()->transfer->live_bytes = 99;
  });
  expect("cannot be temporary",
         [](Varying &v) { v.module.globals[0]->is_temporary = true; });
}

} // namespace
} // namespace weir::test
