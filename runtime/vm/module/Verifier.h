//===- Verifier.h - What a module's metadata must satisfy -----------------===//

#pragma once

#include "runtime/base/Status.h"
#include "runtime/schema/Module_generated.h"

namespace weir::vm {

// These limits are far above what real models need, and low enough that a
// damaged module is refused before it costs much memory.
inline constexpr uint32_t kMaxRank = 64;
inline constexpr uint32_t kMaxRegisterCount = 1 << 20;
inline constexpr uint32_t kMaxSizeSlots = 1 << 14;
inline constexpr uint64_t kMaxBufferBytes = uint64_t{1} << 46;

/// Checks the meaning of a well-formed FlatBuffer, which `blobBytes` follow:
/// every index names something, every range lies inside a buffer on the right
/// device, commands write only what may be written, and control stays in the
/// code. The verifier cannot check what kernels do, or that the waits are
/// sufficient.
Status verify(const schema::Module &module, uint64_t blobBytes);

} // namespace weir::vm
