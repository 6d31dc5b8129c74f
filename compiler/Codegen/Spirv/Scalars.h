//===- Scalars.h - A kernel's arithmetic in SPIR-V, one lane at a time ----===//
// A narrow integer, or the bits of an f16, is held in 32 bits whose upper ones
// are zero.

#pragma once

#include "compiler/Codegen/Spirv/Writer.h"
#include "compiler/Dialects/Weir/WeirOps.h"

namespace weir::codegen::spirv {

/// The bits of each lane of `type`. An index has 32 bits.
unsigned getWidth(Type type);

class Scalars {
protected:
  /// The type of each lane.
  Id getType(Type type);
  Id getConstant(TypedAttr element);
  /// One lane of an elementwise op, or zero if the op is unknown.
  Id translateLane(Operation *op, Operands operands);
  Id resize(Id value, unsigned from, unsigned to, bool isSigned);
  /// `value` in a form that a driver cannot fold, if it is a float constant.
  Id hideConstant(Id value);

  Writer w;
  Id u32 = w.getInteger(32), u64 = w.getInteger(64);
  /// Holds zero, but is not a constant.
  Id hiddenZero = 0;

private:
  /// The integer `bits`, in a form that a driver cannot take for a constant.
  Id hideBits(Id bits, unsigned width);
  /// The operands of an op that gives a float, hidden where they could fold.
  SmallVector<Word, 3> hideOperands(Operation *op, Operands operands);

  DenseMap<Id, FloatAttr> floatConstants;
};

} // namespace weir::codegen::spirv
