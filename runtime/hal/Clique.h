//===- Clique.h - Devices whose driver does collectives among them --------===//
// An optimisation: without a clique, a collective is copies and kernels.

#pragma once

#include "runtime/hal/Communicator.h"
#include "runtime/hal/Device.h"

namespace weir::hal {

class Clique;

/// One step that does a collective for all the members in this process. Those
/// must have finished their earlier work, and start no more until it ends. So
/// it runs for all of them or for none, and none waits for another in vain.
struct Collective {
  /// As `Module.fbs` defines them.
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
  /// All of the clique's, in its order. No range is empty.
  std::vector<Member> members;
};

/// This process's part of a group of devices.
/// Threading: any thread may call `run`; calls take turns.
class Clique {
public:
  virtual ~Clique() = default;
  /// Returns when it is done. All processes must run the same collectives, in
  /// the same order. After an error, every later call fails too.
  virtual Status run(const Collective &collective,
                     const Bindings &bindings) = 0;
};

/// What a device offers, if its driver has a library of collectives.
class CliqueMaker {
public:
  virtual ~CliqueMaker() = default;
  /// Names the hardware, alike in all processes, on one line. Empty if the
  /// library is missing.
  virtual std::string identify() = 0;
  /// What the members of a new clique find each other by.
  virtual Result<std::string> makeId() = 0;
  /// Joins the members that are in this process, all at once, to the others.
  virtual Result<Ref<Clique>> join(std::string_view id,
                                   std::span<const Ref<Device>> members,
                                   Ref<Communicator> communicator) = 0;
};

/// Nothing unless all members offer a maker, on distinct hardware of one
/// driver. Null if they do, but none is in this process. With a communicator,
/// all its processes must call this, and they all get the same verdict.
Result<std::optional<Ref<Clique>>>
formClique(std::span<const Ref<Device>> members,
           const Ref<Communicator> &communicator);

} // namespace weir::hal
