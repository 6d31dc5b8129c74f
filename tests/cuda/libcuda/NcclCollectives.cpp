//===- NcclCollectives.cpp - The collectives that Weir calls for ----------===//

#include "tests/cuda/libcuda/Nccl.h"

#include <cstring>

using namespace weir::emulator;

void weir::emulator::runExchange(ncclComm &comm, const Exchange &exchange) {
  // The clock knows a message by its ends and its number.
  std::vector<std::string> sendKeys, receiveKeys;
  auto makeKey = [&](int from, int to, uint64_t number) {
    return comm.clique->id + std::to_string(from) + "-" + std::to_string(to) +
           "-" + std::to_string(number);
  };
  for (const Message &send : exchange.sends)
    sendKeys.push_back(makeKey(comm.rank, send.peer, comm.sent[send.peer]++));
  for (const Message &receive : exchange.receives)
    receiveKeys.push_back(
        makeKey(receive.peer, comm.rank, comm.received[receive.peer]++));
  {
    std::unique_lock lock(state().mutex);
    if (!startKernel(lock, "ncclKernel", comm.context))
      return;
    simulated::addCollective(sendKeys, receiveKeys, std::max(exchange.hops, 1),
                             exchange.sizeBytes);
    for (const Message &send : exchange.sends)
      if (send.peer != comm.rank)
        state().counts["bytes through NCCL"] += send.sizeBytes;
    // An error that shows only when it is polled for leaves all ranks waiting.
    if (CUresult late = state().note("network", comm.context)) {
      comm.result = static_cast<ncclResult_t>(late);
      comm.changed.wait(lock, [&] { return comm.mailbox.isClosed(); });
    }
    if (std::chrono::milliseconds delay{state().settings.delay}; delay.count())
      comm.changed.wait_for(lock, delay,
                            [&] { return comm.mailbox.isClosed(); });
    if (state().settings.dry)
      return;
  }
  auto locate = [&](const Message &message) {
    return locateGlobal(comm.context->device, message.address,
                        message.sizeBytes);
  };
  for (size_t i = 0; const Message &send : exchange.sends)
    comm.send(send.peer, sendKeys[i++],
              send.call + std::string(reinterpret_cast<char *>(locate(send)),
                                      send.sizeBytes));
  for (size_t i = 0; const Message &receive : exchange.receives) {
    std::optional<std::string> text = comm.take(receive.peer, receiveKeys[i++]);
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

namespace {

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

/// Each rank sends to all, from `from` or from the receiver's piece of it. If
/// there is a `root`, only it receives a reduction, or sends anything else.
ncclResult_t addCollective(const char *function, const void *from, void *to,
                           size_t count, ncclDataType_t type,
                           std::optional<ncclRedOp_t> op, bool scatters,
                           ncclComm_t comm, CUstream stream, int root = -1) {
  size_t size = sizeOf(count, type);
  std::ostringstream call;
  call << function << '(' << count << ", " << type << ", "
       << op.value_or(ncclSum) << ", " << root << ')';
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
  return addToGroup(function, comm, stream, [&](Exchange &exchange) {
    if ((toAddress(from) | toAddress(to)) % sizeOf(1, type) != 0)
      violation(function, ": an address is misaligned");
    ++exchange.collectives;
    if (root >= comm->count)
      violation(function, ": there is no rank ", root);
    bool isAllReduce = op && !scatters && root < 0;
    int hops = (isAllReduce ? 2 : 1) * (comm->count - 1);
    // The rings of a group run side by side.
    exchange.hops = std::max(exchange.hops, hops);
    exchange.sizeBytes +=
        1.0 * hops * size / (isAllReduce || root >= 0 ? comm->count : 1);
    auto carries = [&](int sender, int receiver) {
      return root < 0 || root == (op ? receiver : sender);
    };
    for (int peer = 0; peer < comm->count; ++peer) {
      if (carries(comm->rank, peer))
        exchange.sends.push_back(
            {peer, call.str(), toAddress(from) + (scatters ? peer * size : 0),
             size});
      if (!carries(peer, comm->rank))
        continue;
      exchange.receives.push_back(
          {peer, call.str(),
           toAddress(to) + (op || root >= 0 ? 0 : peer * size), size});
      if (op && peer > 0)
        exchange.receives.back().combine = reduce;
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

ncclResult_t ncclReduce(const void *from, void *to, size_t count,
                        ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return addCollective(__func__, from, to, count, type, op, false, comm, stream,
                       root);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count,
                           ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return addCollective(__func__, from, to, count, type, std::nullopt, false,
                       comm, stream, root);
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t comm, cudaStream_t stream) {
  return addToGroup(__func__, comm, stream, [&](Exchange &exchange) {
    exchange.sends.push_back(describeMessage(from, count, type, peer));
    exchange.sizeBytes +=
        peer == comm->rank ? 0 : exchange.sends.back().sizeBytes;
  });
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return addToGroup(__func__, comm, stream, [&](Exchange &exchange) {
    exchange.receives.push_back(describeMessage(to, count, type, peer));
  });
}
