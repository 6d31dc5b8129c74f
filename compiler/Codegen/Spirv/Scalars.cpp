//===- Scalars.cpp - A kernel's arithmetic in SPIR-V, one lane at a time --===//

#include "compiler/Codegen/Spirv/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringMap.h"

namespace weir::codegen::spirv {
namespace {

using spv::Op;

// The ops that are one instruction for each lane.

const llvm::StringMap<Op> kInstructions = {
    {"arith.addf", Op::OpFAdd},
    {"arith.subf", Op::OpFSub},
    {"arith.mulf", Op::OpFMul},
    {"arith.divf", Op::OpFDiv},
    {"arith.negf", Op::OpFNegate},
    {"arith.addi", Op::OpIAdd},
    {"arith.subi", Op::OpISub},
    {"arith.muli", Op::OpIMul},
    {"arith.divsi", Op::OpSDiv},
    {"arith.divui", Op::OpUDiv},
    {"arith.remui", Op::OpUMod},
    {"arith.andi", Op::OpBitwiseAnd},
    {"arith.ori", Op::OpBitwiseOr},
    {"arith.xori", Op::OpBitwiseXor},
    {"arith.shli", Op::OpShiftLeftLogical},
    {"arith.shrui", Op::OpShiftRightLogical},
    {"arith.shrsi", Op::OpShiftRightArithmetic},
    {"arith.select", Op::OpSelect},
    {"arith.sitofp", Op::OpConvertSToF},
    {"arith.uitofp", Op::OpConvertUToF},
    {"arith.fptosi", Op::OpConvertFToS},
    {"arith.fptoui", Op::OpConvertFToU},
    {"arith.extf", Op::OpFConvert},
    {"arith.truncf", Op::OpFConvert},
    {"arith.bitcast", Op::OpBitcast},
    {"math.ctpop", Op::OpBitCount}};

const llvm::StringMap<Op> kLogicalInstructions = {
    {"arith.andi", Op::OpLogicalAnd},
    {"arith.ori", Op::OpLogicalOr},
    {"arith.xori", Op::OpLogicalNotEqual},
    {"arith.select", Op::OpSelect}};

const llvm::StringMap<GLSLstd450> kFunctions = {
    {"arith.maxnumf", GLSLstd450NMax},
    {"arith.maxsi", GLSLstd450SMax},
    {"arith.maxui", GLSLstd450UMax},
    {"arith.minsi", GLSLstd450SMin},
    {"arith.minui", GLSLstd450UMin},
    {"math.absf", GLSLstd450FAbs},
    {"math.ceil", GLSLstd450Ceil},
    {"math.floor", GLSLstd450Floor},
    {"math.trunc", GLSLstd450Trunc},
    {"math.fma", GLSLstd450Fma},
    {"math.roundeven", GLSLstd450RoundEven},
    {"math.sqrt", GLSLstd450Sqrt},
    {"math.exp2", GLSLstd450Exp2}};

/// In the order of `arith::CmpIPredicate`.
constexpr std::array kIntegerComparisons = {
    Op::OpIEqual,           Op::OpINotEqual,      Op::OpSLessThan,
    Op::OpSLessThanEqual,   Op::OpSGreaterThan,   Op::OpSGreaterThanEqual,
    Op::OpULessThan,        Op::OpULessThanEqual, Op::OpUGreaterThan,
    Op::OpUGreaterThanEqual};

const llvm::StringMap<Op> kFloatComparisons = {
    {"oeq", Op::OpFOrdEqual},       {"one", Op::OpFOrdNotEqual},
    {"ogt", Op::OpFOrdGreaterThan}, {"oge", Op::OpFOrdGreaterThanEqual},
    {"olt", Op::OpFOrdLessThan},    {"ole", Op::OpFOrdLessThanEqual},
    {"une", Op::OpFUnordNotEqual}};

Id compareFloats(Writer &w, arith::CmpFOp op, Operands operands) {
  Id type = w.getBool();
  if (op.getPredicate() == arith::CmpFPredicate::UNO)
    return w.compute(Op::OpLogicalOr, type,
                     {w.compute(Op::OpIsNan, type, operands[0]),
                      w.compute(Op::OpIsNan, type, operands[1])});
  auto found = kFloatComparisons.find(stringifyEnum(op.getPredicate()));
  return found == kFloatComparisons.end()
             ? 0
             : w.compute(found->second, type, operands);
}

/// The bits of the integer `value` that are sure to be copies of bits in
/// memory.
uint64_t getLoadedBits(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return 0;
  uint64_t bits = llvm::maxUIntN(getWidth(value.getType()));
  if (isa<LLVM::LoadOp>(op))
    return bits;
  if (isa<vector::BitCastOp, vector::BroadcastOp, vector::ExtractOp,
          vector::FromElementsOp, arith::BitcastOp, arith::ExtSIOp,
          arith::ExtUIOp, arith::TruncIOp>(op)) {
    for (Value operand : op->getOperands())
      bits &= getLoadedBits(operand);
    return bits;
  }
  APInt constant;
  if (!isa<arith::ShLIOp, arith::ShRUIOp, arith::AndIOp, arith::OrIOp>(op) ||
      !matchPattern(op->getOperand(1), m_ConstantInt(&constant)))
    return 0;
  uint64_t source = getLoadedBits(op->getOperand(0));
  uint64_t other = constant.getZExtValue();
  return bits & (isa<arith::ShLIOp>(op)    ? source << other
                 : isa<arith::ShRUIOp>(op) ? source >> other
                 : isa<arith::AndIOp>(op)  ? source & other
                                           : source & ~other);
}

/// Narrower floats are held as integers.
bool isWideFloat(Type type) {
  return isa<FloatType>(getElementTypeOrSelf(type)) && getWidth(type) >= 32;
}

} // namespace

unsigned getWidth(Type type) {
  type = getElementTypeOrSelf(type);
  return type.isIndex() ? 32 : type.getIntOrFloatBitWidth();
}

Id Scalars::getType(Type type) {
  unsigned width = getWidth(type);
  if (width == 1)
    return w.getBool();
  if (isWideFloat(type))
    return w.getFloat(width);
  return width == 64 ? u64 : u32;
}

Id Scalars::getConstant(TypedAttr element) {
  auto real = dyn_cast<FloatAttr>(element);
  APInt bits = real ? real.getValue().bitcastToAPInt()
                    : cast<IntegerAttr>(element).getValue();
  if (bits.getBitWidth() == 1)
    return w.getConstant(bits.isOne());
  Id id = w.getConstant(getType(element.getType()), bits.getBitWidth(),
                        bits.getZExtValue());
  if (isWideFloat(element.getType()))
    floatConstants[id] = real;
  return id;
}

// Whatever the execution mode, lavapipe takes x * 0 for 0 and x + 0 for x. That
// zero may be one that it derives, as from 1 - 1, from an unrolled loop or from
// an integer. So the only floats that a driver may know are normal constants,
// infinities and NaN, in arithmetic whose result it cannot know.

Id Scalars::hideBits(Id bits, unsigned width) {
  return width == 64
             ? w.compute(Op::OpBitwiseXor, u64,
                         {bits, w.compute(Op::OpUConvert, u64, {hiddenZero})})
             : w.compute(Op::OpBitwiseXor, u32, {bits, hiddenZero});
}

Id Scalars::hideConstant(Id value) {
  FloatAttr constant = floatConstants.lookup(value);
  if (!constant)
    return value;
  APInt bits = constant.getValue().bitcastToAPInt();
  unsigned width = bits.getBitWidth();
  Id integer = w.getConstant(w.getInteger(width), width, bits.getZExtValue());
  return w.compute(Op::OpBitcast, w.getFloat(width),
                   {hideBits(integer, width)});
}

SmallVector<Word, 3> Scalars::hideOperands(Operation *op, Operands operands) {
  bool isSelect = isa<arith::SelectOp>(op);
  Type from = op->getOperand(0).getType();
  if (!isSelect && !isWideFloat(from))
    return {getLoadedBits(op->getOperand(0)) != 0
                ? operands[0].value
                : hideBits(operands[0].value, getWidth(from))};
  bool mayKnowResult = isSelect || llvm::all_of(operands, [&](Word operand) {
                         return floatConstants.contains(operand.value);
                       });
  return llvm::map_to_vector<3>(operands, [&](Word operand) -> Word {
    FloatAttr constant = floatConstants.lookup(operand.value);
    bool mayBeZero = constant && (constant.getValue().isZero() ||
                                  constant.getValue().isDenormal());
    return mayKnowResult || mayBeZero ? hideConstant(operand.value) : operand;
  });
}

Id Scalars::resize(Id value, unsigned from, unsigned to, bool isSigned) {
  if (from == 1)
    value = w.compute(Op::OpSelect, u32, {value, w.getU32(1), w.getU32(0)});
  if (from == 64)
    value = w.compute(Op::OpUConvert, u32, {value});
  if (from < 32 && isSigned)
    value = w.compute(Op::OpBitFieldSExtract, u32,
                      {value, w.getU32(0), w.getU32(from)});
  if (to < 32)
    value =
        w.compute(Op::OpBitwiseAnd, u32, {value, w.getU32(llvm::maxUIntN(to))});
  // Mesa 22 takes the result of OpSConvert for unsigned in some comparisons.
  if (to == 64 && isSigned) {
    Id high = w.compute(Op::OpShiftRightArithmetic, u32, {value, w.getU32(31)});
    Id pair =
        w.compute(Op::OpCompositeConstruct, w.getVector(u32, 2), {value, high});
    return w.compute(Op::OpBitcast, u64, {pair});
  }
  if (to == 64)
    return w.compute(Op::OpUConvert, u64, {value});
  return to == 1 ? w.compute(Op::OpINotEqual, w.getBool(), {value, w.getU32(0)})
                 : value;
}

Id Scalars::translateLane(Operation *op, Operands operands) {
  Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
  SmallVector<Word, 3> hidden;
  if (isWideFloat(to)) {
    hidden = hideOperands(op, operands);
    operands = hidden;
  }
  Id type = getType(to), first = operands.front().value;
  if (isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp,
          arith::IndexCastUIOp>(op))
    return resize(first, getWidth(from), getWidth(to), isa<arith::ExtSIOp>(op));
  if (isa<arith::BitcastOp>(op) && getType(from) == type)
    return first;
  if (auto comparison = dyn_cast<arith::CmpFOp>(op))
    return compareFloats(w, comparison, operands);
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return w.compute(
        kIntegerComparisons[static_cast<size_t>(comparison.getPredicate())],
        type, operands);
  if (isa<arith::ExtFOp>(op) && getWidth(from) == 16) {
    Id pair = w.call(GLSLstd450UnpackHalf2x16, w.getVector(type, 2), {first});
    return w.compute(Op::OpCompositeExtract, type, {pair, 0});
  }
  if (isa<arith::TruncFOp>(op) && getWidth(to) == 16) {
    Id half = w.getFloat(16);
    Id pair = w.compute(
        Op::OpCompositeConstruct, w.getVector(half, 2),
        {w.compute(Op::OpFConvert, half, {first}), w.getConstant(half, 16, 0)});
    return w.compute(Op::OpBitcast, u32, {pair});
  }
  if (isa<math::CountLeadingZerosOp>(op))
    return w.compute(Op::OpISub, u32,
                     {w.getU32(31), w.call(GLSLstd450FindUMsb, u32, {first})});
  // Vulkan leaves OpSRem undefined for negative operands.
  if (isa<arith::RemSIOp>(op)) {
    Id quotient = w.compute(Op::OpSDiv, type, operands);
    return w.compute(
        Op::OpISub, type,
        {first, w.compute(Op::OpIMul, type, {quotient, operands[1]})});
  }

  StringRef name = op->getName().getStringRef();
  const auto &table = getWidth(to) == 1 ? kLogicalInstructions : kInstructions;
  Id result = 0;
  if (auto function = kFunctions.find(name); function != kFunctions.end())
    result = w.call(function->second, type, operands);
  else if (auto instruction = table.find(name); instruction != table.end())
    result = w.compute(instruction->second, type, operands);
  if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp,
          math::FmaOp>(op))
    w.decorate(result, {spv::Decoration::NoContraction});
  return result;
}

} // namespace weir::codegen::spirv
