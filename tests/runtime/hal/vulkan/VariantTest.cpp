// Which of a kernel's variants a Vulkan device takes. The devices are altered
// copies of the real one.

#include "hal_drivers/vulkan/Matrices.h"
#include "hal_drivers/vulkan/Variants.h"
#include "tests/runtime/hal/vulkan/VulkanTest.h"

#include <cstring>

namespace weir::hal {
namespace {

using enum ErrorCode;
using ::testing::IsEmpty;
using vulkan::MatrixProperties;
using vulkan::MatrixShape;

constexpr uint32_t kAmd = 0x1002, kIntel = 0x8086;

class VulkanVariantTest : public VulkanTest {
protected:
  /// An image of `increment`, whose variant number `i` has `i + 2` workgroups.
  std::string makeVariants(const std::vector<std::string> &texts) const {
    std::string rest(reinterpret_cast<const char *>(image->bytes().data()),
                     image->bytes().size());
    uint64_t start = sizeof(schema::VulkanImageEntry) +
                     texts.size() * sizeof(schema::VulkanVariantEntry);
    schema::VulkanImageEntry own{start, rest.size(), kOperationsPerWorkgroup};
    std::string table(reinterpret_cast<const char *>(&own), sizeof(own));
    for (uint32_t i = 0; i < texts.size(); ++i) {
      schema::VulkanVariantEntry entry{own, 0, i + 2, start + rest.size(),
                                       texts[i].size()};
      table.append(reinterpret_cast<const char *>(&entry), sizeof(entry));
      rest += texts[i];
    }
    return table + rest;
  }

  Result<Ref<const Executable>> loadImage(const std::string &bytes) const {
    return device->load(io::asBytes(bytes), {}, {{"increment", {1, 1, 1}, 1}});
  }

  /// How many workgroups run on a device with the option `variants`.
  int32_t countWorkgroups(const std::string &bytes, const char *variants) {
    useAltered({{"variants", variants}});
    Ref<Buffer> counts = upload(Integers(4));
    run(must(device->record(must(loadImage(bytes)),
                            std::array{dispatch(0, {words(0, 4)})})),
        {counts});
    return std::ranges::count(download(counts), 1);
  }

  std::vector<std::string> getClasses(uint32_t vendor, bool hasMatrices,
                                      uint32_t least, uint32_t most) {
    physical.properties.vendorID = vendor;
    physical.matrices[0] = hasMatrices ? MatrixShape{8, 8, 16} : MatrixShape{};
    physical.subgroupSizes.minSubgroupSize = least;
    physical.subgroupSizes.maxSubgroupSize = most;
    physical.subgroupSizes.requiredSubgroupSizeStages = VK_SHADER_STAGE_ALL;
    return must(vulkan::listClasses(physical, "auto"));
  }
};

TEST_F(VulkanVariantTest, TakesTheFirstWhoseNeedsAreMetWithItsGrid) {
  std::string bytes =
      makeVariants({"intel shaderInt64 maxLoopIterations>=9999999999",
                    "intel shaderInt64", "intel"});
  EXPECT_EQ(countWorkgroups(bytes, "intel"), 3);
  EXPECT_EQ(countWorkgroups(bytes, "matrices+intel"), 3);
  EXPECT_EQ(countWorkgroups(bytes, "matrices"), 1);
  physical.properties.vendorID = kIntel;
  EXPECT_EQ(countWorkgroups(bytes, "auto"), 3);
  EXPECT_EQ(countWorkgroups(bytes, "none"), 1);
}

TEST_F(VulkanVariantTest, ClassesFollowTheVendorAndTheSubgroups) {
  EXPECT_THAT(getClasses(kAmd, true, 32, 64), ElementsAre("variants=matrices"));
  EXPECT_THAT(getClasses(kAmd, false, 32, 64), IsEmpty());
  EXPECT_THAT(getClasses(kAmd, true, 64, 64), IsEmpty());
  EXPECT_THAT(getClasses(kAmd, true, 8, 8), IsEmpty());
  EXPECT_THAT(getClasses(kIntel, false, 8, 32), ElementsAre("variants=intel"));
  EXPECT_THAT(getClasses(kIntel, true, 8, 32), ElementsAre("variants=intel"));
  EXPECT_THAT(getClasses(kIntel, true, 16, 32),
              ElementsAre("variants=intel_matrices", "variants=intel"));
  EXPECT_EQ(vulkan::getSubgroupSize(physical, "intel_matrices"), 16U);
  EXPECT_EQ(vulkan::getSubgroupSize(physical, "intel"), 0U);
}

TEST_F(VulkanVariantTest, ChoosesTheLargestMatricesThatCutAFragment) {
  auto offer = [](MatrixShape shape, uint32_t operand, uint32_t sum) {
    return MatrixProperties{.shape = shape,
                            .aType = operand,
                            .bType = operand,
                            .cType = sum,
                            .resultType = sum,
                            .scope = MatrixProperties::kSubgroup};
  };
  using Types = MatrixProperties;
  std::array listed = {offer({16, 16, 16}, Types::kFloat16, Types::kFloat16),
                       offer({16, 8, 8}, Types::kFloat16, Types::kFloat32),
                       offer({16, 8, 16}, Types::kFloat16, Types::kFloat32),
                       offer({64, 64, 16}, Types::kFloat16, Types::kFloat32),
                       offer({16, 16, 32}, Types::kInt8, Types::kInt32),
                       offer({16, 16, 16}, Types::kInt8, Types::kInt32)};
  listed[4].saturatingAccumulation = VK_TRUE;
  EXPECT_THAT(vulkan::chooseShapes(listed),
              ElementsAre(MatrixShape{16, 8, 16}, MatrixShape{},
                          MatrixShape{16, 16, 16}));
}

TEST_F(VulkanVariantTest, RefusesAnUnknownClass) {
  for (const char *name : {"", "radeon", "intel+", "none+intel"})
    EXPECT_THAT(openAltered({{"variants", name}}),
                FailsWith(InvalidArgument, "expected auto, none, or some of "
                                           "matrices, intel_matrices, intel"));
}

TEST_F(VulkanVariantTest, RefusesADamagedTable) {
  using schema::VulkanImageEntry, schema::VulkanVariantEntry;
  useAltered({{"variants", "intel"}});
  const std::string whole = makeVariants({"intel"});
  constexpr size_t kVariant = sizeof(VulkanImageEntry);
  for (size_t field : {offsetof(VulkanImageEntry, offset), kVariant,
                       kVariant + offsetof(VulkanImageEntry, sizeBytes),
                       kVariant + offsetof(VulkanVariantEntry, kernel),
                       kVariant + offsetof(VulkanVariantEntry, textOffset),
                       kVariant + offsetof(VulkanVariantEntry, textBytes)})
    for (uint64_t value : {uint64_t{0}, uint64_t{whole.size()}, UINT64_MAX}) {
      std::string bytes = whole;
      std::memcpy(&bytes[field], &value, sizeof(value));
      EXPECT_THAT(loadImage(bytes), FailsWith(Damaged, "no kernel"))
          << field << " = " << value;
    }
  for (size_t size : {kVariant + 1, whole.size() - 1})
    EXPECT_THAT(loadImage(whole.substr(0, size)),
                FailsWith(Damaged, "no kernel"));
  EXPECT_THAT(loadImage(makeVariants({"radeon"})),
              FailsWith(Damaged, "no kernel"));
}

} // namespace
} // namespace weir::hal
