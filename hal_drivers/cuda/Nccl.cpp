#include "hal_drivers/cuda/Nccl.h"

#include "hal_drivers/cuda/CudaBuffer.h"
#include "runtime/base/System.h"

#include <bit>
#include <thread>

#include <dlfcn.h>
#include <nccl.h>

// These functions have had the same signatures since NCCL 2.10, which added
// bf16.
// clang-format off
#define WEIR_NCCL_FUNCTIONS(X)                                                 \
  X(GetVersion) X(GetErrorString) X(GetUniqueId) X(CommInitRank) X(CommAbort)  \
  X(CommGetAsyncError) X(GroupStart) X(GroupEnd) X(AllReduce)                  \
  X(ReduceScatter) X(AllGather) X(Send) X(Recv)
// clang-format on

#define WEIR_NCCL(name, ...) checkNccl(nccl->name(__VA_ARGS__), "nccl" #name)

namespace weir::hal::cuda {
namespace {

using Kind = Collective::Kind;

struct Nccl {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define WEIR_NCCL_DECLARE(name) decltype(&nccl##name) name;
  // NOLINTNEXTLINE(readability-identifier-naming): they keep NCCL's names.
  WEIR_NCCL_FUNCTIONS(WEIR_NCCL_DECLARE)
#undef WEIR_NCCL_DECLARE
};

/// Written once, by `loadNccl`.
std::optional<Nccl> nccl;

bool loadNccl() {
  constexpr int kOldestVersion = 21000;
  void *library = ::dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  Nccl found{};
#define WEIR_NCCL_RESOLVE(name)                                                \
  if (!library || !resolve(library, "nccl" #name, found.name))                 \
    return false;
  WEIR_NCCL_FUNCTIONS(WEIR_NCCL_RESOLVE)
#undef WEIR_NCCL_RESOLVE
  int version = 0;
  if (found.GetVersion(&version) == ncclSuccess && version >= kOldestVersion)
    nccl = found;
  return nccl.has_value();
}

Status checkNccl(ncclResult_t result, const char *function) {
  if (result == ncclSuccess)
    return {};
  return makeError(ErrorCode::System, function, " gave '",
                   nccl->GetErrorString(result),
                   "'; NCCL_DEBUG=WARN says more, and the device option nccl=0 "
                   "does without NCCL");
}

/// NCCL's types, each with the size of an element, in the order of
/// `Collective::Element`.
constexpr auto kElements =
    std::to_array<std::pair<ncclDataType_t, size_t>>({{ncclInt8, 1},
                                                      {ncclUint8, 1},
                                                      {ncclInt32, 4},
                                                      {ncclUint32, 4},
                                                      {ncclInt64, 8},
                                                      {ncclUint64, 8},
                                                      {ncclFloat16, 2},
                                                      {ncclBfloat16, 2},
                                                      {ncclFloat32, 4},
                                                      {ncclFloat64, 8}});
constexpr std::array kReductions = {ncclSum, ncclProd, ncclMax, ncclMin};

/// A member that is in this process.
struct Rank {
  int number;
  Ref<const Context> context;
  Stream stream;
  Event done;
  ncclComm_t handle = nullptr;
};

void *addressOf(const Range &range, const Bindings &bindings,
                uint64_t skip = 0) {
  const auto &buffer = static_cast<const CudaBuffer &>(*bindings[range.slot]);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): how NCCL takes an address.
  return reinterpret_cast<void *>(buffer.address() + range.offset + skip);
}

Status queueMessages(const Rank &rank, const Collective &collective,
                     const Bindings &bindings) {
  const Collective::Member &own = collective.members[rank.number];
  bool isAll = collective.kind == Kind::AllToAll;
  int count = static_cast<int>(collective.members.size());
  uint64_t size = own.source.size / (isAll ? count : 1);
  for (int peer = 0; peer < count; ++peer) {
    uint64_t skip = isAll ? peer * size : 0;
    if (isAll || collective.members[peer].sender == rank.number)
      WEIR_TRY(WEIR_NCCL(Send, addressOf(own.source, bindings, skip), size,
                         ncclUint8, peer, rank.handle, rank.stream.get()));
    if (isAll || own.sender == peer)
      WEIR_TRY(WEIR_NCCL(Recv, addressOf(own.destination, bindings, skip), size,
                         ncclUint8, peer, rank.handle, rank.stream.get()));
  }
  return {};
}

Status queueCollective(const Rank &rank, const Collective &collective,
                       const Bindings &bindings) {
  const Collective::Member &own = collective.members[rank.number];
  void *from = addressOf(own.source, bindings),
       *to = addressOf(own.destination, bindings);
  auto [type, elementBytes] =
      kElements[static_cast<size_t>(collective.element)];
  ncclRedOp_t reduction =
      kReductions[static_cast<size_t>(collective.reduction)];
  size_t count = own.destination.size / elementBytes;
  switch (collective.kind) {
  case Kind::AllReduce:
    return WEIR_NCCL(AllReduce, from, to, count, type, reduction, rank.handle,
                     rank.stream.get());
  case Kind::ReduceScatter:
    return WEIR_NCCL(ReduceScatter, from, to, count, type, reduction,
                     rank.handle, rank.stream.get());
  case Kind::AllGather:
    return WEIR_NCCL(AllGather, from, to, own.source.size, ncclUint8,
                     rank.handle, rank.stream.get());
  default:
    return queueMessages(rank, collective, bindings);
  }
}

class NcclClique final : public Clique {
public:
  explicit NcclClique(Ref<Communicator> communicator)
      : communicator(std::move(communicator)) {}
  ~NcclClique() override { abort(); }

  Status addRank(int number, const Ref<const Context> &context) {
    return context->with([&] {
      WEIR_ASSIGN(Stream stream, makeStream(context));
      WEIR_ASSIGN(Event done, makeEvent(context));
      ranks.push_back({number, context, std::move(stream), std::move(done)});
      return Status();
    });
  }

  Status connect(const ncclUniqueId &id, int count) {
    return inGroup([&](Rank &rank) {
      return WEIR_NCCL(CommInitRank, &rank.handle, count, id, rank.number);
    });
  }

  Status run(const Collective &collective, const Bindings &bindings) override {
    std::scoped_lock lock(mutex);
    WEIR_TRY(failure);
    failure = inGroup([&](Rank &rank) {
      return queueCollective(rank, collective, bindings);
    });
    if (failure.ok())
      failure = finish();
    if (!failure.ok())
      abort();
    return failure;
  }

private:
  /// One thread may drive several ranks only within a group.
  template <typename Body>
  Status inGroup(Body body) {
    // NCCL changes the current device, which this undoes.
    return ranks.front().context->with([&] {
      WEIR_TRY(checkNccl(nccl->GroupStart(), "ncclGroupStart"));
      Status status;
      for (Rank &rank : ranks)
        if (status.ok())
          status = rank.context->with([&] { return body(rank); });
      Status ended = checkNccl(nccl->GroupEnd(), "ncclGroupEnd");
      return status.ok() ? ended : status;
    });
  }

  /// Sets `isDone` if all ranks have finished. Fails on an error in CUDA, in
  /// NCCL or in another process.
  Status poll(bool &isDone) const {
    isDone = true;
    for (const Rank &rank : ranks) {
      WEIR_TRY(rank.context->with([&] {
        CUresult result = api().EventQuery(rank.done.get());
        isDone &= result == CUDA_SUCCESS;
        return result == CUDA_ERROR_NOT_READY ? Status()
                                              : check(result, "cuEventQuery");
      }));
      ncclResult_t late = ncclSuccess;
      WEIR_TRY(WEIR_NCCL(CommGetAsyncError, rank.handle, &late));
      WEIR_TRY(checkNccl(late, "NCCL"));
    }
    return communicator && !isDone ? communicator->status() : Status();
  }

  /// Waits for the collective by polling, since a kernel whose peer has failed
  /// never ends by itself.
  Status finish() const {
    using namespace std::chrono_literals;
    for (const Rank &rank : ranks)
      WEIR_TRY(rank.context->with([&] {
        return WEIR_CU(EventRecord, rank.done.get(), rank.stream.get());
      }));
    Status status;
    auto isOver = [&] {
      bool isDone = false;
      status = poll(isDone);
      return isDone || !status.ok();
    };
    if (!spinUntil(isOver, 500us, /*holdFor=*/0ns))
      while (!isOver())
        std::this_thread::sleep_for(100us);
    return status;
  }

  /// Unlike `ncclCommDestroy`, this waits for no other process.
  void abort() {
    for (Rank &rank : ranks)
      if (rank.handle)
        (void)rank.context->with([&] {
          return WEIR_NCCL(CommAbort, std::exchange(rank.handle, nullptr));
        });
  }

  Ref<Communicator> communicator;
  std::mutex mutex;
  std::vector<Rank> ranks;
  Status failure;
};

class NcclMaker final : public CliqueMaker {
public:
  explicit NcclMaker(Ref<const Context> context)
      : context(std::move(context)) {}

  std::string identify() override {
    static const bool isLoaded = loadNccl();
    // The GPU's UUID identifies it. An ordinal would not, since a launcher may
    // show each process one GPU, as 0.
    CUuuid uuid{};
    if (!isLoaded ||
        api().DeviceGetUuid(&uuid, context->device()) != CUDA_SUCCESS)
      return "";
    auto [high, low] = std::bit_cast<std::array<uint64_t, 2>>(uuid);
    return concat(high, "-", low);
  }

  Result<std::string> makeId() override {
    ncclUniqueId id{};
    WEIR_TRY(WEIR_NCCL(GetUniqueId, &id));
    return std::string(id.internal, sizeof(id.internal));
  }

  Result<Ref<Clique>> join(std::string_view id,
                           std::span<const Ref<Device>> members,
                           Ref<Communicator> communicator) override {
    auto clique = std::make_shared<NcclClique>(std::move(communicator));
    int count = static_cast<int>(members.size());
    for (int number = 0; number < count; ++number)
      if (auto *maker =
              static_cast<NcclMaker *>(members[number]->cliqueMaker()))
        WEIR_TRY(clique->addRank(number, maker->context));
    ncclUniqueId unique{};
    id.copy(unique.internal, sizeof(unique.internal));
    WEIR_TRY(clique->connect(unique, count));
    return clique;
  }

private:
  Ref<const Context> context;
};

} // namespace

std::unique_ptr<CliqueMaker> makeNcclMaker(Ref<const Context> context) {
  return std::make_unique<NcclMaker>(std::move(context));
}

} // namespace weir::hal::cuda
