//===- Arena.h - An arena as one or more buffers --------------------------===//
// A module addresses an arena as one run of bytes, but a device may limit the
// size of a buffer. The arena is then cut at offsets that no range crosses, and
// each block is a buffer of its own. For a target with such devices, the
// compiler lays temporaries out so that there are enough such offsets.

#pragma once

#include "runtime/hal/Device.h"
#include "runtime/schema/Module_generated.h"

namespace weir::vm {

/// Fails unless one buffer of `device` can hold `what`, a tensor of that size.
Status checkFitsOneBuffer(const hal::Device &device, std::string_view what,
                          uint64_t sizeBytes);

struct Arena {
  struct Block {
    uint64_t offset = 0;
    uint64_t sizeBytes = 0;
  };

  /// The arena of a function on `device`, which ranges call arena `index`.
  static Result<Arena> forFunction(const schema::Module &module,
                                   const schema::Function &function,
                                   const schema::FunctionCode &code,
                                   uint32_t index, const hal::Device &device);
  static Result<Arena> forInitializer(const schema::Module &module,
                                      const schema::Initializer &initializer,
                                      const hal::Device &device);

  /// Where a range of this arena lies in a binding table.
  hal::Range locate(const schema::Range &range) const;

  /// The arena's buffers, by rising offset. There is at least one.
  std::vector<Block> blocks;
  /// The blocks are bound to the slots from this one on.
  uint32_t firstSlot = 0;
};

} // namespace weir::vm
