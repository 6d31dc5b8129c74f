// The HAL's suite on CUDA, and kernels from other compilers whose answers are
// known. On the double, these check the double.

#include "tests/cuda/device/Formulas.h"
#include "tests/runtime/hal/HalTest.h"

#include <random>

namespace weir::hal {
namespace {

constexpr const char *kHalKernels = WEIR_CUDA_TEST_KERNELS "/Hal.ptx";

INSTANTIATE_TEST_SUITE_P(Cuda, HalTest,
                         ::testing::Values(DriverUnderTest{"cuda", kHalKernels},
                                           DriverUnderTest{"cuda:stress=1",
                                                           kHalKernels}));

constexpr uint32_t kBlock = 128, kBlocks = 4, kThreads = kBlock * kBlocks;

// NOLINTNEXTLINE(bugprone-random-generator-seed): the tests must repeat.
class KnownTest : public ::testing::Test {
protected:
  virtual const char *path() const {
    return WEIR_CUDA_TEST_KERNELS "/Known.ptx";
  }
  virtual uint32_t blockSize() const { return kBlock; }
  void SetUp() override {
    if (!std::filesystem::exists(locateTestFile(path())))
      GTEST_SKIP() << "the build had no compiler for " << path();
  }

  /// Runs a kernel on the inputs, and gives its last argument.
  template <typename Out, typename... In>
  std::vector<Out> run(const char *kernel, uint32_t blocks, size_t count,
                       const std::vector<In> &...inputs) const {
    Bench bench({"cuda", path()});
    Bindings buffers = {upload(*bench.device, inputs)...,
                        must(bench.device->allocate(count * sizeof(Out)))};
    std::vector<Range> ranges;
    ranges.reserve(buffers.size());
    for (uint32_t slot = 0; slot < buffers.size(); ++slot)
      ranges.push_back({slot, 0, buffers[slot]->sizeBytes()});
    bench.run(
        bench.record({dispatch(0, ranges)}, {{.name = kernel,
                                              .grid = {blocks, 1, 1},
                                              .bindingCount = sizeof...(In) + 1,
                                              .workgroupSize = blockSize()}}),
        buffers);
    return download<Out>(buffers.back());
  }

  /// Numbers of either sign, and of all sizes below `limit`.
  template <typename T>
  std::vector<T> draw(size_t count, double limit) {
    std::vector<T> values(count);
    for (T &value : values)
      value =
          static_cast<T>(std::uniform_real_distribution(-limit, limit)(random) /
                         (1U << random() % 12));
    return values;
  }

  std::mt19937_64 random;
};

TEST_F(KnownTest, IntegersMatchTheHost) {
  std::vector<uint64_t> in(2 * kThreads);
  for (uint64_t &value : in)
    value = static_cast<int64_t>(random()) >> random() % 40;
  std::vector<uint64_t> expected(kThreads * known::kIntegerResults);
  for (size_t i = 0; i < kThreads; ++i)
    known::mixIntegers(in[2 * i], in[2 * i + 1],
                       &expected[i * known::kIntegerResults]);
  auto found = run<uint64_t>("integers", kBlocks, expected.size(), in);
  for (size_t i = 0; i < expected.size(); ++i)
    ASSERT_EQ(found[i], expected[i])
        << "formula " << i % known::kIntegerResults;
}

TEST_F(KnownTest, Dp4aMultipliesUnsignedBySignedBytes) {
  std::vector<uint8_t> in(8 * kThreads);
  for (uint8_t &byte : in)
    byte = random();
  std::vector<int32_t> expected(kThreads, 7);
  for (size_t i = 0; i < in.size(); ++i)
    if (i % 8 < 4)
      expected[i / 8] += in[i] * static_cast<int8_t>(in[i + 4]);
  EXPECT_EQ(run<int32_t>("byteProducts", kBlocks, kThreads, in), expected);
}

TEST_F(KnownTest, Lop3AppliesTheFormulaOfItsTable) {
  std::vector<uint32_t> in(4 * kThreads), expected;
  for (uint32_t &word : in)
    word = random();
  for (size_t i = 0; i < in.size(); i += 4)
    expected.push_back((in[i] & ~in[i + 1]) ^ in[i + 2]);
  EXPECT_EQ(run<uint32_t>("logicTables", kBlocks, kThreads, in), expected);
}

TEST_F(KnownTest, FloatsMatchTheHostExactly) {
  auto in = draw<double>(2 * kThreads, 30'000);
  std::vector<double> expected(kThreads * known::kFloatResults);
  for (size_t i = 0; i < kThreads; ++i)
    known::mixFloats(in[2 * i], in[2 * i + 1],
                     &expected[i * known::kFloatResults]);
  auto found = run<double>("floats", kBlocks, expected.size(), in);
  for (size_t i = 0; i < expected.size(); ++i)
    ASSERT_THAT(found[i], ::testing::NanSensitiveDoubleNear(expected[i], 0))
        << "formula " << i % known::kFloatResults;
}

TEST_F(KnownTest, NvidiasMathLibraryMatchesTheHosts) {
  auto in = draw<float>(kThreads, 30'000);
  std::vector<double> expected(kThreads * known::kLibraryResults);
  for (size_t i = 0; i < kThreads; ++i)
    known::callLibrary(in[i], &expected[i * known::kLibraryResults]);
  auto found = run<double>("library", kBlocks, expected.size(), in);
  for (size_t i = 0; i < expected.size(); ++i) {
    size_t function = i % known::kLibraryResults;
    double unit = function < 6 ? 0x1p-23 : 0x1p-52;
    ASSERT_NEAR(found[i], expected[i], 5 * unit * std::abs(expected[i]))
        << "function " << function;
  }
}

/// The nearest number with this many significant bits, or the even one.
float roundTo(int bits, double x) {
  int exponent = 0;
  double fraction = std::frexp(x, &exponent);
  return std::ldexp(std::rint(std::ldexp(fraction, bits)), exponent - bits);
}

TEST_F(KnownTest, NarrowFloatsRoundToNearestEven) {
  auto in = draw<float>(2 * kThreads, 200);
  for (float &x : in) // With few bits there are ties, and no subnormals.
    x = roundTo(13, x + std::copysign(0.5F, x));
  std::vector<float> expected;
  for (size_t i = 0; i < in.size(); i += 2) {
    double x = in[i], y = in[i + 1];
    expected.insert(expected.end(),
                    {roundTo(11, y), roundTo(8, x),
                     roundTo(11, 1.0 * roundTo(11, x) * roundTo(11, y)),
                     roundTo(8, 0.0 + roundTo(8, x) + roundTo(8, y))});
  }
  EXPECT_EQ(run<float>("narrow", kBlocks, expected.size(), in), expected);
}

TEST_F(KnownTest, Tf32RoundsTiesAwayFromZero) {
  auto in = draw<float>(kThreads, 200);
  std::vector<float> expected;
  for (float &x : in) {
    x = roundTo(13, x);
    expected.push_back(roundTo(11, x * (1 + 0x1p-30)));
  }
  EXPECT_EQ(run<float>("tf32", kBlocks, kThreads, in), expected);
}

/// As in CUTLASS's layouts for sm_75, the lanes hold each matrix row by row.
TEST_F(KnownTest, SmallMatricesOfBytesTakeEachSidesSign) {
  std::vector<uint8_t> a(4 * kThreads), b(a.size());
  for (size_t i = 0; i < a.size(); ++i) {
    a[i] = random();
    b[i] = random();
  }
  Integers expected(2 * kThreads);
  for (size_t i = 0; i < expected.size(); ++i)
    for (size_t k = 0; k < 16; ++k) {
      uint8_t right = b[(i / 64 * 8 + i % 8) * 16 + k];
      expected[i] += a[i / 8 * 16 + k] * (static_cast<int8_t>(right) + right);
    }
  EXPECT_EQ(run<int32_t>("byteMatrices", kBlocks, expected.size(), a, b),
            expected);
}

TEST_F(KnownTest, ShufflesStayInTheirSegments) {
  Integers expected;
  for (int i = 0; i < static_cast<int>(kThreads); ++i)
    expected.insert(expected.end(),
                    {i % 16 < 3 ? i : i - 3, i % 32 < 27 ? i + 5 : i, i ^ 6,
                     i / 8 * 8 + 3});
  EXPECT_EQ(run<int32_t>("shuffles", kBlocks, expected.size()), expected);
}

TEST_F(KnownTest, BarriersOrderSharedMemory) {
  Integers in = draw<int32_t>(kThreads, 1e6), expected(kThreads);
  for (size_t first = 0; first < kThreads; first += kBlock)
    std::partial_sum(&in[first], in.data() + first + kBlock, &expected[first]);
  EXPECT_EQ(run<int32_t>("prefixSums", kBlocks, kThreads, in), expected);
}

TEST_F(KnownTest, AtomicsLoseNoUpdate) {
  Integers in = draw<int32_t>(kBlock, 1e6), expected(8, in[0]);
  for (int32_t x : in)
    expected = {expected[0] + x,
                std::min(expected[1], x),
                std::max(expected[2], x),
                static_cast<int32_t>(std::min<uint32_t>(expected[3], x)),
                static_cast<int32_t>(std::max<uint32_t>(expected[4], x)),
                expected[5] & (x | 0x55),
                expected[6] | (x & 0x55),
                expected[7] ^ x};
  expected.push_back(kBlock);
  expected.resize(expected.size() + kBlock, 7);
  EXPECT_EQ(run<int32_t>("atomics", 1, expected.size(), in), expected);
}

TEST_F(KnownTest, AsynchronousCopiesArriveByGroupAndFillWithZeros) {
  Integers expected;
  for (int i = 255; i >= 0; --i)
    expected.insert(expected.end(),
                    {4 * i, 4 * i + 1, 4 * i + 2, i < 128 ? 4 * i + 3 : 0});
  EXPECT_EQ(run<int32_t>("pipeline", 1, 1024, countingFrom(0, 1024)), expected);
}

class FragmentTest : public KnownTest {
  const char *path() const override {
    return WEIR_CUDA_TEST_KERNELS "/Fragments.ptx";
  }
  uint32_t blockSize() const override { return 32; }

protected:
  /// For a `kernel` that multiplies 16 rows of `sizeK` by 8 such rows.
  template <typename Factor, typename Sum>
  void checkRowsTimesRows(const char *kernel, size_t sizeK) {
    Integers a = draw<int32_t>(16 * sizeK, 127),
             b = draw<int32_t>(8 * sizeK, 127);
    std::vector<Sum> expected(16 * 8);
    for (size_t i = 0; i < expected.size(); ++i)
      for (size_t k = 0; k < sizeK; ++k)
        expected[i] += a[i / 8 * sizeK + k] * b[i % 8 * sizeK + k];
    EXPECT_EQ(run<Sum>(kernel, 1, expected.size(),
                       std::vector<Factor>(a.begin(), a.end()),
                       std::vector<Factor>(b.begin(), b.end())),
              expected);
  }
};

TEST_F(FragmentTest, TensorCoresMultiplyTheBytesThatMlirLaysOut) {
  checkRowsTimesRows<int8_t, int32_t>("byteFragments", 32);
}

TEST_F(FragmentTest, TensorCoresMultiplyTheTf32ThatMlirLaysOut) {
  checkRowsTimesRows<float, float>("tf32Fragments", 8);
}

TEST_F(FragmentTest, TensorCoresMultiplyWhatMlirLaysOut) {
  Integers a = draw<int32_t>(16 * 16, 500), b = draw<int32_t>(16 * 8, 500);
  std::vector<float> expected(16 * 8);
  for (size_t i = 0; i < expected.size(); ++i)
    for (size_t k = 0; k < 16; ++k)
      expected[i] += a[i / 8 * 16 + k] * b[k * 8 + i % 8];
  EXPECT_EQ(run<float>("fragments", 1, expected.size(),
                       std::vector<_Float16>(a.begin(), a.end()),
                       std::vector<_Float16>(b.begin(), b.end())),
            expected);
}

} // namespace
} // namespace weir::hal
