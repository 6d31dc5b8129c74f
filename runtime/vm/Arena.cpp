#include "runtime/vm/Arena.h"

#include "runtime/schema/FileFormat.h"

#include <algorithm>
#include <map>

namespace weir::vm {
namespace {

/// Collects the ranges that lie in one arena, and groups them into blocks.
class ArenaSplitter {
public:
  /// Without an `index`, every arena that a range names is this one.
  ArenaSplitter(const schema::Module &module, const hal::Device &device,
                std::optional<uint32_t> index)
      : module(module), device(device), index(index) {}

  Status add(const schema::Range &range,
             std::optional<uint32_t> location = std::nullopt);
  Status add(const schema::CommandList &list);
  Status add(const schema::Step &step, const schema::FunctionCode &code);
  Result<Arena> split() const;

private:
  const schema::Module &module;
  const hal::Device &device;
  std::optional<uint32_t> index;
  /// The furthest end of the ranges that start at each aligned offset.
  std::map<uint64_t, uint64_t> ends;
};

Status ArenaSplitter::add(const schema::Range &range,
                          std::optional<uint32_t> location) {
  if (range.space() != schema::Space::Arena || range.size() == 0 ||
      range.index() != index.value_or(range.index()))
    return {};
  uint64_t &end = ends[range.offset() - range.offset() % schema::kAlignment];
  end = std::max(end, range.offset() + range.size());
  std::string_view place =
      location ? module.locations()->Get(*location)->string_view() : "";
  return checkFitsOneBuffer(
      device, concat("a temporary", place.empty() ? "" : " at ", place),
      range.size());
}

Status ArenaSplitter::add(const schema::CommandList &list) {
  for (const schema::Command *command : *list.commands())
    if (command->ranges())
      for (const schema::Range *range : *command->ranges())
        WEIR_TRY(add(*range, command->location()));
  return {};
}

Status ArenaSplitter::add(const schema::Step &step,
                          const schema::FunctionCode &code) {
  if (const schema::Collective *collective = step.collective()) {
    for (const schema::Range *range :
         {collective->source(), collective->destination(),
          collective->scratch()})
      WEIR_TRY(add(*range, collective->location()));
    return {};
  }
  if (const schema::Transfer *transfer = step.transfer()) {
    WEIR_TRY(add(*transfer->source(), transfer->location()));
    return add(*transfer->destination(), transfer->location());
  }
  return add(*code.segments()->Get(step.segment()));
}

Result<Arena> ArenaSplitter::split() const {
  uint64_t limit = device.info().maxBufferBytes;
  Arena arena;
  for (auto next = ends.begin(); next != ends.end();) {
    // Ranges that overlap must be in one block.
    auto [start, end] = std::pair<uint64_t, uint64_t>(*next);
    for (; next != ends.end() && next->first < end; ++next)
      end = std::max(end, next->second);
    if (end - start > limit)
      return makeError(ErrorCode::OutOfMemory, "the module lays out ",
                       end - start, " bytes of temporaries in one piece, but '",
                       device.info().name, "' allows ", limit,
                       " in one buffer; compile the module again");
    if (arena.blocks.empty() || end - arena.blocks.back().offset > limit)
      arena.blocks.push_back({start});
    arena.blocks.back().sizeBytes = end - arena.blocks.back().offset;
  }
  if (arena.blocks.empty())
    arena.blocks.emplace_back();
  return arena;
}

} // namespace

Status checkFitsOneBuffer(const hal::Device &device, std::string_view what,
                          uint64_t sizeBytes) {
  const hal::DeviceInfo &info = device.info();
  if (sizeBytes <= info.maxBufferBytes)
    return {};
  return makeError(ErrorCode::OutOfMemory, what, " has ", sizeBytes,
                   " bytes, but '", info.name, "' allows ", info.maxBufferBytes,
                   " in one buffer; make that tensor smaller, or shard it");
}

Result<Arena> Arena::forFunction(const schema::Module &module,
                                 const schema::Function &function,
                                 const schema::FunctionCode &code,
                                 uint32_t index, const hal::Device &device) {
  if (uint64_t size = code.arena_bytes()->Get(index);
      size <= device.info().maxBufferBytes)
    return Arena{{{0, size}}};
  ArenaSplitter splitter(module, device, index);
  for (const schema::Partition *partition : *function.partitions())
    for (const schema::Step *step : *partition->steps())
      WEIR_TRY(splitter.add(*step, code));
  for (const schema::Read *read : *function.reads())
    WEIR_TRY(splitter.add(*read->range()));
  return splitter.split();
}

Result<Arena> Arena::forInitializer(const schema::Module &module,
                                    const schema::Initializer &initializer,
                                    const hal::Device &device) {
  if (initializer.arena_bytes() <= device.info().maxBufferBytes)
    return Arena{{{0, initializer.arena_bytes()}}};
  ArenaSplitter splitter(module, device, std::nullopt);
  WEIR_TRY(splitter.add(*initializer.commands()));
  return splitter.split();
}

hal::Range Arena::locate(const schema::Range &range) const {
  if (range.size() == 0) // An empty range may lie between blocks.
    return {firstSlot};
  auto block = std::prev(
      std::ranges::upper_bound(blocks, range.offset(), {}, &Block::offset));
  return {firstSlot + static_cast<uint32_t>(block - blocks.begin()),
          range.offset() - block->offset, range.size()};
}

} // namespace weir::vm
