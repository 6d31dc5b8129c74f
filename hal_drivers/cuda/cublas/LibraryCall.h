//===- LibraryCall.h - A dispatch that cuBLASLt runs ----------------------===//
// A captured graph holds its addresses, in a form that only the library knows.
// So there is a capture for each set of addresses, and the latest are kept.

#pragma once

#include "hal_drivers/cuda/cublas/Cublas.h"

#include <list>

namespace weir::hal::cuda {

/// Threading: as its command buffer, which holds a mutex.
class LibraryCall {
public:
  /// `isRequired` makes a failure an error, instead of a reason to fall back.
  LibraryCall(std::string kernel, Result<Ref<const Matmul>> matmul,
              bool isRequired);

  bool isInUse() const { return matmul.ok(); }
  /// The error that the dispatch must fail with, if any.
  Status status() const;
  /// The graph for these addresses, which lasts until the next call. Once it is
  /// null, it stays so: then `launch` runs the product if `isInUse`, and
  /// otherwise Weir's kernel must. The context must be current.
  Result<CUgraph> getGraph(const std::vector<CUdeviceptr> &addresses);
  /// Queues the product, which must be in use. Gives up if that fails.
  void launch(std::span<const CUdeviceptr> addresses, CUstream stream);
  /// From now on Weir's kernel runs instead, because of the error `why`.
  void giveUp(const Status &why);

private:
  std::string kernel;
  Result<Ref<const Matmul>> matmul;
  bool isRequired;
  /// The most recently used comes first.
  std::list<std::pair<std::vector<CUdeviceptr>, Graph>> captures;
};

} // namespace weir::hal::cuda
