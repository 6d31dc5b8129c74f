//===- Dlpack.h - DLPack 1, also where dlpack.h is older ------------------===//

#pragma once

#include <dlpack/dlpack.h>

#ifndef DLPACK_MAJOR_VERSION
// NOLINTBEGIN(readability-identifier-naming): DLPack names these.
struct DLPackVersion {
  uint32_t major, minor;
};

struct DLManagedTensorVersioned {
  DLPackVersion version;
  void *manager_ctx;
  void (*deleter)(DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
};
// NOLINTEND(readability-identifier-naming)
#endif

namespace weir::io {

/// Version 1.1 added the 8-bit floats.
inline constexpr DLPackVersion kDlpackVersion = {1, 1};
inline constexpr uint64_t kDlpackReadOnly = 1, kDlpackIsCopied = 2;

} // namespace weir::io
