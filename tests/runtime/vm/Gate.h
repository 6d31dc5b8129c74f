//===- Gate.h - Lets a test hold a device in the middle of a kernel -------===//

#pragma once

#include <atomic>
#include <list>
#include <thread>

namespace weir::test {

struct Gate {
  /// A gate that is never freed, since a kernel may reach it after its test.
  static Gate &make() {
    static auto &gates = *new std::list<Gate>;
    return gates.emplace_back();
  }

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
