#include "runtime/io/Npy.h"

#include "tests/runtime/io/Folder.h"

namespace weir::io {
namespace {

using enum ElementType;
using enum ErrorCode;

std::string npyFile(std::string_view descr, std::string_view shape,
                    std::string_view data, bool isFortranOrder = false,
                    char version = 1) {
  std::string header =
      concat("{'descr': ", descr,
             ", 'fortran_order': ", isFortranOrder ? "True" : "False",
             ", 'shape': ", shape, ", }   \n");
  return concat("\x93NUMPY", std::string{version, 0},
                littleEndian(header.size(), version == 1 ? 2 : 4), header,
                data);
}

class NpyTest : public Folder {
protected:
  Result<HostTensor> read(std::string_view file, const TensorType &type) const {
    return readNpy(save("x.npy", file), type);
  }
  std::string elements(std::string_view file, const TensorType &type) const {
    return std::string(asText(must(read(file, type)).bytes));
  }
};

TEST_F(NpyTest, ReadsVersionsOneToThree) {
  for (char version : {1, 2, 3})
    EXPECT_EQ(
        elements(npyFile("'<i2'", "(2,)", "abcd", false, version), {I16, {2}}),
        "abcd");
  EXPECT_THAT(read(npyFile("'<i2'", "(2,)", "abcd", false, 4), {I16, {2}}),
              FailsWith(Unsupported, "version 4, expected 1, 2 or 3"));
}

TEST_F(NpyTest, ReadsScalarsAndEmptyArrays) {
  EXPECT_EQ(elements(npyFile("'<f4'", "()", "abcd"), {F32, {}}), "abcd");
  EXPECT_EQ(elements(npyFile("'>f4'", "(3, 0)", "", true), {F32, {3, 0}}), "");
}

TEST_F(NpyTest, ReadsPython2Integers) {
  EXPECT_EQ(elements(npyFile("'|u1'", "(1L, 2L)", "ab"), {U8, {1, 2}}), "ab");
}

TEST_F(NpyTest, ReordersFortranArrays) {
  EXPECT_EQ(elements(npyFile("'|u1'", "(2, 3, 2)", "agciekbhdjfl", true),
                     {U8, {2, 3, 2}}),
            "abcdefghijkl");
}

TEST_F(NpyTest, SwapsBigEndianElements) {
  EXPECT_EQ(
      elements(npyFile("'>i2'", "(2, 2)", "AaCcBbDd", true), {I16, {2, 2}}),
      "aAbBcCdD");
}

TEST_F(NpyTest, SwapsEachHalfOfAComplexNumber) {
  EXPECT_EQ(elements(npyFile("'>c8'", "()", "abcdefgh"), {C64, {}}),
            "dcbahgfe");
}

TEST_F(NpyTest, ReadsTheTypesOfMlDtypes) {
  EXPECT_EQ(elements(npyFile("'<V2'", "()", "ab"), {BF16, {}}), "ab");
  EXPECT_EQ(elements(npyFile("'<V1'", "()", "a"), {F8E4M3FN, {}}), "a");
  EXPECT_EQ(elements(npyFile("'<f1'", "()", "a"), {F8E5M2, {}}), "a");
}

TEST_F(NpyTest, GivesTheCureForA64BitArray) {
  EXPECT_THAT(read(npyFile("'<f8'", "(1,)", "abcdefgh"), {F32, {1}}),
              FailsWith(InvalidArgument,
                        "x.npy: found f64[1], expected f32[1]; convert the "
                        "array with .astype(np.float32)"));
}

TEST_F(NpyTest, GivesBothShapes) {
  EXPECT_THAT(
      read(npyFile("'|b1'", "(1, 2)", "ab"), {Bool, {2, 1}}),
      FailsWith(InvalidArgument, "found bool[1,2], expected bool[2,1]"));
}

TEST_F(NpyTest, RefusesArraysOfOtherThings) {
  EXPECT_THAT(read(npyFile("'|O'", "()", ""), {F32, {}}),
              FailsWith(InvalidArgument, "NumPy type 'O', expected f32[]"));
  EXPECT_THAT(read(npyFile("[('x', '<f4')]", "()", "abcd"), {F32, {}}),
              FailsWith(Unsupported, "structured array"));
}

TEST_F(NpyTest, RefusesEveryTruncation) {
  std::string file = npyFile("'<i2'", "(2,)", "abcd");
  for (size_t size = 0; size < file.size(); ++size)
    EXPECT_THAT(read(file.substr(0, size), {I16, {2}}),
                FailsWith(Damaged, "expected"));
}

TEST_F(NpyTest, RefusesMalformedShapes) {
  for (const char *shape : {"(-1,)", "(1 1)", "(99999999999999999999,)", "1"})
    EXPECT_THAT(read(npyFile("'|u1'", shape, "a"), {U8, {1}}),
                FailsWith(Damaged, "malformed"));
}

TEST_F(NpyTest, NamesAnArchiveGivenByMistake) {
  EXPECT_THAT(read("PK\3\4 and so on", {F32, {}}), FailsWith(Damaged, ".npz"));
}

TEST_F(NpyTest, WritesAnAlignedVersionOneHeader) {
  must(writeNpy(path("y.npy"), {BF16, {2}}, asBytes("abcd")));
  std::string header =
      "{'descr': '<V2', 'fortran_order': False, 'shape': (2,)}";
  header.resize(117, ' ');
  EXPECT_EQ(contentsOf(path("y.npy")),
            concat("\x93NUMPY", littleEndian(1, 2), littleEndian(118, 2),
                   header, "\nabcd"));
}

TEST_F(NpyTest, ReadsBackEveryElementType) {
  for (ElementType element : schema::EnumValuesElementType()) {
    TensorType type{element, {1, 3}};
    std::string data(must(type.sizeBytes()), '\1');
    must(writeNpy(path("y.npy"), type, asBytes(data)));
    EXPECT_EQ(elements(contentsOf(path("y.npy")), type), data);
  }
}

TEST_F(NpyTest, RefusesToWriteTheWrongNumberOfBytes) {
  EXPECT_THAT(writeNpy(path("y.npy"), {F32, {}}, asBytes("ab")),
              FailsWith(InvalidArgument, "found 2 bytes, expected 4"));
}

} // namespace
} // namespace weir::io
