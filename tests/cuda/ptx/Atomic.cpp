//===- Atomic.cpp - Atomic updates of integers, `atom` and `red` ----------===//
// Only relaxed atomics are known, so none orders any other access.

#include "tests/cuda/ptx/Decoder.h"

#include <atomic>

namespace weir::emulator {
namespace {

enum Operation : uint8_t { Add, Min, Max, And, Or, Xor };

template <typename T>
T apply(Operation operation, T old, T value) {
  switch (operation) {
  case Add:
    return old + value;
  case Min:
    return std::min(old, value);
  case Max:
    return std::max(old, value);
  case And:
    return old & value;
  case Or:
    return old | value;
  default:
    return old ^ value;
  }
}

/// The registers are the result, the address, the value and the `Operation`.
template <typename T, bool IsShared>
void update(Warp &warp, const Op &op) {
  auto operation = static_cast<Operation>(warp.file[op.regs[3]].lanes[0]);
  warp.forEachActive([&](int lane) {
    std::atomic_ref<T> memory(*reinterpret_cast<T *>(reachAtomically(
        warp, op, lane, &warp.file[op.regs[1]], sizeof(T), IsShared)));
    T value = readLane<T>(&warp.file[op.regs[2]], lane), old = memory.load();
    while (!memory.compare_exchange_weak(old, apply(operation, old, value))) {
    }
    for (size_t word = 0; word < sizeof(T) / 4; ++word)
      warp.file[op.regs[0] + word].lanes[lane] = uint64_t(old) >> (32 * word);
  });
}

} // namespace

bool decodeAtomic(Decoder &d) {
  bool hasResult = d.name() == "atom";
  if (!hasResult && d.name() != "red")
    return false;
  d.take("relaxed");
  int space = d.takeOneOf({"global", "shared", "shared::cta"});
  // Other blocks may update global memory at the same time.
  if (d.takeOneOf({"gpu", "sys"}) < 0 && space > 0)
    d.take("cta");
  int operation = d.takeOneOf({"add", "min", "max", "and", "or", "xor"});
  Type type = d.takeType();
  const Operand &address = d.operand(hasResult);
  if (space < 0 || operation < 0 || type.isFloat() || type.bits < 32 ||
      !address.label.empty() || (space == 0 && address.bits != 64))
    d.refuse();
  Handler handler = forInteger(type, [&]<typename T>(T) -> Handler {
    return space == 0 ? update<T, false> : update<T, true>;
  });
  Reg value = d.in(hasResult + 1, type);
  d.emit(handler,
         {hasResult ? d.out(type) : d.temporary(),
          address.reg ? address.reg : d.constant(0), value,
          d.constant(operation)},
         address.value);
  return true;
}

} // namespace weir::emulator
