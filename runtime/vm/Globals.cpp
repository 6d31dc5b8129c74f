#include "runtime/vm/Globals.h"

#include "runtime/vm/BufferPool.h"

#include <algorithm>

namespace weir::vm {
namespace {

/// Makes `buffers` have `sizes`. Those that fit already are kept, as fresh
/// memory is slow to touch, and the others are freed before any is allocated.
Status resize(hal::Bindings &buffers, std::span<const uint64_t> sizes,
              BufferPool &pool) {
  buffers.resize(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i)
    if (buffers[i] && buffers[i]->sizeBytes() != sizes[i])
      buffers[i] = nullptr;
  for (size_t i = 0; i < sizes.size(); ++i)
    if (!buffers[i]) {
      WEIR_ASSIGN(buffers[i], pool.take(sizes[i]));
    }
  return {};
}

} // namespace

GlobalLoader::GlobalLoader(const Module &module, const Kernels &kernels,
                           uint32_t device)
    : module(module), kernels(kernels), device(device) {
  const auto &globals = *module.metadata().globals();
  std::multimap<uint64_t, Job, std::greater<>> byHunger;
  for (uint32_t index = 0; index < globals.size(); ++index) {
    if (globals[index]->device() != device && !module.metadata().is_sharded())
      continue;
    Job job{index, kernels.target->initializers()->Get(index)};
    if (hasCommands(*job.initializer)) {
      job.temporaries.push_back(job.initializer->arena_bytes());
      for (const schema::Source *source : *job.initializer->sources())
        job.temporaries.push_back(sourceBytes(module.metadata(), *source));
    }
    for (uint64_t size : job.temporaries)
      job.temporaryBytes += size;
    byHunger.emplace(job.temporaryBytes, job);
  }
  for (auto &[bytes, job] : byHunger)
    jobs.push_back(std::move(job));
}

uint64_t GlobalLoader::peakBytes() const {
  uint64_t finished = 0, peak = 0;
  for (const Job &job : jobs) {
    finished += job.initializer->size_bytes();
    peak = std::max(peak, finished + job.temporaryBytes);
  }
  return peak;
}

void GlobalLoader::markWeights(std::vector<bool> &isNeeded) const {
  for (const Job &job : jobs)
    for (const schema::Source *source : *job.initializer->sources())
      if (source->weight() >= 0)
        isNeeded[source->weight()] = true;
}

Status GlobalLoader::run(std::span<const io::HostTensor> weights,
                         BufferPool &pool,
                         std::span<Ref<hal::Buffer>> globals) const {
  hal::Bindings bindings;
  for (const Job &job : jobs) {
    WEIR_TRY(resize(bindings, job.temporaries, pool));
    WEIR_ASSIGN(globals[job.global], pool.take(job.initializer->size_bytes()));
    bindings.push_back(globals[job.global]);
    if (!bindings.back()->device().isRemote())
      WEIR_TRY(runJob(job, weights, bindings));
    bindings.pop_back();
  }
  return {};
}

/// `bindings` are the job's temporaries, and then its global.
Status GlobalLoader::runJob(const Job &job,
                            std::span<const io::HostTensor> weights,
                            const hal::Bindings &bindings) const {
  const auto &sources = *job.initializer->sources();
  if (!hasCommands(*job.initializer))
    return upload(*sources[0], weights, *bindings.back());

  for (uint32_t i = 0; i < sources.size(); ++i)
    WEIR_TRY(upload(*sources[i], weights, *bindings[1 + i]));
  auto slotOf = [&](const schema::Range &range) -> uint32_t {
    if (range.space() == schema::Space::Arena)
      return 0;
    return 1 + (range.space() == schema::Space::Input ? range.index()
                                                      : sources.size());
  };
  WEIR_ASSIGN(auto commands,
              kernels.record(*job.initializer->commands(), slotOf));
  WEIR_TRY(commands->check(bindings));
  return commands->run(bindings, /*timings=*/nullptr);
}

Status GlobalLoader::upload(const schema::Source &source,
                            std::span<const io::HostTensor> weights,
                            hal::Buffer &buffer) const {
  constexpr size_t kPieceBytes = size_t{4} << 20;
  bool isWeight = source.weight() >= 0;
  const io::MappedFile &file =
      isWeight ? *weights[source.weight()].file : module.file();
  std::span<const std::byte> bytes = isWeight ? weights[source.weight()].bytes
                                              : module.blob(*source.constant());
  if (source.sharding()) {
    collectives::Sharding sharding =
        getSharding(module.metadata(), *source.sharding());
    return collectives::uploadTile(weights[source.weight()].type, bytes,
                                   {sharding, sharding.tileOf[device]}, buffer,
                                   [&](auto done) { file.release(done); });
  }
  if (source.is_per_device())
    bytes = bytes.subspan(device * buffer.sizeBytes(), buffer.sizeBytes());
  for (size_t offset = 0; offset < bytes.size(); offset += kPieceBytes) {
    auto piece =
        bytes.subspan(offset, std::min(kPieceBytes, bytes.size() - offset));
    WEIR_TRY(buffer.upload(offset, piece));
    file.release(piece);
  }
  return {};
}

} // namespace weir::vm
