//===- NcclCommunicators.cpp - Communicators, groups and their rules ------===//
// Whatever needs another rank's host is a job on a thread: joining, connecting
// inside the first call that needs a peer, and finalizing. A blocking
// communicator waits for the job, and a nonblocking one is `ncclInProgress`.
// In recent versions every call of a nonblocking one is in progress at first.

#include "tests/cuda/libcuda/Nccl.h"

#include <algorithm>
#include <utility>

using namespace weir::emulator;

namespace {

using Job = std::function<void()>;

struct Group {
  int depth = 0;
  std::map<ncclComm_t, Exchange> exchanges;
  std::map<ncclComm_t, Job> jobs;
  ncclResult_t error = ncclSuccess;
};

std::atomic<uint64_t> serialCount = 0;
/// Unlike a thread's id, this is never reused.
thread_local const uint64_t kThread = ++serialCount;
thread_local Group group;
thread_local std::shared_ptr<ThreadJob> lastJob;

/// From this version on, a job is not its thread's, and every call has one.
bool isRecent() { return state().settings.nccl >= 22600; }

/// Guarded by the state's mutex.
struct Node {
  std::set<ncclComm_t> comms;
  /// For each GPU, how many kernels have been queued, and how many have ended.
  Followed queued{}, ended{};
};

Node &node() {
  static auto *shared = new Node;
  return *shared;
}

std::string nameOf(const Clique &clique, int rank) {
  return clique.id + std::to_string(rank);
}

Mailbox::Deadline getDeadline() {
  std::scoped_lock lock(state().mutex);
  return std::chrono::steady_clock::now() +
         std::chrono::seconds(state().settings.patience);
}

/// A communicator that has failed fails every call.
void checkUsable(Call &call, ncclComm_t comm) {
  call.ownerOf(comm);
  call.require(comm->result != ncclInProgress && !comm->lateLaunch,
               "the communicator is still in progress");
  call.require(!comm->groupedBy || comm->groupedBy == kThread,
               "another thread is using the communicator");
  if (auto job = std::exchange(comm->threadJob, nullptr))
    call.require(std::exchange(job->isComplete, true) || job->thread == kThread,
                 "another thread has not completed its job");
  if (comm->result)
    call.error = static_cast<CUresult>(comm->result);
}

/// Sends `text` to all ranks, and gives what they have sent.
std::set<std::string> meet(ncclComm &comm, const char *key,
                           const std::string &text) {
  std::set<std::string> texts;
  for (int peer = 0; peer < comm.count; ++peer)
    comm.send(peer, key, text);
  for (int peer = 0; peer < comm.count; ++peer)
    if (std::optional<std::string> found = comm.take(peer, key))
      texts.insert(*found);
  return texts;
}

/// Ranks must take turns with the other communicators on their GPUs in one way,
/// and need a thread each unless they are in one group.
void checkCaller(const Call &call, ncclComm &comm, uint64_t groupSerial) {
  Clique &clique = *comm.clique;
  Clique::Caller own{kThread, groupSerial};
  for (ncclComm_t other : node().comms)
    if (other != &comm && other->context == comm.context)
      own.after[other->clique->id] = other->collectives;
  auto [first, last] = clique.callers.equal_range(comm.collectives);
  for (; first != last; ++first) {
    const Clique::Caller &earlier = first->second;
    call.require(earlier.thread != kThread || earlier.group == groupSerial,
                 "a thread that drives several ranks must call for all of them "
                 "in one group");
    for (const auto &[id, count] : earlier.after)
      call.require(earlier.group == groupSerial || !own.after.contains(id) ||
                       own.after[id] == count,
                   "two communicators that share GPUs are called in different "
                   "orders");
  }
  clique.callers.emplace(comm.collectives, std::move(own));
  if (clique.callers.count(comm.collectives) == clique.ranks.size())
    clique.callers.erase(comm.collectives);
}

void launch(Call &call, ncclComm &comm, const Exchange &exchange) {
  int gpu = comm.context->device;
  call.context = comm.context;
  uint64_t &followed = call.own(exchange.stream).followed[gpu];
  call.require(std::max(followed, node().ended[gpu]) == node().queued[gpu],
               "two kernels of NCCL may run side by side on GPU ", gpu);
  followed = ++node().queued[gpu];
  ++comm.unfinishedKernels;
  auto kernel = [&comm, gpu, exchange] {
    runExchange(comm, exchange);
    std::scoped_lock lock(state().mutex);
    ++node().ended[gpu];
    --comm.unfinishedKernels;
    comm.changed.notify_all();
  };
  call.enqueue(exchange.stream, kernel, /*always=*/true);
}

/// Gives a job that connects and then launches, or else launches without one.
Job connectOrLaunch(Call &call, ncclComm &comm, const Exchange &exchange) {
  std::vector<int> to, from;
  for (const Message &send : exchange.sends)
    if (comm.connectedTo.insert(send.peer).second)
      to.push_back(send.peer);
  for (const Message &receive : exchange.receives)
    if (comm.connectedFrom.insert(receive.peer).second)
      from.push_back(receive.peer);
  if (to.empty() && from.empty()) {
    if (isRecent() && !comm.isBlocking)
      comm.lateLaunch = {exchange, kThread};
    else
      launch(call, comm, exchange);
    return nullptr;
  }
  return [=, &comm] {
    for (int peer : to)
      comm.send(peer, "connect");
    for (int peer : from)
      comm.send(peer, "accept");
    for (int peer : to)
      comm.take(peer, "accept");
    for (int peer : from)
      comm.take(peer, "connect");
    Call later("ncclLaunch", Needs::Nothing);
    if (!comm.mailbox.isClosed())
      launch(later, comm, exchange);
  };
}

/// Blocks as NCCL does when its queue of work is full, until it is aborted.
ncclResult_t stall(Call &call, ncclComm &comm) {
  comm.isStalled = true;
  comm.changed.wait(call.lock, [&] { return comm.mailbox.isClosed(); });
  comm.isStalled = false;
  comm.changed.notify_all();
  return ncclInternalError;
}

ncclResult_t endGroup() {
  Group ended = std::exchange(group, {});
  Call call("ncclLaunch", Needs::Nothing);
  call.require(ended.exchanges.empty() || ended.jobs.empty(),
               "a group both communicates, and joins or finalizes");
  for (auto &[comm, exchange] : ended.exchanges)
    comm->groupedBy = 0;
  if (ended.error)
    return ended.error;
  call.require(!lastJob || lastJob->isComplete,
               "this thread has not completed its last job");
  uint64_t serial = ++serialCount;
  for (auto &[comm, exchange] : ended.exchanges) {
    if (state().note("stall", comm->context))
      return stall(call, *comm);
    if (exchange.collectives > 0)
      checkCaller(call, *comm, serial);
    comm->collectives += exchange.collectives;
    if (Job job = connectOrLaunch(call, *comm, exchange))
      ended.jobs[comm] = std::move(job);
  }
  auto threadJob = std::make_shared<ThreadJob>(ThreadJob{kThread});
  for (auto &[comm, job] : ended.jobs) {
    if (comm->job.joinable()) // The last job has nothing left to do.
      comm->job.join();
    if (!isRecent() && !comm->isBlocking)
      lastJob = comm->threadJob = threadJob;
    comm->result = ncclInProgress;
    comm->job = std::thread([comm, job] {
      job();
      std::scoped_lock lock(state().mutex);
      if (comm->result == ncclInProgress)
        comm->result = ncclSuccess;
      comm->changed.notify_all();
    });
  }
  for (auto &[comm, job] : ended.jobs) {
    if (!comm->isBlocking)
      return ncclInProgress;
    comm->changed.wait(call.lock,
                       [&] { return comm->result != ncclInProgress; });
  }
  for (auto &[comm, exchange] : ended.exchanges)
    if (comm->lateLaunch)
      return ncclInProgress;
  return ncclSuccess;
}

/// Ends a call that has added to the group.
ncclResult_t leave(Call &call) {
  if (call.error)
    group.error = static_cast<ncclResult_t>(call.error);
  call.lock.unlock();
  return group.depth > 0 ? static_cast<ncclResult_t>(call.error) : endGroup();
}

ncclResult_t join(const char *function, ncclComm_t *out, int count,
                  const ncclUniqueId &id, int rank, bool isBlocking) {
  Call call(function, Needs::Context);
  call.require(rank >= 0 && rank < count, "the rank is out of range");
  if (call.error)
    return leave(call);
  auto clique = std::make_shared<Clique>(Clique{id.internal, state().failures});
  for (ncclComm_t other : node().comms)
    if (other->clique->id == clique->id)
      clique = other->clique;
  auto *comm =
      new ncclComm{clique,       rank,       count,
                   call.context, isBlocking, Mailbox(nameOf(*clique, rank))};
  call.create(out, comm);
  node().comms.insert(comm);
  clique->ranks.push_back(comm);
  group.jobs[comm] = [comm] {
    // Here the double plays a process that dies as the others join it.
    if (Call("ncclJoin", Needs::Nothing).error)
      comm->take(comm->rank, "nothing");
    size_t gpus =
        meet(*comm, "join", std::to_string(comm->context->device)).size();
    if (std::cmp_less(gpus, comm->count) && !comm->mailbox.isClosed())
      violation("two NCCL ranks are on one GPU");
  };
  return leave(call);
}

ncclResult_t release(Call &call, ncclComm_t comm) {
  call.own(comm).mailbox.close();
  if (comm->threadJob)
    comm->threadJob->isComplete = true;
  comm->changed.notify_all();
  call.lock.unlock();
  if (comm->job.joinable())
    comm->job.join();
  call.lock.lock();
  comm->changed.wait(call.lock, [&] {
    return comm->unfinishedKernels == 0 && !comm->isStalled;
  });
  node().comms.erase(comm);
  std::erase(comm->clique->ranks, comm);
  call.destroy(comm);
  return ncclSuccess;
}

/// Whether there can be no reason to abort. Only another process could know of
/// one, if some ranks are there.
bool isAtNormalEnd(const ncclComm &comm) {
  const Clique &clique = *comm.clique;
  auto isIdle = [&](ncclComm_t rank) {
    return rank->result == ncclSuccess && rank->unfinishedKernels == 0 &&
           !rank->lateLaunch && !rank->context->fault;
  };
  return !clique.isAborted && std::ssize(clique.ranks) == comm.count &&
         state().settings.fail.empty() &&
         state().failures == clique.failuresAtStart &&
         std::ranges::all_of(clique.ranks, isIdle);
}

} // namespace

bool ncclComm::send(int peer, const std::string &key, std::string text) {
  bool isSent =
      mailbox.send(nameOf(*clique, peer), std::to_string(rank) + ":" + key,
                   std::move(text), getDeadline());
  if (!isSent && !mailbox.isClosed())
    violation("NCCL rank ", rank, " cannot reach rank ", peer);
  return isSent;
}

std::optional<std::string> ncclComm::take(int peer, const std::string &key) {
  std::optional<std::string> text =
      mailbox.take(std::to_string(peer) + ":" + key, getDeadline());
  if (!text && !mailbox.isClosed())
    violation("NCCL rank ", rank, " waits in vain for rank ", peer, " at '",
              key, "'");
  return text;
}

ncclResult_t
weir::emulator::addToGroup(const char *function, ncclComm_t comm,
                           CUstream stream,
                           const std::function<void(Exchange &)> &describe) {
  Call call(function, Needs::Init);
  checkUsable(call, comm);
  call.require(!comm->isFinalized, "the communicator has been finalized");
  call.require(call.ownerOf(comm) == call.ownerOf(stream),
               "the stream is another GPU's");
  comm->groupedBy = kThread;
  Exchange &exchange = group.exchanges[comm];
  call.require(!exchange.stream || exchange.stream == stream,
               "a group has two streams");
  exchange.stream = stream;
  describe(exchange);
  if (!call.error && comm->context->fault)
    call.error = static_cast<CUresult>(ncclUnhandledCudaError);
  return leave(call);
}

ncclResult_t ncclGetVersion(int *version) {
  *version = state().settings.nccl;
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError          ? "a remote or network error"
         : result == ncclUnhandledCudaError ? "an error in CUDA"
                                            : "an error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  std::random_device random;
  std::snprintf(id->internal, sizeof(id->internal), "weir-nccl-%x%x-", random(),
                random());
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group.depth == 0)
    violation("ncclGroupEnd: no group is open");
  return --group.depth > 0 ? ncclSuccess : endGroup();
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int count, ncclUniqueId id,
                              int rank) {
  return join(__func__, out, count, id, rank, /*isBlocking=*/true);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int count, ncclUniqueId id,
                                    int rank, ncclConfig_t *config) {
  const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
  if (config && (config->size != fresh.size || config->magic != fresh.magic))
    violation(__func__, ": the configuration was not initialised");
  return join(__func__, out, count, id, rank, !config || config->blocking != 0);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  Call call(__func__, Needs::Init);
  checkUsable(call, comm);
  call.require(!std::exchange(comm->isFinalized, true),
               "the communicator has been finalized");
  // `nccl.h` has this end only when all ranks are quiet.
  group.jobs[comm] = [comm] {
    std::unique_lock lock(state().mutex);
    comm->changed.wait(lock, [&] { return comm->unfinishedKernels == 0; });
    lock.unlock();
    meet(*comm, "finalize", "");
  };
  return leave(call);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  Call call(__func__, Needs::Context);
  checkUsable(call, comm);
  call.require(comm->isFinalized,
               "the communicator has not been finalized, so this may block");
  return release(call, comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Call call(__func__, Needs::Context);
  call.require(!call.own(comm).isBlocking,
               "only a nonblocking communicator is safe to abort");
  call.require(!comm->groupedBy, "a thread is using the communicator");
  call.require(!isAtNormalEnd(*comm),
               "nothing has failed; finalize and destroy the communicator");
  comm->clique->isAborted = true;
  return release(call, comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *result) {
  Call call(__func__, Needs::Init);
  call.ownerOf(comm);
  call.require(!comm->groupedBy || comm->groupedBy == kThread,
               "another thread is using the communicator");
  std::optional<LateLaunch> &late = comm->lateLaunch;
  if (late && late->thread == kThread && --late->pollsLeft == 0) {
    launch(call, *comm, late->exchange);
    late.reset();
  }
  *result = late && !comm->result ? ncclInProgress : comm->result;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
  Call call(__func__, Needs::Init);
  checkUsable(call, comm);
  *count = comm->count;
  return static_cast<ncclResult_t>(call.error);
}
