#include "runtime/vm/Kernels.h"

namespace weir::vm {
namespace {

Result<const schema::Target *> findTarget(const Module &module,
                                          std::string_view driver) {
  std::string names;
  for (const schema::Target *target : *module.metadata().targets()) {
    if (target->name()->string_view() == driver)
      return target;
    names += concat(names.empty() ? "" : ",", target->name()->string_view());
  }
  return makeError(ErrorCode::Unsupported, "found kernels for ", names,
                   ", expected kernels for ", driver,
                   "; compile with --target ", names, ",", driver);
}

hal::Command::Kind convert(schema::CommandKind kind) {
  if (kind == schema::CommandKind::Dispatch)
    return hal::Command::Kind::Dispatch;
  return kind == schema::CommandKind::Copy ? hal::Command::Kind::Copy
                                           : hal::Command::Kind::Barrier;
}

} // namespace

Result<Kernels> Kernels::load(const Module &module, hal::Device &device) {
  WEIR_ASSIGN(const schema::Target *target,
              findTarget(module, device.info().driver));
  std::vector<std::string> requirements;
  for (const flatbuffers::String *requirement : *target->requirements())
    requirements.push_back(requirement->str());
  std::vector<hal::Kernel> table;
  for (const schema::Kernel *kernel : *target->kernels()) {
    const auto &grid = *kernel->grid();
    table.push_back({.name = kernel->name()->str(),
                     .grid = {grid[0], grid[1], grid[2]},
                     .bindingCount = kernel->binding_count(),
                     .scratchBytes = kernel->scratch_bytes(),
                     .workgroupSize = kernel->workgroup_size()});
  }
  WEIR_ASSIGN(auto executable, device.load(module.blob(*target->image()),
                                           requirements, std::move(table)));
  return Kernels{target, std::move(executable)};
}

void appendCommands(const schema::CommandList &list, const Locate &locate,
                    std::vector<hal::Command> &commands) {
  for (const schema::Command *command : *list.commands()) {
    commands.push_back({convert(command->kind()), command->kernel()});
    if (command->ranges())
      for (const schema::Range *range : *command->ranges())
        commands.back().ranges.push_back(locate(*range));
  }
}

Result<Ref<const hal::CommandBuffer>>
Kernels::record(const schema::CommandList &list, const Locate &locate) const {
  std::vector<hal::Command> commands;
  appendCommands(list, locate, commands);
  return executable->device().record(executable, commands);
}

} // namespace weir::vm
