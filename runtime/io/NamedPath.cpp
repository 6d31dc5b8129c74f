#include "runtime/io/NamedPath.h"

#include <unistd.h>

namespace weir::io {

NamedPath NamedPath::parse(const std::string &argument) {
  size_t cut = argument.find_first_of("=/[");
  while (cut != std::string::npos && argument[cut] == '[')
    cut = argument.find_first_of("=/[", argument.find(']', cut));
  if (cut == std::string::npos || argument[cut] != '=' ||
      ::access(argument.c_str(), F_OK) == 0)
    return {"", argument};
  return {argument.substr(0, cut), argument.substr(cut + 1)};
}

} // namespace weir::io
