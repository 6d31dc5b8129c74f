#include "runtime/topology/Exchange.h"

namespace weir::topology {

Result<Topology> exchange(hal::Communicator &communicator, Process own) {
  WEIR_ASSIGN(std::vector<std::string> texts,
              communicator.allGather(Topology({std::move(own)}).toJson()));
  std::vector<Process> processes;
  for (const std::string &text : texts) {
    Result<Topology> local = Topology::fromJson(text);
    WEIR_TRY(local.status().withContext(
        concat("the topology of process ", processes.size())));
    processes.push_back(local->processes()[0]);
  }
  return Topology(std::move(processes));
}

Status checkAgreement(hal::Communicator &communicator, std::string_view what,
                      std::string_view own) {
  WEIR_ASSIGN(std::vector<std::string> all, communicator.allGather(own));
  for (size_t process = 1; process < all.size(); ++process)
    if (all[process] != all[0])
      return makeError(ErrorCode::InvalidArgument, "the processes differ in ",
                       what, ": process 0 has ", all[0], ", but process ",
                       process, " has ", all[process]);
  return {};
}

} // namespace weir::topology
