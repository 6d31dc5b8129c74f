#include "hal_drivers/cuda/Nccl.h"

#include "hal_drivers/cuda/CudaBuffer.h"
#include "hal_drivers/cuda/NcclRanks.h"
#include "hal_drivers/cuda/QueueStream.h"

#include <algorithm>
#include <bit>
#include <thread>

namespace weir::hal::cuda {
namespace {

using Kind = Collective::Kind;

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

void *addressOf(const Range &range, const Bindings &bindings,
                uint64_t skip = 0) {
  const auto &buffer = static_cast<const CudaBuffer &>(*bindings[range.slot]);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): how NCCL takes an address.
  return reinterpret_cast<void *>(buffer.address() + range.offset + skip);
}

/// Queues the call for one piece of a collective, or for one peer of a
/// permutation.
Status queuePiece(ncclComm_t handle, int piece, const Collective &collective,
                  const Bindings &bindings, CUstream stream) {
  Kind kind = collective.kind;
  uint64_t size = collective.liveBytes,
           skip = kind == Kind::Permute ? 0 : piece * collective.pieceBytes;
  void *from = addressOf(collective.source, bindings,
                         kind == Kind::AllGather ? 0 : skip),
       *to = addressOf(collective.destination, bindings,
                       kind == Kind::ReduceScatter ? 0 : skip);
  auto [type, elementBytes] =
      kElements[static_cast<size_t>(collective.element)];
  ncclRedOp_t reduction =
      kReductions[static_cast<size_t>(collective.reduction)];
  switch (kind) {
  case Kind::AllReduce:
    if (skip >= collective.source.size)
      return {};
    return WEIR_NCCL(AllReduce, from, to, size / elementBytes, type, reduction,
                     handle, stream);
  case Kind::ReduceScatter:
    return WEIR_NCCL(Reduce, from, to, size / elementBytes, type, reduction,
                     piece, handle, stream);
  case Kind::AllGather:
    return WEIR_NCCL(Broadcast, from, to, size, ncclUint8, piece, handle,
                     stream);
  default:
    bool isAll = kind == Kind::AllToAll;
    if (isAll || std::ranges::count(collective.receivers, piece))
      WEIR_TRY(WEIR_NCCL(Send, from, size, ncclUint8, piece, handle, stream));
    if (isAll || collective.sender == piece)
      WEIR_TRY(WEIR_NCCL(Recv, to, size, ncclUint8, piece, handle, stream));
    return {};
  }
}

Status queueCollective(ncclComm_t handle, int members,
                       const Collective &collective, const Bindings &bindings,
                       CUstream stream) {
  bool hasGaps = collective.liveBytes < collective.pieceBytes;
  if (hasGaps && collective.liveBytes == 0)
    return {};
  // NCCL's collectives take no gaps between pieces, but a group of calls is one
  // launch too.
  if (hasGaps || collective.kind > Kind::AllGather) {
    WEIR_TRY(WEIR_NCCL(GroupStart));
    Status status;
    for (int piece = 0; status.ok() && piece < members; ++piece)
      status = queuePiece(handle, piece, collective, bindings, stream);
    Status ended = WEIR_NCCL(GroupEnd);
    return status.ok() ? ended : status;
  }
  void *from = addressOf(collective.source, bindings),
       *to = addressOf(collective.destination, bindings);
  auto [type, elementBytes] =
      kElements[static_cast<size_t>(collective.element)];
  ncclRedOp_t reduction =
      kReductions[static_cast<size_t>(collective.reduction)];
  size_t count = collective.destination.size / elementBytes;
  if (collective.kind == Kind::AllReduce)
    return WEIR_NCCL(AllReduce, from, to, count, type, reduction, handle,
                     stream);
  if (collective.kind == Kind::ReduceScatter)
    return WEIR_NCCL(ReduceScatter, from, to, count, type, reduction, handle,
                     stream);
  return WEIR_NCCL(AllGather, from, to, collective.source.size, ncclUint8,
                   handle, stream);
}

class NcclClique final : public Clique {
public:
  NcclClique(const Ref<NcclRanks> &ranks, int count)
      : ranks(ranks), count(count), watcher([ranks] { ranks->watch(); }) {}
  ~NcclClique() override {
    if (ranks->close())
      watcher.join();
    else
      watcher.detach();
  }

  Status start(const Collective &collective, const Bindings &bindings,
               NativeQueue &queue) override {
    CUstream stream = static_cast<QueueStream &>(queue).handle();
    auto call = [&](ncclComm_t handle) {
      return queueCollective(handle, count, collective, bindings, stream);
    };
    return ranks->launch(collective.rank, stream, std::ref(call));
  }
  void abort(const Status &cause) override { ranks->fail(cause); }
  Status status() const override { return ranks->status(); }

private:
  const Ref<NcclRanks> ranks;
  const int count;
  std::thread watcher;
};

class NcclMaker final : public CliqueMaker {
public:
  explicit NcclMaker(Ref<const Context> context)
      : context(std::move(context)) {}

  std::string identify() override {
    // The GPU's UUID identifies it. An ordinal would not, since a launcher may
    // show each process one GPU, as 0.
    CUuuid uuid{};
    if (!loadNccl() ||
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
    auto remote = std::ranges::find(members, true, &Device::isRemote);
    auto ranks = remote == members.end()
                     ? std::make_shared<NcclRanks>()
                     : std::make_shared<NcclRanks>(
                           communicator, *(*remote)->info().remoteProcess);
    int count = static_cast<int>(members.size());
    for (int number = 0; number < count; ++number)
      if (auto *maker =
              static_cast<NcclMaker *>(members[number]->cliqueMaker()))
        WEIR_TRY(ranks->add(number, maker->context));
    auto clique = std::make_shared<NcclClique>(ranks, count);
    ncclUniqueId unique{};
    id.copy(unique.internal, sizeof(unique.internal));
    WEIR_TRY(ranks->join(unique, count));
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
