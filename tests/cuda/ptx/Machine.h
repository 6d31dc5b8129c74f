//===- Machine.h - Decoded PTX, and the warp that runs it -----------------===//
// An instruction is decoded once into a few ops, each of which works on all 32
// lanes. A register is a plane of 32 words, or two planes if it has 64 bits.
// The upper half of a 16-bit register is unspecified.

#pragma once

#include "tests/cuda/ptx/Ptx.h"

#include <bit>
#include <cstring>
#include <functional>
#include <utility>

namespace weir::emulator {

inline constexpr int kLanes = 32;
inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;

struct alignas(64) Plane {
  std::array<uint32_t, kLanes> lanes;
};

/// An index of a plane.
using Reg = uint32_t;

/// The first planes: one for no register, then x, y and z of each of these.
enum : Reg {
  kNoReg = 0,
  kThreadId = 1,
  kBlockSize = 4,
  kBlockId = 7,
  kGridSize = 10,
  kLaneId = 13,
  kCarry = 14,
  kFirstFreeReg = 15,
};

struct Warp;
struct Op;
using Handler = void (*)(Warp &, const Op &);

enum class Flow : uint8_t {
  Next,
  /// Goes to the op numbered `value`.
  Branch,
  Exit,
  /// Runs only when all the lanes named in `members` have arrived.
  Converge,
  Barrier,
};

struct Op {
  Handler run = nullptr;
  Flow flow = Flow::Next;
  bool isGuardNegated = false;
  Reg guard = kNoReg, members = kNoReg;
  /// An index into `Code::sources`.
  uint32_t source = 0;
  int64_t value = 0;
  /// Results come first.
  std::array<Reg, 14> regs{};
};

struct Code {
  std::vector<Op> ops;
  /// The text of each instruction, and its last line, which ptxas names too.
  std::vector<std::string> sources;
  std::vector<uint32_t> lines;
  Reg planeCount = kFirstFreeReg;
  std::map<uint64_t, Reg> constants;
  uint32_t localBytes = 0;
  /// Where each static shared variable lies. Gaps between them are forbidden.
  std::vector<std::pair<uint32_t, uint32_t>> sharedVariables;
  uint32_t dynamicSharedOffset = 0;
  bool hasBarrier = false, hasWarpBarrier = false;
};

/// The upper bits of a generic address name an allocation, or one of these.
inline constexpr unsigned kRegionShift = 36;
inline constexpr uint64_t kSharedRegion = 1, kLocalRegion = 2;

/// A block's shared memory, with who has used each byte since the last barrier.
struct SharedMemory {
  /// Zero is nobody.
  using Tag = uint16_t;
  static constexpr Tag kAtomics = 0xFFFD, kMany = 0xFFFE, kForbidden = 0xFFFF;

  std::vector<std::byte> bytes;
  std::vector<Tag> writers, readers;
};

/// A `cp.async` that has not been waited for.
struct AsyncCopy {
  uint32_t group, offset, sizeBytes;
  std::array<std::byte, 16> bytes;
};

struct Warp {
  /// Lanes that are at one op.
  struct Path {
    uint32_t pc, mask;
    bool isWaiting = false;
  };

  const Launch *launch = nullptr;
  SharedMemory *shared = nullptr;
  std::vector<Plane> file;
  std::vector<std::byte> local;
  std::vector<Path> paths;
  uint32_t firstThread = 0;
  /// For the search for races, where lanes synchronise among themselves.
  bool isOneThread = false;
  /// The lanes that the current op is for, and those that have not exited.
  uint32_t mask = 0, alive = 0;
  std::array<std::vector<AsyncCopy>, kLanes> copies;
  std::array<uint32_t, kLanes> committedGroups{};

  /// Sets the active lanes of a register.
  void write(Reg reg, const Plane &values) {
    if (mask == kAllLanes)
      file[reg] = values;
    else
      blend(reg, values);
  }
  void blend(Reg reg, const Plane &values);

  template <typename Body>
  void forEachActive(Body body) const {
    for (uint32_t rest = mask; rest; rest &= rest - 1)
      body(std::countr_zero(rest));
  }

  /// Names the kernel, the thread and the instruction.
  std::string describe(const Op &op, int lane) const;
};

template <typename T>
T readLane(const Plane *plane, int lane) {
  uint32_t low = plane[0].lanes[lane];
  if constexpr (std::is_same_v<T, bool>)
    return low & 1U;
  else if constexpr (sizeof(T) == 4)
    return std::bit_cast<T>(low);
  else
    return std::bit_cast<T>(low | uint64_t{plane[1].lanes[lane]} << 32U);
}

/// A handler that sets `regs[0]` to `Function` of the other registers.
template <typename Result, typename... Operands, typename Function>
Handler lanewise(Function) {
  return [](Warp &warp, const Op &op) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      std::array<const Plane *, sizeof...(I)> in = {
          &warp.file[op.regs[I + 1]]...};
      Plane low, high;
      for (int lane = 0; lane < kLanes; ++lane) {
        Result value = Function()(readLane<Operands>(in[I], lane)...);
        if constexpr (sizeof(Result) == 8) {
          low.lanes[lane] = std::bit_cast<uint64_t>(value);
          high.lanes[lane] = std::bit_cast<uint64_t>(value) >> 32U;
        } else if constexpr (std::is_same_v<Result, float>) {
          low.lanes[lane] = std::bit_cast<uint32_t>(value);
        } else {
          low.lanes[lane] = value;
        }
      }
      warp.write(op.regs[0], low);
      if constexpr (sizeof(Result) == 8)
        warp.write(op.regs[0] + 1, high);
    }(std::index_sequence_for<Operands...>());
  };
}

/// The bytes that a lane reads from shared memory, after all checks.
const std::byte *readSharedRow(Warp &warp, const Op &op, int lane,
                               uint32_t offset);

/// The 4 or 8 bytes that a lane updates atomically, after all checks. Atomics
/// race with other threads' loads and stores, but not with each other.
std::byte *reachAtomically(Warp &warp, const Op &op, int lane,
                           const Plane *base, size_t sizeBytes, bool isShared);

inline float fromHalf(uint32_t bits) {
  return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
}
inline float fromBfloat(uint32_t bits) {
  return std::bit_cast<float>(bits << 16U);
}

} // namespace weir::emulator
