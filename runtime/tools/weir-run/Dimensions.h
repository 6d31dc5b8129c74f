//===- Dimensions.h - The sizes that weir-run calls a function with -------===//

#pragma once

#include "runtime/vm/module/Sizes.h"

namespace weir::run {

/// The values of `function.sizes` for a call with the arrays of the types
/// `given`. A null type stands for a random input. A dimension that no array
/// shows has the value that one of `flags` gives, as `NAME=N`, or else the
/// largest that is allowed. Fails unless the function accepts the result.
Result<std::vector<int64_t>>
chooseSizes(const schema::Function &function,
            std::span<const io::TensorType *const> given,
            std::span<const std::string> flags);

} // namespace weir::run
