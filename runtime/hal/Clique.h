//===- Clique.h - Collectives by a driver's library -----------------------===//
// A clique is a group of devices whose driver runs collectives among them, as
// with NCCL. It is an optimisation: without a clique, a collective is copies
// and kernels.

#pragma once

#include "runtime/hal/Communicator.h"
#include "runtime/hal/Device.h"

namespace weir::hal {

class Clique;

/// One step that does a collective for all the members in this process. Those
/// members must have finished their earlier work, and start no more until it
/// ends. So the collective starts on all of them or on none, and no member is
/// left waiting for another.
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

  struct Member {
    Range source, destination;
    /// For `Permute`, the member that sends to this one, or -1 for none.
    int32_t sender = -1;
  };

  Ref<Clique> clique;
  Kind kind = Kind::AllGather;
  Reduction reduction = Reduction::Add;
  Element element = Element::U8;
  /// All of the clique's members, in rank order. No range is empty.
  std::vector<Member> members;
};

/// This process's part of a group of devices.
/// Threading: any thread may call `run`; calls take turns.
class Clique {
public:
  virtual ~Clique() = default;
  /// Returns when the collective is done. All processes must run the same
  /// collectives, in the same order. After an error, every later call fails
  /// too.
  virtual Status run(const Collective &collective,
                     const Bindings &bindings) = 0;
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

/// Returns nothing unless all members have a maker, and are distinct hardware
/// of one driver. Returns null if so, but no member is in this process. With a
/// communicator, all its processes must call this, and they all decide alike.
Result<std::optional<Ref<Clique>>>
formClique(std::span<const Ref<Device>> members,
           const Ref<Communicator> &communicator);

} // namespace weir::hal
