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
namespace {

static_assert(spmd::kMaxMeshSize <= schema::kMaxDeviceCount);

/// A file's contents, in order.
using Pieces = std::vector<StringRef>;

/// Fills in the sizes in `header`, which is the first piece.
Pieces layOutFile(schema::FileHeader &header, StringRef metadata,
                  StringRef signatures, const Blobs &blobs) {
  static constexpr std::array<char, schema::kAlignment> kZeros = {};
  Pieces pieces;
  auto appendAt = [&](uint64_t offset, StringRef bytes) {
    if (offset > header.fileBytes)
      pieces.emplace_back(kZeros.data(), offset - header.fileBytes);
    pieces.push_back(bytes);
    header.fileBytes = offset + bytes.size();
  };
  appendAt(0, {reinterpret_cast<const char *>(&header), sizeof(header)});
  appendAt(sizeof(header), metadata);
  header.metadataBytes = metadata.size();
  appendAt(header.fileBytes, signatures);
  header.blobsOffset = llvm::alignTo(header.fileBytes, schema::kAlignment);
  for (auto [bytes, offset] : blobs.getAll())
    appendAt(header.blobsOffset + offset, bytes);
  return pieces;
}

uint64_t getChecksum(Pieces pieces) {
  pieces.front() = pieces.front().drop_front(
      offsetof(schema::FileHeader, checksum) + sizeof(uint64_t));
  XXH64_state_t state;
  XXH64_reset(&state, 0);
  for (StringRef piece : pieces)
    XXH64_update(&state, piece.data(), piece.size());
  return XXH64_digest(&state);
}

} // namespace

Status writeModule(const Module &module, const std::string &path) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(schema::Module::Pack(builder, &module.metadata));
  StringRef metadata(reinterpret_cast<const char *>(builder.GetBufferPointer()),
                     builder.GetSize());
  schema::FileHeader header = {schema::kMagic, schema::kFormatVersion};
  Pieces pieces = layOutFile(header, metadata, module.signatures, module.blobs);
  header.checksum = getChecksum(pieces);
  std::vector<std::span<const std::byte>> parts;
  for (StringRef piece : pieces)
    parts.push_back(std::as_bytes(std::span(piece)));
  return writeFile(path, parts);
}

} // namespace weir::bytecode
