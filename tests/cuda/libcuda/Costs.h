//===- Costs.h - What things cost on the simulated clock ------------------===//
// The model is a node of eight A100s of 40 GB on NVSwitch. Times are in
// seconds, and rates are for one second. `docs/cuda.md` has the same table.

#pragma once

#include <string_view>

namespace weir::emulator::costs {

// The GPU's peak rates.
inline constexpr double kOperationRate = 19.5e12;
inline constexpr double kTensorCoreRate = 312e12;
inline constexpr double kMemoryRate = 1555e9;
/// Each way, for each GPU: twelve NVLinks at the 20 GB/s that NCCL reckons
/// with, and PCIe 4.
inline constexpr double kLinkRate = 240e9, kHostLinkRate = 25e9;

/// What any kernel or copy takes besides its roofline, as in `Machine.h`.
inline constexpr double kKernel = 2.7e-6;
/// What the GPU takes to start a graph.
inline constexpr double kGraph = 2e-6;
/// From one GPU or stream to another: an event, or a kernel's first read.
inline constexpr double kLinkLatency = 2e-6;

/// NCCL's ring has a latency of a base, and so much for each hop.
inline constexpr double kCollective = 6.6e-6, kHop = 0.6e-6;
/// NCCL's kernel has 24 channels, and each takes one of 108 multiprocessors
/// from the kernels beside it, also while it waits for its peers.
inline constexpr double kCollectiveShare = 24.0 / 108;

/// From the end of a call until the GPU can start on it.
inline constexpr double kSubmit = 3e-6;
/// From an event until a host that waits for it can act.
inline constexpr double kWakeUp = 10e-6;

/// These calls are free: how often a thread polls depends on the real clock.
constexpr bool isPartOfAPoll(std::string_view name) {
  return name.starts_with("cuCtx") || name.ends_with("Query") ||
         name.ends_with("Synchronize") || name.ends_with("GetAsyncError") ||
         name == "ncclCommCount";
}

/// What any other call of the API costs the thread that makes it.
constexpr double ofCall(std::string_view name) {
  bool queuesWork = name.find("Launch") != name.npos ||
                    name.starts_with("cuMemcpy") || name.starts_with("nccl");
  return queuesWork ? 3e-6 : 1e-6;
}

} // namespace weir::emulator::costs
