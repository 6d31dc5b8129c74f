//===- UnmaskedBody.h - Attention's body where its masks hide nothing -----===//
// Most blocks of keys lie wholly inside a causal or sliding mask. There
//   select(row >= key, score * 0.125, -inf)
// is just the score, and its scale can join the factor of the exponent.

#pragma once

#include "compiler/Codegen/Common/Attention.h"

namespace weir::codegen::gpu {

/// Wherever all `conditions` hold, the op's own body gives `scale` times what
/// `body` gives. `scale` is positive.
struct UnmaskedBody {
  explicit UnmaskedBody(const Attention &attention);

  SmallVector<MaskCondition> conditions;
  Region body;
  double scale = 1;
};

} // namespace weir::codegen::gpu
