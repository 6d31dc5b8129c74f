#include "runtime/hal/Remote.h"

#include <cstring>

namespace weir::hal {
namespace {

/// A transfer is cut into messages of this size, of which a few are in flight:
/// staging then overlaps with sending, and a long transfer shows progress to
/// the watchdog.
constexpr uint64_t kPieceBytes = uint64_t{4} << 20U;
constexpr size_t kPiecesInFlight = 3;

class RemoteBuffer final : public Buffer {
public:
  explicit RemoteBuffer(uint64_t sizeBytes) : Buffer(sizeBytes, nullptr) {}

private:
  Status write(uint64_t, std::span<const std::byte>) override { return {}; }
  Status read(uint64_t, std::span<std::byte>) const override {
    return makeError(ErrorCode::InvalidArgument, "the data is in process ",
                     *device().info().remoteProcess,
                     ", so it must be gathered by all processes");
  }
};

class NoCommands final : public CommandBuffer {
  Status run(const Bindings &, std::vector<Timing> *) const override {
    return {};
  }
  bool isTiny() const override { return true; }
};

class RemoteDevice final : public Device {
public:
  RemoteDevice(DeviceInfo info, Ref<Communicator> communicator)
      : Device(std::move(info)), communicator(std::move(communicator)) {}

  const Ref<Communicator> communicator;

private:
  Result<Ref<Buffer>> makeBuffer(uint64_t sizeBytes) override {
    return std::make_shared<RemoteBuffer>(sizeBytes);
  }
  Result<Ref<Executable>> makeExecutable(std::span<const std::byte>,
                                         std::span<const std::string>,
                                         std::span<const Kernel>) override {
    return std::make_shared<Executable>();
  }
  Result<Ref<CommandBuffer>>
  makeCommandBuffer(const Executable *, std::span<const Command>) override {
    return std::make_shared<NoCommands>();
  }
};

/// This process's end of one transfer.
class Endpoint {
public:
  Endpoint(bool isSender, const Ref<Buffer> &local, const Device &remote,
           uint32_t channel)
      : isSender(isSender), local(local),
        communicator(*static_cast<const RemoteDevice &>(remote).communicator),
        process(*remote.info().remoteProcess), channel(channel) {}

  Status run(uint64_t offset, uint64_t sizeBytes) {
    size_t next = 0;
    for (uint64_t done = 0; done < sizeBytes; done += kPieceBytes) {
      Piece &piece = pieces[next++ % pieces.size()];
      WEIR_TRY(finish(piece));
      WEIR_TRY(
          start(piece, offset + done, std::min(kPieceBytes, sizeBytes - done)));
    }
    for (size_t i = 0; i < pieces.size(); ++i)
      WEIR_TRY(finish(pieces[next++ % pieces.size()]));
    return {};
  }

private:
  struct Piece {
    uint64_t offset = 0;
    std::span<std::byte> bytes;
    /// Allocated only if the host cannot address the buffer. Later pieces are
    /// no larger, so they reuse it.
    Ref<std::byte[]> staging;
    TimePoint done;
  };

  Status start(Piece &piece, uint64_t offset, uint64_t sizeBytes) {
    std::byte *direct = local->hostAddress();
    if (!direct && !piece.staging)
      piece.staging.reset(new std::byte[sizeBytes]);
    piece.offset = offset;
    piece.bytes = {direct ? direct + offset : piece.staging.get(), sizeBytes};
    Ref<const void> owner = direct ? Ref<const void>(local) : piece.staging;
    if (isSender && !direct)
      WEIR_TRY(local->download(offset, piece.bytes));
    piece.done =
        isSender ? communicator.send(process, channel, piece.bytes, owner)
                 : communicator.receive(process, channel, piece.bytes, owner);
    return {};
  }

  Status finish(const Piece &piece) {
    WEIR_TRY(piece.done.wait());
    if (!isSender && piece.staging)
      return local->upload(piece.offset, piece.bytes);
    return {};
  }

  const bool isSender;
  const Ref<Buffer> &local;
  Communicator &communicator;
  const uint32_t process, channel;
  std::array<Piece, kPiecesInFlight> pieces;
};

} // namespace

Ref<Device> makeRemoteDevice(DeviceInfo info, Ref<Communicator> communicator) {
  return std::make_shared<RemoteDevice>(std::move(info),
                                        std::move(communicator));
}

Status transferAnywhere(const Ref<Buffer> &source, uint64_t sourceOffset,
                        const Ref<Buffer> &destination,
                        uint64_t destinationOffset, uint64_t sizeBytes,
                        uint32_t channel) {
  if (!source->device().isRemote() && !destination->device().isRemote())
    return transfer(*source, sourceOffset, *destination, destinationOffset,
                    sizeBytes);
  if (!source->device().isRemote())
    return Endpoint(/*isSender=*/true, source, destination->device(), channel)
        .run(sourceOffset, sizeBytes);
  if (!destination->device().isRemote())
    return Endpoint(/*isSender=*/false, destination, source->device(), channel)
        .run(destinationOffset, sizeBytes);
  return {};
}

Status downloadTogether(Communicator &communicator, const Buffer &source,
                        uint64_t sizeBytes, uint32_t receiver,
                        std::span<std::byte> destination) {
  uint32_t self = communicator.process();
  uint32_t owner = source.device().info().remoteProcess.value_or(self);
  auto receives = [&](uint32_t process) {
    return receiver == kEveryProcess || receiver == process;
  };
  if (owner != self && !receives(self))
    return {};
  // The bytes are staged, because after a failure the transport keeps its
  // buffer for ever, and the caller's cannot be kept.
  Ref<std::byte[]> staging(new std::byte[std::min(sizeBytes, kPieceBytes)]);
  for (uint64_t done = 0; done < sizeBytes; done += kPieceBytes) {
    std::span piece(staging.get(), std::min(kPieceBytes, sizeBytes - done));
    WEIR_TRY(
        owner == self
            ? source.download(done, piece)
            : communicator.receive(owner, Communicator::Host, piece, staging)
                  .wait());
    for (uint32_t other = 0; other < communicator.processCount(); ++other)
      if (owner == self && other != self && receives(other))
        WEIR_TRY(communicator.send(other, Communicator::Host, piece, staging)
                     .wait());
    if (receives(self))
      std::memcpy(&destination[done], piece.data(), piece.size());
  }
  return {};
}

} // namespace weir::hal
