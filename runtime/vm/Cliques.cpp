#include "runtime/vm/Cliques.h"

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

/// Converts a collective, except for its clique and members. Returns nothing if
/// a library's results would differ from Weir's.
std::optional<hal::Collective> convert(const schema::Collective &from) {
  if (from.source()->size() == 0)
    return std::nullopt;
  hal::Collective to{.kind = static_cast<hal::Collective::Kind>(from.kind())};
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

Result<std::optional<Ref<hal::Clique>>> Cliques::find(const Group &group) {
  if (auto found = formed.find(group); found != formed.end())
    return found->second;
  std::vector<Ref<hal::Device>> members;
  members.reserve(group.size());
  for (uint32_t device : group)
    members.push_back(devices[device].device);
  WEIR_ASSIGN(auto clique, hal::formClique(members, devices.communicator()));
  return formed[group] = clique;
}

Result<std::optional<std::vector<Cliques::Part>>>
Cliques::plan(const schema::Collective &collective,
              std::span<const int16_t> list, const ToRange &toRange) {
  // All devices take part in a permutation, whose list has their senders.
  bool permutes = collective.kind() == schema::CollectiveKind::Permute;
  size_t size = permutes ? list.size() : collective.group_size();
  std::optional<hal::Collective> common = convert(collective);
  if (!common || size < 2)
    return std::optional<std::vector<Part>>();
  std::vector<Part> parts;
  for (; !list.empty(); list = list.subspan(size)) {
    auto made = std::make_shared<hal::Collective>(*common);
    Group group, here;
    for (uint32_t rank = 0; rank < size; ++rank) {
      uint32_t replica = group.emplace_back(permutes ? rank : list[rank]);
      made->members.push_back({toRange(*collective.source(), replica),
                               toRange(*collective.destination(), replica),
                               permutes ? list[rank] : -1});
      if (!devices[replica].device->isRemote())
        here.push_back(replica);
    }
    WEIR_ASSIGN(std::optional<Ref<hal::Clique>> clique, find(group));
    if (!clique)
      return std::optional<std::vector<Part>>();
    made->clique = *clique;
    if (made->clique)
      parts.push_back({std::move(made), std::move(here)});
  }
  return parts;
}

} // namespace weir::vm
