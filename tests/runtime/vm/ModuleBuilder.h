//===- ModuleBuilder.h - Writes small modules without the compiler --------===//
// Every value is a pair of 32-bit integers.

#pragma once

#include "runtime/schema/Module_generated.h"

#include <array>
#include <string>

namespace weir::test {

using schema::Opcode;
using schema::Range;
using Pair = std::array<int32_t, 2>;

inline constexpr uint64_t kPairBytes = sizeof(Pair);
inline constexpr uint64_t kArenaBytes = uint64_t{1} << 20;

/// The pair at `index` in a device's arena.
inline Range temporary(uint32_t device, uint64_t index = 0) {
  return {schema::Space::Arena, device, index * kPairBytes, kPairBytes};
}

/// Adds to one function. Each step runs after the one before it.
class FunctionBuilder {
public:
  FunctionBuilder(schema::FunctionT &function, schema::FunctionCodeT &code)
      : function(function), code(code) {}

  Range input(uint32_t device = 0);
  /// The output waits for every partition that touches it.
  Range output(uint32_t device = 0);
  /// Makes an output of `input`, which the function may then overwrite.
  void donate(Range input);

  /// Opens a partition, which the steps below go into, and submits it.
  uint32_t submit(uint32_t device = 0, std::vector<uint32_t> waits = {});
  void sum(Range a, Range b, Range result);
  /// Compares the first elements, into the first byte of `result`.
  void isLess(Range a, Range b, Range result);
  /// Passes through the gate whose address is in `gate`, on a queue's thread.
  void hold(Range gate);
  void copy(Range source, Range destination);
  void transfer(Range source, uint32_t from, Range destination, uint32_t to);

  /// Returns the instruction's index. A `Return` always follows the last.
  uint32_t emit(Opcode opcode, uint32_t a = 0, uint32_t b = 0,
                int64_t value = 0);
  /// Reads `sizeBytes` from the start of `range` into register 0.
  void read(Range range, uint64_t sizeBytes, std::vector<uint32_t> waits);
  /// Points the jump at `index` to the next instruction to be emitted.
  void patchJump(uint32_t index);

  schema::FunctionT &function;
  schema::FunctionCodeT &code;

private:
  void addCommand(schema::CommandKind kind, uint32_t kernel,
                  std::vector<Range> ranges);
  void touch(Range range);
};

class ModuleBuilder {
public:
  explicit ModuleBuilder(uint32_t deviceCount = 1);

  FunctionBuilder addFunction(const std::string &name = "main");
  /// A global that is the weight `key`, as it is.
  Range weight(const std::string &key, uint32_t device = 0);
  /// A global that is worked out at load: the weight `key` plus `offset`.
  Range shiftedWeight(const std::string &key, Pair offset);
  schema::Blob addBlob(std::string_view bytes);

  /// The whole file, with a true checksum.
  std::string build() const;

  schema::ModuleT module;
  schema::TargetT &target;

private:
  std::string blobs;
};

/// Makes the checksum of a file true again.
void reseal(std::string &file);

} // namespace weir::test
