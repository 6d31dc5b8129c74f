//===- Npy.cpp - Fuzzes the reader of .npy files --------------------------===//

#include "runtime/io/Npy.h"

#include "tests/fuzz/Fuzzer.h"

/// The types are those of the seeds, so that the reader gets past the header.
void weir::fuzz::tryInput(std::string_view input) {
  using enum io::ElementType;
  std::string path = saveInput(input);
  for (const io::TensorType &type :
       {io::TensorType{F32, {2, 3}}, {C64, {2}}, {Bool, {}}, {BF16, {0, 3}}})
    if (Result<io::HostTensor> tensor = io::readNpy(path, type); tensor.ok())
      touch(tensor->bytes);
}
