// A .npy file is a magic string, a version, the length of its header, the
// header as a Python dictionary, and the elements.

#include "runtime/io/Npy.h"

#include "runtime/base/WriteFile.h"
#include "runtime/io/File.h"
#include "runtime/io/Format.h"
#include "runtime/io/Scanner.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace weir::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionBytes = 2;

struct Dtype {
  /// As in a header, without the byte order.
  std::string_view code;
  /// What NumPy, or else ml_dtypes, calls it.
  std::string_view name;
};

/// In the order of `ElementType`.
constexpr auto kDtypes = std::to_array<Dtype>({{"b1", "bool"},
                                               {"V1", "int4"},
                                               {"i1", "int8"},
                                               {"i2", "int16"},
                                               {"i4", "int32"},
                                               {"i8", "int64"},
                                               {"V1", "uint4"},
                                               {"u1", "uint8"},
                                               {"u2", "uint16"},
                                               {"u4", "uint32"},
                                               {"u8", "uint64"},
                                               {"V1", "float8_e4m3fn"},
                                               {"V1", "float8_e5m2"},
                                               {"f2", "float16"},
                                               {"V2", "bfloat16"},
                                               {"f4", "float32"},
                                               {"f8", "float64"},
                                               {"c8", "complex64"},
                                               {"c16", "complex128"},
                                               {"V1", "int2"},
                                               {"V1", "uint2"},
                                               {"V1", "float4_e2m1fn"},
                                               {"V1", "float6_e2m3fn"},
                                               {"V1", "float6_e3m2fn"},
                                               {"V1", "float8_e3m4"},
                                               {"V1", "float8_e4m3"},
                                               {"V1", "float8_e4m3fnuz"},
                                               {"V1", "float8_e4m3b11fnuz"},
                                               {"V1", "float8_e5m2fnuz"},
                                               {"V1", "float8_e8m0fnu"}});
static_assert(kDtypes.size() == static_cast<size_t>(ElementType::MAX) + 1);

const Dtype &dtypeOf(ElementType element) {
  return kDtypes[static_cast<size_t>(element)];
}

struct Header {
  std::string code;
  bool isBigEndian = false;
  bool isFortranOrder = false;
  std::vector<int64_t> shape;
  /// All that follows the header.
  std::span<const std::byte> data;
};

/// Returns the text of the header, which ends where the elements begin.
Result<std::string_view> findHeader(std::span<const std::byte> bytes) {
  std::string_view text = asText(bytes);
  if (!text.starts_with(kMagic) || text.size() < kMagic.size() + 6)
    return makeError(ErrorCode::Damaged, "found ",
                     text.starts_with(kMagic) ? "only the start of one"
                                              : describeContents(bytes),
                     ", expected a .npy file");
  auto version = static_cast<uint8_t>(text[kMagic.size()]);
  if (version < 1 || version > 3)
    return makeError(ErrorCode::Unsupported, "found .npy version ", version,
                     ", expected 1, 2 or 3");
  text.remove_prefix(kMagic.size() + kVersionBytes);
  uint32_t length = 0;
  size_t lengthBytes = version == 1 ? 2 : 4;
  std::memcpy(&length, &text[0], lengthBytes);
  text.remove_prefix(lengthBytes);
  if (length > text.size())
    return makeError(ErrorCode::Damaged, "the file is cut short: found ",
                     text.size(), " bytes of header, expected ", length);
  constexpr uint32_t kMaxHeaderBytes = 1U << 20U;
  if (length > kMaxHeaderBytes)
    return makeError(ErrorCode::Damaged, "found a header of ", length,
                     " bytes, expected at most ", kMaxHeaderBytes);
  return text.substr(0, length);
}

Result<Header> readHeader(std::span<const std::byte> bytes) {
  WEIR_ASSIGN(std::string_view text, findHeader(bytes));
  Header header;
  header.data = bytes.subspan(text.end() - asText(bytes).begin());
  bool hasShape = false, hasFields = false;
  Scanner scanner(text);
  scanner.readDictionary([&](const std::string &key) {
    hasShape |= key == "shape";
    if (key == "descr") {
      hasFields = scanner.accept("[");
      header.code = scanner.readString();
    } else if (key == "shape") {
      header.shape = scanner.readIntegers("(", ")");
    } else if (key == "fortran_order" && scanner.accept("True")) {
      header.isFortranOrder = true;
    } else {
      scanner.expect("False");
    }
  });
  if (hasFields)
    return makeError(ErrorCode::Unsupported,
                     "found a structured array, expected an array of numbers");
  if (!scanner.finish() || header.code.empty() || !hasShape)
    return makeError(ErrorCode::Damaged,
                     "the .npy header is malformed at byte ", scanner.offset());
  header.isBigEndian = header.code.starts_with('>');
  header.code.erase(0, header.code.find_first_not_of("<>|="));
  return header;
}

/// Several element types share a NumPy code; `expected` decides among them.
std::optional<ElementType> elementOf(std::string_view code,
                                     ElementType expected) {
  if (code == dtypeOf(expected).code)
    return expected;
  if (code == "f1") // As ml_dtypes saves it.
    return ElementType::F8E5M2;
  for (size_t i = 0; i < kDtypes.size(); ++i)
    if (kDtypes[i].code == code && code != "V1")
      return static_cast<ElementType>(i);
  return std::nullopt;
}

Status checkType(const Header &header, const TensorType &expected) {
  std::optional<ElementType> element = elementOf(header.code, expected.element);
  if (!element)
    return makeError(ErrorCode::InvalidArgument, "found NumPy type '",
                     header.code, "', expected ", expected.str());
  TensorType found{*element, header.shape};
  if (found == expected)
    return {};
  std::string advice;
  if (found.element != expected.element) {
    const Dtype &dtype = dtypeOf(expected.element);
    advice = concat("; convert the array with .astype(",
                    dtype.code.starts_with('V') ? "ml_dtypes." : "np.",
                    dtype.name, ") before saving it");
  }
  return makeError(ErrorCode::InvalidArgument, "found ", found.str(),
                   ", expected ", expected.str(), advice);
}

void swapByteOrder(std::span<std::byte> bytes, ElementType element) {
  bool isComplex = element == ElementType::C64 || element == ElementType::C128;
  size_t width = elementBytes(element) / (isComplex ? 2 : 1);
  for (size_t offset = 0; offset < bytes.size(); offset += width)
    std::ranges::reverse(bytes.subspan(offset, width));
}

std::vector<std::byte> toRowMajor(std::span<const std::byte> columnMajor,
                                  const TensorType &type) {
  size_t width = elementBytes(type.element);
  // Walks the result in order, with `from` following it in the source.
  struct Axis {
    size_t extent, strideBytes, index = 0;
  };
  std::vector<Axis> axes;
  for (size_t stride = width; size_t extent : type.shape) {
    axes.push_back({extent, stride});
    stride *= extent;
  }
  std::ranges::reverse(axes);

  std::vector<std::byte> rowMajor(columnMajor.size());
  for (size_t to = 0, from = 0; to < rowMajor.size(); to += width) {
    std::memcpy(&rowMajor[to], &columnMajor[from], width);
    for (Axis &axis : axes) {
      from += axis.strideBytes;
      if (++axis.index < axis.extent)
        break;
      from -= axis.strideBytes * std::exchange(axis.index, 0);
    }
  }
  return rowMajor;
}

Result<HostTensor> parseNpy(Ref<const MappedFile> file, TensorType expected,
                            bool hasAnyShape) {
  WEIR_ASSIGN(Header header, readHeader(file->bytes()));
  if (hasAnyShape)
    expected.shape = header.shape;
  WEIR_ASSIGN(uint64_t size, expected.sizeBytes());
  WEIR_TRY(checkType(header, expected));
  if (header.data.size() < size)
    return makeError(ErrorCode::Damaged, "the file is cut short: found ",
                     header.data.size(), " bytes of data, expected ", size);
  std::span<const std::byte> data = header.data.first(size);
  if (header.isBigEndian || header.isFortranOrder) {
    std::vector<std::byte> converted =
        header.isFortranOrder ? toRowMajor(data, expected)
                              : std::vector(data.begin(), data.end());
    if (header.isBigEndian)
      swapByteOrder(converted, expected.element);
    WEIR_ASSIGN(file, MappedFile::copyOf(converted));
    data = file->bytes();
  }
  return HostTensor{expected, data, std::move(file)};
}

/// All that precedes the elements, in version 1.
std::string makeHeader(const TensorType &type) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kPrefixBytes = kMagic.size() + kVersionBytes + 2;
  std::string text = concat(
      "{'descr': '", elementBytes(type.element) > 1 ? "<" : "|",
      dtypeOf(type.element).code, "', 'fortran_order': False, 'shape': (");
  for (int64_t extent : type.shape)
    text += concat(extent, ",");
  text += ")}";
  text.append(kAlignment - 1 - (kPrefixBytes + text.size()) % kAlignment, ' ');
  text += '\n';
  std::string prefix(kMagic);
  prefix += {1, 0, static_cast<char>(text.size()),
             static_cast<char>(text.size() >> 8U)};
  return prefix + text;
}

} // namespace

Result<HostTensor> readNpy(const std::string &path, const TensorType &expected,
                           bool hasAnyShape) {
  WEIR_ASSIGN(Ref<const MappedFile> file, MappedFile::open(path));
  Result<HostTensor> tensor = parseNpy(std::move(file), expected, hasAnyShape);
  WEIR_TRY(tensor.status().withContext(path));
  return tensor;
}

Status writeNpy(const std::string &path, const TensorType &type,
                std::span<const std::byte> bytes) {
  constexpr size_t kMaxRank = 64; // NumPy's limit.
  WEIR_ASSIGN(uint64_t size, type.sizeBytes());
  if (bytes.size() != size)
    return makeError(ErrorCode::InvalidArgument, path, ": found ", bytes.size(),
                     " bytes, expected ", size, " for ", type.str());
  if (type.shape.size() > kMaxRank)
    return makeError(ErrorCode::Unsupported, path, ": found rank ",
                     type.shape.size(), ", expected at most ", kMaxRank);
  std::string header = makeHeader(type);
  return writeFile(path, std::array{asBytes(header), bytes});
}

} // namespace weir::io
