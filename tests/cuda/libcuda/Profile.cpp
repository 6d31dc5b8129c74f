//===- Profile.cpp - Runs a few blocks of a kernel, and counts ------------===//

#include "tests/cuda/ptx/Counters.h"

#include <algorithm>

using namespace weir::emulator;

void weirDoubleProfile(const char *ptx, const WeirDoubleSample *sample,
                       WeirDoubleCounts *byLine) {
  Program program = parseProgram(ptx, /*device=*/0);
  if (program.kernels.size() != 1)
    violation("found ", program.kernels.size(), " kernels, expected one");
  const Kernel &kernel = program.kernels.begin()->second;
  if (kernel.parameterBytes != sample->bufferCount * sizeof(uint64_t))
    violation("'", kernel.name, "' does not take ", sample->bufferCount,
              " buffers");

  std::vector<uint64_t> buffers;
  for (uint32_t i = 0; i < sample->bufferCount; ++i) {
    uint64_t sizeBytes = std::max<uint64_t>(sample->bufferBytes[i], 1);
    buffers.push_back(allocateGlobal(0, sizeBytes, /*isPoisoned=*/false));
    size_t wordBytes = std::min<uint64_t>(sizeBytes, sizeof(uint32_t));
    std::memcpy(locateGlobal(0, buffers[i], wordBytes), &sample->firstWords[i],
                wordBytes);
  }
  std::span parameters = std::as_bytes(std::span(buffers));
  Counters counters(*kernel.code, byLine);
  runSample({.kernel = &kernel,
             .grid = std::to_array(sample->grid),
             .block = {sample->threads, 1, 1},
             .dynamicSharedBytes = sample->dynamicSharedBytes,
             .parameters = {parameters.begin(), parameters.end()},
             .reachableDevices = 1,
             .counters = &counters},
            sample->blocks);
  for (const std::vector<uint64_t> &addresses : {buffers, program.variables})
    for (uint64_t address : addresses)
      freeGlobal(0, address);
}
