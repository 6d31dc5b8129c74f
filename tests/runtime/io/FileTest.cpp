#include "runtime/base/System.h"
#include "runtime/base/WriteFile.h"
#include "runtime/io/TensorType.h"
#include "tests/runtime/io/Folder.h"

#include <array>
#include <csignal>

#include <sys/resource.h>
#include <unistd.h>

namespace weir::io {
namespace {

namespace fs = std::filesystem;
using enum ErrorCode;
using FileTest = Folder;

Status writeText(const std::string &path, std::string_view text) {
  return writeFile(path, std::array{asBytes(text)});
}

TEST_F(FileTest, NamesWhatItCannotRead) {
  EXPECT_THAT(MappedFile::open(path("absent")),
              FailsWith(NotFound, "absent': No such file"));
  EXPECT_THAT(MappedFile::open(root), FailsWith(System, "Is a directory"));
}

TEST_F(FileTest, ReadsAnEmptyFile) { EXPECT_EQ(contentsOf(save("a", "")), ""); }

TEST_F(FileTest, WritesToAndReadsFromAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  Descriptor reader(ends[0]), writer(ends[1]);
  must(writeText(concat("/dev/fd/", writer.get()), "through"));
  writer.close();
  EXPECT_EQ(contentsOf(concat("/dev/fd/", reader.get())), "through");
}

TEST_F(FileTest, ReleasedBytesStayReadable) {
  std::string text(100'000, 'x');
  for (const Ref<const MappedFile> &file :
       {must(MappedFile::open(save("a", text))),
        must(MappedFile::copyOf(asBytes(text)))}) {
    file->release(file->bytes().subspan(5));
    EXPECT_TRUE(asText(file->bytes()) == text);
  }
}

TEST_F(FileTest, ReplacesAFileWithoutDisturbingItsReaders) {
  Ref<const MappedFile> old = must(MappedFile::open(save("a", "old")));
  must(writeFile(path("a"),
                 std::array{asBytes("ne"), asBytes(""), asBytes("w")}));
  EXPECT_EQ(contentsOf(path("a")), "new");
  EXPECT_EQ(asText(old->bytes()), "old");
}

TEST_F(FileTest, ReplacingKeepsLinksAndPermissions) {
  fs::permissions(save("a", "old"), fs::perms::owner_all);
  fs::create_symlink("a", path("link"));
  must(writeText(path("link"), "new"));
  EXPECT_EQ(contentsOf(path("a")), "new");
  EXPECT_EQ(fs::status(path("a")).permissions(), fs::perms::owner_all);
}

TEST_F(FileTest, FailedWriteLeavesTheOldFileAndNothingElse) {
  save("a", "old");
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  rlimit tight{4, usual.rlim_max};
  auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &tight);
  Status status = writeText(path("a"), "too long");
  ::setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(status, FailsWith(System, "File too large"));
  EXPECT_EQ(contentsOf(path("a")), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(root), {}), 1);
}

TEST_F(FileTest, NamesTheFileThatItCannotWrite) {
  EXPECT_THAT(writeText(path("absent/a"), ""),
              FailsWith(NotFound, "absent/a': No such file"));
}

TEST(TensorTypeTest, PrintsElementAndShape) {
  EXPECT_EQ((TensorType{ElementType::F32, {2, 3}}).str(), "f32[2,3]");
  EXPECT_EQ((TensorType{ElementType::BF16, {}}).str(), "bf16[]");
}

TEST(TensorTypeTest, SizeRefusesImpossibleShapes) {
  auto sizeOf = [](std::vector<int64_t> shape) {
    return TensorType{ElementType::C64, std::move(shape)}.sizeBytes();
  };
  EXPECT_EQ(must(sizeOf({2, 3})), 48U);
  EXPECT_THAT(sizeOf({-1}), FailsWith(InvalidArgument, "negative"));
  EXPECT_THAT(sizeOf({1LL << 40, 1LL << 40}),
              FailsWith(InvalidArgument, "too large"));
}

} // namespace
} // namespace weir::io
