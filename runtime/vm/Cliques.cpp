#include "runtime/vm/Cliques.h"

#include "runtime/collectives/Rounds.h"

#include <numeric>

namespace weir::vm {
namespace {

using Element = hal::Collective::Element;
using Reduction = hal::Collective::Reduction;
using schema::ElementType;

std::optional<Element> convert(ElementType type) {
  switch (type) {
  case ElementType::I8:
    return Element::I8;
  case ElementType::U8:
    return Element::U8;
  case ElementType::I32:
    return Element::I32;
  case ElementType::U32:
    return Element::U32;
  case ElementType::I64:
    return Element::I64;
  case ElementType::U64:
    return Element::U64;
  case ElementType::F16:
    return Element::F16;
  case ElementType::BF16:
    return Element::BF16;
  case ElementType::F32:
    return Element::F32;
  case ElementType::F64:
    return Element::F64;
  default:
    return std::nullopt;
  }
}

/// Converts a collective, except for what differs by rank. Returns nothing if
/// a library's results would differ from Weir's.
std::optional<hal::Collective> convert(const schema::Collective &from) {
  if (from.source()->size() == 0)
    return std::nullopt;
  hal::Collective to{.kind = static_cast<hal::Collective::Kind>(from.kind())};
  to.pieceBytes = to.liveBytes = collectives::getPieceBytes(from);
  if (from.reduction() == schema::Reduction::None)
    return to;
  std::optional<Element> element = convert(from.element());
  // Libraries drop a NaN from a maximum or a minimum.
  schema::Reduction last = element >= Element::F16 ? schema::Reduction::Multiply
                                                   : schema::Reduction::Minimum;
  if (!element || from.reduction() > last)
    return std::nullopt;
  to.element = *element;
  to.reduction = static_cast<Reduction>(static_cast<int>(from.reduction()) - 1);
  return to;
}

static_assert(static_cast<int>(schema::CollectiveKind::Permute) ==
              static_cast<int>(hal::Collective::Kind::Permute));
static_assert(static_cast<int>(schema::Reduction::Minimum) - 1 ==
              static_cast<int>(Reduction::Minimum));

} // namespace

Result<const Cliques::Grouping *> Cliques::find(Grouping wanted) {
  for (const Grouping &grouping : formed)
    if (grouping.size == wanted.size && grouping.members == wanted.members)
      return &grouping;
  std::vector<std::vector<Ref<hal::Device>>> groups(wanted.members.size() /
                                                    wanted.size);
  for (size_t i = 0; i < wanted.members.size(); ++i)
    groups[i / wanted.size].push_back(devices[wanted.members[i]].device);
  WEIR_ASSIGN(wanted.cliques, hal::formCliques(groups, devices.communicator()));
  return &formed.emplace_back(std::move(wanted));
}

Result<std::vector<Ref<const hal::Collective>>>
Cliques::plan(const schema::Collective &collective,
              std::span<const int16_t> list, const ToRange &toRange) {
  // All devices take part in a permutation, whose list has their senders.
  bool permutes = collective.kind() == schema::CollectiveKind::Permute;
  Grouping wanted{{list.begin(), list.end()},
                  permutes ? list.size() : collective.group_size()};
  if (permutes)
    std::iota(wanted.members.begin(), wanted.members.end(), 0);
  std::vector<Ref<const hal::Collective>> steps;
  std::optional<hal::Collective> common = convert(collective);
  if (!common || wanted.size < 2)
    return steps;
  WEIR_ASSIGN(const Grouping *grouping, find(std::move(wanted)));
  if (grouping->cliques.empty())
    return steps;
  steps.resize(list.size());
  for (uint32_t i = 0; i < list.size(); ++i) {
    int16_t replica = grouping->members[i];
    if (devices[replica].device->isRemote())
      continue;
    auto step = std::make_shared<hal::Collective>(*common);
    step->clique = grouping->cliques[i / grouping->size];
    step->rank = i % grouping->size;
    step->source = toRange(*collective.source(), replica);
    step->destination = toRange(*collective.destination(), replica);
    step->sender = permutes ? list[i] : -1;
    for (uint32_t rank = 0; permutes && rank < list.size(); ++rank)
      if (list[rank] == replica)
        step->receivers.push_back(rank);
    steps[replica] = std::move(step);
  }
  return steps;
}

std::vector<hal::TimePoint> takeTurn(const DeviceSet &devices,
                                     const hal::TimePoint &finished) {
  struct Turn {
    /// Only compared.
    const DeviceSet *devices;
    /// A bit for each ordinal, modulo 64.
    uint64_t gpus;
    std::weak_ptr<hal::Timeline> timeline;
    uint64_t value;
  };
  // Never destroyed, since a callback may make a call as the process exits.
  static auto &turns = *new std::vector<Turn>;
  Turn own{&devices, 0, finished.timeline, finished.value};
  for (size_t i = 0; i < devices.size(); ++i)
    if (const hal::Device &device = *devices[i].device; !device.isRemote())
      own.gpus |= uint64_t{1} << device.info().ordinal % 64;
  std::erase_if(turns, [](const Turn &turn) {
    return hal::TimePoint{turn.timeline.lock(), turn.value}.poll().has_value();
  });
  std::vector<hal::TimePoint> earlier;
  for (const Turn &turn : turns)
    if (turn.devices != own.devices && (turn.gpus & own.gpus))
      earlier.push_back({turn.timeline.lock(), turn.value});
  turns.push_back(std::move(own));
  return earlier;
}

} // namespace weir::vm
