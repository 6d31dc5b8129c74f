#include "runtime/io/Format.h"

#include "tests/runtime/io/Folder.h"

namespace weir::io {
namespace {

using namespace std::string_view_literals;

Format detect(std::string_view text) { return detectFormat(asBytes(text)); }

TEST(FormatTest, KnowsEachFormatByItsBytes) {
  for (auto [text, format] :
       std::initializer_list<std::pair<std::string_view, Format>>{
           {"", Format::Empty},
           {"\0\1\2\3"sv, Format::UnknownBinary},
           {"func.func @main()", Format::UnknownText},
           {"\xff\xfem\0o\0"sv, Format::Utf16Text},
           {"version https://git-lfs.github.com", Format::GitLfsPointer},
           {"#loc1 = loc(\"x\")", Format::MlirText},
           {"\nmodule @jit_f {", Format::MlirText},
           {"module {\n  vhlo.func_v1 @main", Format::VhloText},
           {"ML\xefR\rStableHLO", Format::MlirBytecode},
           {"\x30\0\0\0\0\0ML\xefR"sv, Format::JaxExport},
           {"HloModule jit_f", Format::HloText},
           {"\x08\x0a\x12\x07pytorch", Format::Onnx},
           {"WEIR\2\0\0\0"sv, Format::WeirModule},
           {"\2\0\0\0\0\0\0\0{}"sv, Format::Safetensors},
           {"\x93NUMPY\1", Format::Npy},
           {"GGUF\3", Format::Gguf},
           {"\x89HDF\r\n", Format::Hdf5},
           {"\x80\4\x95", Format::Pickle},
           {" {\"weight_map\": {}}", Format::Json},
           {"PK\3\4", Format::Zip},
           {"\x1f\x8b\x08", Format::Gzip}})
    EXPECT_EQ(detect(text), format) << ::testing::PrintToString(text);
}

TEST(FormatTest, SafetensorsHeaderMayHaveAnyLength) {
  // As bytes, these lengths start like JSON, a pickle, ONNX, UTF-16 and gzip.
  for (uint64_t length : {0x7b, 0x280, 0x808, 0xfeff, 0x88b1f})
    EXPECT_EQ(detect(littleEndian(length, 8) + "{"), Format::Safetensors);
}

TEST(FormatTest, DamagedTextIsStillText) {
  EXPECT_EQ(detect("\x08\nfunc.func @main()"), Format::UnknownText);
  EXPECT_EQ(detect("module @jit_function {" + std::string(99, '\0')),
            Format::MlirText);
}

TEST(FormatTest, MlirMetadataIsNotJson) {
  EXPECT_EQ(detect("{-# dialect_resources: {} #-}"), Format::UnknownText);
}

TEST(FormatTest, DescribesAnUnknownFormatByItsSize) {
  EXPECT_EQ(describeContents(asBytes("hello")), "5 bytes in an unknown format");
}

} // namespace
} // namespace weir::io
