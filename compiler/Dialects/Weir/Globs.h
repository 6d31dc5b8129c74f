//===- Globs.h - How flags name arguments and weights ---------------------===//

#pragma once

#include "compiler/Dialects/Weir/Signature.h"

#include <fnmatch.h>

namespace weir {

/// Only `*` and `?` are wildcards, since names are full of brackets.
inline bool matchesGlob(StringRef glob, const std::string &text) {
  std::string pattern = llvm::join(llvm::split(glob, '['), "[[]");
  return fnmatch(pattern.c_str(), text.c_str(), FNM_NOESCAPE) == 0;
}

/// The name as JAX wrote it, as a dotted path, and as that path less its root.
inline SmallVector<std::string> getSpellings(StringRef name) {
  SmallVector<StringRef> path = splitName(name);
  SmallVector<std::string> spellings = {name.str(), llvm::join(path, ".")};
  if (path.size() > 1)
    spellings.push_back(llvm::join(llvm::drop_begin(path), "."));
  return spellings;
}

/// The spellings of the argument that `weight` was, and its key.
inline SmallVector<std::string> getSpellings(WeightOp weight) {
  auto name = dyn_cast<NameLoc>(weight.getLoc());
  auto spellings = getSpellings(name ? name.getName() : weight.getKey());
  spellings.push_back(weight.getKey().str());
  return spellings;
}

} // namespace weir
