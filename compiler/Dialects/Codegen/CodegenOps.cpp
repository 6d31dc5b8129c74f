//===- CodegenOps.cpp - Targets' decisions about kernels ------------------===//

#include "compiler/Dialects/Codegen/CodegenOps.h"

#include "compiler/Dialects/Codegen/CodegenDialect.cpp.inc"
#include "compiler/Dialects/Codegen/CodegenEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/Dialects/Codegen/CodegenAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Dialects/Codegen/CodegenOps.cpp.inc"

namespace weir::codegen {

void CodegenDialect::initialize() {
  addAttributes<CpuConfigAttr, GpuConfigAttr>();
  addOperations<
#define GET_OP_LIST
#include "compiler/Dialects/Codegen/CodegenOps.cpp.inc"
      >();
}

GpuConfigAttr retile(GpuConfigAttr config, ArrayRef<int64_t> tile,
                     int64_t threads) {
  // The places of these two among the attribute's parameters.
  constexpr size_t kTile = 1, kThreads = 4;
  MLIRContext *context = config.getContext();
  auto parameters = config.getImpl()->getAsKey();
  std::get<kTile>(parameters) = DenseI64ArrayAttr::get(context, tile);
  std::get<kThreads>(parameters) = threads;
  ScopedDiagnosticHandler silence(context, [](Diagnostic &) {});
  auto error = [&] { return emitError(UnknownLoc::get(context)); };
  function_ref<InFlightDiagnostic()> report = error;
  return std::apply(
      [&](auto... all) {
        return GpuConfigAttr::getChecked(report, context, all...);
      },
      parameters);
}

} // namespace weir::codegen
