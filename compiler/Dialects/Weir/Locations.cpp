//===- Locations.cpp - Naming the user's source line ----------------------===//

#include "compiler/Dialects/Weir/Locations.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace weir {

bool isInLibrary(StringRef path) {
  return path.contains("/site-packages/") || path.contains("/dist-packages/");
}

Location locate(StringAttr path, StringRef text, size_t position) {
  StringRef before = text.take_front(position);
  size_t lineStart = before.find_last_of('\n') + 1;
  return FileLineColLoc::get(path, before.count('\n') + 1,
                             before.size() - lineStart + 1);
}

static bool isUsers(FileLineColRange frame) {
  return frame && !isInLibrary(frame.getFilename());
}

/// The innermost frame in the user's code, or else in any, or else null.
static FileLineColRange findFrame(Location location) {
  // The walk visits callees before their callers.
  FileLineColRange best;
  location->walk([&](Location part) {
    auto frame = dyn_cast<FileLineColRange>(part);
    if (!best || isUsers(frame))
      best = frame;
    return isUsers(best) ? WalkResult::interrupt() : WalkResult::advance();
  });
  return best;
}

Location chooseLocation(Location callee, Location caller) {
  FileLineColRange inner = findFrame(callee);
  bool isInner = isUsers(inner) || (inner && !isUsers(findFrame(caller)));
  // JAX starts the name stack afresh in each function.
  std::string scopes = describeScope(caller) + "/" + describeScope(callee);
  if (scopes == "/")
    return isInner ? callee : caller;
  return NameLoc::get(StringAttr::get(callee.getContext(), scopes + "/"),
                      isInner ? callee : caller);
}

std::string describeScope(Location location) {
  auto stack = location->findInstanceOf<NameLoc>();
  // An argument's name, such as `params['a/b']`, is no name stack.
  if (!stack || stack.getName().empty() ||
      stack.getName().strref().ends_with("]"))
    return "";
  SmallVector<StringRef> parts(llvm::split(stack.getName().strref(), '/'));
  parts.pop_back(); // The primitive's name.
  // Drops what JAX adds for calls, transforms, einsum and control flow.
  llvm::erase_if(parts, [](StringRef part) {
    return part.contains("jit(") || part.contains("()") ||
           part.contains("->") ||
           (part.starts_with("branch_") && part.ends_with("_fun")) ||
           llvm::is_contained({"", "while", "body", "cond", "checkpoint",
                               "rematted_computation", "shard_map"},
                              part);
  });
  return llvm::join(parts, "/");
}

std::string describeLocation(Location location) {
  FileLineColRange best = findFrame(location);
  if (!best)
    return "";
  if (best.getStartLine() == 0)
    return best.getFilename().str();
  return llvm::formatv("{0}:{1}:{2}", best.getFilename().getValue(),
                       best.getStartLine(), best.getStartColumn());
}

static void print(Diagnostic &diagnostic, llvm::raw_ostream &stream) {
  std::string place = describeLocation(diagnostic.getLocation());
  if (!place.empty())
    stream << place << ": ";
  DiagnosticSeverity severity = diagnostic.getSeverity();
  stream << (severity == DiagnosticSeverity::Error     ? "error: "
             : severity == DiagnosticSeverity::Warning ? "warning: "
                                                       : "note: ")
         << diagnostic << '\n';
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
