#include "runtime/vm/Distributed.h"

#include "runtime/schema/FileFormat.h"
#include "runtime/topology/Exchange.h"

#include <cstring>

namespace weir::vm {

using hal::Communicator;

static uint64_t checksumOf(const Module &module) {
  schema::FileHeader header{};
  std::memcpy(&header, module.file().bytes().data(), sizeof(header));
  return header.checksum;
}

template <typename T>
static std::span<std::byte> bytesOf(T &value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

Status checkSameModule(Communicator &communicator, const Module &module) {
  return topology::checkAgreement(communicator, "their modules",
                                  concat("checksum ", checksumOf(module)));
}

void checkSameCall(const Ref<Communicator> &communicator, const Module &module,
                   uint32_t function, std::span<const int64_t> sizes) {
  uint32_t count = communicator->processCount(), self = communicator->process();
  uint32_t previous = (self + count - 1) % count;
  auto own = std::make_shared<uint64_t>(checksumOf(module) + function);
  constexpr uint64_t kHashFactor = 0x9E3779B97F4A7C15;
  for (int64_t size : sizes)
    *own = *own * kHashFactor + size;
  auto other = std::make_shared<uint64_t>();
  communicator->send((self + 1) % count, Communicator::CallStart, bytesOf(*own),
                     own);
  hal::TimePoint arrival = communicator->receive(
      previous, Communicator::CallStart, bytesOf(*other), other);
  arrival.timeline->whenSettled(
      arrival.value,
      [=, weak = std::weak_ptr(communicator), hasSizes = !sizes.empty(),
       name = module.metadata().functions()->Get(function)->name()->str()](
          const Status &outcome) {
        if (!outcome.ok() || *own == *other)
          return;
        if (Ref<Communicator> held = weak.lock())
          held->fail(makeError(ErrorCode::InvalidArgument, "process ", self,
                               " calls '", name, "', but process ", previous,
                               " calls another function",
                               hasSizes ? ", or with other sizes" : ""));
      });
}

Result<ScalarExchange>
ScalarExchange::start(Communicator &communicator, const hal::Bindings &bindings,
                      std::span<const hal::Range> ranges) {
  ScalarExchange self;
  self.values = std::make_shared<std::vector<int32_t>>(ranges.size());
  for (size_t i = 0; i < ranges.size(); ++i) {
    const hal::Buffer &buffer = *bindings[ranges[i].slot];
    std::span bytes = bytesOf((*self.values)[i]).first(ranges[i].size);
    if (auto owner = buffer.device().info().remoteProcess) {
      self.points.push_back(communicator.receive(
          *owner, Communicator::CallScalars, bytes, self.values));
      continue;
    }
    WEIR_TRY(buffer.download(ranges[i].offset, bytes));
    for (uint32_t other = 0; other < communicator.processCount(); ++other)
      if (other != communicator.process())
        communicator.send(other, Communicator::CallScalars, bytes, self.values);
  }
  return self;
}

void shareFailures(const Ref<Communicator> &communicator,
                   const Ref<hal::Timeline[]> &timelines, size_t count) {
  auto share = [weak = std::weak_ptr(communicator),
                watched = std::weak_ptr(timelines)](const Status &cause) {
    // A timeline also fails as it is destroyed, which means nothing here.
    if (Ref<Communicator> held = watched.expired() ? nullptr : weak.lock())
      held->fail(cause);
  };
  for (size_t i = 0; i < count; ++i)
    timelines[i].whenSettled(UINT64_MAX, share);
}

} // namespace weir::vm
