#include "tests/cuda/ptx/Counters.h"

#include <algorithm>

namespace weir::emulator {

constexpr uint32_t kSectorBytes = 32, kBanks = 32, kBankBytes = 4;

void Counters::startOp(uint32_t pc) {
  if (!sectors.empty())
    countSectors();
  if (sharedLanes)
    countWavefronts();
  uint32_t source = code.ops[pc].source;
  // The exit at a kernel's end is on no line.
  current = &byLine[source < code.lines.size() ? code.lines[source] : 0];
  if (pc == 0 || code.ops[pc - 1].source != source)
    ++current->requests;
}

void Counters::addGlobal(uint64_t address, uint64_t sizeBytes,
                         uint64_t bufferBytes) {
  // An access is aligned, and so lies in one sector.
  sectors[address / kSectorBytes] |= ((uint64_t{1} << sizeBytes) - 1)
                                     << address % kSectorBytes;
  current->bufferBytes = std::max(current->bufferBytes, bufferBytes);
}

void Counters::addShared(int lane, uint32_t offset, uint32_t sizeBytes,
                         bool isPlainLoad) {
  sharedOffsets[lane] = offset;
  sharedLanes |= 1U << lane;
  sharedBytes = sizeBytes;
  mayPairUp = isPlainLoad;
}

void Counters::countSectors() {
  current->sectors += sectors.size();
  for (auto [sector, bytes] : sectors)
    current->usedBytes += std::popcount(bytes);
  sectors.clear();
}

bool Counters::doLanesPairUp(int distance) const {
  for (int lane = 0; lane < kLanes; ++lane)
    if ((sharedLanes >> lane & sharedLanes >> (lane ^ distance) & 1U) &&
        sharedOffsets[lane] != sharedOffsets[lane ^ distance])
      return false;
  return true;
}

/// Accesses of 8 bytes are served for half a warp at a time, and of 16 bytes
/// for a quarter. Those groups double if lanes load the same address in pairs.
/// A group takes as many wavefronts as its busiest bank has distinct words.
void Counters::countWavefronts() {
  int groupSize = kLanes * kBankBytes / std::max(sharedBytes, kBankBytes);
  if (groupSize < kLanes && mayPairUp && (doLanesPairUp(1) || doLanesPairUp(2)))
    groupSize *= 2;
  for (int first = 0; first < kLanes; first += groupSize) {
    // Wide accesses are aligned, so two collide only if their first words do.
    std::array<uint32_t, kLanes> words{};
    std::array<uint64_t, kBanks> wordsInBank{};
    auto end = words.begin();
    for (int lane = first; lane < first + groupSize; ++lane) {
      uint32_t word = sharedOffsets[lane] / kBankBytes;
      if ((sharedLanes >> lane & 1U) &&
          std::find(words.begin(), end, word) == end)
        ++wordsInBank[(*end++ = word) % kBanks];
    }
    uint64_t wavefronts = std::ranges::max(wordsInBank);
    current->wavefronts += wavefronts;
    current->bankConflicts += wavefronts - (wavefronts > 0);
  }
  sharedLanes = 0;
}

} // namespace weir::emulator
