//===- UnmaskedBody.h - Attention's body where its masks hide nothing -----===//
// Most blocks of keys lie wholly inside a causal or sliding mask. There
//   select(row >= key, score * 0.125, -inf)
// is just the score, and its scale can join the factor of the exponent.

#pragma once

#include "compiler/Codegen/Common/Attention.h"

namespace weir::codegen::gpu {

/// Wherever all `conditions` hold, the op's own body gives `scale` times what
/// `body` gives. `scale` is positive, and at most 1.
struct UnmaskedBody {
  explicit UnmaskedBody(const Attention &attention);

  /// `scale` times `score`, rounded as the op's own body would round it. Near a
  /// mask's filler, one bit more or less makes all the difference to a weight.
  Value applyScale(KernelBuilder &b, Value score) const;

  SmallVector<MaskCondition> conditions;
  Region body;
  double scale = 1;

private:
  /// The ops that make `scale`, the last first.
  SmallVector<Operation *> scalings;
};

} // namespace weir::codegen::gpu
