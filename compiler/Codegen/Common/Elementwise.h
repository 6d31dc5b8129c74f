//===- Elementwise.h - What each elementwise op computes ------------------===//
// Shared by all targets. Every value here is a scalar or a 1-D vector, and the
// values in one call are all scalars or all vectors of one length. The code
// makes no calls. It is straight-line, except that sin, cos and tan skip their
// path for huge angles with an scf.if, and that float remainder and integer
// power have a bounded scf.for. The back end must not fuse or reassociate float
// ops on its own: the math functions count on each rounding.

#pragma once

#include "compiler/Dialects/Weir/WeirOps.h"
#include "mlir/IR/Builders.h"

namespace weir::codegen {

class KernelBuilder;

/// On a conversion from f32 to a narrower float: the value is rounded only when
/// it is stored, like the accumulators of an unsplit contraction.
inline constexpr StringLiteral kKeepsPrecisionAttr = "weir.keeps_precision";

/// The type of a tensor's element in memory: f32, f64, or a signless integer
/// of 8 to 64 bits that holds the bits of anything else.
Type getStorageType(Type elementType);

/// The type of a tensor's element in registers: f32 for narrower floats, i1
/// for booleans, and signless for integers.
Type getComputeType(Type elementType);

/// Converts from the storage type of `elementType` to its compute type.
Value emitDecode(ImplicitLocOpBuilder &b, Value stored, Type elementType);

/// Converts from the compute type to the storage type, rounding to even.
Value emitEncode(ImplicitLocOpBuilder &b, Value computed, Type elementType);

/// `stablehlo.convert` between two element types, on their compute types.
Value emitConvert(KernelBuilder &b, Value value, Type from, Type to);

/// An integer whose signed order is the total order of `elementType`.
Value emitOrderKey(ImplicitLocOpBuilder &b, Value value, Type elementType);

/// A scalar constant in the compute type of `element`'s type.
Value emitConstant(ImplicitLocOpBuilder &b, TypedAttr element);

/// The result of core op `op`, which has the Elementwise trait. The operands
/// and the result are in their compute types.
Value emitElementwise(KernelBuilder &b, Operation *op, ValueRange operands);

} // namespace weir::codegen
