// Which requirements a device's capabilities meet.

#include "runtime/hal/Requirements.h"

#include <gmock/gmock.h>

namespace weir::hal {
namespace {

std::string findUnmet(const std::vector<std::string> &requirements) {
  const std::vector<std::string> capabilities = {"avx2", "sm_86", "size=10",
                                                 "sizes=99"};
  return listUnmet(requirements, capabilities);
}

TEST(RequirementsTest, AFeatureMustBeListedUnderItsWholeName) {
  EXPECT_EQ(findUnmet({"avx", "avx2", "avx2x", "size"}), "avx, avx2x, size");
}

TEST(RequirementsTest, ALimitIsMetByAnEqualOrLargerNumber) {
  EXPECT_EQ(findUnmet({"size>=9", "size>=10", "size>=11", "other>=0"}),
            "size>=11 (it has 10), other>=0");
}

TEST(RequirementsTest, ALaterGpuRunsTheKernelsOfAnEarlierOne) {
  EXPECT_EQ(findUnmet({"sm_75", "sm_86", "sm_100"}), "sm_100");
}

TEST(RequirementsTest, AMalformedNumberIsNeverMet) {
  EXPECT_EQ(findUnmet({"size>=", "sm_x"}), "size>= (it has 10), sm_x");
}

} // namespace
} // namespace weir::hal
