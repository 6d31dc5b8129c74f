#include "hal_drivers/cpu/Resources.h"

#include "runtime/base/System.h"

#include <algorithm>
#include <array>

#include <sched.h>
#include <sys/sysinfo.h>
#include <unistd.h>

namespace weir::hal::cpu {
namespace {

/// Adds the folder of the cgroup at `path`, and those of the cgroups above it.
void addAncestry(const std::string &mount, std::string_view path,
                 std::vector<std::string> &folders) {
  // A container may have mounted only the part of the tree below its own group.
  while (!path.empty() && ::access(concat(mount, path).c_str(), F_OK) != 0)
    path.remove_prefix(std::min(path.find('/', 1), path.size()));
  std::string folder = mount;
  for (std::string_view part : split(path, '/'))
    folders.push_back(folder += concat(part, "/"));
}

/// The folders, each with a final slash, of the cgroups of either version that
/// can hold this process to a limit of `controller`.
std::vector<std::string> findCgroups(const std::string &root,
                                     std::string_view controller) {
  std::vector<std::string> folders;
  std::string memberships = readSetting(root + "/proc/self/cgroup");
  // A line is `number:controllers:path`. Version 2 names no controllers.
  for (std::string_view line : split(memberships, '\n')) {
    std::vector<std::string_view> fields = split(line, ':');
    if (fields.size() < 3)
      continue;
    std::string_view path = line.substr(fields[2].data() - line.data());
    if (fields[1].empty())
      addAncestry(root + "/sys/fs/cgroup", path, folders);
    else if (std::ranges::count(split(fields[1], ','), controller) > 0)
      addAncestry(concat(root, "/sys/fs/cgroup/", controller), path, folders);
  }
  return folders;
}

/// The cores that a CPU quota allows, rounded up. Without a limit, `quota` is
/// `max` or -1.
uint64_t coresInQuota(std::string_view quota, std::string_view period) {
  std::optional<uint64_t> quotaUs = parseUnsigned(quota);
  uint64_t periodUs = parseUnsigned(period).value_or(0);
  return quotaUs && periodUs ? (*quotaUs + periodUs - 1) / periodUs
                             : UINT64_MAX;
}

} // namespace

uint32_t countUsableCores(const std::string &root) {
  std::array<cpu_set_t, 8> mask{}; // One set holds only 1024 cores.
  uint64_t cores = 1;
  if (::sched_getaffinity(0, sizeof(mask), mask.data()) == 0)
    cores = CPU_COUNT_S(sizeof(mask), mask.data());
  for (const std::string &folder : findCgroups(root, "cpu")) {
    std::string limit = readSetting(folder + "cpu.max");
    std::vector<std::string_view> words = split(limit, ' ');
    cores = std::min({cores, coresInQuota(words.front(), words.back()),
                      coresInQuota(readSetting(folder + "cpu.cfs_quota_us"),
                                   readSetting(folder + "cpu.cfs_period_us"))});
  }
  return std::max<uint64_t>(cores, 1);
}

uint64_t countUsableMemoryBytes(const std::string &root) {
  struct sysinfo system{};
  if (::sysinfo(&system) != 0)
    return UINT64_MAX;
  uint64_t memory = uint64_t{system.totalram} * system.mem_unit,
           swap = uint64_t{system.totalswap} * system.mem_unit,
           both = UINT64_MAX;
  for (const std::string &folder : findCgroups(root, "memory")) {
    auto lowerTo = [&](uint64_t &bytes, const char *file) {
      if (auto limit = parseUnsigned(readSetting(folder + file)))
        bytes = std::min(bytes, *limit);
    };
    lowerTo(memory, "memory.max");
    lowerTo(swap, "memory.swap.max");
    // Version 1 limits swap only together with memory.
    lowerTo(memory, "memory.limit_in_bytes");
    lowerTo(both, "memory.memsw.limit_in_bytes");
  }
  return std::min(memory + swap, both);
}

} // namespace weir::hal::cpu
