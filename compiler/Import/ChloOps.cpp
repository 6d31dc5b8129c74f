//===- ChloOps.cpp - The CHLO dialect -------------------------------------===//

#include "compiler/Import/ChloOps.h"

#include "compiler/Import/Dialects/Syntax.h"

#include "compiler/Import/ChloDialect.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/Import/ChloOps.cpp.inc"

namespace weir::chlo {

void ChloDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/Import/ChloOps.cpp.inc"
      >();
  addCompoundOps();
  allowUnknownOperations();
}

Attribute ChloDialect::parseAttribute(DialectAsmParser &parser, Type) const {
  return parseOpaqueAttribute(parser, *this);
}

std::optional<Dialect::ParseOpHook>
ChloDialect::getParseOperationHook(StringRef) const {
  return ParseOpHook(parseUnknownOp);
}

} // namespace weir::chlo
