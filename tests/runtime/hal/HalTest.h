//===- HalTest.h - The fixture of the suite that every driver must pass ---===//
// To put a driver through it, add a line to `Drivers.cpp` with an image that
// has these kernels, on 32-bit integers, where `i` is the workgroup:
//
//   add(a, b, out)     out[i] = a[i] + b[i]
//   increment(out)     out[i] += 1
//   sumInScratch(out)  fills 1 KiB of scratch with i, and puts its sum in
//   out[i]

#pragma once

#include "runtime/hal/DriverRegistry.h"
#include "runtime/hal/Queue.h"
#include "runtime/io/File.h"
#include "tests/runtime/StatusMatchers.h"

#include <filesystem>
#include <numeric>

namespace weir::hal {

using ::testing::Each;
using ::testing::ElementsAre;
using Integers = std::vector<int32_t>;

/// The timeout exists only so that a hang ends as a failure.
inline constexpr std::chrono::seconds kTestTimeout(60);

/// With `WEIR_TEST_DEVICE=cuda:1`, that is what `cuda` stands for.
inline Ref<Device> open(std::string_view name) {
  std::string_view driver = name.substr(0, name.find(':'));
  const char *chosen = std::getenv("WEIR_TEST_DEVICE");
  if (chosen && std::string_view(chosen).starts_with(driver))
    return must(openDevices(builtInDrivers(),
                            concat(chosen, name.substr(driver.size()))))
        .at(0);
  return must(openDevices(builtInDrivers(), name)).at(0);
}

template <typename T = int32_t>
Ref<Buffer> upload(Device &device, const std::vector<T> &values) {
  Ref<Buffer> buffer = must(device.allocate(values.size() * sizeof(T)));
  must(buffer->upload(0, std::as_bytes(std::span(values))));
  return buffer;
}

template <typename T = int32_t>
std::vector<T> download(const Ref<Buffer> &buffer) {
  std::vector<T> values(buffer->sizeBytes() / sizeof(T));
  must(buffer->download(0, std::as_writable_bytes(std::span(values))));
  return values;
}

template <typename T = int32_t>
std::vector<T> countingFrom(T first, size_t count) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// `count` integers of a slot, from the one at index `first`.
inline Range words(uint32_t slot, uint64_t count, uint64_t first = 0) {
  return {slot, first * sizeof(int32_t), count * sizeof(int32_t)};
}
inline Command dispatch(uint32_t kernel, std::vector<Range> ranges) {
  return {Command::Kind::Dispatch, kernel, std::move(ranges)};
}
inline Command copy(Range from, Range to) {
  return {Command::Kind::Copy, 0, {from, to}};
}
inline Command barrier() { return {}; }

/// A point on a timeline of its own, not yet reached.
inline TimePoint newPoint() { return {std::make_shared<Timeline>(), 1}; }
inline void reach(const TimePoint &point) {
  point.timeline->signal(point.value);
}

inline Submission makeSubmission(std::vector<Step> steps, Bindings bindings) {
  return {.steps = std::make_shared<std::vector<Step>>(std::move(steps)),
          .bindings = std::make_shared<Bindings>(std::move(bindings)),
          .signal = newPoint()};
}

inline TimePoint submit(Queue &queue, std::vector<Step> steps,
                        Bindings bindings,
                        const std::vector<TimePoint> &waits = {}) {
  Submission submission = makeSubmission(std::move(steps), std::move(bindings));
  submission.waits = waits;
  must(queue.submit(submission));
  return submission.signal;
}

/// A file that the build made: where it was made, or else in the working
/// folder, for a test that has been copied to another machine.
inline std::string locateTestFile(const std::string &path) {
  return std::filesystem::exists(path) ? path
                                       : path.substr(path.rfind('/') + 1);
}

struct DriverUnderTest {
  const char *deviceName;
  const char *imagePath;
  /// Given if the image is not the file as it is, but is made from it.
  std::string (*makeImage)(std::span<const std::byte> file,
                           size_t kernelCount) = nullptr;
};

inline void PrintTo(const DriverUnderTest &driver, std::ostream *out) {
  *out << driver.deviceName;
}

/// A device with its queue, and short ways to use them.
struct Bench {
  explicit Bench(const DriverUnderTest &driver)
      : device(open(driver.deviceName)), queue(must(Queue::create(device))),
        image(must(io::MappedFile::open(locateTestFile(driver.imagePath)))),
        makeImage(driver.makeImage) {}

  Ref<Buffer> upload(const Integers &values) const {
    return hal::upload(*device, values);
  }
  Result<Ref<const Executable>> tryToLoad(std::vector<Kernel> kernels) const {
    std::string made =
        makeImage ? makeImage(image->bytes(), kernels.size()) : "";
    return device->load(makeImage ? io::asBytes(made) : image->bytes(), {},
                        std::move(kernels));
  }
  Ref<const Executable> load(std::vector<Kernel> kernels) const {
    return must(tryToLoad(std::move(kernels)));
  }
  Ref<const CommandBuffer> record(const std::vector<Command> &commands,
                                  std::vector<Kernel> kernels = {}) const {
    return must(device->record(load(std::move(kernels)), commands));
  }
  /// Adds one to each of the first `count` integers in slot 0.
  Ref<const CommandBuffer> recordIncrement(uint32_t count) const {
    return record({dispatch(0, {words(0, count)})},
                  {{"increment", {count, 1, 1}, 1}});
  }
  void run(const Ref<const CommandBuffer> &commands, Bindings bindings) const {
    must(submit(*queue, {commands}, std::move(bindings)).wait(kTestTimeout));
  }

  Ref<Device> device;
  Ref<Queue> queue;
  Ref<const io::MappedFile> image;
  decltype(DriverUnderTest::makeImage) makeImage;
};

class HalTest : public ::testing::TestWithParam<DriverUnderTest>, public Bench {
protected:
  HalTest() : Bench(GetParam()) {}
};

} // namespace weir::hal
