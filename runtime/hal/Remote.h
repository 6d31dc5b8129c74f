//===- Remote.h - Proxies for the devices of other processes --------------===//
// Every process submits the same work to a queue for every device. Another
// process's device is a proxy, whose buffers hold nothing and its commands do
// nothing, so all that its queue does is this process's end of each transfer,
// when that transfer's waits are met. Both ends go through a queue's transfers
// in one order, which matches them.

#pragma once

#include "runtime/hal/Communicator.h"
#include "runtime/hal/Device.h"

namespace weir::hal {

/// `info.remoteProcess` must be set. Uploads to the proxy's buffers are
/// dropped, since the owning process makes the same uploads. Downloads fail.
Ref<Device> makeRemoteDevice(DeviceInfo info, Ref<Communicator> communicator);

/// Does this process's part of a validated transfer, and returns when that is
/// done. If one buffer is remote, the other end is the next such call on
/// `channel` in that buffer's process.
Status transferAnywhere(const Ref<Buffer> &source, uint64_t sourceOffset,
                        const Ref<Buffer> &destination,
                        uint64_t destinationOffset, uint64_t sizeBytes,
                        uint32_t channel);

inline constexpr uint32_t kEveryProcess = UINT32_MAX;

/// A download that all processes make together, of the first `sizeBytes` of a
/// buffer of any of them. `destination` is filled in only in `receiver`, which
/// may be `kEveryProcess`.
Status downloadTogether(Communicator &communicator, const Buffer &source,
                        uint64_t sizeBytes, uint32_t receiver,
                        std::span<std::byte> destination);

} // namespace weir::hal
