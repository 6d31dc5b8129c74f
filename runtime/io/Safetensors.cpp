// A safetensors file is the length of its header in 8 bytes, the header in
// JSON, and the tensors' bytes.

#include "runtime/io/Safetensors.h"

#include "runtime/io/Scanner.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

namespace weir::io {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);

std::optional<ElementType> parseDtype(std::string_view dtype) {
  using enum ElementType;
  static constexpr auto kDtypes =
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

Status addTensor(Checkpoint &checkpoint, const Entry &entry,
                 const Ref<const MappedFile> &file,
                 std::span<const std::byte> data) {
  std::optional<ElementType> element = parseDtype(entry.dtype);
  if (!element) {
    checkpoint.unsupported.emplace(entry.key, entry.dtype);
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
      scanner.skipValue();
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

/// The length that starts a safetensors file has a zero byte; JSON has none.
bool isJson(std::string_view text) {
  return text.substr(0, kLengthBytes).find('\0') == std::string_view::npos &&
         Scanner(text).accept("{");
}

/// Adds the files that the index names, which lie beside it.
Status addIndexedFiles(Checkpoint &checkpoint, std::string_view index) {
  std::set<std::string> names;
  Scanner scanner(index);
  scanner.readDictionary([&](const std::string &field) {
    if (field != "weight_map")
      return scanner.skipValue();
    scanner.readDictionary(
        [&](const std::string &) { names.insert(scanner.readString()); });
  });
  if (!scanner.finish())
    return makeError(ErrorCode::Damaged, "the JSON is malformed at byte ",
                     scanner.offset());
  if (names.empty())
    return makeError(ErrorCode::Damaged,
                     "found JSON with no \"weight_map\", expected a "
                     "safetensors file or the index of several");

  std::string folder =
      checkpoint.path.substr(0, checkpoint.path.rfind('/') + 1);
  for (const std::string &name : names) {
    WEIR_ASSIGN(Ref<const MappedFile> file, MappedFile::open(folder + name));
    WEIR_TRY(addTensors(checkpoint, file).withContext(name));
  }
  return {};
}

/// What `longer` has before `shorter`, if that is whole parts of a dotted name.
std::string_view extraPrefix(std::string_view longer,
                             std::string_view shorter) {
  if (!longer.ends_with(shorter))
    return {};
  longer.remove_suffix(shorter.size());
  return longer.ends_with('.') ? longer : std::string_view();
}

/// Advice for a missing key that is there under another prefix, or nothing.
std::string adviseOnPrefix(std::span<const Checkpoint> checkpoints,
                           std::string_view missing) {
  for (const Checkpoint &checkpoint : checkpoints) {
    for (const auto &[key, tensor] : checkpoint.tensors) {
      std::string_view extra = extraPrefix(key, missing);
      std::string_view lacking = extraPrefix(missing, key);
      if (!extra.empty() || !lacking.empty())
        return concat("\n  found '", key, "', so the keys in ", checkpoint.path,
                      extra.empty() ? " may lack" : " may have",
                      " the prefix '", extra, lacking, "'");
    }
  }
  return {};
}

Result<HostTensor> findWeight(std::span<const Checkpoint> checkpoints,
                              const WantedWeight &wanted) {
  const Checkpoint *holder = nullptr;
  for (const Checkpoint &checkpoint : checkpoints) {
    if (!checkpoint.tensors.contains(wanted.key) &&
        !checkpoint.unsupported.contains(wanted.key))
      continue;
    if (holder && holder->path != checkpoint.path)
      return makeError(ErrorCode::InvalidArgument, "is in both ", holder->path,
                       " and ", checkpoint.path);
    holder = &checkpoint;
  }
  if (!holder)
    return makeError(ErrorCode::NotFound, "is missing, expected ",
                     wanted.type.str());
  auto found = holder->tensors.find(wanted.key);
  bool isSupported = found != holder->tensors.end();
  if (isSupported && found->second.type == wanted.type)
    return found->second;
  return makeError(ErrorCode::InvalidArgument, "is ",
                   isSupported ? found->second.type.str()
                               : holder->unsupported.at(wanted.key),
                   ", expected ", wanted.type.str());
}

std::string listPaths(std::span<const Checkpoint> checkpoints) {
  std::string list;
  for (const Checkpoint &checkpoint : checkpoints)
    list += concat(list.empty() ? "" : ", ", checkpoint.path);
  return list;
}

} // namespace

Result<Checkpoint> Checkpoint::open(const std::string &path) {
  WEIR_ASSIGN(Ref<const MappedFile> file, MappedFile::open(path));
  Checkpoint checkpoint{path};
  std::string_view text = asText(file->bytes());
  Status status = isJson(text) ? addIndexedFiles(checkpoint, text)
                               : addTensors(checkpoint, file);
  WEIR_TRY(status.withContext(path));
  return checkpoint;
}

Result<std::vector<HostTensor>>
findWeights(std::span<const Checkpoint> checkpoints,
            std::span<const WantedWeight> wanted) {
  constexpr size_t kMostListed = 20;
  std::vector<HostTensor> tensors;
  std::string problems, advice;
  size_t problemCount = 0;
  for (const WantedWeight &weight : wanted) {
    Result<HostTensor> tensor = findWeight(checkpoints, weight);
    if (tensor.ok()) {
      tensors.push_back(*std::move(tensor));
    } else if (++problemCount <= kMostListed) {
      problems += concat("\n  '", weight.key, "' ", tensor.status().message());
      if (advice.empty() && tensor.status().code() == ErrorCode::NotFound)
        advice = adviseOnPrefix(checkpoints, weight.key);
    }
  }
  if (problemCount == 0)
    return tensors;
  if (problemCount > kMostListed)
    problems += concat("\n  and ", problemCount - kMostListed, " more");
  if (checkpoints.empty())
    return makeError(ErrorCode::InvalidArgument,
                     "found no weights file, expected one with ", wanted.size(),
                     " weights:", problems);
  return makeError(ErrorCode::InvalidArgument, "found ", tensors.size(),
                   " of the ", wanted.size(), " expected weights in ",
                   listPaths(checkpoints), ":", problems, advice);
}

} // namespace weir::io
