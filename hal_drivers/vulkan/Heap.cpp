#include "hal_drivers/vulkan/Heap.h"

#include <algorithm>
#include <atomic>

namespace weir::hal::vulkan {
namespace {

/// The most that `nonCoherentAtomSize` may be, so no flush touches a neighbour.
constexpr uint64_t kAlignment = 256;

uint64_t roundUp(uint64_t size) {
  return (size + kAlignment - 1) / kAlignment * kAlignment;
}

uint64_t getUsualBlockBytes(MemoryKind kind) {
  constexpr uint64_t kMebibyte = uint64_t{1} << 20U;
  if (kind == MemoryKind::Upload || kind == MemoryKind::Download)
    return kMebibyte;
  return (kind == MemoryKind::Coherent ? 16 : 64) * kMebibyte;
}

/// The sets of memory properties that suit `kind`, the best first.
std::vector<VkMemoryPropertyFlags> getPreferredFlags(MemoryKind kind) {
  constexpr VkFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
                    kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
                    kCoherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                    kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  if (kind == MemoryKind::Local)
    return {kLocal};
  if (kind == MemoryKind::Unified)
    return {kLocal | kVisible | kCoherent | kCached};
  if (kind == MemoryKind::Download)
    return {kVisible | kCached, kVisible};
  if (kind == MemoryKind::Coherent)
    return {kVisible | kCoherent | kCached, kVisible | kCoherent};
  return {kVisible};
}

/// Takes the bytes from the first gap that has room, and gives their offset.
std::optional<uint64_t> takeFirstFit(Block &block, uint64_t sizeBytes) {
  auto gap = std::ranges::find_if(
      block.gaps, [&](const auto &gap) { return gap.second >= sizeBytes; });
  if (gap == block.gaps.end())
    return std::nullopt;
  auto [offset, gapBytes] = *gap;
  if (gapBytes > sizeBytes)
    block.gaps.emplace(offset + sizeBytes, gapBytes - sizeBytes);
  block.gaps.erase(gap);
  return offset;
}

} // namespace

std::optional<uint32_t> findMemoryType(const PhysicalDevice &device,
                                       MemoryKind kind, uint32_t allowedTypes) {
  // Vulkan lists a type before those that have further properties.
  for (VkMemoryPropertyFlags flags : getPreferredFlags(kind))
    for (uint32_t type = 0; type < device.memory.memoryTypeCount; ++type)
      if ((allowedTypes >> type & 1U) != 0 &&
          (device.memory.memoryTypes[type].propertyFlags & flags) == flags)
        return type;
  return std::nullopt;
}

uint64_t findMaxBufferBytes(const PhysicalDevice &device) {
  return device.properties11.maxMemoryAllocationSize / kAlignment * kAlignment;
}

void Allocation::Release::operator()(Block *block) const {
  block->heap->release(*block, offset, sizeBytes);
}

VkMappedMemoryRange Allocation::firstBytes(uint64_t sizeBytes) const {
  return {.sType = VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE,
          .memory = block->memory.get(),
          .offset = offset(),
          .size = roundUp(sizeBytes)};
}

Status Allocation::flush(uint64_t sizeBytes) const {
  const Context &context = block->heap->context;
  VkMappedMemoryRange range = firstBytes(sizeBytes);
  return check(context.api.vkFlushMappedMemoryRanges(context.device, 1, &range),
               "flush staging memory");
}

Status Allocation::invalidate(uint64_t sizeBytes) const {
  const Context &context = block->heap->context;
  VkMappedMemoryRange range = firstBytes(sizeBytes);
  return check(
      context.api.vkInvalidateMappedMemoryRanges(context.device, 1, &range),
      "read staging memory");
}

Result<Allocation> Heap::allocate(uint64_t sizeBytes) {
  sizeBytes = roundUp(std::max<uint64_t>(sizeBytes, 1));

  std::scoped_lock lock(mutex);
  for (Block &block : blocks)
    if (std::optional<uint64_t> offset = takeFirstFit(block, sizeBytes))
      return Allocation(block, *offset, sizeBytes);

  // A large allocation gets a block to itself, as does any allocation when
  // memory is short.
  uint64_t usual = getUsualBlockBytes(kind);
  bool shares = sizeBytes <= usual / 4;
  Result<Block> block = makeBlock(shares ? usual : sizeBytes);
  if (!block.ok() && shares)
    block = makeBlock(sizeBytes);
  if (!block.ok())
    return block.status();
  Block &added = blocks.emplace_back(*std::move(block));
  return Allocation(added, *takeFirstFit(added, sizeBytes), sizeBytes);
}

Result<Block> Heap::makeBlock(uint64_t sizeBytes) {
  const Api &api = context.api;
  std::string action = concat("allocate ", sizeBytes, " bytes");
  static std::atomic<uint64_t> blockCount = 0;
  Block block{.heap = this,
              .serial = ++blockCount,
              .sizeBytes = sizeBytes,
              .gaps = {{0, sizeBytes}}};

  // Concurrent sharing spares every use a transfer of ownership.
  std::span<const uint32_t> families = context.families();
  uint32_t sharers = families.size() > 1 ? families.size() : 0;
  WEIR_ASSIGN(
      block.buffer,
      context.create(api.vkCreateBuffer, api.vkDestroyBuffer,
                     {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                      .size = sizeBytes,
                      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                               VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                               VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                               VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT |
                               VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
                      .sharingMode = sharers ? VK_SHARING_MODE_CONCURRENT
                                             : VK_SHARING_MODE_EXCLUSIVE,
                      .queueFamilyIndexCount = sharers,
                      .pQueueFamilyIndices = families.data()},
                     action));

  VkMemoryRequirements needs;
  api.vkGetBufferMemoryRequirements(context.device, block.buffer.get(), &needs);
  std::optional<uint32_t> type =
      findMemoryType(context.physical, kind, needs.memoryTypeBits);
  if (!type)
    return makeError(ErrorCode::Unsupported, "cannot ", action,
                     ": no memory type of the device suits its buffers");
  VkMemoryAllocateFlagsInfo flags{
      .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
      .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  WEIR_ASSIGN(block.memory,
              context.create(api.vkAllocateMemory, api.vkFreeMemory,
                             {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                              .pNext = &flags,
                              .allocationSize = needs.size,
                              .memoryTypeIndex = *type},
                             action));
  WEIR_TRY(check(api.vkBindBufferMemory(context.device, block.buffer.get(),
                                        block.memory.get(), 0),
                 action));

  VkBufferDeviceAddressInfo address{
      .sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
      .buffer = block.buffer.get()};
  block.deviceAddress = api.vkGetBufferDeviceAddress(context.device, &address);
  void *mapped = nullptr;
  if (kind != MemoryKind::Local)
    WEIR_TRY(check(api.vkMapMemory(context.device, block.memory.get(), 0,
                                   VK_WHOLE_SIZE, 0, &mapped),
                   action));
  block.hostAddress = static_cast<std::byte *>(mapped);
  return block;
}

void Heap::release(Block &block, uint64_t offset, uint64_t sizeBytes) {
  std::scoped_lock lock(mutex);
  if (auto next = block.gaps.find(offset + sizeBytes);
      next != block.gaps.end()) {
    sizeBytes += next->second;
    block.gaps.erase(next);
  }
  if (auto after = block.gaps.lower_bound(offset); after != block.gaps.begin())
    if (auto [start, gapBytes] = *std::prev(after);
        start + gapBytes == offset) {
      offset = start;
      sizeBytes += gapBytes;
    }
  if (sizeBytes == block.sizeBytes)
    blocks.remove_if([&](const Block &other) { return &other == &block; });
  else
    block.gaps[offset] = sizeBytes;
}

} // namespace weir::hal::vulkan
