#include "hal_drivers/cuda/cublas/LibraryCall.h"

#include <algorithm>

namespace weir::hal::cuda {

LibraryCall::LibraryCall(std::string kernel, Result<Ref<const Matmul>> matmul,
                         bool isRequired)
    : kernel(std::move(kernel)), matmul(std::move(matmul)),
      isRequired(isRequired) {}

Status LibraryCall::status() const {
  if (!isRequired || matmul.ok())
    return {};
  const Status &error = matmul.status();
  return makeError(error.code(), "cuBLASLt cannot run kernel '", kernel,
                   "': ", error.message(),
                   "; the device option cublas=0 does without it");
}

Result<CUgraph>
LibraryCall::getGraph(const std::vector<CUdeviceptr> &addresses) {
  // Callers rotate among a few buffers for each input and result.
  constexpr size_t kMaxCaptures = 16;
  auto found = std::ranges::find(captures, addresses,
                                 &decltype(captures)::value_type::first);
  if (found != captures.end()) {
    captures.splice(captures.begin(), captures, found);
  } else if (matmul.ok()) {
    if (Result<Graph> graph = (*matmul)->capture(addresses); !graph.ok())
      giveUp(graph.status());
    else if (*graph)
      captures.emplace_front(addresses, *std::move(graph));
    else
      captures.clear();
    if (captures.size() > kMaxCaptures)
      captures.pop_back();
  }
  WEIR_TRY(status());
  return captures.empty() ? nullptr : captures.front().second.get();
}

void LibraryCall::launch(std::span<const CUdeviceptr> addresses,
                         CUstream stream) {
  if (Status queued = (*matmul)->launch(addresses, stream); !queued.ok())
    giveUp(queued);
}

void LibraryCall::giveUp(const Status &why) {
  matmul = why;
  captures.clear();
}

} // namespace weir::hal::cuda
