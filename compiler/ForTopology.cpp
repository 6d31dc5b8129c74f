//===- ForTopology.cpp - Compiling for devices that are elsewhere ---------===//

#include "compiler/ForTopology.h"

#include "runtime/hal/Requirements.h"
#include "runtime/io/ModuleSizes.h"
#include "runtime/tools/common/Text.h"
#include "runtime/tools/common/Units.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>

namespace weir {
namespace {

using topology::Topology;

std::string describe(const Topology &topology, uint32_t id) {
  uint32_t process = topology.processOfDevices()[id];
  return concat("device ", id, " (", topology.device(id).name, " on ",
                topology.processes()[process].host, ")");
}

/// As in `x86_64+avx2+fma`: the features that all CPUs have.
Result<std::string> findCommonCpu(const Topology &topology) {
  std::vector<std::string> common;
  for (uint32_t id = 0; id < topology.deviceCount(); ++id) {
    const hal::DeviceInfo &device = topology.device(id);
    if (device.driver != "cpu")
      continue;
    if (common.empty())
      common = device.capabilities;
    if (common.empty() || !llvm::is_contained(device.capabilities, common[0]))
      return makeError(ErrorCode::Unsupported, describe(topology, id),
                       common.empty() ? " lists no capabilities"
                                      : concat(" is not ", common[0]),
                       "; a module has kernels for one CPU architecture");
    std::erase_if(common, [&](const std::string &feature) {
      return feature.find('=') != feature.npos ||
             !llvm::is_contained(device.capabilities, feature);
    });
  }
  return join(common, "+");
}

Result<std::string> findOldestGpu(const Topology &topology) {
  std::optional<uint64_t> oldest;
  for (uint32_t id = 0; id < topology.deviceCount(); ++id) {
    const hal::DeviceInfo &device = topology.device(id);
    if (device.driver != "cuda")
      continue;
    std::optional<uint64_t> own = hal::findNumber(device.capabilities, "sm_");
    if (!own)
      return makeError(ErrorCode::InvalidArgument, describe(topology, id),
                       " lists no architecture, such as sm_80");
    oldest = std::min(oldest.value_or(*own), *own);
  }
  return oldest ? concat("sm_", *oldest) : "";
}

Status checkTarget(const hal::DeviceInfo &device,
                   const schema::Target &target) {
  std::vector<std::string> requirements;
  for (const flatbuffers::String *requirement : *target.requirements())
    requirements.push_back(requirement->str());
  std::string lacks = hal::listUnmet(requirements, device.capabilities);
  if (lacks.empty())
    return {};
  return makeError(ErrorCode::Unsupported, "it lacks ", lacks);
}

std::string adviseOnSizes(const schema::Function &function) {
  if (!function.dimensions() || function.dimensions()->size() == 0)
    return "";
  const schema::Dimension &costliest =
      *function.dimensions()->Get(function.costliest_dimension());
  return concat(", or narrow the --dim of '", costliest.name()->string_view(),
                "' (up to ", costliest.max(),
                "), the dimension that costs most");
}

Status checkMemory(const Topology &topology, const schema::Module &module,
                   const schema::Target &target) {
  for (uint32_t index = 0; index < module.functions()->size(); ++index) {
    std::vector<uint64_t> peaks = io::peakBytes(module, index, &target);
    for (uint32_t id = 0; id < peaks.size(); ++id) {
      const hal::DeviceInfo &device = topology.device(id);
      if (device.driver == target.name()->string_view() &&
          peaks[id] > device.memoryLimitBytes)
        return makeError(
            ErrorCode::OutOfMemory, "'",
            module.functions()->Get(index)->name()->string_view(), "' needs ",
            formatBytes(peaks[id]), " on ", describe(topology, id),
            ", which has ", formatBytes(device.memoryLimitBytes),
            "; spread the model with --split auto or --shard, over enough "
            "devices",
            adviseOnSizes(*module.functions()->Get(index)));
    }
  }
  return {};
}

} // namespace

Status chooseOptions(const Topology &topology, CompileOptions &options) {
  if (topology.deviceCount() == 0)
    return makeError(ErrorCode::InvalidArgument, "it lists no devices");
  bool choosesTargets = options.targets.empty();
  if (options.splitsByMemory)
    options.split.clear();
  for (uint32_t id = 0; id < topology.deviceCount(); ++id) {
    const hal::DeviceInfo &device = topology.device(id);
    if (choosesTargets && !llvm::is_contained(options.targets, device.driver))
      options.targets.push_back(device.driver);
    if (options.splitsByMemory)
      options.split.push_back(std::max<uint64_t>(device.memoryLimitBytes, 1));
  }
  if (options.cpu.empty()) {
    WEIR_ASSIGN(options.cpu, findCommonCpu(topology));
  }
  if (options.cudaArch.empty()) {
    WEIR_ASSIGN(options.cudaArch, findOldestGpu(topology));
  }
  return {};
}

void describeMachine(const Topology &topology, Machine &machine) {
  auto takeLeast = [&](std::string_view prefix, int64_t &field) {
    uint64_t least = UINT32_MAX;
    for (uint32_t id = 0; id < topology.deviceCount(); ++id) {
      const hal::DeviceInfo &device = topology.device(id);
      uint64_t own = hal::findNumber(device.capabilities, prefix).value_or(0);
      if (device.driver == machine.getTargetName() && own != 0 && own < least)
        field = static_cast<int64_t>(least = own);
    }
  };
  takeLeast(machine.target == Machine::Cpu ? "cores=" : "multiprocessors=",
            machine.cores);
  takeLeast("l2Bytes=", machine.l2Bytes);
  takeLeast("maxComputeSharedMemorySize=", machine.sharedMemoryBytes);
}

Status checkFit(const Topology &topology, const schema::ModuleT &unpacked) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(schema::Module::Pack(builder, &unpacked));
  const schema::Module &module = *schema::GetModule(builder.GetBufferPointer());

  uint32_t count = module.device_count();
  if (count != 1 && count != topology.deviceCount())
    return makeError(ErrorCode::InvalidArgument, "found ",
                     topology.deviceCount(), " devices, but the program needs ",
                     count);
  for (uint32_t id = 0; id < count; ++id) {
    const hal::DeviceInfo &device = topology.device(id);
    Status status = makeError(ErrorCode::Unsupported, "--target leaves out ",
                              device.driver);
    for (const schema::Target *target : *module.targets())
      if (target->name()->string_view() == device.driver)
        status = checkTarget(device, *target);
    WEIR_TRY(status.withContext(describe(topology, id)));
  }
  for (const schema::Target *target : *module.targets())
    WEIR_TRY(checkMemory(topology, module, *target));
  return {};
}

} // namespace weir
