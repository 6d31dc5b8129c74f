// When the CUDA driver calls cuBLASLt, and what it does when that fails.

#include "runtime/hal/Interop.h"
#include "tests/cuda/driver/DoubleTest.h"
#include "tests/cuda/libcuda/CublasAttributes.h"

#include <cuda.h>
#include <dlfcn.h>
#include <filesystem>
#include <fstream>
#include <link.h>

namespace weir::hal {
namespace {

using enum ErrorCode;

/// The kernel `add` is described as a product of two 2x4 matrices of bytes, so
/// a result shows whether the library or the kernel made it.
constexpr std::string_view kProduct =
    "add i8->i32 batches=1 m=2 n=2 k=4 "
    "lhs=0 offset=0 k_major=1 stride=4 batch_stride=0 "
    "rhs=1 offset=0 k_major=1 stride=4 batch_stride=0 "
    "residual=-1 offset=0 bias=-1 offset=0";
Integers byLibrary() { return {4, 12, 8, 24}; }
Integers byKernel() { return {0x02020202, 0x05050505, 0, 0}; }

struct ProductBench : Bench {
  explicit ProductBench(const char *name) : Bench(benchOn(name)) {}

  /// Each binding starts `first` words into its slot.
  Result<Ref<const CommandBuffer>>
  tryToRecord(std::vector<Command> before = {}, uint64_t first = 0,
              std::string_view product = kProduct) const {
    std::string text(reinterpret_cast<const char *>(image->bytes().data()),
                     image->bytes().size());
    text += concat("\n// product ", product, "\n");
    WEIR_ASSIGN(auto executable,
                device->load(io::asBytes(text), {}, {{"add", {2, 1, 1}, 4}}));
    before.push_back(dispatch(0, {words(0, 2, first), words(1, 2, first),
                                  words(2, 4, first), words(3, 256, first)}));
    return device->record(executable, before);
  }
  Bindings bind(uint64_t first = 0) const {
    Bindings bindings;
    for (Integers values : {Integers{0x01010101, 0x02020202},
                            {0x01010101, 0x03030303},
                            Integers(4),
                            Integers(256)}) {
      values.insert(values.begin(), first, 0);
      bindings.push_back(upload(values));
    }
    return bindings;
  }
  Integers multiply(const Ref<const CommandBuffer> &commands,
                    const Bindings &bindings) const {
    run(commands, bindings);
    return download(bindings[2]);
  }
};

class CublasTest : public ::testing::Test, public ProductBench {
protected:
  CublasTest() : ProductBench("cuda:0") {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    weirDoubleConfigure("cublas=1");
  }
  ~CublasTest() override { weirDoubleConfigure(""); }
};

TEST_F(CublasTest, CapturesEachSetOfAddressesOnce) {
  Ref<const CommandBuffer> commands = must(tryToRecord());
  std::array sets = {bind(), bind()};
  Counter calls{"cublasLtMatmul"}, searches{"cublasLtMatmulAlgoGetHeuristic"},
      products{"cublasKernel"}, instances{"cuGraphInstantiateWithFlags"},
      patches{"cuGraphExecChildGraphNodeSetParams"}, allocations{"cuMemAlloc"};
  for (int set : {0, 0, 1, 1, 0, 1})
    EXPECT_EQ(multiply(commands, sets[set]), byLibrary());
  EXPECT_EQ(products.count(), 6U);
  EXPECT_EQ(calls.count(), 2U);
  EXPECT_EQ(instances.count(), 1U);
  EXPECT_EQ(patches.count(), 3U);
  EXPECT_EQ(searches.count() + allocations.count(), 0U);
}

TEST_F(CublasTest, QueuedRunsKeepTheirAddressesWhenCapturesAreDropped) {
  Ref<const CommandBuffer> commands = must(tryToRecord());
  std::vector<Bindings> sets(20);
  std::ranges::generate(sets, [&] { return bind(); });
  Counter launches{"cuGraphLaunch"};
  weirDoubleConfigure("cublas=1,hold=1");
  TimePoint done;
  for (const Bindings &bindings : sets)
    done = submit(*queue, {commands}, bindings);
  EXPECT_TRUE(launches.reaches(sets.size()));
  weirDoubleConfigure("cublas=1");
  must(done.wait(kTestTimeout));
  for (const Bindings &bindings : sets)
    EXPECT_EQ(download(bindings[2]), byLibrary());
}

TEST_F(CublasTest, IsNotStartedWithoutAProductOrWhenTurnedOff) {
  Counter handles{"cublasLtCreate"};
  run(recordIncrement(1), {upload({1})});
  ProductBench off("cuda:0:cublas=0");
  EXPECT_EQ(off.multiply(must(off.tryToRecord()), off.bind()), byKernel());
  EXPECT_EQ(handles.count(), 0U);
}

TEST_F(CublasTest, FallsBackUnlessItIsRequired) {
  for (auto [settings, reason] : {
           std::pair("cublas=0", "cublasLtCreate gave .*NOT_INITIALIZED"),
           {"cublas=2", "it has no algorithm"},
           {"cublas=3", "a node of type 3"},
           {"cublas=1,fail=cublasLtMatmulAlgoGetHeuristic,error=15",
            "Heuristic gave CUBLAS_STATUS_NOT_SUPPORTED"},
           {"cublas=1,fail=cublasLtMatrixLayoutCreate,after=4,error=3",
            "LayoutCreate gave CUBLAS_STATUS_ALLOC_FAILED"},
           {"cublas=1,fail=cublasLtMatmul,error=13", "EXECUTION_FAILED"},
           {"cublas=1,fail=cuStreamEndCapture,error=1", "cuStreamEndCapture"},
           {"cublas=1,fail=cuGraphInstantiateWithFlags,error=1", "Instantiate"},
       }) {
    SCOPED_TRACE(settings);
    ProductBench lenient("cuda:0"), strict("cuda:0:cublas=2");
    weirDoubleConfigure(settings);
    Ref<const CommandBuffer> commands = must(lenient.tryToRecord());
    for (int i = 0; i < 2; ++i)
      EXPECT_EQ(lenient.multiply(commands, lenient.bind()), byKernel());
    weirDoubleConfigure(settings);
    auto recorded = strict.tryToRecord();
    Status status = recorded.ok() ? (*recorded)->run(strict.bind(), nullptr)
                                  : recorded.status();
    EXPECT_THAT(status.message(), ::testing::ContainsRegex(concat(
                                      "cuBLASLt cannot run kernel 'add': .*",
                                      reason, ".*cublas=0")));
  }
}

TEST_F(CublasTest, RecoversFromWhatFailsAtNewAddresses) {
  for (const auto &[settings, expected] : {
           std::pair("fail=cublasLtMatmul,error=13", byKernel()),
           {"fail=cuGraphExecChildGraphNodeSetParams,error=1", byLibrary()},
           // This ends all captures, so the next failure is of a direct call.
           {"fail=cuStreamEndCapture,error=901", byLibrary()},
           {"fail=cublasLtMatmul,error=13", byKernel()},
       }) {
    Ref<const CommandBuffer> commands =
        must(tryToRecord({copy(words(0, 1), words(3, 1)), barrier()}));
    Bindings first = bind();
    EXPECT_EQ(multiply(commands, first), byLibrary());
    weirDoubleConfigure(concat("cublas=1,", settings).c_str());
    EXPECT_EQ(multiply(commands, bind()), expected) << settings;
  }
}

TEST_F(CublasTest, RunsBehindAGuard) {
  ASSERT_TRUE(device->hasGuards());
  Command guard{Command::Kind::Guard, 0, {{4, 0, 1}}};
  Ref<const CommandBuffer> commands = must(tryToRecord({guard}));
  for (int flag : {1, 0, 1}) {
    Bindings bindings = bind();
    bindings.push_back(upload({flag}));
    EXPECT_EQ(multiply(commands, bindings), flag ? byLibrary() : Integers(4));
  }
}

TEST_F(CublasTest, ComesBetweenGraphsOnceMemoryIsShared) {
  // The product's left operand is whole only after the two copies.
  Ref<const CommandBuffer> commands =
      must(tryToRecord({copy(words(4, 1), words(0, 1)),
                        copy(words(4, 1, 1), words(0, 1, 1)), barrier()}));
  auto check = [&] {
    Bindings bindings = bind();
    bindings.push_back(std::exchange(bindings[0], upload({0, 0})));
    EXPECT_EQ(multiply(commands, bindings), byLibrary());
    return bindings;
  };
  Bindings first = check();
  device->interop()->addressOf(*first[2]);
  Counter captures{"cuStreamBeginCapture"}, graphs{"cuGraphLaunch"},
      instances{"cuGraphInstantiateWithFlags"};
  std::array later = {check(), check(), check()};
  EXPECT_EQ(captures.count(), 0U);
  EXPECT_EQ(graphs.count(), later.size());
  EXPECT_EQ(instances.count(), 1U);
}

TEST_F(CublasTest, CapturesNothingBesideOtherUsersOfCuda) {
  auto countCaptures = [](const char *name) {
    ProductBench bench(name);
    Counter captures{"cuStreamBeginCapture"};
    EXPECT_EQ(bench.multiply(must(bench.tryToRecord()), bench.bind()),
              byLibrary());
    return captures.count();
  };
  EXPECT_EQ(countCaptures("cuda:1"), 1U);
  EXPECT_EQ(countCaptures("cuda:1:capture=0"), 0U);

  // Opening a GPU that is idle forgets that the library ran on it before.
  benchOn("cuda:1");
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, 1);
  EXPECT_EQ(countCaptures("cuda:1"), 0U);
  cuDevicePrimaryCtxRelease(1);

  // Any small library will do, under the name of CUDA's runtime.
  void *library = ::dlopen("libanl.so.1", RTLD_NOW);
  link_map *loaded = nullptr;
  ASSERT_TRUE(library && ::dlinfo(library, RTLD_DI_LINKMAP,
                                  static_cast<void *>(&loaded)) == 0);
  std::string path = concat(::testing::TempDir(), "libcudart.so.", ::getpid());
  std::filesystem::create_symlink(loaded->l_name, path);
  ::dlclose(library);
  library = ::dlopen(path.c_str(), RTLD_NOW);
  std::filesystem::remove(path);
  ASSERT_TRUE(library);
  EXPECT_EQ(countCaptures("cuda:1"), 0U);
  ::dlclose(library);
}

TEST_F(CublasTest, LeavesAGuardedProductToTheKernelWithoutCaptures) {
  ProductBench lenient("cuda:1:capture=0"), strict("cuda:1:cublas=2");
  ASSERT_TRUE(lenient.device->hasGuards() && strict.device->hasGuards());
  Command guard{Command::Kind::Guard, 0, {{4, 0, 1}}};
  auto bindWithFlag = [](const ProductBench &bench, int flag) {
    Bindings bindings = bench.bind();
    bindings.push_back(bench.upload({flag}));
    return bindings;
  };
  Ref<const CommandBuffer> commands = must(lenient.tryToRecord({guard}));
  EXPECT_EQ(lenient.multiply(commands, bindWithFlag(lenient, 1)), byKernel());
  EXPECT_EQ(lenient.multiply(commands, bindWithFlag(lenient, 0)), Integers(4));
  EXPECT_THAT(
      must(strict.tryToRecord({guard}))->run(bindWithFlag(strict, 1), nullptr),
      FailsWith(Unsupported, "a while loop needs a capture"));
}

TEST_F(CublasTest, TakesRangesThatAreBarelyAligned) {
  EXPECT_THAT(multiply(must(tryToRecord({}, 1)), bind(1)),
              ElementsAre(0, 4, 12, 8, 24));
}

TEST_F(CublasTest, IsTimedAsOneCommand) {
  Bindings bindings = bind();
  std::vector<Timing> timings;
  must(must(tryToRecord())->run(bindings, &timings));
  EXPECT_EQ(download(bindings[2]), byLibrary());
  EXPECT_EQ(timings.size(), 1U);
}

TEST_F(CublasTest, ServesThreadsAndGpusWhileTheApplicationSynchronises) {
  ProductBench other("cuda:1");
  must(device->interop()->importStream());
  std::vector<std::jthread> threads;
  for (ProductBench *bench : {static_cast<ProductBench *>(this), &other})
    for (int i = 0; i < 2; ++i)
      threads.emplace_back([bench] {
        Ref<const CommandBuffer> commands = must(bench->tryToRecord());
        std::vector<Bindings> sets(8);
        for (Bindings &bindings : sets)
          EXPECT_EQ(bench->multiply(commands, bindings = bench->bind()),
                    byLibrary());
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
        cuThreadExchangeStreamCaptureMode(&mode);
        EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
      });
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxPushCurrent(context);
  // GPU 1 still captures, also while its other devices destroy their handles.
  for (int i = 0; i < 8; ++i) {
    EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
    must(ProductBench("cuda:1").tryToRecord());
  }
  cuCtxPopCurrent(&context);
  cuDevicePrimaryCtxRelease(0);
}

TEST_F(CublasTest, RefusesAWrongDescription) {
  for (auto [from, to, complaint] : {
           std::tuple("add ", "sub ", "wrong description"),
           {"i8->i32", "i8->i8", "wrong description"},
           {"m=2", "m=0", "wrong description"},
           {"m=2", "m=2x", "wrong description"},
           {"m=2", "m=99999999999999999999", "wrong description"},
           {"rhs=1", "rhs=2", "wrong description"},
           {"stride=4", "stride=3", "wrong description"},
           {"offset=0", "offset=-4", "wrong description"},
           {" bias=-1 offset=0", "", "wrong description"},
           {"offset=0", "offset=1", "'add' wrongly: its left operand"},
           {"stride=4", "stride=9223372036854775807", "its left operand"},
           {"n=2", "n=3", "its right operand does not fit in the 8 bytes"},
           {"batches=1", "batches=2", "its result"},
           {"residual=-1", "residual=0", "its residual"},
           {"bias=-1 offset=0", "bias=0 offset=1", "its bias"},
       }) {
    std::string product(kProduct);
    product.replace(product.find(from), std::string_view(from).size(), to);
    EXPECT_THAT(tryToRecord({}, 0, product), FailsWith(Damaged, complaint))
        << to;
  }
}

TEST_F(CublasTest, TheDoubleHidesTheRealLibrary) {
  weirDoubleConfigure("");
  EXPECT_EQ(multiply(must(tryToRecord()), bind()), byKernel());
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    EXPECT_THAT(line, ::testing::Not(::testing::HasSubstr("libcublasLt")));
}

/// A right call of the stand-in, which a test changes in one place.
struct Attempt {
  int callOnDevice = 0;
  bool destroysHandle = false;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  size_t attributeBytes = sizeof(schemes);
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  int64_t columns = 4, stride = 4;
  /// Offsets in one allocation of 1 KiB.
  uint64_t operand = 0, result = 256, workspace = 512;

  /// Ends with a leak, so the process always dies.
  void run() {
    std::array<CUcontext, 2> contexts{};
    for (int device : {1, 0}) {
      cuDevicePrimaryCtxRetain(&contexts[device], device + 4);
      cuCtxPushCurrent(contexts[device]);
    }
    cuThreadExchangeStreamCaptureMode(&mode);
    CUdeviceptr memory = 0;
    cuMemAlloc(&memory, 1024);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is the GPU's address.
    auto *start = reinterpret_cast<std::byte *>(memory);
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatrixLayout_t layout = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&operation, compute, CUDA_R_32F);
    cublasLtMatrixLayoutCreate(&layout, CUDA_R_16F, 4, columns, stride);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulPreferenceSetAttribute(
        preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes,
        attributeBytes);
    cublasLtMatmulHeuristicResult_t best{};
    int count = 0;
    cublasLtMatmulAlgoGetHeuristic(handle, operation, layout, layout, layout,
                                   layout, preference, 1, &best, &count);
    if (destroysHandle)
      cublasLtDestroy(handle);
    cuCtxPushCurrent(contexts[callOnDevice]);
    float one = 1;
    weirDoubleConfigure("cublas=1,dry=1");
    cublasLtMatmul(handle, operation, &one, start + operand, layout,
                   start + operand, layout, &one, start + result, layout,
                   start + result, layout, &best.algo, start + workspace, 256,
                   CU_STREAM_LEGACY);
    cuMemFree(memory);
    cublasLtDestroy(handle);
    cuDevicePrimaryCtxRelease(4);
  }
};

TEST_F(CublasTest, TheStandInCatchesMisuse) {
  for (auto [attempt, complaint] : {
           std::pair(Attempt{}, "a handle has leaked"),
           {{.callOnDevice = 1}, "wrong context"},
           {{.destroysHandle = true}, "null or destroyed"},
           {{.mode = CU_STREAM_CAPTURE_MODE_GLOBAL}, "spoil a capture"},
           {{.schemes = CUBLASLT_REDUCTION_SCHEME_MASK}, "partial sums"},
           {{.attributeBytes = 8}, "has 4 bytes, not 8"},
           {{.compute = CUBLAS_COMPUTE_16F}, "under 32 bits"},
           {{.columns = 3}, "shapes do not agree"},
           {{.stride = 3}, "columns overlap"},
           {{.operand = 16}, "less aligned"},
           {{.operand = 1024}, "out-of-bounds"},
           {{.result = 0}, "overlaps another argument"},
           {{.workspace = 256}, "overlaps another argument"},
           {{.workspace = 576}, "workspace is misaligned"},
       })
    EXPECT_DEATH(attempt.run(), complaint);
}

} // namespace
} // namespace weir::hal
