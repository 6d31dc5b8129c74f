#include "runtime/hal/Clique.h"

#include <algorithm>

namespace weir::hal {
namespace {

/// Strings that each process knows some of. Every process reads them all, in
/// the order in which they were added.
class Exchange {
public:
  explicit Exchange(const Ref<Communicator> &communicator)
      : communicator(communicator) {}

  void add(std::string_view text) { own += concat(text.size(), ":", text); }

  Status run() {
    if (communicator) {
      WEIR_ASSIGN(unread, communicator->allGather(own));
    } else {
      unread.push_back(own);
    }
    return {};
  }

  /// The next string from the process that has `device`.
  std::string take(const Device &device) {
    std::string &list = unread[device.info().remoteProcess.value_or(
        communicator ? communicator->process() : 0)];
    size_t start = list.find(':') + 1;
    std::string text = list.substr(start, std::stoul(list));
    list.erase(0, start + text.size());
    return text;
  }

private:
  const Ref<Communicator> &communicator;
  std::string own;
  std::vector<std::string> unread;
};

Result<bool>
areDistinctHardware(std::span<const std::vector<Ref<Device>>> groups,
                    const Ref<Communicator> &communicator) {
  Exchange identities(communicator);
  for (const std::vector<Ref<Device>> &members : groups)
    for (const Ref<Device> &member : members) {
      if (member->info().driver != members[0]->info().driver)
        return false;
      if (CliqueMaker *maker = member->cliqueMaker(); !member->isRemote())
        identities.add(maker ? maker->identify() : "");
    }
  WEIR_TRY(identities.run());
  // Groups run side by side, so two that shared a GPU would have no one order.
  std::vector<std::string> names = {""};
  for (const std::vector<Ref<Device>> &members : groups) {
    for (const Ref<Device> &member : members) {
      std::string name = identities.take(*member);
      auto place = std::ranges::lower_bound(names, name);
      if (place != names.end() && *place == name)
        return false;
      names.insert(place, std::move(name));
    }
  }
  return true;
}

} // namespace

Status Quorum::vote(const Status &own) {
  (void)previous.wait();
  if (!own.ok()) {
    refuse(own);
    return own;
  }
  if (--undecided == 0)
    decision.signal(1);
  return decision.wait(1);
}

Result<std::vector<Ref<Clique>>>
formCliques(std::span<const std::vector<Ref<Device>>> groups,
            const Ref<Communicator> &communicator) {
  std::vector<Ref<Clique>> cliques;
  WEIR_ASSIGN(bool isPossible, areDistinctHardware(groups, communicator));
  if (!isPossible)
    return cliques;
  Exchange ids(communicator);
  for (const std::vector<Ref<Device>> &members : groups)
    if (CliqueMaker *maker = members[0]->cliqueMaker()) {
      WEIR_ASSIGN(std::string id, maker->makeId());
      ids.add(id);
    }
  WEIR_TRY(ids.run());
  for (const std::vector<Ref<Device>> &members : groups) {
    std::string id = ids.take(*members[0]);
    Ref<Clique> &clique = cliques.emplace_back();
    auto local = std::ranges::find(members, false, &Device::isRemote);
    if (local != members.end()) {
      WEIR_ASSIGN(clique,
                  (*local)->cliqueMaker()->join(id, members, communicator));
    }
  }
  return cliques;
}

} // namespace weir::hal
