//===- CopyStream.h - Copies that do not wait behind kernels --------------===//
// Copies are double-buffered through two pieces of pinned memory, so that the
// host fills or empties one while the GPU copies the other.

#pragma once

#include "hal_drivers/cuda/Context.h"

#include <array>
#include <span>

namespace weir::hal::cuda {

/// A piece is large enough to hide a copy's fixed cost, and small enough for a
/// cache.
inline constexpr uint64_t kPieceBytes = uint64_t{2} << 20U;

/// Queues a copy between contexts that are linked, or within one. The stream's
/// context must be current.
Status queueCopy(const Context &fromContext, CUdeviceptr from,
                 const Context &toContext, CUdeviceptr to, uint64_t sizeBytes,
                 CUstream stream);

/// Threading: any thread may call any method. Each returns when it is done.
class CopyStream {
public:
  explicit CopyStream(Ref<const Context> context)
      : context(std::move(context)) {}

  Status upload(std::span<const std::byte> from, CUdeviceptr to);
  Status download(CUdeviceptr from, std::span<std::byte> to);
  /// Copies to the memory of `receiver`'s device: directly if the two are
  /// linked, or else through pinned memory.
  Status send(CUdeviceptr from, CopyStream &receiver, CUdeviceptr to,
              uint64_t sizeBytes);

private:
  struct Piece {
    PinnedMemory memory;
    /// The end of this stream's last copy for the piece.
    Event copied;
  };

  /// Runs `body`, and returns when the stream is idle, even after an error.
  template <typename Body>
  Status run(Body body);
  Status prepare();
  Status drain();
  Status relay(CUdeviceptr from, CopyStream &receiver, CUdeviceptr to,
               uint64_t sizeBytes);
  Piece &pieceAt(uint64_t offset);

  Ref<const Context> context;
  std::mutex mutex;
  Stream stream;
  std::array<Piece, 2> pieces;
};

} // namespace weir::hal::cuda
