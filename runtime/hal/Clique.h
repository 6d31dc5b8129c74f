//===- Clique.h - Collectives by a driver's library -----------------------===//
// A clique is a group of devices whose driver runs collectives among them, as
// with NCCL. It is an optimisation: without a clique, a collective is copies
// and kernels.

#pragma once

#include "runtime/hal/Communicator.h"
#include "runtime/hal/Device.h"

namespace weir::hal {

class Clique;

/// A step that does one member's part of a collective. A submission with such
/// steps needs a `Quorum`.
struct Collective {
  /// The kinds are those of `Module.fbs`.
  enum class Kind : uint8_t {
    AllReduce,
    ReduceScatter,
    AllGather,
    AllToAll,
    Permute
  };
  enum class Reduction : uint8_t { Add, Multiply, Maximum, Minimum };
  enum class Element : uint8_t {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    BF16,
    F32,
    F64
  };

  Ref<Clique> clique;
  Kind kind = Kind::AllGather;
  Reduction reduction = Reduction::Add;
  Element element = Element::U8;
  uint32_t rank = 0;
  /// Neither range is empty.
  Range source, destination;
  /// The ranges are cut into pieces, as in `Module.fbs`. Only the first
  /// `liveBytes` of each piece are moved, which may be none.
  uint64_t pieceBytes = 0, liveBytes = 0;
  /// For `Permute`: the rank that sends to this one, or -1 for none, and the
  /// ranks that this one sends to.
  int32_t sender = -1;
  std::vector<uint32_t> receivers;
};

/// This process's part of a group of devices.
/// Threading: any thread may call any method. The calls of `start` for one rank
/// take turns, and each rank has a thread of its own.
class Clique {
public:
  virtual ~Clique() = default;
  /// Queues a rank's part in one of its device's queues. All ranks must start
  /// the same collectives, in the same order, unless the clique is aborted.
  virtual Status start(const Collective &collective, const Bindings &bindings,
                       NativeQueue &queue) = 0;
  /// Ends the collectives that were started, with undefined results, and makes
  /// every later `start` fail. A clique also aborts itself if its library or
  /// another process fails.
  virtual void abort(const Status &cause) = 0;
  /// Success, or the cause of the first `abort`.
  virtual Status status() const = 0;
};

/// The submissions with which this process's devices reach some collectives.
/// A rank that started alone would wait for ever, so they all start or none
/// does. They agree on the host, before any of them is launched, and so without
/// waiting for a device.
/// Threading: any thread may call any method.
/// Ownership: a member drops the quorum once it has launched or been skipped.
class Quorum {
public:
  /// `previous` is `launched` of the quorum before this one. That gives all
  /// ranks one order of launches, whichever queues they use.
  Quorum(size_t memberCount, TimePoint previous)
      : previous(std::move(previous)), undecided(memberCount) {}
  ~Quorum() { launched().settle({}); }

  /// Says whether one member can start, and blocks to learn whether all can.
  Status vote(const Status &own);
  /// Votes against, for the members that will never be submitted.
  void refuse(const Status &cause) { decision.fail(cause); }
  TimePoint launched() const { return {end, 1}; }

private:
  const TimePoint previous;
  const Ref<Timeline> end = std::make_shared<Timeline>();
  std::atomic<size_t> undecided;
  Timeline decision;
};

/// Creates cliques. A device has a maker if its driver has a library of
/// collectives.
class CliqueMaker {
public:
  virtual ~CliqueMaker() = default;
  /// A one-line identifier of the hardware, the same in all processes. Empty if
  /// the library is missing.
  virtual std::string identify() = 0;
  /// A unique id, by which the members of a new clique find each other.
  virtual Result<std::string> makeId() = 0;
  /// Joins the members that are in this process, all at once, to the others.
  virtual Result<Ref<Clique>> join(std::string_view id,
                                   std::span<const Ref<Device>> members,
                                   Ref<Communicator> communicator) = 0;
};

/// A clique for each group, which is null if no member is in this process.
/// Returns none unless each group is of one driver, no hardware occurs twice,
/// and all members have a maker. With a communicator, all its processes must
/// call this, and they all decide alike.
Result<std::vector<Ref<Clique>>>
formCliques(std::span<const std::vector<Ref<Device>>> groups,
            const Ref<Communicator> &communicator);

} // namespace weir::hal
