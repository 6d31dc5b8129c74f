//===- WriteModule.cpp - The file that `FileFormat.h` describes -----------===//
// Blobs go from where they are straight to the file, so a large constant is
// never held twice.

#include "compiler/Bytecode/Module.h"
#include "compiler/Dialects/Spmd/SpmdOps.h"
#include "runtime/base/WriteFile.h"
#include "runtime/schema/FileFormat.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace weir::bytecode {

static_assert(spmd::kMaxMeshSize <= schema::kMaxDeviceCount);

Status writeModule(const Module &module, const std::string &path) {
  flatbuffers::FlatBufferBuilder metadata;
  metadata.Finish(schema::Module::Pack(metadata, &module.metadata));
  schema::FileHeader header = {schema::kMagic, schema::kFormatVersion};
  header.metadataBytes = metadata.GetSize();

  // The pieces point to `header`, so they see the fields that are set later.
  std::vector<std::span<const std::byte>> pieces;
  auto append = [&](const void *data, size_t size) {
    pieces.emplace_back(static_cast<const std::byte *>(data), size);
    header.fileBytes += size;
  };
  append(&header, sizeof(header));
  append(metadata.GetBufferPointer(), metadata.GetSize());
  append(module.signatures.data(), module.signatures.size());
  header.blobsOffset = llvm::alignTo(header.fileBytes, schema::kAlignment);
  static constexpr std::array<char, schema::kAlignment> kZeros = {};
  for (auto [bytes, offset] : module.blobs.offsets) {
    append(kZeros.data(), header.blobsOffset + offset - header.fileBytes);
    append(bytes.data(), bytes.size());
  }

  // The checksum covers every byte that comes after it.
  size_t skipped = offsetof(schema::FileHeader, checksum) + sizeof(uint64_t);
  XXH64_state_t state;
  XXH64_reset(&state, 0);
  for (std::span<const std::byte> piece : pieces) {
    piece = piece.subspan(std::exchange(skipped, 0));
    XXH64_update(&state, piece.data(), piece.size());
  }
  header.checksum = XXH64_digest(&state);
  return writeFile(path, pieces);
}

} // namespace weir::bytecode
