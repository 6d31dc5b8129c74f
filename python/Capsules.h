//===- Capsules.h - DLPack's arrays as Python passes them -----------------===//
// A consumer takes a capsule's array over by renaming the capsule. A producer's
// deleter may need the GIL, which a device's thread must never wait for, so an
// array that is released without the GIL is handed to a thread that has it.

#pragma once

#include "runtime/io/Dlpack.h"

#include <nanobind/nanobind.h>

#include <memory>

namespace weir::python {

/// The capsule calls the deleter, unless a consumer has taken the array.
nanobind::object makeCapsule(DLManagedTensor *array);
nanobind::object makeCapsule(DLManagedTensorVersioned *array);

/// The array of a capsule, in either form.
class TakenArray {
public:
  explicit TakenArray(const nanobind::handle &capsule);

  /// One more reference to the array, for the runtime to take over.
  DLManagedTensorVersioned *lend() const;

private:
  DLManagedTensorVersioned description{.version = io::kDlpackVersion,
                                       .dl_tensor = {.device = {kDLCPU, 0}}};
  std::shared_ptr<void> owner;
};

/// Calls the deleters that wait for the GIL, which the caller must hold.
void runDeferredDeleters();
/// From now on arrays are leaked, since the interpreter is about to end.
void stopDeleters();

} // namespace weir::python
