//===- EvaluateDequantize.cpp - Elements of narrow weights ----------------===//

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Evaluator.h"
#include "compiler/Codegen/Common/Expr.h"

namespace weir::codegen {

Value decodeCodes(KernelBuilder &b, DequantizeOp op, Value words,
                  const Index &shift) {
  Values both =
      b.splatAlike({words, Expr(b, b.materialize(shift)).resize(32).value()});
  Expr codes =
      (Expr(b, both[0]) >> Expr(b, both[1])) & ((1 << op.getBits()) - 1);
  return op.getCode().isFloat()
             ? emitDecode(b, codes.resize(8).value(), op.getCode())
             : codes.to<arith::SIToFPOp>(b.getF32Type()).value();
}

Value Evaluator::evaluate(DequantizeOp op, ArrayRef<Index> point) {
  Type type = getComputeType(op.getType().getElementType());
  int64_t lanes = weir::getLanes(point);
  auto convert = [&](Value element, Type from) {
    return Expr(b, b.splat(emitConvert(b, element, from, type), lanes));
  };
  auto getOfBlock = [&](Value operand) {
    return convert(get(operand, getBlockPoint(op, point)),
                   elementTypeOf(operand));
  };
  Value words = get(op.getWords(), getWordPoint(op, point));
  Index shift = point[op.getAxis()] % op.getCodesPerWord() * op.getBits();
  Expr code = convert(decodeCodes(b, op, words, shift), b.getF32Type());
  Expr centred = code - getOfBlock(op.getZeros());
  Expr scaled = centred * getOfBlock(op.getScales());
  return (op.getOffsets() ? scaled + getOfBlock(op.getOffsets()) : scaled)
      .value();
}

} // namespace weir::codegen
