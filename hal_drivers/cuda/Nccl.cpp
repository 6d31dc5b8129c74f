#include "hal_drivers/cuda/Nccl.h"

#include "hal_drivers/cuda/ComputeStream.h"
#include "hal_drivers/cuda/CudaBuffer.h"
#include "runtime/base/System.h"

#include <bit>
#include <shared_mutex>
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
  ncclComm_t handle = nullptr;
};

void *addressOf(const Range &range, const Bindings &bindings,
                uint64_t skip = 0) {
  const auto &buffer = static_cast<const CudaBuffer &>(*bindings[range.slot]);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): how NCCL takes an address.
  return reinterpret_cast<void *>(buffer.address() + range.offset + skip);
}

Status queueMessages(const Rank &rank, int count, const Collective &collective,
                     const Bindings &bindings, CUstream stream) {
  bool isAll = collective.kind == Kind::AllToAll;
  uint64_t size = collective.source.size / (isAll ? count : 1);
  for (int peer = 0; peer < count; ++peer) {
    uint64_t skip = isAll ? peer * size : 0;
    if (isAll || std::ranges::count(collective.receivers, peer))
      WEIR_TRY(WEIR_NCCL(Send, addressOf(collective.source, bindings, skip),
                         size, ncclUint8, peer, rank.handle, stream));
    if (isAll || collective.sender == peer)
      WEIR_TRY(WEIR_NCCL(Recv,
                         addressOf(collective.destination, bindings, skip),
                         size, ncclUint8, peer, rank.handle, stream));
  }
  return {};
}

Status queueCollective(const Rank &rank, int members,
                       const Collective &collective, const Bindings &bindings,
                       CUstream stream) {
  void *from = addressOf(collective.source, bindings),
       *to = addressOf(collective.destination, bindings);
  auto [type, elementBytes] =
      kElements[static_cast<size_t>(collective.element)];
  ncclRedOp_t reduction =
      kReductions[static_cast<size_t>(collective.reduction)];
  size_t count = collective.destination.size / elementBytes;
  switch (collective.kind) {
  case Kind::AllReduce:
    return WEIR_NCCL(AllReduce, from, to, count, type, reduction, rank.handle,
                     stream);
  case Kind::ReduceScatter:
    return WEIR_NCCL(ReduceScatter, from, to, count, type, reduction,
                     rank.handle, stream);
  case Kind::AllGather:
    return WEIR_NCCL(AllGather, from, to, collective.source.size, ncclUint8,
                     rank.handle, stream);
  default:
    WEIR_TRY(checkNccl(nccl->GroupStart(), "ncclGroupStart"));
    Status status = queueMessages(rank, members, collective, bindings, stream);
    Status ended = checkNccl(nccl->GroupEnd(), "ncclGroupEnd");
    return status.ok() ? ended : status;
  }
}

class NcclClique final : public Clique {
public:
  NcclClique(Ref<Communicator> communicator, int count)
      : communicator(std::move(communicator)), count(count) {}
  ~NcclClique() override {
    abort(makeError(ErrorCode::Cancelled, "the clique was closed"));
    if (watcher.joinable())
      watcher.join();
  }

  void addRank(int number, const Ref<const Context> &context) {
    ranks.push_back({number, context});
  }

  /// One thread may drive several ranks only within a group.
  Status connect(const ncclUniqueId &id) {
    // NCCL changes the current device, which this undoes.
    WEIR_TRY(ranks.front().context->with([&] {
      WEIR_TRY(checkNccl(nccl->GroupStart(), "ncclGroupStart"));
      Status status;
      for (Rank &rank : ranks)
        if (status.ok())
          status = rank.context->with([&] {
            return WEIR_NCCL(CommInitRank, &rank.handle, count, id,
                             rank.number);
          });
      Status ended = checkNccl(nccl->GroupEnd(), "ncclGroupEnd");
      return status.ok() ? ended : status;
    }));
    watcher = std::thread([this] { watch(); });
    return {};
  }

  Status start(const Collective &collective, const Bindings &bindings,
               NativeQueue &queue) override {
    std::shared_lock lock(mutex);
    WEIR_TRY(failure);
    const Rank &rank =
        *std::ranges::find(ranks, collective.rank, &Rank::number);
    return rank.context->with([&] {
      return queueCollective(rank, count, collective, bindings,
                             static_cast<ComputeStream &>(queue).handle());
    });
  }

  void abort(const Status &cause) override {
    std::unique_lock lock(mutex);
    if (failure.ok())
      failure = cause;
    // A rank's abort waits for its kernels, which may wait for another rank's.
    std::vector<std::jthread> aborts;
    for (Rank &rank : ranks)
      if (rank.handle)
        aborts.emplace_back([&rank] {
          (void)rank.context->with([&] {
            return WEIR_NCCL(CommAbort, std::exchange(rank.handle, nullptr));
          });
        });
  }

  Status status() const override {
    std::shared_lock lock(mutex);
    return failure;
  }

private:
  Status poll() const {
    std::shared_lock lock(mutex);
    WEIR_TRY(failure);
    for (const Rank &rank : ranks) {
      ncclResult_t late = ncclSuccess;
      WEIR_TRY(WEIR_NCCL(CommGetAsyncError, rank.handle, &late));
      WEIR_TRY(checkNccl(late, "NCCL"));
    }
    return communicator ? communicator->status() : Status();
  }

  /// A kernel whose peer has failed never ends by itself.
  void watch() {
    using namespace std::chrono_literals;
    Status status;
    while ((status = poll()).ok())
      std::this_thread::sleep_for(5ms);
    abort(status);
  }

  Ref<Communicator> communicator;
  const int count;
  mutable std::shared_mutex mutex;
  std::vector<Rank> ranks;
  Status failure;
  std::thread watcher;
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
    int count = static_cast<int>(members.size());
    auto clique = std::make_shared<NcclClique>(std::move(communicator), count);
    for (int number = 0; number < count; ++number)
      if (auto *maker =
              static_cast<NcclMaker *>(members[number]->cliqueMaker()))
        clique->addRank(number, maker->context);
    ncclUniqueId unique{};
    id.copy(unique.internal, sizeof(unique.internal));
    WEIR_TRY(clique->connect(unique));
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
