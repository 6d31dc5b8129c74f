//===- Views.h - The ways in which weir-inspect shows a module ------------===//

#pragma once

#include "runtime/tools/weir-inspect/Plan.h"

namespace weir::inspect {

/// Totals, and then each function, for people to read.
std::string toSummary(const Plan &plan);
/// The plan for programs to read. Fields are only ever added.
std::string toJson(const Plan &plan);
/// The partitions and their waits, for Graphviz to draw.
std::string toDot(const Plan &plan);
/// Every instruction and command, with nothing summed up.
std::string disassemble(const vm::Module &module);

/// Writes each target's kernels to files in `folder`, and lists the files.
/// `modulePath` is the one file that it refuses to replace.
Result<std::string> extractKernels(const vm::Module &module,
                                   const std::string &modulePath,
                                   const std::string &folder);

} // namespace weir::inspect
