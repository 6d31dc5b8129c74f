//===- Names.cpp - The names that JAX gives arguments ---------------------===//

#include "compiler/Dialects/Weir/Names.h"

namespace weir {

SmallVector<StringRef> splitName(StringRef name) {
  SmallVector<StringRef> path;
  while (!name.empty()) {
    if (name.consume_front("[")) {
      StringRef close = name.consume_front("'")    ? "']"
                        : name.consume_front("\"") ? "\"]"
                                                   : "]";
      std::tie(path.emplace_back(), name) = name.split(close);
    } else {
      name.consume_front(".");
      path.push_back(
          name.take_until([](char c) { return c == '.' || c == '['; }));
      name = name.drop_front(path.back().size());
    }
  }
  return path;
}

} // namespace weir
