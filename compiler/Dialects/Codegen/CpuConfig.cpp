//===- CpuConfig.cpp - The verifier of a CPU's configuration --------------===//

#include "compiler/Dialects/Codegen/CodegenOps.h"

namespace weir::codegen {

LogicalResult
CpuConfigAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                      CpuEmitter emitter, ArrayRef<int64_t> tile,
                      DenseI64ArrayAttr workgroup, int64_t vectorDims,
                      int64_t transpose, bool recompute, int64_t window,
                      bool swap, int64_t kBlock, std::optional<CpuAccess> lhs,
                      std::optional<CpuAccess> rhs, bool prepack, bool nMajor,
                      bool prefetchRhs, bool prefetchEpilogue, int64_t splitK) {
  using enum CpuEmitter;
  auto is = [&](auto... emitters) { return ((emitter == emitters) || ...); };
  bool isGemm = is(Gemm, ImplicitGemm, Winograd),
       hasK = isGemm || is(Attention);
  ArrayRef<int64_t> block = workgroup ? workgroup : ArrayRef<int64_t>();
  size_t tileRank = hasK || is(Transpose) ? 2 : 1;
  size_t blockRank = isGemm || is(Loop) ? 2 : 1;
  if (tile.size() != tileRank || (workgroup && block.size() != blockRank))
    return emitError() << "C1: expected " << tileRank << " size(s) in 'tile' "
                       << "and " << blockRank << " in 'workgroup'";
  if (*llvm::min_element(llvm::concat<const int64_t>(tile, block)) <= 0 ||
      std::min({vectorDims, transpose, kBlock, splitK}) < 0 ||
      (block.size() == 2 && block.back() % tile.back() != 0))
    return emitError() << "C2: expected positive sizes, and whole tiles in a "
                          "workgroup's columns";

  // The name, and whether the parameter is given, allowed and needed.
  const std::tuple<StringRef, bool, bool, bool> parameters[] = {
      {"vector_dims", vectorDims, is(Loop), false},
      {"transpose", transpose, is(Transpose), false},
      {"recompute", recompute, is(Rows), false},
      {"window", window, is(Winograd), is(Winograd)},
      {"swap", swap, is(Gemm), false},
      {"k_block", kBlock, hasK, hasK},
      {"lhs", lhs.has_value(), is(Gemm), is(Gemm)},
      {"rhs", rhs.has_value(), hasK, hasK},
      {"prepack", prepack, isGemm || is(Loop), is(Winograd)},
      {"n_major", nMajor, isGemm, false},
      {"prefetch_rhs", prefetchRhs, isGemm, false},
      {"prefetch_epilogue", prefetchEpilogue, isGemm && !is(Winograd), false},
      {"split_k", splitK, is(Attention), false}};
  for (auto [name, isGiven, isAllowed, isNeeded] : parameters)
    if (isGiven ? !isAllowed : isNeeded)
      return emitError() << "C3: '" << stringifyEnum(emitter)
                         << (isGiven ? "' takes no '" : "' needs '") << name
                         << "'";
  if (!llvm::is_contained({0, 4, 6}, window) || lhs > CpuAccess::InPlace)
    return emitError() << "C4: expected a 'window' of 4 or 6, and an 'lhs' "
                          "that is packed or in_place";
  return success();
}

} // namespace weir::codegen
