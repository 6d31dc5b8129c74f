//===- Json.cpp - A topology as text --------------------------------------===//
// Processes exchange the same text that users save, so this code is in every
// build of the runtime, and does without a JSON library for the reason that
// `Scanner.h` gives.

#include "runtime/io/File.h"
#include "runtime/io/Scanner.h"
#include "runtime/topology/Topology.h"

#include <algorithm>

namespace weir::topology {
namespace {

std::string orNull(std::optional<uint32_t> number) {
  return number ? concat(*number) : "null";
}

template <typename Items, typename Write>
std::string list(const Items &items, std::string_view indent, Write write) {
  std::string out;
  for (const auto &item : items)
    out += concat(out.empty()      ? ""
                  : indent.empty() ? ", "
                                   : ",",
                  indent, write(item));
  return concat("[", out, "]");
}

std::string writeDevice(const hal::DeviceInfo &device, uint32_t id) {
  return concat("{\"id\": ", id, ", \"name\": ", io::quoteJson(device.name),
                ", \"driver\": ", io::quoteJson(device.driver),
                ", \"ordinal\": ", device.ordinal,
                ", \"model\": ", io::quoteJson(device.model),
                ", \"memory_bytes\": ", device.memoryLimitBytes,
                ",\n      \"capabilities\": ",
                list(device.capabilities, "", io::quoteJson),
                ",\n      \"peer_ordinals\": ",
                list(device.peerOrdinals, "", std::identity()), "}");
}

/// Unknown keys are skipped, so that later versions may add some.
class Reader {
public:
  explicit Reader(std::string_view text) : text(text), scanner(text) {}

  Result<std::vector<Process>> read() {
    std::vector<Process> processes;
    readObject({"format_version", "processes"}, [&](std::string_view key) {
      if (key == "format_version")
        readVersion();
      else if (key == "processes")
        scanner.readList([&] { processes.push_back(readProcess()); });
      else
        scanner.skipValue();
    });
    if (!scanner.finish())
      return makeError(
          ErrorCode::InvalidArgument, "line ",
          1 + std::ranges::count(text.substr(0, scanner.offset()), '\n'), ": ",
          mistake.empty() ? concat("expected the JSON that weir-topology "
                                   "--json prints, found `",
                                   excerpt(), "`")
                          : mistake);
    if (processes.empty())
      return makeError(ErrorCode::InvalidArgument, "it lists no processes");
    return processes;
  }

private:
  /// The text around the mistake, with only what can be printed.
  std::string excerpt() const {
    constexpr size_t kBefore = 32, kAfter = 8;
    size_t start = scanner.offset() - std::min(scanner.offset(), kBefore);
    std::string near(text.substr(start, scanner.offset() - start + kAfter));
    std::ranges::replace_if(
        near, [](char c) { return c < ' ' || c > '~'; }, ' ');
    return near;
  }

  void refuse(std::string cause) {
    if (!scanner.hasFailed())
      mistake = std::move(cause);
    scanner.fail();
  }

  template <typename Function>
  void readObject(std::vector<std::string_view> missing, Function readValue) {
    scanner.readDictionary([&](const std::string &key) {
      std::erase(missing, key);
      readValue(key);
    });
    if (!missing.empty())
      refuse(concat("an object ends without \"", missing[0], "\""));
  }

  void readVersion() {
    if (uint64_t version = scanner.readInteger(); version != kFormatVersion)
      refuse(concat("found format version ", version, ", expected ",
                    kFormatVersion));
  }

  Process readProcess() {
    Process process;
    readObject({"host", "boot_id", "devices"}, [&](std::string_view key) {
      if (key == "host")
        process.host = scanner.readString();
      else if (key == "boot_id")
        process.bootId = scanner.readString();
      else if (key == "devices")
        scanner.readList([&] { process.devices.push_back(readDevice()); });
      else
        scanner.skipValue();
    });
    return process;
  }

  hal::DeviceInfo readDevice() {
    hal::DeviceInfo device;
    readObject({"driver", "memory_bytes", "capabilities"},
               [&](std::string_view key) {
                 if (key == "name")
                   device.name = scanner.readString();
                 else if (key == "driver")
                   device.driver = scanner.readString();
                 else if (key == "ordinal")
                   device.ordinal = scanner.readInteger();
                 else if (key == "model")
                   device.model = scanner.readString();
                 else if (key == "memory_bytes")
                   device.memoryLimitBytes = scanner.readInteger();
                 else if (key == "capabilities")
                   scanner.readList([&] {
                     device.capabilities.push_back(scanner.readString());
                   });
                 else if (key == "peer_ordinals")
                   scanner.readList([&] {
                     device.peerOrdinals.push_back(scanner.readInteger());
                   });
                 else
                   scanner.skipValue();
               });
    if (device.name.empty())
      device.name = concat(device.driver, ":", device.ordinal);
    return device;
  }

  std::string_view text;
  io::Scanner scanner;
  std::string mistake;
};

} // namespace

Result<Topology> Topology::fromJson(std::string_view text) {
  WEIR_ASSIGN(std::vector<Process> processes, Reader(text).read());
  return Topology(std::move(processes));
}

Result<Topology> Topology::load(const std::string &path) {
  WEIR_ASSIGN(Ref<const io::MappedFile> file, io::MappedFile::open(path));
  Result<Topology> topology = fromJson(io::asText(file->bytes()));
  WEIR_TRY(topology.status().withContext(concat("topology '", path, "'")));
  return topology;
}

std::string Topology::toJson() const {
  uint32_t index = 0, id = 0;
  auto writeProcess = [&](const Process &process) {
    uint32_t own = index++;
    return concat("{\"index\": ", own, ", \"slice\": ", sliceOf(own),
                  ", \"host\": ", io::quoteJson(process.host),
                  ", \"boot_id\": ", io::quoteJson(process.bootId),
                  ", \"devices\": ",
                  list(process.devices, "\n    ",
                       [&](auto &device) { return writeDevice(device, id++); }),
                  "}");
  };
  return concat("{\"format_version\": ", kFormatVersion,
                ", \"slice_count\": ", sliceCount(),
                ", \"processes_per_slice\": ", orNull(processesPerSlice()),
                ", \"devices_per_process\": ", orNull(devicesPerProcess()),
                ", \"device_count\": ", deviceCount(),
                ", \"processes\": ", list(members, "\n  ", writeProcess),
                "}\n");
}

} // namespace weir::topology
