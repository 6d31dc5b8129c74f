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
  /// The graph for these addresses, which lasts until the next call. Null if
  /// Weir's kernel must run instead. The context must be current.
  Result<CUgraph> getGraph(const std::vector<CUdeviceptr> &addresses);
  /// Queues the product, once `getGraph` has given a graph for the addresses.
  Status launch(std::span<const CUdeviceptr> addresses, CUstream stream) const;
  /// From now on Weir's kernel runs instead, because of the error `why`.
  void giveUp(const Status &why);

private:
  Status explain(const Status &error) const;

  std::string kernel;
  Result<Ref<const Matmul>> matmul;
  bool isRequired;
  /// The most recently used comes first.
  std::list<std::pair<std::vector<CUdeviceptr>, Graph>> captures;
};

} // namespace weir::hal::cuda
