//===- Safetensors.cpp - Fuzzes the reader of checkpoints -----------------===//

#include "runtime/io/Safetensors.h"

#include "tests/fuzz/Fuzzer.h"

void weir::fuzz::tryInput(std::string_view input) {
  // An index names files beside it, so it lies alone in a folder of its own.
  static const std::string kPath = [] {
    std::string folder = "checkpoint-XXXXXX";
    std::string path = ::mkdtemp(folder.data()) + std::string("/input");
    if (::symlink(saveInput("").c_str(), path.c_str()) != 0)
      std::abort();
    return path;
  }();
  // No file name may lead out of that folder, be it plain or escaped.
  for (const char *part : {"/", "..", "002e", "002E", "002f", "002F"})
    if (input.find(part) != input.npos)
      return;
  saveInput(input);
  Result<io::Checkpoint> checkpoint = io::Checkpoint::open(kPath);
  if (!checkpoint.ok())
    return;
  for (const auto &[key, tensor] : checkpoint->tensors)
    touch(tensor.bytes);
  io::WantedWeight wanted{"h.0.weight", {io::ElementType::F32, {2, 3}}};
  (void)io::findWeights({&*checkpoint, 1}, {&wanted, 1});
}
