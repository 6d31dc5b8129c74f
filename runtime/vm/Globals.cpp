#include "runtime/vm/Globals.h"

#include "runtime/io/Quantize.h"
#include "runtime/vm/Scheduler.h"

#include <algorithm>
#include <set>

namespace weir::vm {
namespace {

/// Makes `buffers` have `sizes`. Buffers that fit already are kept, as fresh
/// memory is slow to touch, and the others are freed before any is allocated.
Status resize(hal::Bindings &buffers, std::span<const uint64_t> sizes,
              const auto &allocate) {
  buffers.resize(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i)
    if (buffers[i] && buffers[i]->sizeBytes() != sizes[i])
      buffers[i] = nullptr;
  for (size_t i = 0; i < sizes.size(); ++i)
    if (!buffers[i]) {
      WEIR_ASSIGN(buffers[i], allocate(sizes[i]));
    }
  return {};
}

std::string describe(const schema::Module &module,
                     const schema::Source &source) {
  if (source.weight() < 0)
    return "a constant";
  return concat("weight '",
                module.weights()->Get(source.weight())->key()->c_str(), "'");
}

size_t countReaders(const schema::Target &target, int32_t weight) {
  size_t count = 0;
  for (const schema::Initializer *initializer : *target.initializers())
    for (const schema::Source *source : *initializer->sources())
      count += source->weight() == weight;
  return count;
}

/// Makes `tensor`, which the files gave for weight `index`, be that weight.
/// Words need their scales, which are made in `weights`.
Status quantizeIfWide(const schema::Module &module,
                      std::span<io::HostTensor> weights, uint32_t index,
                      io::HostTensor &tensor) {
  const schema::Weight &weight = *module.weights()->Get(index);
  auto type = io::TensorType::from(*weight.type());
  if (!weight.wide() || tensor.type == type)
    return {};
  io::HostTensor *scales = nullptr;
  if (int32_t own = weight.scales(); own >= 0) {
    scales = &weights[own];
    if (module.weights()->Get(own)->scales() < 0)
      WEIR_TRY(quantizeIfWide(module, weights, own, *scales));
  }
  Status status = io::quantize(
      tensor,
      {weight.axis(), weight.bits(), (scales ? scales->type : type).element},
      scales);
  if (status.ok() && tensor.type == type)
    return {};
  return makeError(ErrorCode::InvalidArgument, "weight '",
                   weight.wide()->key()->c_str(), "' ",
                   status.ok() ? "does not fit its format" : status.message());
}

/// The globals in `commands` other than `own`, in order.
std::vector<uint32_t> findReads(const schema::CommandList &commands,
                                uint32_t own) {
  std::set<uint32_t> reads;
  for (const schema::Command *command : *commands.commands())
    if (command->ranges())
      for (const schema::Range *range : *command->ranges())
        if (range->space() == schema::Space::Global && range->index() != own)
          reads.insert(range->index());
  return {reads.begin(), reads.end()};
}

} // namespace

Status fillSizeTable(hal::Buffer &table, const schema::Function *function,
                     std::span<const int64_t> sizes) {
  std::vector<uint32_t> entries(table.sizeBytes() / sizeof(uint32_t));
  if (function && function->dimensions())
    for (const schema::Dimension *dimension : *function->dimensions())
      entries[dimension->slot()] = sizes[dimension->size()];
  return table.upload(0, std::as_bytes(std::span(entries)));
}

Result<GlobalLoader> GlobalLoader::create(const Module &module,
                                          const Kernels &kernels,
                                          uint32_t device) {
  GlobalLoader loader(module, kernels, device);
  const auto &globals = *module.metadata().globals();
  std::vector<Job> planned;
  // Where in `planned` each global's last reader is.
  std::vector<std::optional<size_t>> lastReaders(globals.size());
  for (uint32_t index = 0; index < globals.size(); ++index) {
    if (globals[index]->device() != device && !module.metadata().is_sharded())
      continue;
    WEIR_ASSIGN(Job job, loader.planJob(index));
    for (uint32_t read : job.reads)
      lastReaders[read] = planned.size();
    planned.push_back(std::move(job));
  }

  std::multimap<uint64_t, Job, std::greater<>> independent;
  for (size_t position = 0; Job &job : planned) {
    std::optional<size_t> lastReader = lastReaders[job.global];
    if (globals[job.global]->is_temporary())
      planned[lastReader.value_or(position)].frees.push_back(job.global);
    if (lastReader || !job.reads.empty())
      loader.jobs.push_back(std::move(job));
    else
      independent.emplace(job.temporaryBytes, std::move(job));
    ++position;
  }
  for (auto &[bytes, job] : independent)
    loader.jobs.push_back(std::move(job));
  return loader;
}

Result<GlobalLoader::Job> GlobalLoader::planJob(uint32_t global) const {
  const schema::Module &metadata = module.metadata();
  const hal::Device &holder = kernels.executable->device();
  Job job{global, kernels.target->initializers()->Get(global)};
  const auto &sources = *job.initializer->sources();
  for (const schema::Source *source : sources)
    WEIR_TRY(checkFitsOneBuffer(holder, describe(metadata, *source),
                                sourceBytes(metadata, *source)));
  if (!hasCommands(*job.initializer))
    return job;

  WEIR_TRY(checkFitsOneBuffer(
      holder,
      concat("a value computed from ", sources.size() > 0
                                           ? describe(metadata, *sources[0])
                                           : "constants"),
      job.initializer->size_bytes()));
  WEIR_ASSIGN(job.arena,
              Arena::forInitializer(metadata, *job.initializer, holder));
  for (Arena::Block block : job.arena.blocks)
    job.temporaries.push_back(block.sizeBytes);
  for (const schema::Source *source : sources)
    job.temporaries.push_back(sourceBytes(metadata, *source));
  for (uint64_t size : job.temporaries)
    job.temporaryBytes += size;
  job.reads = findReads(*job.initializer->commands(), global);
  return job;
}

uint64_t GlobalLoader::finalBytes() const {
  uint64_t bytes = 0;
  for (const Job &job : jobs)
    if (!module.metadata().globals()->Get(job.global)->is_temporary())
      bytes += getSizeBytes(job.global);
  return bytes;
}

uint64_t GlobalLoader::peakBytes() const {
  uint64_t finished = 0, peak = 0;
  for (const Job &job : jobs) {
    finished += getSizeBytes(job.global);
    peak = std::max(peak, finished + job.temporaryBytes);
    for (uint32_t global : job.frees)
      finished -= getSizeBytes(global);
  }
  return peak;
}

void GlobalLoader::markWeights(std::vector<bool> &isNeeded) const {
  for (const Job &job : jobs)
    for (const schema::Source *source : *job.initializer->sources())
      if (source->weight() >= 0)
        isNeeded[source->weight()] = true;
}

Status GlobalLoader::run(std::span<io::HostTensor> weights,
                         const DeviceSet &devices,
                         std::span<Ref<hal::Buffer>> globals) const {
  auto allocate = [&](uint64_t sizeBytes) {
    return devices.scheduler().takeBuffer(devices, device,
                                          {BufferPool::Use::Load, sizeBytes});
  };
  hal::Bindings bindings;
  for (const Job &job : jobs) {
    WEIR_TRY(resize(bindings, job.temporaries, allocate));
    WEIR_ASSIGN(globals[job.global], allocate(job.initializer->size_bytes()));
    globals[job.global]->adviseLasting();
    for (uint32_t read : job.reads)
      bindings.push_back(globals[read]);
    bindings.push_back(globals[job.global]);
    if (!bindings.back()->device().isRemote())
      WEIR_TRY(runJob(job, weights, bindings));
    bindings.resize(job.temporaries.size());
    for (uint32_t global : job.frees)
      globals[global] = nullptr;
  }
  return {};
}

/// `bindings` are the job's temporaries, the globals that it reads, and its
/// own.
Status GlobalLoader::runJob(const Job &job, std::span<io::HostTensor> weights,
                            const hal::Bindings &bindings) const {
  const schema::Module &metadata = module.metadata();
  if (metadata.globals()->Get(job.global)->holds_sizes())
    return fillSizeTable(*bindings.back());
  const auto &sources = *job.initializer->sources();
  if (!hasCommands(*job.initializer))
    return upload(*sources[0], weights, *bindings.back());

  uint32_t firstSource = job.arena.blocks.size();
  for (uint32_t i = 0; i < sources.size(); ++i)
    WEIR_TRY(upload(*sources[i], weights, *bindings[firstSource + i]));
  auto locate = [&](const schema::Range &range) -> hal::Range {
    if (range.space() == schema::Space::Arena)
      return job.arena.locate(range);
    size_t slot = firstSource + range.index();
    // The job's own global has a higher index than any that it reads.
    if (range.space() == schema::Space::Global)
      slot = job.temporaries.size() +
             (std::ranges::lower_bound(job.reads, range.index()) -
              job.reads.begin());
    return {static_cast<uint32_t>(slot), range.offset(), range.size()};
  };
  WEIR_ASSIGN(auto commands,
              kernels.record(*job.initializer->commands(), locate));
  WEIR_TRY(commands->check(bindings));
  return commands->run(bindings, /*timings=*/nullptr);
}

Status GlobalLoader::upload(const schema::Source &source,
                            std::span<io::HostTensor> weights,
                            hal::Buffer &buffer) const {
  constexpr size_t kPieceBytes = size_t{4} << 20;
  // Words are most of the bytes, so they are dropped after their upload, unless
  // several globals read them, as the layers of a stack do.
  io::HostTensor copy, *weight = nullptr;
  if (int32_t index = source.weight(); index >= 0) {
    weight = &weights[index];
    if (module.metadata().weights()->Get(index)->scales() >= 0 &&
        countReaders(*kernels.target, index) == 1)
      weight = &(copy = *weight);
    WEIR_TRY(quantizeIfWide(module.metadata(), weights, index, *weight));
  }
  const io::MappedFile &file = weight ? *weight->file : module.file();
  std::span<const std::byte> bytes =
      weight ? weight->bytes : module.blob(*source.constant());
  if (source.sharding()) {
    collectives::Sharding sharding =
        getSharding(module.metadata(), *source.sharding());
    return collectives::uploadTile(weight->type, bytes,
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
