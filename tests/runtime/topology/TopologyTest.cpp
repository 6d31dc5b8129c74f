// Slices, numbering, and the saved form.

#include "runtime/topology/Topology.h"
#include "tests/runtime/StatusMatchers.h"

namespace weir::topology {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum ErrorCode;

Process processOn(const std::string &host, uint32_t deviceCount) {
  Process process{host, "boot of " + host};
  for (uint32_t i = 0; i < deviceCount; ++i)
    process.devices.push_back({.driver = "cuda",
                               .name = concat("cuda:", i),
                               .memoryLimitBytes = uint64_t{80} << 30U,
                               .ordinal = i,
                               .model = "GPU in " + host,
                               .capabilities = {"sm_90"},
                               .peerOrdinals = {i ^ 1U}});
  return process;
}

TEST(TopologyTest, ProcessesWithOneBootIdFormASlice) {
  Topology topology({processOn("b", 2), processOn("a", 2), processOn("b", 2),
                     processOn("a", 2)});
  EXPECT_EQ(topology.sliceCount(), 2U);
  EXPECT_EQ(topology.processesPerSlice(), 2U);
  EXPECT_EQ(topology.devicesPerProcess(), 2U);
  for (uint32_t process = 0; process < 4; ++process)
    EXPECT_EQ(topology.sliceOf(process), process % 2);
}

TEST(TopologyTest, ContainersOnOneKernelShareASliceWhateverTheirNames) {
  Topology topology({{"one", "boot"}, {"two", "boot"}, {"one", "other"}});
  EXPECT_EQ(topology.sliceOf(1), 0U);
  EXPECT_EQ(topology.sliceOf(2), 1U);
}

TEST(TopologyTest, NumbersDevicesAcrossUnevenAndEmptyProcesses) {
  Topology topology({processOn("a", 1), processOn("a", 0), processOn("b", 3)});
  EXPECT_EQ(topology.processesPerSlice(), std::nullopt);
  EXPECT_EQ(topology.devicesPerProcess(), std::nullopt);
  EXPECT_THAT(topology.processOfDevices(), ElementsAre(0, 2, 2, 2));
  EXPECT_EQ(topology.firstDeviceOf(1), 1U);
  EXPECT_EQ(topology.firstDeviceOf(2), 1U);
  EXPECT_EQ(topology.device(3).name, "cuda:2");
  EXPECT_THAT(topology.toJson(), HasSubstr("\"devices_per_process\": null"));
}

TEST(TopologyTest, SurvivesARoundTripThroughJson) {
  Topology before({processOn("a \"b\" \\ \n é", 2), processOn("c", 0)});
  Topology after = must(Topology::fromJson(before.toJson()));
  EXPECT_EQ(after.toJson(), before.toJson());
  EXPECT_EQ(after.processes()[0].host, "a \"b\" \\ \n é");
  const hal::DeviceInfo &device = after.device(1);
  EXPECT_EQ(device.memoryLimitBytes, uint64_t{80} << 30U);
  EXPECT_EQ(device.ordinal, 1U);
  EXPECT_THAT(device.capabilities, ElementsAre("sm_90"));
  EXPECT_THAT(device.peerOrdinals, ElementsAre(0));
}

TEST(TopologyTest, ReadsTheLeastThatOneCouldWriteByHand) {
  Topology topology = must(Topology::fromJson(R"(
    {"later": [1, {"x": null}], "format_version": 1, "processes": [
      {"host": "a", "boot_id": "a", "devices": [
        {"driver": "cuda", "memory_bytes": 9, "capabilities": ["sm_80"]}]}]})"));
  EXPECT_EQ(topology.device(0).name, "cuda:0");
}

TEST(TopologyTest, SaysWhatIsWrongWithAFileAndWhere) {
  for (auto [text, message] :
       std::initializer_list<std::array<const char *, 2>>{
           {"", "line 1: expected the JSON that weir-topology"},
           {R"({"format_version": 2})", "found format version 2, expected 1"},
           {R"({"format_version": 1})", "ends without \"processes\""},
           {R"({"format_version": 1, "processes": []})", "no processes"},
           {"{\"processes\": [\n{\"host\": 5}]}", "line 2: expected the JSON"},
           {"{\"processes\": [{\"devices\": [\n\n{\"driver\": \"cpu\"}]}]}",
            "line 3: an object ends without \"memory_bytes\""}})
    EXPECT_THAT(Topology::fromJson(text), FailsWith(InvalidArgument, message))
        << text;
}

TEST(TopologyTest, RefusesEveryTruncation) {
  std::string text = Topology({processOn("a", 1)}).toJson();
  for (size_t size = 0; size + 1 < text.size(); ++size)
    EXPECT_FALSE(Topology::fromJson(text.substr(0, size)).ok()) << size;
}

} // namespace
} // namespace weir::topology
