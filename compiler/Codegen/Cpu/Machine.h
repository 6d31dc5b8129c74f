//===- Machine.h - The CPU that kernels are compiled for ------------------===//

#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace weir::codegen::cpu {

struct Machine {
  /// `name` is `native`, or one that LLVM knows for x86-64 or AArch64.
  static llvm::Expected<Machine> find(llvm::StringRef name);

  std::unique_ptr<llvm::TargetMachine> createTargetMachine() const;

  std::string architecture;
  /// Code is tuned for this model, but uses no instruction beyond `features`.
  std::string model;
  std::vector<std::string> features;
  int64_t vectorBytes;
  int64_t vectorRegisters;
};

} // namespace weir::codegen::cpu
