#include "runtime/io/Safetensors.h"

#include "tests/runtime/io/Folder.h"

namespace weir::io {
namespace {

using enum ElementType;
using enum ErrorCode;

std::string entry(std::string_view key, std::string_view dtype,
                  std::string_view shape, int begin, int end) {
  return concat("\"", key, R"(":{"dtype":")", dtype, R"(","shape":)", shape,
                R"(,"data_offsets":[)", begin, ",", end, "]}");
}

std::string safetensors(const std::vector<std::string> &entries,
                        std::string_view data) {
  std::string header = "{";
  for (const std::string &text : entries)
    header += concat(header.size() > 1 ? "," : "", text);
  header += "} ";
  return concat(littleEndian(header.size(), 8), header, data);
}

/// A file whose only tensor is one byte.
std::string withByte(std::string_view key, std::string_view byte = "x") {
  return safetensors({entry(key, "U8", "[]", 0, 1)}, byte);
}

std::string describe(const Checkpoint &checkpoint) {
  std::string text;
  for (const auto &[key, tensor] : checkpoint.tensors)
    text += concat(key, ":", tensor.type.str(), "=", asText(tensor.bytes), " ");
  return text;
}

class SafetensorsTest : public Folder {
protected:
  Result<Checkpoint> open(std::string_view file,
                          std::string_view name = "w.safetensors") const {
    return Checkpoint::open(save(name, file));
  }
  Status find(std::string_view file,
              const std::vector<WantedWeight> &wanted) const {
    return findWeights(std::vector{must(open(file))}, wanted).status();
  }
};

TEST_F(SafetensorsTest, ReadsUnalignedScalarAndEmptyTensors) {
  EXPECT_EQ(
      describe(must(open(safetensors(
          {entry("b", "BF16", "[1, 2]", 1, 5), entry("a", "BOOL", "[]", 0, 1),
           entry("c", "F32", "[0]", 5, 5), entry("d", "F16", "[1]", 5, 7)},
          "1234567")))),
      "a:bool[]=1 b:bf16[1,2]=2345 c:f32[0]= d:f16[1]=67 ");
}

TEST_F(SafetensorsTest, SkipsMetadataOfAnyDepth) {
  std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  for (const std::string &metadata :
       {std::string(R"({"format": "pt", "note": "a \" } it's"})"),
        std::string("null"), deep})
    EXPECT_EQ(describe(must(open(safetensors({R"("__metadata__":)" + metadata,
                                              entry("a", "U8", "[]", 0, 1)},
                                             "x")))),
              "a:u8[]=x ");
}

TEST_F(SafetensorsTest, DecodesEscapesInKeys) {
  EXPECT_EQ(describe(must(open(withByte(R"(a\/\t\u00e9\u4E2D\ud83d\ude00)")))),
            "a/\té中😀:u8[]=x ");
}

TEST_F(SafetensorsTest, HeaderLengthMayLookLikeJson) {
  std::string header = "{" + entry("a", "U8", "[]", 0, 1) + "}";
  header.resize('{', ' ');
  EXPECT_TRUE(open(littleEndian('{', 8) + header + "x").ok());
}

TEST_F(SafetensorsTest, RefusesEveryTruncation) {
  std::string file = withByte("a");
  for (size_t size = 0; size < file.size(); ++size)
    EXPECT_THAT(open(file.substr(0, size)), FailsWith(Damaged, "expected"));
}

TEST_F(SafetensorsTest, RefusesInconsistentHeaders) {
  EXPECT_THAT(open(safetensors({entry("a", "F32", "[2]", 0, 4)}, "1234")),
              FailsWith(Damaged, "tensor 'a': found 4 bytes, expected 8"));
  EXPECT_THAT(open(safetensors({entry("a", "U8", "[1]", 2, 1)}, "12")),
              FailsWith(Damaged, "found -1 bytes"));
  std::string twice = entry("a", "U8", "[]", 0, 1);
  EXPECT_THAT(open(safetensors({twice, twice}, "1")),
              FailsWith(Damaged, "listed twice"));
  EXPECT_THAT(open(safetensors({R"("a":{"dtype":"U8"})"}, "")),
              FailsWith(Damaged, "malformed at byte"));
}

TEST_F(SafetensorsTest, EncodesAHeaderThatKeepsTheDataAligned) {
  std::vector<WantedWeight> tensors{{"a[", {I16, {2, 1}}}, {"b\"{", {U8}}};
  std::string header = must(encodeSafetensorsHeader(tensors, {{"c", "a["}}));
  EXPECT_EQ(header.size() % 8, 0U);
  Checkpoint checkpoint = must(open(header + "12345"));
  EXPECT_EQ(describe(checkpoint), "a[:i16[2,1]=1234 b\"{:u8[]=5 ");
  EXPECT_EQ(checkpoint.ties, (Checkpoint::StringMap{{"c", "a["}}));
}

TEST_F(SafetensorsTest, NamesFilesGivenByMistake) {
  for (auto [file, name] : std::initializer_list<std::array<const char *, 2>>{
           {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
           {"\x08\x07\x12\x07pytorch", "ONNX"},
           {"\x80\x02\x8a\n legacy", "pickle"},
           {"PK\3\4archive/data.pkl", "PyTorch pickle"},
           {R"({"n_layer": 12})", "JSON with no \"weight_map\""}})
    EXPECT_THAT(open(file), FailsWith(Damaged, name));
}

TEST_F(SafetensorsTest, ReadsTheFilesThatAnIndexNames) {
  save("1.safetensors", withByte("a", "1"));
  save("2.safetensors", withByte("b", "2"));
  EXPECT_EQ(describe(must(open(R"({
      "metadata": {"total_size": 2},
      "weight_map": {"a": "1.safetensors", "b": "2.safetensors"}
    })",
                               "index.json"))),
            "a:u8[]=1 b:u8[]=2 ");
}

TEST_F(SafetensorsTest, BadShardMattersOnlyIfWanted) {
  save("here", withByte("a"));
  save("pointer", "version https://git-lfs.github.com/spec/v1\n");
  std::string index = R"({"weight_map": {"a": "here", "b": "gone",
      "c": "pointer", "d": "here", "e": "."}})";
  EXPECT_TRUE(find(index, {{"a", {U8}}}).ok());
  for (auto [key, cause] : std::initializer_list<std::array<const char *, 2>>{
           {"b", "gone': No such file"},
           {"c", "pointer: found a Git LFS pointer"},
           {"d", "here, where the index puts it"},
           {"e", "is not a regular file"}})
    EXPECT_THAT(find(index, {{key, {U8}}}), FailsWith(InvalidArgument, cause));
}

TEST_F(SafetensorsTest, KeyThatAnIndexOmitsMustBeInOneShard) {
  std::string extra = entry("extra", "U8", "[]", 1, 2);
  save("1", safetensors({entry("a", "U8", "[]", 0, 1), extra}, "1x"));
  save("2", safetensors({entry("b", "U8", "[]", 0, 1), extra}, "2y"));
  EXPECT_EQ(describe(must(open(R"({"weight_map": {"a": "1"}})"))),
            "a:u8[]=1 extra:u8[]=x ");
  EXPECT_THAT(
      find(R"({"weight_map": {"a": "1", "b": "2"}})", {{"extra", {U8}}}),
      FailsWith(InvalidArgument, "'extra' is in both"));
}

TEST_F(SafetensorsTest, FolderGivesItsWholeFileOrElseItsIndexOrElseAllFiles) {
  auto describeFolder = [&] { return describe(must(Checkpoint::open(root))); };
  save("._1.safetensors", "junk");
  EXPECT_THAT(Checkpoint::open(root), FailsWith(NotFound, "no .safetensors"));
  save("1.safetensors", withByte("a", "1"));
  save("2.safetensors", withByte("b", "2"));
  EXPECT_EQ(describeFolder(), "a:u8[]=1 b:u8[]=2 ");
  save("unet.safetensors.index.json",
       R"({"weight_map": {"a": "1.safetensors"}})");
  EXPECT_EQ(describeFolder(), "a:u8[]=1 ");
  save("vae.safetensors.index.json", "");
  EXPECT_THAT(Checkpoint::open(root), FailsWith(InvalidArgument, "one index"));
  save("model.safetensors.index.json",
       R"({"weight_map": {"b": "2.safetensors"}})");
  EXPECT_EQ(describeFolder(), "b:u8[]=2 ");
  save("model.safetensors", withByte("c", "3"));
  EXPECT_EQ(describeFolder(), "c:u8[]=3 ");
  save("model.safetensors.index.json",
       R"({"weight_map": {"b": "2.safetensors", "c": "model.safetensors"}})");
  EXPECT_EQ(describeFolder(), "b:u8[]=2 c:u8[]=3 ");
}

TEST_F(SafetensorsTest, TieYieldsToAStoredTensorAndIsCheckedLikeOne) {
  std::string tied = safetensors(
      {R"("__metadata__":{"head": "wte", "wte": "head", "format": "pt"})",
       entry("wte", "U8", "[]", 0, 1)},
      "1");
  std::vector<HostTensor> found = must(findWeights(
      std::vector{must(open(tied, "one")), must(open(withByte("head", "2")))},
      std::vector<WantedWeight>{{"head", {U8}}}));
  EXPECT_EQ(asText(found.at(0).bytes), "2");
  EXPECT_THAT(find(tied, {{"head", {I8}}}),
              FailsWith(InvalidArgument, "is tied to 'wte', which is u8[]"));
  EXPECT_THAT(find(tied, {{"format", {U8}}}),
              FailsWith(InvalidArgument, "'format' is missing"));
}

TEST_F(SafetensorsTest, FindsWeightsInOrderAcrossCheckpoints) {
  std::vector<HostTensor> found =
      must(findWeights(std::vector{must(open(withByte("a", "1"), "one")),
                                   must(open(withByte("b", "2"), "two"))},
                       std::vector<WantedWeight>{{"b", {U8}}, {"a", {U8}}}));
  EXPECT_EQ(concat(asText(found.at(0).bytes), asText(found.at(1).bytes)), "21");
}

TEST_F(SafetensorsTest, RefusesAKeyThatTwoCheckpointsHave) {
  EXPECT_THAT(findWeights(std::vector{must(open(withByte("a"), "one")),
                                      must(open(withByte("a"), "two"))},
                          std::vector<WantedWeight>{{"a", {U8}}}),
              FailsWith(InvalidArgument, "'a' is in both"));
}

TEST_F(SafetensorsTest, NamesEveryMissingAndMismatchedWeight) {
  EXPECT_THAT(find(withByte("a"), {{"a", {F32, {2}}}, {"b", {I32}}}),
              FailsWith(InvalidArgument, "'a' is u8[], expected f32[2]\n"
                                         "  'b' is missing, expected i32[]"));
}

TEST_F(SafetensorsTest, UnknownTypeMattersOnlyIfWanted) {
  std::string file = safetensors(
      {entry("a", "F4", "[2]", 0, 1), entry("b", "U8", "[]", 1, 2)}, "12");
  EXPECT_TRUE(find(file, {{"b", {U8}}}).ok());
  EXPECT_THAT(find(file, {{"a", {U8, {2}}}}),
              FailsWith(InvalidArgument, "'a' is F4, expected u8[2]"));
}

TEST_F(SafetensorsTest, SaysWhenKeysDifferByAPrefix) {
  EXPECT_THAT(find(withByte("transformer.wte"), {{"wte", {U8}}}),
              FailsWith(InvalidArgument, "may have the prefix 'transformer.'"));
  EXPECT_THAT(find(withByte("wte"), {{"model.wte", {U8}}}),
              FailsWith(InvalidArgument, "may lack the prefix 'model.'"));
}

} // namespace
} // namespace weir::io
