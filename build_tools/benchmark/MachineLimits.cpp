//===- MachineLimits.cpp - Measure the peaks of the roofline --------------===//
// Prints, as JSON, the peak f32 FLOP/s and the memory read bandwidth of all the
// cores that this process may use. Each is the best of many short trials, since
// other work on the machine can only lower them.
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace {

// Enough accumulators to hide the latency of a multiply-add, and few enough
// to stay in registers.
#if defined(__AVX512F__)
constexpr size_t kLanes = 16, kAccumulators = 24;
#elif defined(__AVX__)
constexpr size_t kLanes = 8, kAccumulators = 12;
#elif defined(__aarch64__)
constexpr size_t kLanes = 4, kAccumulators = 24;
#else
constexpr size_t kLanes = 4, kAccumulators = 12;
#endif
using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;
using Clock = std::chrono::steady_clock;

constexpr size_t kSteps = 200'000;
constexpr size_t kMinBufferBytes = size_t{512} << 20;

/// Keeps the compiler from removing the computation of `value`.
void doNotOptimize(const Vector &value) { asm volatile("" : : "m"(value)); }

[[clang::min_vector_width(kLanes * 32)]] void multiplyAdd() {
  volatile float unknown = 0.5F;
  Vector factor = Vector{} + unknown;
  std::array<Vector, kAccumulators> sums{};
#pragma GCC unroll kAccumulators
  for (Vector &sum : sums)
    sum += unknown;
  for (size_t step = 0; step < kSteps; ++step)
#pragma GCC unroll kAccumulators
    for (Vector &sum : sums)
      sum = sum * factor + factor;
  Vector total{};
#pragma GCC unroll kAccumulators
  for (const Vector &sum : sums)
    total += sum;
  doNotOptimize(total);
}

/// Reads `data` from several places at once, which some prefetchers prefer.
template <size_t Streams>
[[clang::min_vector_width(kLanes * 32)]] void
readAll(std::span<const Vector> data) {
  size_t length = data.size() / Streams;
  std::array<Vector, Streams> sums{};
  for (size_t i = 0; i < length; ++i)
#pragma GCC unroll 8
    for (size_t stream = 0; stream < Streams; ++stream)
      sums[stream] += data[(stream * length) + i];
  Vector total{};
  for (const Vector &sum : sums)
    total += sum;
  doNotOptimize(total);
}

std::vector<int> allowedCores() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof(set), &set);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core)
    if (CPU_ISSET(core, &set))
      cores.push_back(core);
  return cores;
}

/// sysconf may report the caches of a whole socket, most of them out of reach.
size_t largestCacheBytes(int core) {
  std::string prefix =
      "/sys/devices/system/cpu/cpu" + std::to_string(core) + "/cache/index";
  size_t largest = 0, kibibytes = 0;
  for (int index = 0;
       std::ifstream(prefix + std::to_string(index) + "/size") >> kibibytes;
       ++index)
    largest = std::max(largest, kibibytes * 1024);
  return largest;
}

/// The shortest time in which every core ran `work(its index)`, all at once.
template <typename Work>
double bestSeconds(std::span<const int> cores, int trials, Work work) {
  std::vector<Clock::time_point> marks;
  marks.reserve(trials + 1);
  std::barrier barrier(std::ssize(cores),
                       [&]() noexcept { marks.push_back(Clock::now()); });
  std::vector<std::jthread> threads;
  threads.reserve(cores.size());
  for (size_t index = 0; index < cores.size(); ++index)
    threads.emplace_back([&, index] {
      cpu_set_t set{};
      CPU_SET(cores[index], &set);
      sched_setaffinity(0, sizeof(set), &set);
      barrier.arrive_and_wait();
      for (int trial = 0; trial < trials; ++trial) {
        work(index);
        barrier.arrive_and_wait();
      }
    });
  threads.clear();
  Clock::duration best = Clock::duration::max();
  for (int trial = 0; trial < trials; ++trial)
    best = std::min(best, marks[trial + 1] - marks[trial]);
  return std::chrono::duration<double>(best).count();
}

} // namespace

int main() {
  std::vector<int> cores = allowedCores();
  size_t flops = cores.size() * kSteps * kAccumulators * kLanes * 2;
  double flopSeconds = bestSeconds(cores, 200, [](size_t) { multiplyAdd(); });

  size_t cacheBytes = largestCacheBytes(cores.front());
  size_t bytes = std::max(kMinBufferBytes, 4 * cacheBytes);
  void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    std::perror("cannot allocate the memory to read");
    return 1;
  }
  madvise(memory, bytes, MADV_HUGEPAGE);
  size_t length = bytes / sizeof(Vector) / cores.size();
  auto share = [&](size_t index) {
    return std::span(static_cast<Vector *>(memory) + (index * length), length);
  };
  // Pages that were never written would all be one page of zeros.
  bestSeconds(cores, 1, [&](size_t index) {
    for (Vector &vector : share(index))
      vector = Vector{} + 1.0F;
  });
  double readSeconds = std::min(
      {bestSeconds(cores, 10, [&](size_t i) { readAll<1>(share(i)); }),
       bestSeconds(cores, 10, [&](size_t i) { readAll<3>(share(i)); }),
       bestSeconds(cores, 10, [&](size_t i) { readAll<7>(share(i)); })});

  std::printf("{\"flops_per_second\": %.4g, \"bytes_per_second\": %.4g, "
              "\"cache_bytes\": %zu}\n",
              static_cast<double>(flops) / flopSeconds,
              static_cast<double>(bytes) / readSeconds, cacheBytes);
}
