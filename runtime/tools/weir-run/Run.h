//===- Run.h - What weir-run does with its options ------------------------===//

#pragma once

#include "runtime/tools/weir-run/Session.h"

namespace weir::run {

/// Opens `session`, and makes one call whose results are written or shown. Then
/// it benchmarks and traces, if it was asked to.
Status run(const Options &options, Session &session);

} // namespace weir::run
