// A safetensors file is the length of its header in 8 bytes, the header in
// JSON, and the tensors' bytes. A large checkpoint is several such files, its
// shards, and an index in JSON whose `weight_map` gives the shard of each key.

#include "runtime/io/Safetensors.h"

#include "runtime/base/System.h"
#include "runtime/io/Format.h"
#include "runtime/io/Scanner.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include <dirent.h>
#include <sys/stat.h>

namespace weir::io {
namespace {

using StringMap = Checkpoint::StringMap;

constexpr size_t kLengthBytes = sizeof(uint64_t);

using enum ElementType;
constexpr auto kDtypes =
    std::to_array<std::pair<std::string_view, ElementType>>(
        {{"BOOL", Bool},
         {"I8", I8},
         {"I16", I16},
         {"I32", I32},
         {"I64", I64},
         {"U8", U8},
         {"U16", U16},
         {"U32", U32},
         {"U64", U64},
         {"F8_E4M3", F8E4M3FN},
         {"F8_E5M2", F8E5M2},
         {"F8_E4M3FNUZ", F8E4M3FNUZ},
         {"F8_E5M2FNUZ", F8E5M2FNUZ},
         {"F8_E8M0", F8E8M0FNU},
         {"F16", F16},
         {"BF16", BF16},
         {"F32", F32},
         {"F64", F64},
         {"C64", C64}});

std::optional<ElementType> parseDtype(std::string_view dtype) {
  for (auto [name, element] : kDtypes)
    if (name == dtype)
      return element;
  return std::nullopt;
}

/// What a header says about one tensor.
struct Entry {
  std::string key, dtype;
  std::vector<int64_t> shape, offsets;
};

Entry readEntry(Scanner &scanner, std::string key) {
  Entry entry{std::move(key)};
  bool hasShape = false;
  scanner.readDictionary([&](const std::string &field) {
    hasShape |= field == "shape";
    if (field == "dtype")
      entry.dtype = scanner.readString();
    else if (field == "shape")
      entry.shape = scanner.readIntegers("[", "]");
    else if (field == "data_offsets")
      entry.offsets = scanner.readIntegers("[", "]");
    else
      scanner.skipValue();
  });
  if (entry.dtype.empty() || !hasShape || entry.offsets.size() != 2)
    scanner.fail();
  return entry;
}

/// Reads metadata, in which `save_model` records each tied weight that it left
/// out as `"dropped key": "kept key"`.
void readTies(Scanner &scanner, StringMap &ties) {
  if (!scanner.comesNext("{"))
    return scanner.skipValue();
  scanner.readDictionary([&](const std::string &key) {
    if (scanner.comesNext("\""))
      ties[key] = scanner.readString();
    else
      scanner.skipValue();
  });
}

Status addTensor(Checkpoint &checkpoint, const Entry &entry,
                 const Ref<const MappedFile> &file,
                 std::span<const std::byte> data) {
  std::optional<ElementType> element = parseDtype(entry.dtype);
  if (!element) {
    checkpoint.unusable.emplace(entry.key, "is " + entry.dtype);
    return {};
  }
  TensorType type{*element, entry.shape};
  WEIR_ASSIGN(uint64_t size, type.sizeBytes());
  int64_t begin = entry.offsets[0], end = entry.offsets[1];
  if (std::cmp_not_equal(end - begin, size))
    return makeError(ErrorCode::Damaged, "found ", end - begin,
                     " bytes, expected ", size, " for ", type.str());
  if (std::cmp_greater(end, data.size()))
    return makeError(ErrorCode::Damaged, "the file is cut short: found ",
                     data.size(), " bytes of data, expected at least ", end);
  HostTensor tensor{std::move(type), data.subspan(begin, size), file};
  if (!checkpoint.tensors.emplace(entry.key, std::move(tensor)).second)
    return makeError(ErrorCode::Damaged, "it is listed twice");
  return {};
}

Status addTensors(Checkpoint &checkpoint, const Ref<const MappedFile> &file) {
  std::string_view text = asText(file->bytes());
  if (text.size() <= kLengthBytes || text[kLengthBytes] != '{')
    return makeError(ErrorCode::Damaged, "found ",
                     describeContents(file->bytes()),
                     ", expected a safetensors file");
  uint64_t headerBytes = 0;
  std::memcpy(&headerBytes, &text[0], kLengthBytes);
  if (headerBytes > text.size() - kLengthBytes)
    return makeError(ErrorCode::Damaged, "the file is cut short: found ",
                     text.size() - kLengthBytes,
                     " bytes of safetensors header, expected ", headerBytes);
  constexpr uint64_t kMaxHeaderBytes = 100'000'000; // The format's own limit.
  if (headerBytes > kMaxHeaderBytes)
    return makeError(ErrorCode::Damaged, "found a header of ", headerBytes,
                     " bytes, expected at most ", kMaxHeaderBytes);

  std::vector<Entry> entries;
  Scanner scanner(text.substr(kLengthBytes, headerBytes));
  scanner.readDictionary([&](std::string key) {
    if (key == "__metadata__")
      readTies(scanner, checkpoint.ties);
    else
      entries.push_back(readEntry(scanner, std::move(key)));
  });
  if (!scanner.finish())
    return makeError(ErrorCode::Damaged,
                     "the safetensors header is malformed at byte ",
                     kLengthBytes + scanner.offset());

  auto data = file->bytes().subspan(kLengthBytes + headerBytes);
  for (const Entry &entry : entries)
    if (Status status = addTensor(checkpoint, entry, file, data); !status.ok())
      return status.withContext(concat("tensor '", entry.key, "'"));
  return {};
}

bool isRegularFile(const std::string &path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

Result<Checkpoint> openShard(const std::string &path) {
  // Unlike a file that the user names, a shard may not be a pipe or a device.
  if (struct stat status{};
      ::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    return makeError(ErrorCode::Damaged, "'", path, "' is not a regular file");
  WEIR_ASSIGN(Ref<const MappedFile> file, MappedFile::open(path));
  Checkpoint shard;
  WEIR_TRY(addTensors(shard, file).withContext(path));
  return shard;
}

/// Makes one checkpoint of several files. A key that the checkpoint's
/// `weightMap` omits comes from whichever shard has it, if only one does.
class ShardMerger {
public:
  explicit ShardMerger(Checkpoint &checkpoint) : checkpoint(checkpoint) {}

  Status add(const std::string &path) {
    checkpoint.files.push_back(path);
    WEIR_ASSIGN(Checkpoint shard, openShard(path));
    for (auto &[key, tensor] : shard.tensors)
      if (takes(key, path))
        checkpoint.tensors.emplace(key, std::move(tensor));
    for (auto &[key, problem] : shard.unusable)
      if (takes(key, path))
        checkpoint.unusable.emplace(key, problem);
    for (auto &[key, keptKey] : shard.ties)
      checkpoint.ties.emplace(key, keptKey);
    return {};
  }

private:
  bool takes(const std::string &key, const std::string &path) {
    if (auto listed = checkpoint.weightMap.find(key);
        listed != checkpoint.weightMap.end())
      return listed->second == path;
    auto [first, isFirst] = firstHolders.emplace(key, path);
    if (!isFirst) {
      checkpoint.tensors.erase(key);
      checkpoint.unusable[key] =
          concat("is in both ", first->second, " and ", path);
    }
    return isFirst;
  }

  Checkpoint &checkpoint;
  StringMap firstHolders;
};

/// `folder` is where the index lies: empty, or with its last slash.
Status addIndexedShards(Checkpoint &checkpoint, std::string_view index,
                        std::string_view folder) {
  StringMap &weightMap = checkpoint.weightMap;
  Scanner scanner(index);
  scanner.readDictionary([&](const std::string &field) {
    if (field == "metadata")
      return readTies(scanner, checkpoint.ties);
    if (field != "weight_map")
      return scanner.skipValue();
    scanner.readDictionary([&](const std::string &key) {
      std::string name = scanner.readString();
      weightMap[key] = concat(name.starts_with('/') ? "" : folder, name);
    });
  });
  if (!scanner.finish())
    return makeError(ErrorCode::Damaged, "the JSON is malformed at byte ",
                     scanner.offset());
  if (weightMap.empty())
    return makeError(ErrorCode::Damaged,
                     "found JSON with no \"weight_map\", expected a "
                     "safetensors file or the index of several");

  ShardMerger merger(checkpoint);
  StringMap failureOfShard;
  for (const auto &[key, path] : weightMap) {
    auto [failure, isNew] = failureOfShard.emplace(path, std::string());
    if (isNew)
      failure->second = merger.add(path).message();
    if (!failure->second.empty())
      checkpoint.unusable[key] =
          concat("is in a shard that cannot be read (", failure->second, ")");
    else if (!checkpoint.stores(key) && !checkpoint.ties.contains(key))
      checkpoint.unusable[key] =
          concat("is not in ", path, ", where the index puts it");
  }
  return {};
}

Status addFile(Checkpoint &checkpoint, const std::string &path) {
  WEIR_ASSIGN(Ref<const MappedFile> file, MappedFile::open(path));
  checkpoint.files.push_back(path);
  std::string_view text = asText(file->bytes());
  Status status = detectFormat(file->bytes()) == Format::Json
                      ? addIndexedShards(checkpoint, text,
                                         path.substr(0, path.rfind('/') + 1))
                      : addTensors(checkpoint, file);
  return status.withContext(path);
}

/// The paths of the files whose names end in `suffix`, in order. Hidden files,
/// such as the `._model.safetensors` that macOS leaves, do not count.
Result<std::set<std::string>> listFiles(const std::string &folder,
                                        std::string_view suffix) {
  std::unique_ptr<DIR, int (*)(DIR *)> entries(::opendir(folder.c_str()),
                                               ::closedir);
  if (!entries)
    return systemError("cannot open", folder);
  std::set<std::string> paths;
  while (const dirent *entry = ::readdir(entries.get()))
    if (std::string_view name = entry->d_name;
        name.ends_with(suffix) && !name.starts_with('.'))
      paths.insert(concat(folder, name));
  return paths;
}

/// `folder` ends in a slash.
Status addFolder(Checkpoint &checkpoint, const std::string &folder) {
  // As in Transformers, the whole file wins over an index that an earlier save
  // left behind. But it may also be one of the index's shards.
  std::string whole = folder + "model.safetensors";
  std::string index = whole + ".index.json";
  if (isRegularFile(index)) {
    Status status = addFile(checkpoint, index);
    if (!isRegularFile(whole) ||
        std::ranges::count(checkpoint.files, whole) > 0)
      return status;
    checkpoint = {checkpoint.path};
  }
  if (isRegularFile(whole))
    return addFile(checkpoint, whole);

  WEIR_ASSIGN(auto indices, listFiles(folder, ".safetensors.index.json"));
  if (indices.size() > 1)
    return makeError(ErrorCode::InvalidArgument, "found both ",
                     *indices.begin(), " and ", *indices.rbegin(),
                     ", expected one index; name the one to use");
  if (!indices.empty())
    return addFile(checkpoint, *indices.begin());

  WEIR_ASSIGN(auto shards, listFiles(folder, ".safetensors"));
  if (shards.empty())
    return makeError(ErrorCode::NotFound,
                     "found no .safetensors file in the folder '",
                     checkpoint.path, "'");
  ShardMerger merger(checkpoint);
  for (const std::string &path : shards)
    WEIR_TRY(merger.add(path));
  return {};
}

} // namespace

Result<Checkpoint> Checkpoint::open(const std::string &path) {
  Checkpoint checkpoint{path};
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode))
    WEIR_TRY(addFolder(checkpoint, path.ends_with('/') ? path : path + "/"));
  else
    WEIR_TRY(addFile(checkpoint, path));
  // Metadata also holds notes such as `"format": "pt"`.
  std::erase_if(checkpoint.ties, [&](const auto &tie) {
    return checkpoint.stores(tie.first) || !checkpoint.stores(tie.second);
  });
  return checkpoint;
}

std::string_view getSafetensorsDtype(ElementType element) {
  for (auto [name, each] : kDtypes)
    if (each == element)
      return name;
  return {};
}

Result<std::string>
encodeSafetensorsHeader(std::span<const WantedWeight> tensors,
                        const StringMap &ties) {
  std::string header = "{";
  // No comma follows an opening bracket.
  auto addItem = [&](const auto &...parts) {
    header += concat(header.ends_with('{') || header.ends_with('[') ? "" : ",",
                     parts...);
  };
  if (!ties.empty()) {
    addItem(R"("__metadata__":{)");
    for (const auto &[key, keptKey] : ties)
      addItem(quoteJson(key), ":", quoteJson(keptKey));
    header += '}';
  }
  uint64_t offset = 0;
  for (const auto &[key, type] : tensors) {
    std::string_view dtype = getSafetensorsDtype(type.element);
    assert(!dtype.empty());
    WEIR_ASSIGN(uint64_t size, type.sizeBytes());
    addItem(quoteJson(key), R"(:{"dtype":")", dtype, R"(","shape":[)");
    for (int64_t dimension : type.shape)
      addItem(dimension);
    header += concat(R"(],"data_offsets":[)", offset, ",", offset + size, "]}");
    offset += size;
  }
  header += '}';
  header.append(-header.size() % kLengthBytes, ' ');
  uint64_t headerBytes = header.size();
  return concat(asText(std::as_bytes(std::span(&headerBytes, 1))), header);
}

} // namespace weir::io
