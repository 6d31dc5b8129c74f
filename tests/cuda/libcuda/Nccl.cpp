//===- Nccl.cpp - The calls of NCCL that Weir makes -----------------------===//
// Every call becomes messages, which are files, so ranks may be in different
// processes. A message says which call it is for, so that ranks which disagree
// on their order end the test rather than hang it.

#include "tests/cuda/libcuda/State.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

using namespace weir::emulator;

// NOLINTNEXTLINE(readability-identifier-naming): nccl.h names it.
struct ncclComm {
  std::string prefix;
  int rank, count;
  CUcontext context;
  /// How many messages have gone to each peer, and come from each.
  std::map<int, uint64_t> sent, received, announced, awaited;
  std::atomic<bool> isAborted = false;
  std::atomic<int> running = 0;
  ncclResult_t lateError = ncclSuccess;
};

namespace {

struct Message {
  int peer;
  /// The call and its arguments, on which both ends must agree.
  std::string call;
  uint64_t address, sizeBytes;
  /// How to combine the message with the destination, or null to overwrite the
  /// destination.
  std::function<void(std::byte *, const std::byte *, size_t)> combine;
};

struct Work {
  CUstream stream = nullptr;
  std::vector<Message> sends, receives;
  size_t collectives = 0;
  /// For the clock: the hops of a ring, and the bytes that leave this rank.
  int hops = 0;
  double sizeBytes = 0;
};

thread_local int groupDepth = 0;
/// The ranks that this thread has called for, by their clique.
thread_local std::map<std::string, std::set<int>> driven;
thread_local std::map<ncclComm_t, Work> grouped;
thread_local std::vector<ncclComm_t> joining;
thread_local ncclResult_t groupError = ncclSuccess;

std::string pathOf(const ncclComm &comm, int from, int to, uint64_t number) {
  return comm.prefix + std::to_string(from) + "-" + std::to_string(to) + "-" +
         std::to_string(number);
}

void post(ncclComm &comm, int peer, const std::string &text) {
  std::string path = pathOf(comm, comm.rank, peer, comm.sent[peer]++);
  std::ofstream(path + ".part", std::ios::binary) << text;
  std::filesystem::rename(path + ".part", path);
}

/// Nothing if the communicator is aborted first.
std::optional<std::string> collect(ncclComm &comm, int peer) {
  std::string path = pathOf(comm, peer, comm.rank, comm.received[peer]++);
  auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!std::filesystem::exists(path)) {
    if (comm.isAborted)
      return std::nullopt;
    if (std::chrono::steady_clock::now() > deadline)
      violation("NCCL rank ", comm.rank, " waits in vain for rank ", peer);
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  std::filesystem::remove(path);
  return text.str();
}

/// Tells the clock of the kernel, and says whether its bytes should move.
bool startExchange(ncclComm &comm, const Work &work) {
  std::unique_lock lock(state().mutex);
  while (state().settings.hold && !comm.isAborted)
    state().reconfigured.wait_for(lock, std::chrono::milliseconds(1));
  std::vector<std::string> announces, awaits;
  for (const Message &send : work.sends)
    announces.push_back(
        pathOf(comm, comm.rank, send.peer, comm.announced[send.peer]++));
  for (const Message &receive : work.receives)
    awaits.push_back(
        pathOf(comm, receive.peer, comm.rank, comm.awaited[receive.peer]++));
  simulated::addCollective(announces, awaits, std::max(work.hops, 1),
                           work.sizeBytes);
  return !state().settings.dry;
}

void exchange(ncclComm &comm, const Work &work) {
  if (!startExchange(comm, work))
    return;
  auto locate = [&](const Message &message) {
    return locateGlobal(comm.context->device, message.address,
                        message.sizeBytes);
  };
  for (const Message &send : work.sends)
    post(comm, send.peer,
         send.call + std::string(reinterpret_cast<char *>(locate(send)),
                                 send.sizeBytes));
  for (const Message &receive : work.receives) {
    std::optional<std::string> text = collect(comm, receive.peer);
    if (!text)
      return;
    if (!text->starts_with(receive.call))
      violation("NCCL rank ", comm.rank, " is at ", receive.call, ", but rank ",
                receive.peer, " at ", text->substr(0, text->find(')') + 1));
    const auto *bytes =
        reinterpret_cast<std::byte *>(&(*text)[receive.call.size()]);
    if (receive.combine)
      receive.combine(locate(receive), bytes, receive.sizeBytes);
    else
      std::memcpy(locate(receive), bytes, receive.sizeBytes);
  }
}

void finishJoining() {
  std::vector<ncclComm_t> comms = std::exchange(joining, {});
  for (ncclComm_t comm : comms) {
    for (int peer = 0; peer < comm->count; ++peer)
      post(*comm, peer, std::to_string(comm->context->device));
  }
  for (ncclComm_t comm : comms) {
    std::set<std::string> devices;
    for (int peer = 0; peer < comm->count; ++peer)
      if (!devices.insert(*collect(*comm, peer)).second)
        violation("two NCCL ranks are on one GPU");
  }
}

ncclResult_t endGroup() {
  std::map<ncclComm_t, Work> works = std::exchange(grouped, {});
  if (!works.empty() && !joining.empty())
    violation("an NCCL group has both initialisations and communication");
  if (groupError) {
    joining.clear();
    return std::exchange(groupError, ncclSuccess);
  }
  finishJoining();
  Call call("ncclGroupEnd", Needs::Nothing);
  for (auto &[comm, work] : works) {
    size_t present = std::ranges::count_if(works, [&](const auto &other) {
      return other.first->prefix == comm->prefix &&
             other.second.collectives == work.collectives;
    });
    driven[comm->prefix].insert(comm->rank);
    call.require(work.collectives == 0 ||
                     present >= driven[comm->prefix].size(),
                 "a thread that drives several ranks must call for all of them "
                 "in one group");
    // An error that shows only when it is polled for leaves the peers waiting.
    if (CUresult late = state().note("network", comm->context)) {
      comm->lateError = static_cast<ncclResult_t>(late);
      work.sends.clear();
    }
    ++comm->running;
    call.context = comm->context;
    call.enqueue(
        work.stream,
        [comm, work] {
          exchange(*comm, work);
          --comm->running;
        },
        /*always=*/true);
  }
  return ncclSuccess;
}

/// Adds to the group what `describe` says, and ends a group of one.
template <typename Describe>
ncclResult_t add(const char *function, ncclComm_t comm, CUstream stream,
                 Describe describe) {
  {
    Call call(function, Needs::Init);
    call.require(call.ownerOf(comm) == call.ownerOf(stream),
                 "the stream is another GPU's");
    Work &work = grouped[comm];
    call.require(!work.stream || work.stream == stream,
                 "a group has two streams");
    work.stream = stream;
    describe(work);
    if (call.error)
      groupError = static_cast<ncclResult_t>(call.error);
  }
  return groupDepth > 0 ? groupError : endGroup();
}

/// The bits of a bf16, which are summed as an f32.
struct Bfloat {
  uint16_t bits;
  Bfloat() = default;
  explicit Bfloat(float x) {
    auto wide = std::bit_cast<uint32_t>(x);
    bits = x != x ? 0x7FFF : (wide + 0x7FFFU + (wide >> 16U & 1U)) >> 16U;
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16U); }
};

template <typename Visit>
auto withElement(ncclDataType_t type, Visit visit) {
  switch (type) {
  case ncclInt8:
    return visit(int8_t{});
  case ncclUint8:
    return visit(uint8_t{});
  case ncclInt32:
    return visit(int32_t{});
  case ncclUint32:
    return visit(uint32_t{});
  case ncclInt64:
    return visit(int64_t{});
  case ncclUint64:
    return visit(uint64_t{});
  case ncclFloat16:
    return visit(_Float16{});
  case ncclBfloat16:
    return visit(Bfloat{});
  case ncclFloat32:
    return visit(float{});
  case ncclFloat64:
    return visit(double{});
  default:
    violation("unknown NCCL type ", type);
  }
}

size_t sizeOf(size_t count, ncclDataType_t type) {
  return count *
         withElement(type, [](auto element) { return sizeof(element); });
}

/// As in NCCL, a maximum or a minimum drops a NaN.
template <typename T>
T combine(ncclRedOp_t op, T x, T y) {
  if (op == ncclSum || op == ncclProd)
    return T(op == ncclSum ? x + y : x * y);
  return x != x || (op == ncclMax ? y > x : y < x) ? y : x;
}

uint64_t toAddress(const void *pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

/// Each rank sends to all, from `from` or from the receiver's piece of it.
ncclResult_t addCollective(const char *function, const void *from, void *to,
                           size_t count, ncclDataType_t type,
                           std::optional<ncclRedOp_t> op, bool scatters,
                           ncclComm_t comm, CUstream stream) {
  size_t size = sizeOf(count, type);
  std::ostringstream call;
  call << function << '(' << count << ", " << type << ", "
       << op.value_or(ncclSum) << ')';
  auto reduce = [=](std::byte *sums, const std::byte *terms, size_t sizeBytes) {
    withElement(type, [&]<typename T>(T) {
      for (size_t at = 0; at < sizeBytes; at += sizeof(T)) {
        T x, y;
        std::memcpy(&x, sums + at, sizeof(T));
        std::memcpy(&y, terms + at, sizeof(T));
        x = combine(*op, x, y);
        std::memcpy(sums + at, &x, sizeof(T));
      }
    });
  };
  return add(function, comm, stream, [&](Work &work) {
    if ((toAddress(from) | toAddress(to)) % sizeOf(1, type) != 0)
      violation(function, ": an address is misaligned");
    ++work.collectives;
    bool isAllReduce = op && !scatters;
    int hops = (isAllReduce ? 2 : 1) * (comm->count - 1);
    work.hops += hops;
    work.sizeBytes += 1.0 * hops * size / (isAllReduce ? comm->count : 1);
    for (int peer = 0; peer < comm->count; ++peer) {
      work.sends.push_back({peer, call.str(),
                            toAddress(from) + (scatters ? peer * size : 0),
                            size});
      work.receives.push_back(
          {peer, call.str(), toAddress(to) + (op ? 0 : peer * size), size});
      if (op && peer > 0)
        work.receives.back().combine = reduce;
    }
  });
}

Message describeMessage(const void *address, size_t count, ncclDataType_t type,
                        int peer) {
  size_t size = sizeOf(count, type);
  return {peer, "a message(" + std::to_string(size) + ")", toAddress(address),
          size};
}

} // namespace

ncclResult_t ncclGetVersion(int *version) {
  *version = state().settings.nccl;
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "a remote or network error" : "an error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  std::random_device random;
  std::snprintf(id->internal, sizeof(id->internal), "weir-nccl-%x%x-", random(),
                random());
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++groupDepth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (groupDepth == 0)
    violation("ncclGroupEnd: no group is open");
  return --groupDepth > 0 ? ncclSuccess : endGroup();
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int count, ncclUniqueId id,
                              int rank) {
  {
    Call call(__func__, Needs::Context);
    call.require(rank >= 0 && rank < count, "the rank is out of range");
    if (call.error) {
      groupError = static_cast<ncclResult_t>(call.error);
    } else {
      call.create(out, new ncclComm{std::filesystem::temp_directory_path() /
                                        id.internal,
                                    rank, count, call.context});
      joining.push_back(*out);
    }
  }
  return groupDepth > 0 ? groupError : endGroup();
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->isAborted = true;
  while (comm->running > 0)
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  std::error_code ignored;
  for (auto [peer, number] : comm->received)
    while (std::filesystem::remove(pathOf(*comm, peer, comm->rank, number),
                                   ignored))
      ++number;
  Call call(__func__, Needs::Context);
  call.destroy(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
  Call call(__func__, Needs::Init);
  call.ownerOf(comm);
  *error = comm->lateError;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count,
                           ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return addCollective(__func__, from, to, count, type, op, false, comm,
                       stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count,
                               ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return addCollective(__func__, from, to, count, type, op, true, comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count,
                           ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return addCollective(__func__, from, to, count, type, std::nullopt, false,
                       comm, stream);
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t comm, cudaStream_t stream) {
  return add(__func__, comm, stream, [&](Work &work) {
    work.sends.push_back(describeMessage(from, count, type, peer));
    work.sizeBytes += peer == comm->rank ? 0 : work.sends.back().sizeBytes;
  });
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add(__func__, comm, stream, [&](Work &work) {
    work.receives.push_back(describeMessage(to, count, type, peer));
  });
}
