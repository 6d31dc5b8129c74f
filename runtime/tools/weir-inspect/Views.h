//===- Views.h - The ways in which weir-inspect shows a module ------------===//

#pragma once

#include "runtime/tools/weir-inspect/Plan.h"

namespace weir::inspect {

/// For people to read.
std::string toSummary(const Plan &plan);
/// For programs to read. Fields are only ever added.
std::string toJson(const Plan &plan);
/// For Graphviz to draw.
std::string toDot(const Plan &plan);
/// Every instruction and command, with nothing summed up.
std::string disassemble(const vm::Module &module);

/// Writes each target's kernels to files in `folder`, and lists those.
/// `modulePath` is the one file that it refuses to replace.
Result<std::string> extractKernels(const vm::Module &module,
                                   const std::string &modulePath,
                                   const std::string &folder);

} // namespace weir::inspect
