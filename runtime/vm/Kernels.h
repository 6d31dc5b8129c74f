//===- Kernels.h - A module's target, loaded on one device ----------------===//

#pragma once

#include "runtime/hal/Device.h"
#include "runtime/vm/module/Module.h"

#include <functional>

namespace weir::vm {

/// Where a range of the module lies in a binding table.
using Locate = std::function<hal::Range(const schema::Range &)>;

/// Appends the commands of `list` to `commands`, in order.
void appendCommands(const schema::CommandList &list, const Locate &locate,
                    std::vector<hal::Command> &commands);

/// Ownership: `target` points into the module, which must outlive this.
struct Kernels {
  /// `Unsupported` if the module has no target for the device's driver, or the
  /// device lacks something that the target requires.
  static Result<Kernels> load(const Module &module, hal::Device &device);

  /// The commands keep their indices, so a timing can be traced to its source.
  Result<Ref<const hal::CommandBuffer>> record(const schema::CommandList &list,
                                               const Locate &locate) const;

  const schema::Target *target = nullptr;
  Ref<const hal::Executable> executable;
};

} // namespace weir::vm
