//===- Loops.h - Finds the loops in a function's bytecode -----------------===//
// The compiler writes a loop in one of three forms:
//
//   counted:  start: BODY             while:  start: TEST
//                    Add r, 1                        Read r
//                    JumpIfEqual r, exit, count      JumpIfEqual r, exit, 0
//                    Jump start                      BODY
//             exit:  Set r, 0                        Jump start
//                                             exit:
//   varying:         SetSize r, size, count
//                    JumpIfEqual r, exit, 0
//             start: BODY
//                    Add r, -1
//                    JumpIfEqual r, exit, 0
//                    Jump start
//             exit:

#pragma once

#include "runtime/schema/Module_generated.h"

#include <vector>

namespace weir::vm {

/// A loop whose every iteration submits the same partitions.
struct Loop {
  /// The places of the loop's first instruction, of its `Add` or `Read`, and of
  /// its exit.
  uint32_t start = 0, pc = 0, exit = 0;
  /// Zero for a while loop.
  int64_t count = 0;
  /// Whether each call has a count of its own, of which `count` is the most.
  bool varies = false;
  /// What is submitted between one visit to `pc` and the next, with any counted
  /// loops inside unrolled.
  std::vector<uint32_t> partitions;
};

/// The loops that hold nothing but submissions and counted loops, and that
/// submit at most `maxPartitions` in an iteration, by rising `exit`. The
/// function must have been verified.
std::vector<Loop> findLoops(const schema::Function &function,
                            size_t maxPartitions);

} // namespace weir::vm
