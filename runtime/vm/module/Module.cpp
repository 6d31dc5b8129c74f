#include "runtime/vm/module/Module.h"

#include "runtime/io/Format.h"
#include "runtime/io/TensorType.h"
#include "runtime/schema/FileFormat.h"
#include "runtime/vm/module/Migration.h"
#include "runtime/vm/module/Verifier.h"

#include <algorithm>
#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace weir::vm {
namespace {

using schema::FileHeader;

template <typename... Parts>
Status damaged(const Parts &...parts) {
  return makeError(ErrorCode::Damaged, "the module is damaged: ", parts...);
}

Result<FileHeader> readHeader(std::span<const std::byte> bytes) {
  std::string_view magic(schema::kMagic.data(), schema::kMagic.size());
  if (!io::asText(bytes).starts_with(magic))
    return makeError(ErrorCode::Damaged, "found ", io::describeContents(bytes),
                     ", expected a Weir module, as weir-compile writes");
  FileHeader header;
  if (bytes.size() < sizeof header)
    return damaged("found ", bytes.size(), " bytes, expected at least ",
                   sizeof header);
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.formatVersion == 0 ||
      header.formatVersion > schema::kFormatVersion)
    return makeError(ErrorCode::Unsupported, "found format version ",
                     header.formatVersion, ", expected version ",
                     schema::kFormatVersion,
                     "; update Weir, or compile the module again");
  if (header.fileBytes != bytes.size())
    return damaged("found ", bytes.size(), " bytes, expected ",
                   header.fileBytes);
  return header;
}

/// Reads in pieces, so that large constants do not all become resident.
Status checkChecksum(const io::MappedFile &file, uint64_t expected) {
  constexpr size_t kPieceBytes = size_t{8} << 20;
  XXH64_state_t state;
  XXH64_reset(&state, 0);
  auto rest = file.bytes().subspan(offsetof(FileHeader, fileBytes));
  for (; rest.size() > kPieceBytes; rest = rest.subspan(kPieceBytes)) {
    XXH64_update(&state, rest.data(), kPieceBytes);
    file.release(rest.first(kPieceBytes));
  }
  XXH64_update(&state, rest.data(), rest.size());
  if (uint64_t found = XXH64_digest(&state); found != expected)
    return damaged("found checksum ", found, ", expected ", expected);
  return {};
}

Result<const schema::Module *> readMetadata(std::span<const std::byte> bytes,
                                            const FileHeader &header) {
  uint64_t size = header.metadataBytes;
  if (size >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      sizeof header + size > header.blobsOffset ||
      header.blobsOffset > bytes.size())
    return damaged("found ", size, " bytes of metadata and blobs at offset ",
                   header.blobsOffset, ", expected both to fit in ",
                   bytes.size(), " bytes");
  const auto *start = reinterpret_cast<const uint8_t *>(bytes.data());
  // The default cap on tables is too low for a large program.
  constexpr uint32_t kMaxDepth = 16;
  flatbuffers::Verifier verifier(start + sizeof header, size, kMaxDepth,
                                 /*_max_tables=*/size);
  if (!schema::VerifyModuleBuffer(verifier))
    return damaged("its metadata is not a well-formed FlatBuffer");
  return schema::GetModule(start + sizeof header);
}

} // namespace

Result<Ref<const Module>> Module::load(const std::string &path) {
  WEIR_ASSIGN(auto file, io::MappedFile::open(path));
  auto module = parse(std::move(file));
  WEIR_TRY(module.status().withContext(path));
  return module;
}

Result<Ref<const Module>> Module::load(std::span<const std::byte> bytes) {
  WEIR_ASSIGN(auto file, io::MappedFile::copyOf(bytes));
  return parse(std::move(file));
}

Result<Ref<const Module>> Module::parse(Ref<const io::MappedFile> file) {
  WEIR_ASSIGN(FileHeader header, readHeader(file->bytes()));
  WEIR_TRY(checkChecksum(*file, header.checksum));
  Module module;
  WEIR_ASSIGN(module.root, readMetadata(file->bytes(), header));
  module.blobs = file->bytes().subspan(header.blobsOffset);
  if (header.formatVersion == 1) {
    auto migrated = migrateVersion1(
        file->bytes().subspan(sizeof header, header.metadataBytes),
        module.blobs);
    if (!migrated.ok())
      return damaged(migrated.status().message());
    module.migrated = *std::move(migrated);
    module.root = schema::GetModule(module.migrated.data());
  }
  if (Status status = verify(*module.root, module.blobs.size()); !status.ok())
    return damaged(status.message());
  module.version = header.formatVersion;
  module.contents = std::move(file);
  return std::make_shared<const Module>(std::move(module));
}

uint64_t sourceBytes(const schema::Module &module,
                     const schema::Source &source) {
  if (source.weight() >= 0)
    return sizeBytes(*module.weights()->Get(source.weight())->type(),
                     source.sharding());
  return source.constant()->size() /
         (source.is_per_device() ? module.device_count() : 1);
}

collectives::Sharding getSharding(const schema::Module &module,
                                  const schema::Sharding &sharding) {
  std::span<const int16_t> tileOf = getDeviceList(module, sharding.tile_of());
  return {{sharding.tiles()->begin(), sharding.tiles()->end()},
          {tileOf.begin(), tileOf.end()}};
}

} // namespace weir::vm
