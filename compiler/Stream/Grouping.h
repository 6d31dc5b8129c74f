//===- Grouping.h - Which work shares a partition, and in what order ------===//

#pragma once

#include "compiler/Stream/WorkGraph.h"
#include "llvm/ADT/IntEqClasses.h"

namespace weir::stream {

/// A partition, or one loop or branch: indices into a graph, in rising order.
using Group = SmallVector<unsigned>;

/// Joins dispatches as far as P1 to P5 allow.
void joinDispatches(const WorkGraph &graph, llvm::IntEqClasses &classes);

/// After that, joins incoming transfers to anything that those rules allow.
void joinIncomingTransfers(const WorkGraph &graph, llvm::IntEqClasses &classes);

/// The classes, in the order in which the host should submit them.
std::vector<Group> putInRunOrder(const WorkGraph &graph,
                                 llvm::IntEqClasses classes);

} // namespace weir::stream
