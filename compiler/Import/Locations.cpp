//===- Locations.cpp - Naming the user's source line ----------------------===//

#include "compiler/Import/Locations.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace weir {

/// Whether the frame is in an installed Python package, such as Flax.
static bool isInLibrary(FileLineColRange frame) {
  StringRef file = frame.getFilename().getValue();
  return file.contains("/site-packages/") || file.contains("/dist-packages/");
}

std::string describeLocation(Location location) {
  // The walk visits callees before their callers.
  FileLineColRange best;
  location->walk([&](Location part) {
    auto frame = dyn_cast<FileLineColRange>(part);
    if (frame && (!best || !isInLibrary(frame)))
      best = frame;
    return best && !isInLibrary(best) ? WalkResult::interrupt()
                                      : WalkResult::advance();
  });
  if (!best)
    return "";
  if (best.getStartLine() == 0)
    return best.getFilename().str();
  return llvm::formatv("{0}:{1}:{2}", best.getFilename().getValue(),
                       best.getStartLine(), best.getStartColumn());
}

static StringRef getLabel(DiagnosticSeverity severity) {
  switch (severity) {
  case DiagnosticSeverity::Error:
    return "error";
  case DiagnosticSeverity::Warning:
    return "warning";
  case DiagnosticSeverity::Remark:
  case DiagnosticSeverity::Note:
    return "note";
  }
  llvm_unreachable("unknown severity");
}

static void print(Diagnostic &diagnostic, llvm::raw_ostream &stream) {
  std::string place = describeLocation(diagnostic.getLocation());
  if (!place.empty())
    stream << place << ": ";
  stream << getLabel(diagnostic.getSeverity()) << ": " << diagnostic << '\n';
  for (Diagnostic &note : diagnostic.getNotes())
    print(note, stream);
}

DiagnosticPrinter::DiagnosticPrinter(MLIRContext &context,
                                     llvm::raw_ostream &stream)
    : ScopedDiagnosticHandler(&context) {
  // The op may be a whole model, and is not what the user wrote.
  context.printOpOnDiagnostic(false);
  setHandler([&stream](Diagnostic &diagnostic) { print(diagnostic, stream); });
}

} // namespace weir
