#include "runtime/hal/Clique.h"

#include "runtime/base/System.h"

#include <algorithm>

namespace weir::hal {

/// Gathers the `own` string of every process.
static Result<std::vector<std::string>>
gather(const Ref<Communicator> &communicator, const std::string &own) {
  if (communicator)
    return communicator->allGather(own);
  return std::vector{own};
}

Result<std::optional<Ref<Clique>>>
formClique(std::span<const Ref<Device>> members,
           const Ref<Communicator> &communicator) {
  auto processOf = [&](size_t rank) {
    return members[rank]->info().remoteProcess.value_or(
        communicator ? communicator->process() : 0);
  };
  std::optional<Ref<Clique>> none;
  CliqueMaker *maker = nullptr;
  std::string own;
  for (const Ref<Device> &member : members) {
    if (member->info().driver != members[0]->info().driver)
      return none;
    CliqueMaker *offered = member->cliqueMaker();
    maker = maker ? maker : offered;
    own += concat(offered ? offered->identify() : "", "\n");
  }
  WEIR_ASSIGN(std::vector<std::string> lists, gather(communicator, own));
  std::vector<std::string_view> names = {""};
  for (size_t rank = 0; rank < members.size(); ++rank) {
    std::string_view name = split(lists[processOf(rank)], '\n').at(rank);
    if (std::ranges::find(names, name) != names.end())
      return none;
    names.push_back(name);
  }

  std::string id;
  if (!members[0]->isRemote()) {
    WEIR_ASSIGN(id, maker->makeId());
  }
  WEIR_ASSIGN(std::vector<std::string> ids, gather(communicator, id));
  if (!maker)
    return Ref<Clique>();
  WEIR_ASSIGN(Ref<Clique> clique,
              maker->join(ids[processOf(0)], members, communicator));
  return clique;
}

} // namespace weir::hal
