//===- SdyDialect.h - Shardy's annotations --------------------------------===//

#pragma once

#include "mlir/IR/Dialect.h"

namespace weir::sdy {

/// Parses Shardy's ops as unregistered ops. Meshes and shardings are kept as
/// text, which `read-shardings` parses if the program has several devices.
class SdyDialect : public mlir::Dialect {
public:
  explicit SdyDialect(mlir::MLIRContext *context);

  static constexpr llvm::StringLiteral getDialectNamespace() { return "sdy"; }

  mlir::Attribute parseAttribute(mlir::DialectAsmParser &parser,
                                 mlir::Type type) const override;
  std::optional<ParseOpHook>
  getParseOperationHook(llvm::StringRef name) const override;
};

} // namespace weir::sdy

MLIR_DECLARE_EXPLICIT_TYPE_ID(weir::sdy::SdyDialect)
