//===- VulkanImage.h - Finds a kernel's modules in a Vulkan image ---------===//
// For the driver and the tools. `VulkanKernel.h` describes the image.

#pragma once

#include "runtime/schema/VulkanKernel.h"

#include <cstring>
#include <ranges>
#include <span>
#include <string>
#include <vector>

namespace weir::schema {

/// The views are of the image, and need not be aligned.
struct VulkanShader {
  std::span<const std::byte> code;
  uint64_t operationsPerWorkgroup;
  /// The rest is empty for a kernel's own module, of which the target's
  /// metadata tells.
  std::string_view variant;
  std::vector<std::string> requirements;
  uint32_t workgroups = 0;
};

/// The variants of kernel `index` of `count`, best first, and then its own
/// module. Empty if the image is damaged.
inline std::vector<VulkanShader>
readVulkanShaders(std::span<const std::byte> image, size_t count,
                  size_t index) {
  auto isInside = [&](uint64_t offset, uint64_t size) {
    return size != 0 && offset < image.size() && size <= image.size() - offset;
  };
  VulkanImageEntry first{}, own{};
  VulkanVariantEntry entry{};
  size_t start = count * sizeof(own);
  if (start > image.size())
    return {};
  std::memcpy(&first, image.data(), sizeof(first));
  std::memcpy(&own, &image[index * sizeof(own)], sizeof(own));
  if (first.offset < start || first.offset > image.size() ||
      (first.offset - start) % sizeof(entry) != 0 ||
      !isInside(own.offset, own.sizeBytes))
    return {};

  std::vector<VulkanShader> shaders;
  for (size_t at = start; at < first.offset; at += sizeof(entry)) {
    std::memcpy(&entry, &image[at], sizeof(entry));
    auto [offset, sizeBytes, operations] = entry.module;
    if (entry.kernel >= count || !isInside(offset, sizeBytes) ||
        !isInside(entry.textOffset, entry.textBytes))
      return {};
    if (entry.kernel != index)
      continue;
    std::string_view text(
        reinterpret_cast<const char *>(&image[entry.textOffset]),
        entry.textBytes);
    std::vector<std::string_view> words;
    for (auto word : std::views::split(text, ' '))
      words.emplace_back(word.begin(), word.end());
    if (!findVulkanClass(words[0]) || entry.workgroups == 0)
      return {};
    shaders.push_back({image.subspan(offset, sizeBytes),
                       operations,
                       words[0],
                       {words.begin() + 1, words.end()},
                       entry.workgroups});
  }
  shaders.push_back(
      {image.subspan(own.offset, own.sizeBytes), own.operationsPerWorkgroup});
  return shaders;
}

} // namespace weir::schema
