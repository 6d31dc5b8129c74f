#include "hal_drivers/cpu/Resources.h"

#include "runtime/base/System.h"

#include <algorithm>
#include <array>

#include <sched.h>
#include <sys/sysinfo.h>

namespace weir::hal::cpu {
namespace {

/// Rounded up. With no quota, its text is `max` or -1.
uint64_t coresInQuota(std::string_view quota, std::string_view period) {
  std::optional<uint64_t> quotaUs = parseUnsigned(quota);
  uint64_t periodUs = parseUnsigned(period).value_or(0);
  return quotaUs && periodUs ? (*quotaUs + periodUs - 1) / periodUs
                             : UINT64_MAX;
}

/// The tightest quota of this process's cgroup and of those above it.
uint64_t coresAllowedByCgroups() {
  const std::string root = "/sys/fs/cgroup";
  uint64_t cores = coresInQuota(readSetting(root + "/cpu/cpu.cfs_quota_us"),
                                readSetting(root + "/cpu/cpu.cfs_period_us"));
  std::string memberships = readSetting("/proc/self/cgroup");
  for (std::string_view line : split(memberships, '\n')) {
    constexpr std::string_view kVersion2 = "0::";
    if (!line.starts_with(kVersion2))
      continue;
    std::string folder = root;
    for (std::string_view part : split(line.substr(kVersion2.size()), '/')) {
      folder += concat(part, "/");
      std::string limit = readSetting(folder + "cpu.max");
      std::vector<std::string_view> words = split(limit, ' ');
      cores = std::min(cores, coresInQuota(words.front(), words.back()));
    }
  }
  return cores;
}

} // namespace

uint32_t countUsableCores() {
  std::array<cpu_set_t, 8> mask{}; // One set holds only 1024 cores.
  uint64_t cores = 1;
  if (::sched_getaffinity(0, sizeof(mask), mask.data()) == 0)
    cores = CPU_COUNT_S(sizeof(mask), mask.data());
  return std::max<uint64_t>(std::min(cores, coresAllowedByCgroups()), 1);
}

uint64_t totalMemoryBytes() {
  struct sysinfo system{};
  if (::sysinfo(&system) != 0)
    return UINT64_MAX;
  return (system.totalram + system.totalswap) * system.mem_unit;
}

} // namespace weir::hal::cpu
