#include "runtime/io/NamedPath.h"

#include "tests/runtime/io/Folder.h"

namespace weir::io {
namespace {

using ::testing::FieldsAre;

TEST(NamedPathTest, SplitsAtTheFirstEqualsSign) {
  EXPECT_THAT(NamedPath::parse("w.bin"), FieldsAre("", "w.bin"));
  EXPECT_THAT(NamedPath::parse("p=lr=1/w"), FieldsAre("p", "lr=1/w"));
}

TEST(NamedPathTest, SlashEndsTheSearchForAName) {
  EXPECT_THAT(NamedPath::parse("runs/lr=1/w"), FieldsAre("", "runs/lr=1/w"));
}

TEST(NamedPathTest, BracketsMayHoldAnything) {
  EXPECT_THAT(NamedPath::parse("p['a/b=c']=w"), FieldsAre("p['a/b=c']", "w"));
  EXPECT_THAT(NamedPath::parse("p['a=w"), FieldsAre("", "p['a=w"));
}

} // namespace
} // namespace weir::io
