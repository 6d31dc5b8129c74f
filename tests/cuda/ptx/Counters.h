//===- Counters.h - Sectors and bank conflicts, for each instruction ------===//
// The terms are Nsight Compute's. A request is one warp's run of an
// instruction. In global memory it moves whole sectors of 32 bytes. Shared
// memory serves it in wavefronts, each with one word from each of 32 banks.

#pragma once

#include "tests/cuda/libcuda/Control.h"
#include "tests/cuda/ptx/Machine.h"

namespace weir::emulator {

class Counters {
public:
  /// `byLine` has an entry for each line of the PTX.
  Counters(const Code &code, WeirDoubleCounts *byLine)
      : code(code), byLine(byLine) {}

  /// A warp has come to the op at `pc`. Ends the request before it.
  void startOp(uint32_t pc);
  void addGlobal(uint64_t address, uint64_t sizeBytes, uint64_t bufferBytes);
  void addShared(int lane, uint32_t offset, uint32_t sizeBytes,
                 bool isPlainLoad);

private:
  void countSectors();
  void countWavefronts();
  bool doLanesPairUp(int distance) const;

  const Code &code;
  WeirDoubleCounts *byLine, *current = nullptr;

  // The current request.
  /// A bit for each byte that is used of each sector.
  std::map<uint64_t, uint32_t> sectors;
  std::array<uint32_t, kLanes> sharedOffsets{};
  uint32_t sharedLanes = 0, sharedBytes = 0;
  bool mayPairUp = false;
};

} // namespace weir::emulator
