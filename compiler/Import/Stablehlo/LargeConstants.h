//===- LargeConstants.h - Constants that bypass MLIR's parser -------------===//
// The parser would hold a constant's text and two copies of its bytes at once,
// and hash them. Here each is decoded once, while its text is let go.

#pragma once

#include "mlir/IR/AsmState.h"
#include "mlir/IR/BuiltinOps.h"
#include "runtime/io/File.h"

namespace weir::importer {

class LargeConstants {
public:
  /// Gives `text`, which lies in `file`, with a short resource in place of each
  /// long string of hex digits. Lines keep their numbers.
  std::string extract(const io::MappedFile &file, llvm::StringRef text);

  /// Gives their data to the constants that were parsed from that text.
  void restore(mlir::ModuleOp module);

private:
  std::vector<mlir::AsmResourceBlob> blobs;
};

} // namespace weir::importer
