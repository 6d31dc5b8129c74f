//===- HostMemoryTest.cpp - Fails each host allocation in turn ------------===//

#include "tests/runtime/faults/Scenario.h"

namespace {

/// How many allocations succeed, on any thread, before one fails.
std::atomic<int64_t> countdown = INT64_MAX;
/// Whether all later allocations fail too.
std::atomic<bool> staysExhausted = false;

} // namespace

// The linker's --wrap gives these functions their names.
void *allocate(size_t sizeBytes) __asm__("__real__Znwm");
void *allocateOrFail(size_t sizeBytes) __asm__("__wrap__Znwm");

void *allocateOrFail(size_t sizeBytes) {
  if (int64_t left = countdown--; left == 0 || (left < 0 && staysExhausted))
    throw std::bad_alloc();
  return allocate(sizeBytes);
}

namespace weir::test {
namespace {

class HostMemoryTest : public Scenario {
protected:
  ErrorPtr openAndTravel(const char *names) {
    DevicesPtr set;
    RETURN_IF_ERROR(weir_devices_open(names, nullptr, out(set)));
    for (size_t i = 0; i < opened.size(); ++i)
      opened[i] = (*set->set)[i].device;
    return runScenario(set.get());
  }

  void failEachInTurn(const char *names) {
    for (int64_t allocation = 0; !HasFailure(); ++allocation) {
      countdown = allocation;
      ErrorPtr error = openAndTravel(names);
      bool isFreed = eventually(
          [&] { return opened[0].expired() && opened[1].expired(); });
      bool hasFired = countdown.exchange(INT64_MAX) < 0;
      SCOPED_TRACE(concat("allocation ", allocation));
      EXPECT_TRUE(isFreed);
      if (error)
        EXPECT_EQ(weir_error_get_code(error.get()), WEIR_ERROR_OUT_OF_MEMORY)
            << weir_error_get_message(error.get());
      else
        EXPECT_TRUE(takeCorrectResults());
      if (!hasFired) {
        EXPECT_GT(allocation, 100);
        return;
      }
    }
  }

  std::array<std::weak_ptr<hal::Device>, 2> opened;
};

/// Small work runs on the calling thread, unless its device is under stress.
constexpr const char *kDeviceLists[] = {"cpu:threads=2,cpu:threads=1",
                                        "cpu:stress=1,cpu:stress=2"};

TEST_F(HostMemoryTest, OneFailureIsReportedAsOutOfMemory) {
  staysExhausted = false;
  for (const char *names : kDeviceLists)
    failEachInTurn(names);
}

TEST_F(HostMemoryTest, ExhaustionIsReportedAsOutOfMemory) {
  staysExhausted = true;
  for (const char *names : kDeviceLists)
    failEachInTurn(names);
}

} // namespace
} // namespace weir::test
