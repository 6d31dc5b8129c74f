#include "runtime/io/ModuleSizes.h"

#include "runtime/io/TensorType.h"

#include <algorithm>

namespace weir::io {

static void addSaturating(uint64_t &total, uint64_t bytes) {
  total += std::min(bytes, UINT64_MAX - total);
}

std::vector<uint64_t> peakBytes(const schema::Module &module, uint32_t function,
                                const schema::Target *target) {
  std::vector<uint64_t> peaks(module.is_sharded() ? 1 : module.device_count());
  for (const schema::Target *each : *module.targets()) {
    if (target && target != each)
      continue;
    const auto &arenas = *each->functions()->Get(function)->arena_bytes();
    std::vector<uint64_t> totals(arenas.begin(), arenas.end());
    for (uint32_t i = 0; i < module.globals()->size(); ++i)
      if (!module.globals()->Get(i)->is_temporary())
        addSaturating(totals[module.globals()->Get(i)->device()],
                      each->initializers()->Get(i)->size_bytes());
    for (size_t device = 0; device < peaks.size(); ++device)
      peaks[device] = std::max(peaks[device], totals[device]);
  }
  const schema::Function &signature = *module.functions()->Get(function);
  for (const schema::Input *input : *signature.inputs())
    addSaturating(peaks[input->device()],
                  sizeBytes(*input->type(), input->sharding()));
  for (const schema::Output *output : *signature.outputs())
    if (output->donor() < 0)
      addSaturating(peaks[output->device()],
                    sizeBytes(*output->type(), output->sharding()));
  peaks.resize(module.device_count(), peaks.front());
  return peaks;
}

uint64_t sizeBytes(const schema::TensorType &type,
                   const schema::Sharding *sharding) {
  uint64_t size = elementBytes(type.element());
  for (uint32_t dim = 0; uint64_t extent : *type.shape()) {
    uint64_t tiles = sharding ? sharding->tiles()->Get(dim++) : 1;
    size *= (extent + tiles - 1) / tiles;
  }
  return size;
}

} // namespace weir::io
