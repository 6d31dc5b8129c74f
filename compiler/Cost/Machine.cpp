//===- Machine.cpp - The device that decisions are made for ---------------===//

#include "compiler/Cost/Machine.h"

#include "runtime/base/Spelling.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

namespace weir {
namespace {

using llvm::StringRef;

/// The features that kernels may use. The CPU driver can check for each.
constexpr StringRef kX86Features[] = {
    "sse3",     "ssse3",    "sse4.1",     "sse4.2",     "popcnt",
    "avx",      "avx2",     "fma",        "f16c",       "bmi",
    "bmi2",     "lzcnt",    "avx512f",    "avx512cd",   "avx512dq",
    "avx512bw", "avx512vl", "avx512vbmi", "avx512vnni", "avxvnni"};
constexpr StringRef kArmFeatures[] = {"neon", "dotprod"};

/// Each CUDA architecture, with the first version of PTX that has both it and
/// all the instructions that its kernels use.
constexpr std::pair<int, int> kCudaVersions[] = {
    {75, 65},  {80, 70},  {86, 71},  {87, 74},  {89, 78}, {90, 78},
    {100, 86}, {103, 88}, {110, 90}, {120, 87}, {121, 88}};

/// In the order of `Machine::Target`.
constexpr StringRef kTargetNames[] = {"cpu", "vulkan", "cuda"};

llvm::Triple getTriple(StringRef architecture) {
  return llvm::Triple(architecture + "-unknown-linux-gnu");
}

const llvm::Target *lookUp(StringRef architecture) {
  [[maybe_unused]] static const bool kRegistered = [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    return true;
  }();
  std::string error;
  return llvm::TargetRegistry::lookupTarget(getTriple(architecture), error);
}

std::unique_ptr<llvm::MCSubtargetInfo> describe(StringRef architecture,
                                                StringRef model) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      lookUp(architecture)
          ->createMCSubtargetInfo(getTriple(architecture), model, ""));
}

llvm::Expected<Machine> findCpu(StringRef name) {
  bool isNative = name == "native";
  // As in `x86_64+avx2+fma+f16c`.
  llvm::SmallVector<StringRef> listed(llvm::split(name, '+'));
  bool isListed = listed.size() > 1;
  Machine machine{.cores = 8, .l2Bytes = 512 << 10};
  machine.model = isNative ? llvm::sys::getHostCPUName() : name;
  for (StringRef architecture : {"aarch64", "x86_64"}) {
    bool isHost = llvm::Triple(llvm::sys::getProcessTriple()).getArch() ==
                  getTriple(architecture).getArch();
    if (isNative   ? isHost
        : isListed ? lookUp(architecture) && listed[0] == architecture
                   : lookUp(architecture) &&
                         describe(architecture, "")->isCPUStringValid(name))
      machine.architecture = architecture;
  }
  if (machine.architecture.empty())
    return llvm::createStringError(
        "unknown CPU '" + name +
        "'; expected 'native', or an x86-64 or AArch64 name such as "
        "'x86-64-v3' or 'neoverse-n1'");

  // A virtual machine may hide features of its model, so ask the host itself.
  bool isX86 = machine.architecture == "x86_64";
  llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  auto model = describe(machine.architecture, isListed ? "" : machine.model);
  for (StringRef feature : isX86 ? llvm::ArrayRef(kX86Features) : kArmFeatures)
    if (isListed            ? llvm::is_contained(listed, feature)
        : isNative && isX86 ? host.lookup(feature)
                            : model->checkFeatures(("+" + feature).str()))
      machine.features.emplace_back(feature);

  auto has = [&](StringRef feature) {
    return llvm::is_contained(machine.features, feature);
  };
  if (isX86 && !(has("avx2") && has("fma") && has("f16c")))
    return llvm::createStringError("CPU '" + machine.model + "' has only [" +
                                   llvm::join(machine.features, ", ") +
                                   "]; expected avx2, fma and f16c too, as in "
                                   "'x86-64-v3'");
  if (isListed)
    machine.model = "generic";
  machine.vectorBytes = has("avx512f") ? 64 : isX86 ? 32 : 16;
  machine.vectorRegisters = isX86 && !has("avx512f") ? 16 : 32;
  return machine;
}

llvm::Expected<Machine> findCuda(StringRef arch) {
  llvm::SmallVector<std::string> names;
  for (auto [capability, ptx] : kCudaVersions)
    if (names.emplace_back("sm_" + std::to_string(capability)) == arch)
      return Machine{.target = Machine::Cuda,
                     .computeCapability = capability,
                     .ptxVersion = ptx};
  return llvm::createStringError(
      "unknown CUDA architecture '" + arch + "'; expected one of " +
      llvm::join(names, ", ") + ". Each also serves all later GPUs");
}

} // namespace

llvm::Expected<Machine> Machine::find(StringRef target, StringRef cpu,
                                      StringRef cudaArch) {
  if (target == kTargetNames[Cpu])
    return findCpu(cpu.empty() ? "native" : cpu);
  if (target == kTargetNames[Cuda])
    return findCuda(cudaArch.empty() ? "sm_80" : cudaArch);
  // Vulkan promises only 16 KiB of shared memory, but desktop GPUs have 32.
  if (target == kTargetNames[Vulkan])
    return Machine{.target = Vulkan, .sharedMemoryBytes = 32 << 10};
  Suggestion suggestion(target);
  for (StringRef known : kTargetNames)
    suggestion.consider(known);
  return llvm::createStringError("unknown target '" + target +
                                 "'; expected cpu, vulkan or cuda" +
                                 suggestion.str());
}

StringRef Machine::getTargetName() const { return kTargetNames[target]; }

std::unique_ptr<llvm::TargetMachine> Machine::createLlvmCpu() const {
  return std::unique_ptr<llvm::TargetMachine>(
      lookUp(architecture)
          ->createTargetMachine(getTriple(architecture),
                                architecture == "x86_64" ? "x86-64" : "generic",
                                "+" + llvm::join(features, ",+"), {},
                                llvm::Reloc::PIC_));
}

} // namespace weir
