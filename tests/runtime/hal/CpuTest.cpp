// What the CPU driver promises beyond the HAL's contract.

#include "runtime/base/System.h"
#include "tests/runtime/hal/HalTest.h"

#include <filesystem>
#include <fstream>
#include <limits>
#include <set>

#include <sched.h>
#include <unistd.h>

namespace weir::hal {
namespace {

using enum ErrorCode;

#if defined(__x86_64__)
constexpr const char *kThisArchitecture = "x86_64";
constexpr const char *kCommonFeature = "sse4.2";
#else
constexpr const char *kThisArchitecture = "aarch64";
constexpr const char *kCommonFeature = "neon";
#endif

Bench cpu(const char *name) { return Bench({name, WEIR_CPU_TEST_KERNELS}); }

/// Runs one workgroup for each value, with the values as the only binding.
template <typename T = int32_t>
std::vector<T> runOn(const Bench &bench, const char *kernel,
                     const std::vector<T> &values) {
  auto count = static_cast<uint32_t>(values.size());
  Ref<Buffer> buffer = upload(*bench.device, values);
  bench.run(bench.record({dispatch(0, {words(0, count)})},
                         {{kernel, {count, 1, 1}, 1, 64}}),
            {buffer});
  return download<T>(buffer);
}

/// The order in which the workgroups of two commands, with no barrier, ran.
Integers orderOfWorkgroups(const std::string &deviceName) {
  Bench bench = cpu(deviceName.c_str());
  Ref<Buffer> tickets = bench.upload(Integers(6));
  bench.run(bench.record({dispatch(0, {words(0, 1), words(1, 3)}),
                          dispatch(0, {words(0, 1), words(1, 3, 3)})},
                         {{"takeTicket", {3, 1, 1}, 2}}),
            {bench.upload({0}), tickets});
  return download(tickets);
}

/// The state of each of this process's threads that has this name.
std::string statesOfThreads(std::string_view name) {
  std::string states;
  for (const auto &task :
       std::filesystem::directory_iterator("/proc/self/task")) {
    std::string id, command, state;
    std::ifstream(task.path() / "stat") >> id >> command >> state;
    if (command == concat("(", name, ")"))
      states += state;
  }
  return states;
}

Status loadRequiring(const std::vector<std::string> &requirements) {
  return open("cpu:threads=1")->load({}, requirements, {}).status();
}

TEST(CpuTest, AcceptsRequirementsThatAreMet) {
  EXPECT_TRUE(loadRequiring({kThisArchitecture, kCommonFeature}).ok());
}

TEST(CpuTest, RefusesAnotherArchitecture) {
  EXPECT_THAT(
      loadRequiring({"riscv64"}),
      FailsWith(Unsupported, concat("need riscv64, but this CPU has only ",
                                    kThisArchitecture)));
}

TEST(CpuTest, RefusesUnknownFeatureAndListsThoseFound) {
  Status status = loadRequiring({kThisArchitecture, "avx1024"});
  EXPECT_THAT(status, FailsWith(Unsupported, "need avx1024, but"));
  EXPECT_THAT(status, FailsWith(Unsupported, kCommonFeature));
}

#if defined(__x86_64__)
TEST(CpuTest, FindsTheFeaturesThatLinuxLists) {
  std::ifstream file("/proc/cpuinfo");
  std::string flags;
  while (std::getline(file, flags) && !flags.starts_with("flags")) {
  }
  flags += " ";
  // Linux's name follows LLVM's where they differ.
  for (std::string_view names :
       split("sse3=pni ssse3 sse4.1=sse4_1 sse4.2=sse4_2 popcnt avx avx2 fma "
             "f16c bmi=bmi1 bmi2 lzcnt=abm movbe avx512f avx512cd avx512dq "
             "avx512bw avx512vl avx512vbmi avx512vbmi2=avx512_vbmi2 "
             "avx512vnni=avx512_vnni avx512bf16=avx512_bf16 "
             "avx512fp16=avx512_fp16 avx512bitalg=avx512_bitalg "
             "avx512vpopcntdq=avx512_vpopcntdq avxvnni=avx_vnni gfni",
             ' ')) {
    std::vector<std::string_view> spellings = split(names, '=');
    Status status = loadRequiring({"x86_64", std::string(spellings.front())});
    // An old kernel may not list a feature that the processor has.
    if (flags.find(concat(" ", spellings.back(), " ")) != std::string::npos)
      must(status);
  }
}
#endif

TEST(CpuTest, ListsNoMoreCoresThanItsThreadsUse) {
  EXPECT_THAT(open("cpu:threads=1")->info().capabilities,
              ::testing::Contains("cores=1"));
}

TEST(CpuTest, AlignsSmallBuffersToLinesAndLargeOnesToHugePages) {
  Ref<Device> device = open("cpu:threads=1");
  for (auto [size, alignment] :
       {std::array<uint64_t, 2>{1, 64}, {5000, 64}, {3 << 20, 2 << 20}}) {
    Ref<Buffer> buffer = must(device->allocate(size));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer->hostAddress()) % alignment,
              0U);
  }
}

TEST(CpuTest, PacksLastingBuffersSideBySideAndFreesEachAlone) {
  constexpr size_t kSize = 3 << 19;
  Ref<Device> device = open("cpu:threads=1");
  std::vector<Ref<Buffer>> buffers;
  // These take more than one slab.
  for (int number = 0; number < 30; ++number) {
    Buffer &buffer = *buffers.emplace_back(must(device->allocate(kSize)));
    buffer.adviseLasting();
    std::fill_n(buffer.hostAddress(), kSize, static_cast<std::byte>(number));
  }
  EXPECT_EQ(buffers[1]->hostAddress(), buffers[0]->hostAddress() + kSize);
  for (size_t number = 0; number < buffers.size(); ++number) {
    EXPECT_EQ(std::count(buffers[number]->hostAddress(),
                         buffers[number]->hostAddress() + kSize,
                         static_cast<std::byte>(number)),
              static_cast<int64_t>(kSize));
    buffers[number] = nullptr;
  }
}

TEST(CpuTest, KeepsEachLoadedImageApart) {
  Bench bench = cpu("cpu:threads=1");
  Ref<const Executable> first = bench.load({{"add"}});
  EXPECT_THAT(bench.device->load(io::asBytes("not code"), {}, {{"add"}}),
              FailsWith(Damaged, "cannot load"));
}

TEST(CpuTest, RunsTinySubmissionOnTheCallingThread) {
  EXPECT_THAT(runOn(cpu("cpu"), "nameThread", Integers(2)), Each(::gettid()));
}

TEST(CpuTest, RunsLargeSubmissionOnItsOwnThreads) {
  Integers ids = runOn(cpu("cpu:threads=2"), "nameThread", Integers(10'000));
  std::set<int32_t> threads(ids.begin(), ids.end());
  EXPECT_FALSE(threads.contains(::gettid()));
  EXPECT_LE(threads.size(), 2U);
}

TEST(CpuTest, DefaultsToTheAffinityMask) {
  std::thread([] {
    cpu_set_t oneCore{};
    CPU_SET(::sched_getcpu(), &oneCore);
    ASSERT_EQ(::sched_setaffinity(0, sizeof(oneCore), &oneCore), 0);
    Integers ids = runOn(cpu("cpu"), "nameThread", Integers(100'000));
    EXPECT_TRUE(ids == Integers(ids.size(), ids[0]));
  }).join();
}

TEST(CpuTest, StealsTheWorkOfAStalledThread) {
  // One workgroup ends only after nine tenths of the others have, which takes
  // most of its own thread's share.
  for (int32_t stalled : {0, 500}) {
    Integers values(1000);
    values[1] = stalled;
    values[2] = 900;
    EXPECT_EQ(runOn(cpu("cpu:threads=2"), "awaitOthers", values)[0], 999);
  }
}

TEST(CpuTest, ThreadsSleepWhenIdle) {
  Bench bench = cpu("cpu:threads=2");
  runOn(bench, "increment", Integers(10'000));
  auto states = [] {
    return statesOfThreads("weir-queue") + statesOfThreads("weir-worker");
  };
  auto deadline = std::chrono::steady_clock::now() + kTestTimeout;
  while (states() != "SS" && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(states(), "SS");
}

TEST(CpuTest, FlushesSubnormalsInKernelsButNotInTheCaller) {
  constexpr float kLeastNormal = std::numeric_limits<float>::min();
  for (size_t count : {1, 100'000})
    EXPECT_TRUE(runOn(cpu("cpu:threads=2"), "halve",
                      std::vector(count, kLeastNormal)) ==
                std::vector(count, 0.0F));
  volatile float value = kLeastNormal;
  EXPECT_GT(value * 0.5F, 0.0F);
}

TEST(CpuTest, StressPoisonsFreshAndDiscardedMemory) {
  Ref<Device> device = open("cpu:stress=1");
  EXPECT_THAT(download(must(device->allocate(64))), Each(-1));
  Ref<Buffer> used = upload(*device, {1, 2});
  must(used->discard());
  EXPECT_THAT(download(used), Each(-1));
}

TEST(CpuTest, StressPoisonsScratchBeforeEachWorkgroup) {
  EXPECT_THAT(runOn(cpu("cpu:stress=1"), "peekAtScratch", Integers(20)),
              Each(-1));
}

TEST(CpuTest, StressShufflesCommandsAndWorkgroupsByItsSeed) {
  bool swapsCommands = false, swapsWorkgroups = false;
  for (int seed = 0; seed < 12; ++seed) {
    std::string name = concat("cpu:threads=1:stress=", seed);
    Integers order = orderOfWorkgroups(name);
    EXPECT_EQ(order, orderOfWorkgroups(name));
    swapsCommands |= order[3] < order[0];
    swapsWorkgroups |= order[1] < order[0];
  }
  EXPECT_TRUE(swapsCommands && swapsWorkgroups);
}

} // namespace
} // namespace weir::hal
