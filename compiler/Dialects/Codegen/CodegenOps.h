//===- CodegenOps.h - Targets' decisions about kernels --------------------===//

#pragma once

#include "compiler/Dialects/Fusion/FusionOps.h"

#include "compiler/Dialects/Codegen/CodegenDialect.h.inc"
#include "compiler/Dialects/Codegen/CodegenEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialects/Codegen/CodegenAttrs.h.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Codegen/CodegenOps.h.inc"

namespace weir::codegen {

/// The contraction or scatter in the body of a `split_k` or a `sorted_scatter`.
/// Any other op, or null, is given back.
Operation *unwrapPhase(Operation *op);

/// The dispatches in a `codegen.merged`, or else just `dispatch`.
SmallVector<fusion::DispatchOp> getMembers(fusion::DispatchOp dispatch);
/// The member that a launch is named after: its first product, or its last.
fusion::DispatchOp getMainMember(fusion::DispatchOp dispatch);

/// `config` with another tile and threads. Null if that is not valid.
GpuConfigAttr retile(GpuConfigAttr config, ArrayRef<int64_t> tile,
                     int64_t threads);

/// The kind that users see: for a `phase`, that of the dispatch it came from.
fusion::Kind getShownKind(fusion::DispatchOp dispatch);

/// A range of split-K is a multiple of this.
inline constexpr int64_t kSplitKUnit = 64;

} // namespace weir::codegen
