//===- Migration.cpp - Brings older modules up to the current format ------===//
// Version 1 lacks `Kernel.workgroup_size`. A CUDA kernel's is in its PTX.

#include "runtime/vm/module/Migration.h"

#include "runtime/base/System.h"
#include "runtime/io/File.h"

#include <map>

namespace weir::vm {
namespace {

using flatbuffers::Offset;

/// Builds a FlatBuffer in front of a copy of an old one. New tables can then
/// refer to the old parts, so only the tables that change are written again.
class Rewriter {
public:
  explicit Rewriter(std::span<const std::byte> old)
      : oldStart(reinterpret_cast<const uint8_t *>(old.data())) {
    builder.PreAlign(old.size(), sizeof(uint64_t));
    builder.TrackMinAlign(sizeof(uint64_t));
    builder.PushBytes(oldStart, old.size());
    copyOffset = builder.GetSize();
  }

  /// The copy of a part of the old buffer, or null for null.
  template <typename T>
  Offset<T> keep(const T *part) const {
    if (!part)
      return 0;
    return copyOffset - (reinterpret_cast<const uint8_t *>(part) - oldStart);
  }

  flatbuffers::FlatBufferBuilder builder;

private:
  const uint8_t *oldStart;
  /// A builder counts its offsets from the end.
  flatbuffers::uoffset_t copyOffset;
};

/// The number in each kernel's `.maxntid` directive, by the kernel's name.
std::map<std::string_view, uint32_t> findBlockSizes(std::string_view ptx) {
  // Moves past `opening`, and gives the text from there up to `closing`.
  auto take = [&](std::string_view opening, char closing) {
    size_t start = ptx.find(opening);
    ptx.remove_prefix(start == ptx.npos ? ptx.size() : start + opening.size());
    return ptx.substr(0, ptx.find(closing));
  };
  std::map<std::string_view, uint32_t> sizes;
  while (!ptx.empty()) {
    std::string_view name = take(".entry ", '(');
    if (auto threads = parseUnsigned(take("\n.maxntid ", '\n')))
      sizes.emplace(name, *threads);
  }
  return sizes;
}

Result<Offset<schema::Target>> addBlockSizes(Rewriter &rewriter,
                                             const schema::Target &target,
                                             std::span<const std::byte> blobs) {
  // `verify` reports an image that reaches past the blobs.
  auto sizes = findBlockSizes(io::asText(blobs).substr(
      std::min<uint64_t>(target.image()->offset(), blobs.size()),
      target.image()->size()));
  std::vector<Offset<schema::Kernel>> kernels;
  for (const schema::Kernel *kernel : *target.kernels()) {
    auto size = sizes.find(kernel->name()->string_view());
    if (size == sizes.end())
      return makeError(ErrorCode::Damaged,
                       "the CUDA image has no block size for kernel '",
                       kernel->name()->string_view(), "'");
    kernels.push_back(schema::CreateKernel(
        rewriter.builder, rewriter.keep(kernel->name()),
        rewriter.keep(kernel->grid()), kernel->binding_count(),
        kernel->scratch_bytes(), kernel->result_count(), size->second));
  }
  return schema::CreateTarget(
      rewriter.builder, rewriter.keep(target.name()),
      rewriter.keep(target.requirements()), target.image(),
      rewriter.builder.CreateVector(kernels),
      rewriter.keep(target.initializers()), rewriter.keep(target.functions()));
}

} // namespace

Result<flatbuffers::DetachedBuffer>
migrateVersion1(std::span<const std::byte> metadata,
                std::span<const std::byte> blobs) {
  const schema::Module &old = *schema::GetModule(metadata.data());
  Rewriter rewriter(metadata);
  std::vector<Offset<schema::Target>> targets;
  for (const schema::Target *target : *old.targets()) {
    targets.push_back(rewriter.keep(target));
    if (target->name()->string_view() == "cuda") {
      WEIR_ASSIGN(targets.back(), addBlockSizes(rewriter, *target, blobs));
    }
  }
  rewriter.builder.Finish(schema::CreateModule(
      rewriter.builder, old.device_count(), rewriter.keep(old.weights()),
      rewriter.keep(old.globals()), rewriter.keep(old.functions()),
      rewriter.builder.CreateVector(targets), rewriter.keep(old.locations()),
      old.is_sharded(), rewriter.keep(old.device_lists())));
  return rewriter.builder.Release();
}

} // namespace weir::vm
