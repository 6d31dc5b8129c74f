//===- EnduranceTest.cpp - Long use leaves nothing behind -----------------===//

#include "tests/runtime/faults/Scenario.h"

#include <dlfcn.h>

namespace weir::test {
namespace {

size_t countEntries(const char *folder) {
  return std::ranges::distance(std::filesystem::directory_iterator(folder));
}

/// Counts only the mappings of files, since the allocators keep some memory of
/// their own.
size_t countMappings() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find('/') != std::string::npos;
  return count;
}

size_t countResidentBytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * ::getpagesize();
}

/// A sanitizer holds on to freed memory, and finds leaks by itself.
bool isSanitized() {
  return ::dlsym(RTLD_DEFAULT, "__sanitizer_get_heap_size") != nullptr;
}

class EnduranceTest : public Scenario {
protected:
  /// Runs `work` for a tenth of `count` times to warm up, and then `count`.
  static void expectFlatMemory(int count,
                               const std::function<void(int)> &work) {
    constexpr size_t kSlackBytes = size_t{2} << 20U;
    work(count / 10);
    size_t before = countResidentBytes();
    work(count);
    EXPECT_TRUE(isSanitized() || countResidentBytes() < before + kSlackBytes);
  }
};

TEST_F(EnduranceTest, AThousandLoadsLeakNoDescriptorThreadOrMapping) {
  auto loadAndUnload = [&](int count) {
    for (int i = 0; i < count; ++i) {
      DevicesPtr set;
      openWeights({"w"}, kWeight);
      must(take(weir_devices_open("cpu:threads=2,cpu", nullptr, out(set))));
      must(take(runScenario(set.get()).release()));
      ASSERT_TRUE(takeCorrectResults());
    }
  };
  auto countAll = [] {
    return std::array{countEntries("/proc/self/fd"),
                      countEntries("/proc/self/task"), countMappings()};
  };
  loadAndUnload(1);
  auto before = countAll();
  expectFlatMemory(1000, loadAndUnload);
  EXPECT_TRUE(eventually([&] {
    return std::ranges::equal(countAll(), before, std::less_equal());
  }));
}

TEST_F(EnduranceTest, EightThreadsMakeAHundredThousandCalls) {
  constexpr int kThreads = 8;
  ModuleBuilder builder;
  addAccumulate(builder);
  load(builder, "cpu:threads=2");
  const weir_function *accumulate = weir_module_get_function(module.get(), 0);
  TensorPtr step = tensor({1, 2});

  // Half of the threads share an instance. The rest have their own, some on
  // other devices.
  auto count = [&](int thread, int calls) {
    DevicesPtr ownDevices;
    InstancePtr own;
    if (thread % 4 == 0)
      must(take(weir_devices_open("cpu:threads=1", nullptr, out(ownDevices))));
    if (thread % 2 == 0)
      must(take(weir_instance_create(module.get(),
                                     (ownDevices ? ownDevices : devices).get(),
                                     nullptr, out(own))));
    Tensors total;
    total.push_back(tensor({0, 0}));
    for (int call = 0; call < calls; ++call)
      must(take(weir::call((own ? own : instance).get(), accumulate,
                           {total[0].get(), step.get()}, total)
                    .release()));
    EXPECT_EQ(valueOf(total[0]), Pair({calls, 2 * calls}));
  };
  expectFlatMemory(100'000, [&](int calls) {
    std::vector<std::jthread> threads(kThreads);
    for (int thread = 0; thread < kThreads; ++thread)
      threads[thread] = std::jthread(count, thread, calls / kThreads);
  });
}

} // namespace
} // namespace weir::test
