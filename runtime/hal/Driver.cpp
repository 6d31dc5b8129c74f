#include "runtime/hal/Driver.h"

#include "runtime/base/Spelling.h"
#include "runtime/base/System.h"

#include <algorithm>
#include <cstdlib>

namespace weir::hal {
namespace {

/// A parsed device name. The views point into the name.
struct DeviceRequest {
  const Driver *driver = nullptr;
  std::string_view ordinal = "0";
  /// The text of the options, each after its colon.
  std::string_view suffix;
  DeviceInfo info;
  std::vector<DeviceOption> driverOptions;
};

Result<const Driver *> findDriver(std::span<const Driver> drivers,
                                  std::string_view name) {
  std::string known;
  Suggestion suggestion(name);
  for (const Driver &driver : drivers) {
    if (driver.name == name)
      return &driver;
    suggestion.consider(driver.name);
    known += concat(known.empty() ? "" : ", ", driver.name);
  }
  return makeError(
      name.empty() ? ErrorCode::InvalidArgument : ErrorCode::Unavailable,
      "found driver '", name, "', expected one that this build has: ", known,
      name.find('=') != name.npos ? "; join a device's options with ':'"
      : name == "gpu"             ? "; a GPU is cuda or vulkan"
                                  : suggestion.str());
}

Result<uint64_t> parseByteCount(const DeviceOption &option) {
  constexpr std::string_view kSuffixes = "KMGTkmgt";
  std::string_view digits = option.value;
  unsigned shift = 0;
  if (size_t unit =
          digits.empty() ? kSuffixes.size() : kSuffixes.find(digits.back());
      unit < kSuffixes.size()) {
    shift = 10 * (unit % 4 + 1);
    digits.remove_suffix(1);
  }
  std::optional<uint64_t> count = parseUnsigned(digits);
  if (count && *count <= UINT64_MAX >> shift)
    return *count << shift;
  return makeError(ErrorCode::InvalidArgument, "found ", option.key, "=",
                   option.value,
                   ", expected a whole number of bytes, as in 4096, 64K, 512M "
                   "or 8G");
}

Status addOption(DeviceRequest &request, const DeviceOption &option) {
  if (option.key == "memory") {
    WEIR_ASSIGN(request.info.memoryLimitBytes, parseByteCount(option));
    return {};
  }
  if (option.key == "stress") {
    WEIR_ASSIGN(request.info.stressSeed, option.asInteger(0, UINT64_MAX));
    return {};
  }
  std::string known;
  Suggestion suggestion(option.key);
  suggestion.consider("memory");
  for (std::string_view key : request.driver->optionKeys) {
    if (key == option.key) {
      request.driverOptions.push_back(option);
      return {};
    }
    suggestion.consider(key);
    known += concat(key, ", ");
  }
  return makeError(ErrorCode::InvalidArgument, "found option '", option.key,
                   "', expected one of ", known, "memory, stress",
                   suggestion.str());
}

Result<DeviceRequest> parseName(std::span<const Driver> drivers,
                                std::string_view name) {
  std::vector<std::string_view> fields = split(name, ':');
  DeviceRequest request;
  WEIR_ASSIGN(request.driver, findDriver(drivers, fields[0]));
  request.info.driver = fields[0];
  request.info.name = name;
  request.suffix = name.substr(fields[0].size());

  size_t next = 1;
  if (fields.size() > 1 && fields[1].find('=') == std::string_view::npos) {
    request.ordinal = fields[next++];
    request.suffix.remove_prefix(1 + request.ordinal.size());
  }
  std::vector<std::string_view> seen;
  for (std::string_view field : std::span(fields).subspan(next)) {
    size_t equals = field.find('=');
    if (equals == std::string_view::npos)
      return makeError(ErrorCode::InvalidArgument, "found '", field,
                       "', expected key=value");
    DeviceOption option{field.substr(0, equals), field.substr(equals + 1)};
    if (std::ranges::find(seen, option.key) != seen.end())
      return makeError(ErrorCode::InvalidArgument, "option '", option.key,
                       "' is given twice");
    seen.push_back(option.key);
    WEIR_TRY(addOption(request, option));
  }
  return request;
}

Result<std::vector<uint32_t>> chooseOrdinals(const Driver &driver,
                                             std::string_view text) {
  WEIR_ASSIGN(std::vector<uint32_t> ranked, rankDevices(driver));
  if (text == "all")
    return ranked;
  // Processes share devices in turn when they outnumber them.
  if (text == "local")
    return std::vector{ranked[rankOnHost() % ranked.size()]};
  std::optional<uint64_t> ordinal = parseUnsigned(text);
  if (!ordinal)
    return makeError(ErrorCode::InvalidArgument, "found '", text,
                     "', expected an ordinal, 'all', 'local' or key=value");
  WEIR_ASSIGN(uint32_t count, driver.countDevices());
  if (*ordinal >= count)
    return makeError(ErrorCode::Unavailable, "found ordinal ", *ordinal,
                     ", expected one below ", count,
                     "; to get two logical devices, name one device twice");
  return std::vector{static_cast<uint32_t>(*ordinal)};
}

Status openNamed(std::span<const Driver> drivers, std::string_view name,
                 std::vector<Ref<Device>> &devices) try {
  WEIR_ASSIGN(DeviceRequest request, parseName(drivers, name));
  const Driver &driver = *request.driver;
  WEIR_ASSIGN(auto ordinals, chooseOrdinals(driver, request.ordinal));
  for (uint32_t ordinal : ordinals) {
    if (request.ordinal == "all" || request.ordinal == "local")
      request.info.name = concat(driver.name, ":", ordinal, request.suffix);
    request.info.ordinal = ordinal;
    WEIR_ASSIGN(Ref<Device> device,
                driver.open(ordinal, request.info, request.driverOptions));
    devices.push_back(std::move(device));
  }
  return {};
} catch (...) {
  return currentException();
}

} // namespace

Result<std::vector<uint32_t>> rankDevices(const Driver &driver) {
  using enum GpuKind;
  WEIR_ASSIGN(uint32_t count, driver.countDevices());
  std::vector<uint32_t> ordinals;
  for (GpuKind kind : {Discrete, Integrated, Software}) {
    if (kind == Software && !ordinals.empty())
      break;
    for (uint32_t i = 0; i < count; ++i)
      if (kind == (driver.getGpuKind ? driver.getGpuKind(i) : Discrete))
        ordinals.push_back(i);
  }
  if (ordinals.empty())
    return makeError(ErrorCode::Unavailable, "the driver has no devices");
  return ordinals;
}

uint64_t rankOnHost() {
  for (const char *variable : {"OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"})
    if (const char *value = std::getenv(variable))
      return parseUnsigned(value).value_or(0);
  return 0;
}

Result<uint64_t> DeviceOption::asInteger(uint64_t min, uint64_t max) const {
  std::optional<uint64_t> number = parseUnsigned(value);
  if (number && *number >= min && *number <= max)
    return *number;
  return makeError(ErrorCode::InvalidArgument, "found ", key, "=", value,
                   ", expected an integer from ", min, " to ", max);
}

Result<std::vector<Ref<Device>>> openDevices(std::span<const Driver> drivers,
                                             std::string_view names) {
  constexpr size_t kMaxNames = 1024;
  std::vector<std::string_view> list = split(names, ',');
  if (list.size() > kMaxNames)
    return makeError(ErrorCode::InvalidArgument, "found ", list.size(),
                     " device names, expected at most ", kMaxNames);
  std::vector<Ref<Device>> devices;
  for (std::string_view name : list)
    WEIR_TRY(openNamed(drivers, name, devices)
                 .withContext(concat("device '", name, "'")));
  return devices;
}

} // namespace weir::hal
