//===- SaveWeights.cpp - What `--save-weights` writes ---------------------===//

#include "compiler/SaveWeights.h"

#include "runtime/base/WriteFile.h"

namespace weir {

Status saveWeights(const BoundWeights &weights, const std::string &path) {
  if (weights.byKey.empty())
    return makeError(ErrorCode::InvalidArgument,
                     "--save-weights: the program has no weights");
  // Wide elements come first, so that every tensor is aligned.
  std::multimap<uint64_t, std::pair<std::string, io::HostTensor>,
                std::greater<>>
      tensors;
  for (const auto &[key, weight] : weights.byKey) {
    std::vector<io::WantedWeight> parts = weight.getStored(key);
    WEIR_ASSIGN(auto found, io::findWeights(weights.checkpoints, parts));
    if (const auto &narrow = weight.quantization;
        narrow && !weight.isStoredNarrow) {
      parts = {narrow->getWords(), narrow->getScales()};
      found = {found[0], found[0]};
      WEIR_TRY(io::quantize(found[1], narrow->format, nullptr));
      WEIR_TRY(io::quantize(found[0], narrow->format, &found[1]));
    }
    for (auto [part, tensor] : llvm::zip_equal(parts, found))
      tensors.emplace(io::elementBytes(tensor.type.element),
                      std::pair(part.key, tensor));
  }

  std::vector<io::WantedWeight> entries;
  std::vector<std::span<const std::byte>> pieces(1);
  for (const auto &[key, tensor] : llvm::make_second_range(tensors)) {
    entries.push_back({key, tensor.type});
    pieces.push_back(tensor.bytes);
  }
  WEIR_ASSIGN(std::string header, io::encodeSafetensorsHeader(entries, {}));
  pieces[0] = io::asBytes(header);
  return writeFile(path, pieces);
}

} // namespace weir
