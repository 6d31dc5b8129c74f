//===- SdyDialect.h - Shardy's annotations --------------------------------===//

#pragma once

#include "mlir/IR/Dialect.h"

namespace weir::sdy {

/// Reads Shardy's ops as unregistered ones, and keeps their meshes and
/// shardings as text, which matters only in a program for several devices.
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
