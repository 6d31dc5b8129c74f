//===- Extract.cpp - A module's kernels, as files for other tools ---------===//

#include "runtime/base/WriteFile.h"
#include "runtime/schema/VulkanImage.h"
#include "runtime/tools/common/Overwrites.h"
#include "runtime/tools/weir-inspect/Views.h"

#include <algorithm>
#include <filesystem>

namespace weir::inspect {
namespace {

using Bytes = std::span<const std::byte>;

struct File {
  std::string name;
  Bytes bytes;
};

Status addShaders(const schema::Target &target, Bytes image,
                  std::vector<File> &files) {
  uint32_t count = target.kernels()->size();
  for (uint32_t i = 0; i < count; ++i) {
    auto shaders = schema::readVulkanShaders(image, count, i);
    if (shaders.empty())
      return makeError(ErrorCode::Damaged, "the Vulkan image is damaged");
    for (const schema::VulkanShader &shader : shaders)
      files.push_back(
          {concat(target.kernels()->Get(i)->name()->str(),
                  shader.variant.empty() ? "" : ".", shader.variant, ".spv"),
           shader.code});
  }
  return {};
}

} // namespace

Result<std::string> extractKernels(const vm::Module &module,
                                   const std::string &modulePath,
                                   const std::string &folder) {
  std::vector<File> files;
  for (const schema::Target *target : *module.metadata().targets()) {
    std::string name = target->name()->str();
    Bytes image = module.blob(*target->image());
    if (name == "vulkan")
      WEIR_TRY(addShaders(*target, image, files));
    else
      files.push_back({name + (name == "cuda" ? ".ptx" : ".so"), image});
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    return makeError(ErrorCode::System, "cannot make the folder '", folder,
                     "': ", error.message());
  OverwriteCheck overwrites;
  overwrites.addInput("the module", modulePath);
  for (File &file : files) {
    // The names come from the module, and must not lead out of the folder.
    std::ranges::replace(file.name, '/', '_');
    WEIR_TRY(overwrites.addOutput("--extract", concat(folder, "/", file.name)));
  }
  std::string listing;
  for (const File &file : files) {
    std::string path = concat(folder, "/", file.name);
    WEIR_TRY(writeFile(path, {&file.bytes, 1}));
    listing += path + "\n";
  }
  return listing;
}

} // namespace weir::inspect
