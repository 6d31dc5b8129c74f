//===- Gate.h - Lets a test hold a device in the middle of a kernel -------===//

#pragma once

#include <atomic>
#include <thread>

namespace weir::test {

struct Gate {
  /// How many kernels have reached the gate.
  std::atomic<int> arrivals = 0;
  std::atomic<bool> isOpen = false;

  void passThrough() {
    ++arrivals;
    while (!isOpen)
      std::this_thread::yield();
  }
  void awaitArrivals(int count) const {
    while (arrivals < count)
      std::this_thread::yield();
  }
};

} // namespace weir::test
