//===- ReadProgram.h - From StableHLO text to unverified IR ---------------===//

#pragma once

#include "mlir/IR/AsmState.h"
#include "mlir/IR/BuiltinOps.h"
#include "runtime/io/File.h"

namespace weir::importer {
using namespace mlir;

/// Parses the file at `path`. Gives null after emitting an error.
OwningOpRef<ModuleOp> readProgram(MLIRContext &context, StringRef path);

/// Gives `text` with its chains of locations cut short. Refuses any other
/// nesting that would overflow the stack, also through aliases.
FailureOr<std::string> limitNesting(StringAttr path, StringRef text);

/// In the generic form, MLIR drops the properties that an op lacks, and has no
/// hook to move them. So that a product keeps its precision and algorithm, this
/// turns its `<{properties}> {attributes}` into one dictionary of attributes.
void keepPrecisions(MutableArrayRef<char> buffer);

class LargeConstants {
public:
  /// Gives `text`, which lies in `file`, with a short placeholder resource for
  /// each long string of hex digits. Lines keep their numbers.
  std::string extract(const io::MappedFile &file, StringRef text);

  /// Replaces the placeholders in the parsed `module` by the decoded data.
  void restore(ModuleOp module);

private:
  std::vector<AsmResourceBlob> blobs;
};

} // namespace weir::importer
