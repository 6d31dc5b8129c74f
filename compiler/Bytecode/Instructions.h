//===- Instructions.h - From a plan's blocks to the VM's code -------------===//

#pragma once

#include "compiler/Commands/Plan.h"
#include "runtime/schema/Module_generated.h"

namespace weir::bytecode {

/// Fills in the function's code and register count. The function's reads must
/// be those of the blocks that have a selector, in order.
void emitInstructions(const commands::Plan &plan, schema::FunctionT &function);

} // namespace weir::bytecode
