#include "hal_drivers/cuda/CopyStream.h"

#include <algorithm>
#include <cstring>

namespace weir::hal::cuda {

static uint64_t sizeAt(uint64_t offset, uint64_t sizeBytes) {
  return std::min(kPieceBytes, sizeBytes - offset);
}

Status queueCopy(const Context &fromContext, CUdeviceptr from,
                 const Context &toContext, CUdeviceptr to, uint64_t sizeBytes,
                 CUstream stream) {
  if (sizeBytes == 0)
    return {};
  if (fromContext.handle() == toContext.handle())
    return WEIR_CU(MemcpyDtoDAsync, to, from, sizeBytes, stream);
  return WEIR_CU(MemcpyPeerAsync, to, toContext.handle(), from,
                 fromContext.handle(), sizeBytes, stream);
}

CopyStream::Piece &CopyStream::pieceAt(uint64_t offset) {
  return pieces[offset / kPieceBytes % pieces.size()];
}

Status CopyStream::prepare() {
  if (stream)
    return {};
  for (Piece &piece : pieces) {
    WEIR_ASSIGN(piece.memory, allocatePinned(context, kPieceBytes));
    WEIR_ASSIGN(piece.copied, makeEvent(context));
  }
  WEIR_ASSIGN(stream, makeStream(context));
  return {};
}

Status CopyStream::drain() {
  WEIR_TRY(WEIR_CU(EventRecord, pieces[0].copied.get(), stream.get()));
  return waitFor(pieces[0].copied);
}

template <typename Body>
Status CopyStream::run(Body body) {
  return context->with([&] {
    WEIR_TRY(prepare());
    Status status = body(), drained = drain();
    return status.ok() ? drained : status;
  });
}

Status CopyStream::upload(std::span<const std::byte> from, CUdeviceptr to) {
  std::scoped_lock lock(mutex);
  return run([&] {
    for (uint64_t done = 0; done < from.size(); done += kPieceBytes) {
      Piece &piece = pieceAt(done);
      uint64_t size = sizeAt(done, from.size());
      WEIR_TRY(waitFor(piece.copied));
      std::memcpy(piece.memory.get(), &from[done], size);
      WEIR_TRY(WEIR_CU(MemcpyHtoDAsync, to + done, piece.memory.get(), size,
                       stream.get()));
      WEIR_TRY(WEIR_CU(EventRecord, piece.copied.get(), stream.get()));
    }
    return Status();
  });
}

Status CopyStream::download(CUdeviceptr from, std::span<std::byte> to) {
  auto fetch = [&](uint64_t offset) {
    if (offset >= to.size())
      return Status();
    Piece &piece = pieceAt(offset);
    WEIR_TRY(WEIR_CU(MemcpyDtoHAsync, piece.memory.get(), from + offset,
                     sizeAt(offset, to.size()), stream.get()));
    return WEIR_CU(EventRecord, piece.copied.get(), stream.get());
  };
  std::scoped_lock lock(mutex);
  return run([&] {
    WEIR_TRY(fetch(0));
    for (uint64_t done = 0; done < to.size(); done += kPieceBytes) {
      WEIR_TRY(fetch(done + kPieceBytes));
      WEIR_TRY(waitFor(pieceAt(done).copied));
      std::memcpy(&to[done], pieceAt(done).memory.get(),
                  sizeAt(done, to.size()));
    }
    return Status();
  });
}

/// Each stream waits for the other's event, so the host only queues the work.
Status CopyStream::relay(CUdeviceptr from, CopyStream &receiver, CUdeviceptr to,
                         uint64_t sizeBytes) {
  CUstream sending = stream.get(), receiving = receiver.stream.get();
  for (uint64_t done = 0; done < sizeBytes; done += kPieceBytes) {
    void *memory = pieceAt(done).memory.get();
    CUevent filled = pieceAt(done).copied.get();
    CUevent emptied = receiver.pieceAt(done).copied.get();
    uint64_t size = sizeAt(done, sizeBytes);
    WEIR_TRY(context->with([&] {
      if (done >= pieces.size() * kPieceBytes)
        WEIR_TRY(WEIR_CU(StreamWaitEvent, sending, emptied, 0));
      WEIR_TRY(WEIR_CU(MemcpyDtoHAsync, memory, from + done, size, sending));
      return WEIR_CU(EventRecord, filled, sending);
    }));
    WEIR_TRY(WEIR_CU(StreamWaitEvent, receiving, filled, 0));
    WEIR_TRY(WEIR_CU(MemcpyHtoDAsync, to + done, memory, size, receiving));
    WEIR_TRY(WEIR_CU(EventRecord, emptied, receiving));
  }
  return {};
}

Status CopyStream::send(CUdeviceptr from, CopyStream &receiver, CUdeviceptr to,
                        uint64_t sizeBytes) {
  if (context->isLinkedTo(*receiver.context)) {
    std::scoped_lock lock(mutex);
    return run([&] {
      return queueCopy(*context, from, *receiver.context, to, sizeBytes,
                       stream.get());
    });
  }
  std::scoped_lock lock(mutex, receiver.mutex);
  return run([&] {
    return receiver.run([&] { return relay(from, receiver, to, sizeBytes); });
  });
}

} // namespace weir::hal::cuda
