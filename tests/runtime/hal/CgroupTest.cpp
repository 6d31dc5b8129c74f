// The CPU's default limits, on made-up trees of cgroups.

#include "hal_drivers/cpu/Resources.h"
#include "tests/runtime/io/Folder.h"

#include <sys/sysinfo.h>

namespace weir::hal::cpu {
namespace {

class CgroupTest : public io::Folder {
protected:
  void write(const std::string &name, std::string_view text) const {
    std::filesystem::create_directories(
        std::filesystem::path(path(name)).parent_path());
    save(name, concat(text, "\n"));
  }
  void join(std::string_view lines) const { write("proc/self/cgroup", lines); }
  void set(const std::string &file, std::string_view value) const {
    write("sys/fs/cgroup/" + file, value);
  }
  uint64_t limit() const { return countUsableMemoryBytes(root); }

  struct sysinfo machine = [] {
    struct sysinfo found{};
    ::sysinfo(&found);
    return found;
  }();
  uint64_t swapBytes = machine.totalswap * machine.mem_unit;
  uint64_t machineBytes = machine.totalram * machine.mem_unit + swapBytes;
};

TEST_F(CgroupTest, WithoutALimitTheWholeMachineIsUsable) {
  EXPECT_EQ(limit(), machineBytes);
  join("4:memory:/job\n0::/job\nnonsense");
  set("job/memory.max", "max");
  set("memory/job/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(limit(), machineBytes);
}

TEST_F(CgroupTest, Version2TakesTheTightestLimitsAboveTheProcess) {
  join("0::/pods/pod:7/job");
  set("pods/memory.max", "9000");
  set("pods/pod:7/memory.max", "5000");
  set("pods/pod:7/job/memory.max", "max");
  set("pods/other/memory.max", "10");
  EXPECT_EQ(limit(), 5000 + swapBytes);
  set("pods/memory.swap.max", "100");
  EXPECT_EQ(limit(), 5000 + std::min<uint64_t>(100, swapBytes));
}

TEST_F(CgroupTest, Version2InAContainerHasItsLimitAtTheRoot) {
  join("0::/");
  set("memory.max", "5000");
  set("memory.swap.max", "0");
  EXPECT_EQ(limit(), 5000U);
}

TEST_F(CgroupTest, Version1TakesTheTightestLimitsAboveTheProcess) {
  join("5:cpu,cpuacct:/other\n4:hugetlb,memory:/batch/job\n0::/");
  set("memory/batch/memory.limit_in_bytes", "5000");
  set("memory/batch/job/memory.limit_in_bytes", "9000");
  set("memory/other/memory.limit_in_bytes", "10");
  EXPECT_EQ(limit(), 5000 + swapBytes);
  set("memory/memory.memsw.limit_in_bytes", "4000");
  EXPECT_EQ(limit(), 4000U);
}

TEST_F(CgroupTest, Version1InAContainerSeesOnlyItsOwnPartOfTheTree) {
  set("memory/memory.limit_in_bytes", "9000");
  set("memory/job/memory.limit_in_bytes", "5000");
  join("4:memory:/containers/abc");
  EXPECT_EQ(limit(), 9000 + swapBytes);
  join("4:memory:/containers/abc/job");
  EXPECT_EQ(limit(), 5000 + swapBytes);
}

TEST_F(CgroupTest, AQuotaAboveTheProcessLimitsItsCores) {
  set("batch/cpu.max", "50000 100000");
  set("batch/job/cpu.max", "max 100000");
  join("0::/batch/job");
  EXPECT_EQ(countUsableCores(root), 1U);

  set("cpu/batch/cpu.cfs_quota_us", "100000");
  set("cpu/batch/cpu.cfs_period_us", "100000");
  set("cpu/batch/job/cpu.cfs_quota_us", "-1");
  join("5:cpu,cpuacct:/batch/job");
  EXPECT_EQ(countUsableCores(root), 1U);
}

} // namespace
} // namespace weir::hal::cpu
