//===- Nccl.h - What the files of the double's NCCL share -----------------===//
// Every call becomes messages, so ranks may be in different processes. A
// message says which call it is for, so that ranks which disagree on their
// order end the test rather than hang it.

#pragma once

#include "tests/cuda/libcuda/Mailbox.h"
#include "tests/cuda/libcuda/State.h"

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

namespace weir::emulator {

struct Message {
  int peer;
  /// The call and its arguments, on which both ends must agree.
  std::string call;
  uint64_t address, sizeBytes;
  /// How to combine the message with the destination, or null to overwrite the
  /// destination.
  std::function<void(std::byte *, const std::byte *, size_t)> combine;
};

/// What a group has for one rank, which becomes one kernel.
struct Exchange {
  CUstream stream = nullptr;
  std::vector<Message> sends, receives;
  size_t collectives = 0;
  /// For the clock: the hops of a ring, and the bytes that leave this rank.
  int hops = 0;
  double sizeBytes = 0;
};

/// What the ranks of one communicator share, if they are in one process.
struct Clique {
  std::string id;
  uint64_t failuresAtStart = 0;
  std::vector<ncclComm_t> ranks;
  bool isAborted = false;

  /// How some rank has called for a collective: with which thread and group,
  /// and after how many collectives of each other communicator on its GPU.
  struct Caller {
    uint64_t thread, group;
    std::map<std::string, uint64_t> after;
  };
  /// By the collective's number, until all ranks have called for it.
  std::multimap<uint64_t, Caller> callers;
};

/// A group that has ended with `ncclInProgress`, in an NCCL that keeps the job
/// in the calling thread's variables until a later call completes it.
struct ThreadJob {
  uint64_t thread;
  bool isComplete = false;
};

/// A kernel that goes into its stream once `thread` has polled often enough.
/// A real thread could launch it, but would make the simulated clock vary.
struct LateLaunch {
  Exchange exchange;
  uint64_t thread;
  int pollsLeft = 8;
};

/// Adds to the calling thread's group what `describe` says, and ends a group of
/// one.
ncclResult_t addToGroup(const char *function, ncclComm_t comm, CUstream stream,
                        const std::function<void(Exchange &)> &describe);
/// The body of a kernel, which runs without the mutex.
void runExchange(ncclComm &comm, const Exchange &exchange);

} // namespace weir::emulator

/// Guarded by the state's mutex, where nothing else is said.
// NOLINTNEXTLINE(readability-identifier-naming): nccl.h names it.
struct ncclComm {
  /// These two are called without the mutex. They fail once the communicator is
  /// aborted, and end the process if the peer is silent for too long.
  bool send(int peer, const std::string &key, std::string text = "");
  std::optional<std::string> take(int peer, const std::string &key);

  const std::shared_ptr<weir::emulator::Clique> clique;
  const int rank, count;
  CUctx_st *const context;
  const bool isBlocking;
  weir::emulator::Mailbox mailbox;

  /// What `ncclCommGetAsyncError` gives.
  ncclResult_t result = ncclSuccess;
  /// Does what is in progress.
  std::thread job;
  std::shared_ptr<weir::emulator::ThreadJob> threadJob;
  std::optional<weir::emulator::LateLaunch> lateLaunch;
  /// The thread whose open group has a call for this rank, or zero.
  uint64_t groupedBy = 0;
  bool isFinalized = false, isStalled = false;
  std::set<int> connectedTo, connectedFrom;
  uint64_t collectives = 0, unfinishedKernels = 0;
  std::condition_variable changed;
  /// How many messages the kernels have sent to each peer, and had from each.
  /// Only the running kernel uses these.
  std::map<int, uint64_t> sent, received;
};
