//===- Migration.h - Brings older modules up to the current format --------===//
// This is the only part of the runtime that knows an older format.

#pragma once

#include "runtime/base/Status.h"
#include "runtime/schema/Module_generated.h"

#include <span>

namespace weir::vm {

/// The metadata of a version 1 module, in the current format. `metadata` must
/// be a well-formed FlatBuffer, but need not have passed `verify`. The blobs
/// stay as they are.
Result<flatbuffers::DetachedBuffer>
migrateVersion1(std::span<const std::byte> metadata,
                std::span<const std::byte> blobs);

} // namespace weir::vm
