//===- Run.cpp - Schedules blocks, warps and divergent lanes --------------===//
// Each warp runs alone from one barrier to the next, which is as unfair as the
// hardware may be. Within a warp the lanes that are furthest behind go first,
// so that lanes which have diverged reconverge.

#include "tests/cuda/ptx/Counters.h"

#include <algorithm>
#include <cstdio>
#include <optional>

namespace weir::emulator {

void abortWith(const std::string &message) {
  std::fprintf(stderr, "CUDA test double: %s\n", message.c_str());
  std::abort();
}

void Warp::blend(Reg reg, const Plane &values) {
  Plane merged = file[reg];
  for (int lane = 0; lane < kLanes; ++lane)
    merged.lanes[lane] =
        mask >> lane & 1U ? values.lanes[lane] : merged.lanes[lane];
  file[reg] = merged;
}

std::string Warp::describe(const Op &op, int lane) const {
  return ", in thread " + std::to_string(firstThread + lane) + " of block " +
         std::to_string(file[kBlockId].lanes[0]) + " of '" +
         launch->kernel->name +
         "', at: " + launch->kernel->code->sources[op.source];
}

namespace {

constexpr uint32_t kExited = UINT32_MAX;

uint32_t applyGuard(const Warp &warp, const Op &op, uint32_t mask) {
  uint32_t holds = 0;
  for (int lane = 0; lane < kLanes; ++lane)
    holds |= (warp.file[op.guard].lanes[lane] & 1U) << lane;
  return mask & (op.isGuardNegated ? ~holds : holds);
}

void addPath(Warp &warp, Warp::Path path) {
  if (!path.mask)
    return;
  auto place =
      std::ranges::lower_bound(warp.paths, path.pc, {}, &Warp::Path::pc);
  if (place != warp.paths.end() && place->pc == path.pc)
    *place = {path.pc, path.mask | place->mask};
  else
    warp.paths.insert(place, path);
}

bool haveAllArrived(const Warp &warp, const Op &op) {
  uint32_t members =
      op.members ? warp.file[op.members].lanes[std::countr_zero(warp.mask)]
                 : kAllLanes;
  return (members & warp.alive & ~warp.mask) == 0;
}

/// Runs lanes until they diverge, wait, or reach `stop`, and files them as
/// paths again. Gives the barrier that the whole warp has passed into, if any.
std::optional<uint32_t> runPath(Warp &warp, const Op *ops, Warp::Path path,
                                uint32_t stop) {
  uint32_t pc = path.pc;
  for (Counters *counters = warp.launch->counters; pc != stop; ++pc) {
    const Op &op = ops[pc];
    if (counters) [[unlikely]]
      counters->startOp(pc);
    warp.mask = op.guard ? applyGuard(warp, op, path.mask) : path.mask;
    if (!warp.mask)
      continue;
    if (op.flow == Flow::Next) [[likely]] {
      op.run(warp, op);
      continue;
    }
    if (op.flow == Flow::Branch) {
      auto target = static_cast<uint32_t>(op.value);
      if (warp.mask == warp.alive) {
        pc = target - 1;
        continue;
      }
      addPath(warp, {target, warp.mask});
      addPath(warp, {pc + 1, path.mask & ~warp.mask});
      return std::nullopt;
    } else if (op.flow == Flow::Exit) {
      warp.alive &= ~warp.mask;
      for (Warp::Path &other : warp.paths)
        other.isWaiting = false;
      addPath(warp, {pc + 1, path.mask & ~warp.mask});
      return std::nullopt;
    } else if (!haveAllArrived(warp, op)) {
      addPath(warp, {pc, path.mask, /*isWaiting=*/true});
      return std::nullopt;
    } else if (op.flow == Flow::Barrier) {
      addPath(warp, {pc + 1, path.mask});
      return pc;
    } else if (op.run) {
      op.run(warp, op);
    }
  }
  addPath(warp, {pc, path.mask});
  return std::nullopt;
}

/// Gives the barrier at which the warp stopped, or `kExited`.
uint32_t runToBarrier(Warp &warp, const Code &code) {
  while (!warp.paths.empty()) {
    auto first = std::ranges::find(warp.paths, false, &Warp::Path::isWaiting);
    if (first == warp.paths.end())
      violation("some lanes never reach an instruction that waits for them",
                warp.describe(code.ops[warp.paths[0].pc],
                              std::countr_zero(warp.paths[0].mask)));
    Warp::Path path = *first;
    auto later = warp.paths.erase(first);
    uint32_t stop = later == warp.paths.end() ? kExited : later->pc;
    if (auto barrier = runPath(warp, code.ops.data(), path, stop))
      return *barrier;
  }
  return kExited;
}

class BlockRunner {
public:
  BlockRunner(const Launch &launch, bool backwards);
  void run(uint64_t block);

private:
  void startWarp(Warp &warp, uint32_t number, uint64_t block) const;
  void forgetAccesses();

  const Launch &launch;
  const Code &code;
  bool backwards;
  uint32_t threadCount, warpCount;
  SharedMemory shared;
  /// `shared.writers` when nobody has written.
  std::vector<SharedMemory::Tag> unwritten;
  /// Without barriers, one warp's state serves for all warps.
  std::vector<Warp> warps;
};

BlockRunner::BlockRunner(const Launch &launch, bool backwards)
    : launch(launch), code(*launch.kernel->code), backwards(backwards),
      threadCount(launch.block[0] * launch.block[1] * launch.block[2]),
      warpCount((threadCount + kLanes - 1) / kLanes),
      warps(code.hasBarrier ? warpCount : 1) {
  unwritten.assign(code.dynamicSharedOffset, SharedMemory::kForbidden);
  unwritten.resize(code.dynamicSharedOffset + launch.dynamicSharedBytes);
  for (auto [offset, sizeBytes] : code.sharedVariables)
    std::fill_n(unwritten.begin() + offset, sizeBytes, 0);

  Plane poison;
  poison.lanes.fill(kAllLanes);
  for (Warp &warp : warps) {
    warp.launch = &launch;
    warp.shared = &shared;
    warp.isOneThread = code.hasWarpBarrier;
    warp.file.assign(code.planeCount, poison);
    for (auto [value, reg] : code.constants) {
      warp.file[reg].lanes.fill(value);
      warp.file[reg + 1].lanes.fill(value >> 32U);
    }
    for (Reg axis = 0; axis < 3; ++axis) {
      warp.file[kBlockSize + axis].lanes.fill(launch.block[axis]);
      warp.file[kGridSize + axis].lanes.fill(launch.grid[axis]);
    }
    for (int lane = 0; lane < kLanes; ++lane)
      warp.file[kLaneId].lanes[lane] = lane;
  }
}

void BlockRunner::startWarp(Warp &warp, uint32_t number, uint64_t block) const {
  warp.firstThread = number * kLanes;
  Plane rest;
  for (int lane = 0; lane < kLanes; ++lane)
    rest.lanes[lane] = warp.firstThread + lane;
  for (Reg axis = 0; axis < 3; ++axis) {
    warp.file[kBlockId + axis].lanes.fill(block % launch.grid[axis]);
    block /= launch.grid[axis];
    warp.file[kThreadId + axis] = rest;
    if (launch.block[axis] == threadCount) // Most blocks have one dimension.
      rest.lanes.fill(0);
    else if (rest.lanes.back() > 0)
      for (int lane = 0; lane < kLanes; ++lane) {
        warp.file[kThreadId + axis].lanes[lane] %= launch.block[axis];
        rest.lanes[lane] /= launch.block[axis];
      }
  }
  uint32_t lanes = std::min<uint32_t>(threadCount - warp.firstThread, kLanes);
  warp.alive = kAllLanes >> (kLanes - lanes);
  warp.paths = {{0, warp.alive}};
  warp.local.assign(code.localBytes * kLanes, std::byte{kPoison});
  for (std::vector<AsyncCopy> &copies : warp.copies)
    copies.clear();
}

void BlockRunner::forgetAccesses() {
  shared.writers = unwritten;
  shared.readers.assign(unwritten.size(), 0);
}

void BlockRunner::run(uint64_t block) {
  shared.bytes.assign(unwritten.size(), std::byte{kPoison});
  bool isFirstPhase = true;
  for (uint32_t barrier = 0; barrier != kExited; isFirstPhase = false) {
    forgetAccesses();
    barrier = kExited;
    for (uint32_t i = 0; i < warpCount; ++i) {
      uint32_t number = backwards ? warpCount - 1 - i : i;
      Warp &warp = warps[code.hasBarrier ? number : 0];
      if (isFirstPhase)
        startWarp(warp, number, block);
      uint32_t reached = runToBarrier(warp, code);
      if (reached != kExited && barrier != kExited && reached != barrier)
        violation("warps wait at different barriers",
                  warp.describe(code.ops[reached], 0));
      barrier = std::min(barrier, reached);
    }
  }
}

uint64_t countBlocks(const Launch &launch) {
  return uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
}

} // namespace

void runKernel(const Launch &launch, bool backwards) {
  BlockRunner runner(launch, backwards);
  uint64_t count = countBlocks(launch);
  for (uint64_t i = 0; i < count; ++i)
    runner.run(backwards ? count - 1 - i : i);
}

void runSample(const Launch &launch, uint64_t blocks) {
  BlockRunner runner(launch, /*backwards=*/false);
  for (uint64_t i = 0; i < blocks; ++i)
    runner.run((2 * i + 1) * countBlocks(launch) / (2 * blocks));
}

} // namespace weir::emulator
