//===- IntegerMicrokernel.cpp - Narrow weights times rounded activations --===//
// Each run of a row of activations becomes integers `q` and a scale `s`. A run
// of a weight's column has codes `c`, a scale `t` and a zero `z`, so it adds
//   t * (s * sum(c * q) - z * s * sum(q))
// to the result, in which only `sum(c * q)` depends on both operands.

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/NarrowGemm.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace weir::codegen::cpu {
namespace {

/// An instruction that multiplies the fields of 32-bit lanes, and adds them up.
enum class Instruction : uint8_t {
  None,
  /// `vpdpbusd`: four unsigned bytes by four signed ones.
  Vnni,
  /// `sdot`: four signed bytes by four signed ones.
  Sdot,
  /// `vpmaddubsw`: as VNNI, but into two 16-bit sums. Those hold a run of 4-bit
  /// codes, since 16 * 15 * 127 < 2^15.
  Maddubs,
  /// `vpmaddwd`: two 16-bit integers by two. On bytes that could overflow
  /// `vpmaddubsw`, this is as fast, and leaves the activations 16 bits.
  Madd,
};

Instruction chooseInstruction(const Machine &machine, int64_t bits) {
  auto has = [&](StringRef feature) {
    return llvm::is_contained(machine.features, feature);
  };
  if (has("avx512vnni") || (has("avxvnni") && !has("avx512f")))
    return Instruction::Vnni;
  if (has("dotprod"))
    return Instruction::Sdot;
  if (has("avx512f") ? has("avx512bw") : has("avx2"))
    return bits < 8 ? Instruction::Maddubs : Instruction::Madd;
  return Instruction::None;
}

/// Masks and shifts take a word apart into `parts`, in which each code has a
/// field of its own: field `f` of part `p` is code `f * parts + p`. A run of a
/// row of `roundLhs` is 32-bit groups of activations in that same order, then
/// `s`, and then `-z * s * sum(q)`.
struct IntegerDot {
  Value reinterpret(Value vector, int64_t bits) const;
  Value call(const Twine &name, int64_t resultBits, ValueRange operands) const;
  Value madd(Value left, Value right) const;
  Value getPart(Value words, int64_t part) const;
  Value start() const;
  Value accumulate(Value sum, Value codes, Value activations) const;
  Value finish(Value sum) const;

  KernelContext &context;
  const Gemm &gemm;

  KernelBuilder &b = context.b;
  DequantizeOp op = findDequantize(gemm, gemm.rhs);
  int64_t codeBits = op.getBits();
  Instruction instruction = chooseInstruction(context.machine, codeBits);
  int64_t fieldBits = instruction == Instruction::Madd ? 16 : 8;
  int64_t parts = fieldBits / codeBits, run = findCodeRun(gemm);
  int64_t groups = run * fieldBits / 32, runColumns = groups + 2;
  /// What is taken from each code to make it a signed byte.
  int64_t bias = instruction == Instruction::Sdot && parts == 1 ? 128 : 0;
  int64_t vectorBits = 32 * gemm.lanes;
};

Value IntegerDot::reinterpret(Value vector, int64_t bits) const {
  int64_t total = getLanes(vector) * Expr(b, vector).width();
  return vector::BitCastOp::create(
      b, VectorType::get(total / bits, b.getIntegerType(bits)), vector);
}

Value IntegerDot::call(const Twine &name, int64_t resultBits,
                       ValueRange operands) const {
  Type type =
      VectorType::get(vectorBits / resultBits, b.getIntegerType(resultBits));
  return LLVM::CallIntrinsicOp::create(b, type, b.getStringAttr("llvm." + name),
                                       operands)
      .getResult(0);
}

Value IntegerDot::madd(Value left, Value right) const {
  return call(vectorBits == 512 ? "x86.avx512.pmaddw.d.512"
                                : "x86.avx2.pmadd.wd",
              32, {left, right});
}

Value IntegerDot::getPart(Value words, int64_t part) const {
  Expr fields(b, reinterpret(words, 16));
  int64_t mask = ((1 << codeBits) - 1) * (fieldBits == 8 ? 0x101 : 1);
  if (parts > 1)
    fields = (fields >> part * codeBits) & mask;
  Expr codes(b, reinterpret(fields.value(), fieldBits));
  return (codes ^ -bias).value();
}

Value IntegerDot::start() const {
  return reinterpret(b.splat(b.zero(b.getI32Type()), gemm.lanes),
                     instruction == Instruction::Maddubs ? 16 : 32);
}

Value IntegerDot::accumulate(Value sum, Value codes, Value activations) const {
  activations = reinterpret(b.splat(activations, gemm.lanes), fieldBits);
  if (instruction == Instruction::Vnni || instruction == Instruction::Sdot)
    return call(instruction == Instruction::Sdot
                    ? "aarch64.neon.sdot"
                    : "x86.avx512.vpdpbusd." + std::to_string(vectorBits),
                32, {sum, codes, activations});
  Value products = instruction == Instruction::Madd
                       ? madd(codes, activations)
                       : call(vectorBits == 512 ? "x86.avx512.pmaddubs.w.512"
                                                : "x86.avx2.pmadd.ub.sw",
                              16, {codes, activations});
  return (Expr(b, sum) + Expr(b, products)).value();
}

Value IntegerDot::finish(Value sum) const {
  if (instruction == Instruction::Maddubs)
    sum = madd(sum, Expr(b, sum).like(1).value());
  return Expr(b, sum).to<arith::SIToFPOp>(b.getF32Type()).value();
}

} // namespace

bool canMultiplyIntegers(const Gemm &gemm, const Machine &machine) {
  DequantizeOp op = findDequantize(gemm, gemm.rhs);
  return op && op.getRoundsActivations() && !op.getCode().isFloat() &&
         !op.getOffsets() && gemm.sumType.isF32() && findCodeRun(gemm) != 0 &&
         getSplatElement(op.getZeros()) &&
         chooseInstruction(machine, op.getBits()) != Instruction::None;
}

Matrix roundLhs(KernelContext &context, const Gemm &gemm, const Index &batch,
                const Span &rows) {
  KernelBuilder &b = context.b;
  IntegerDot dot{context, gemm};
  int64_t runs = gemm.getK() / dot.run, fields = 32 / dot.fieldBits;
  Matrix rounded =
      Matrix::allocate(b, b.getI32Type(), rows, runs * dot.runColumns);
  SmallVector<int64_t> order;
  for (int64_t group : llvm::seq(dot.groups))
    for (int64_t field : llvm::seq(fields))
      order.push_back((group / dot.parts * fields + field) * dot.parts +
                      group % dot.parts);
  Value zeros = dot.op.getZeros();
  Expr zero(b, emitConvert(b, emitConstant(b, getSplatElement(zeros)),
                           elementTypeOf(zeros), b.getF32Type()));
  auto reduce = [&](vector::CombiningKind kind, const Expr &lanes) -> Expr {
    return {b, vector::ReductionOp::create(b, kind, lanes.value())};
  };

  auto roundRun = [&](const Index &m, const Index &run) {
    // Adding this to a float leaves its nearest integer in the lowest bits.
    constexpr double kRounder = 0x1.8p23, kTiniest = 1e-30;
    Index k = run * dot.run + b.lane(dot.run);
    Expr x(b, b.splat(gemm.read(context.evaluator, gemm.lhs, batch, k, m),
                      dot.run));
    // Compared as integers, a NaN is the largest, and so reaches the results.
    Expr largest =
        reduce(vector::CombiningKind::MAXSI, abs(x).bits()).asFloat();
    double limit = (1 << (dot.fieldBits - 1)) - 1;
    Expr scale = atLeast(largest, kTiniest) * (1 / limit);
    Expr shifted =
        fma(x, Expr(b, b.splat((1 / scale).value(), dot.run)), kRounder);
    Expr q = shifted.bits() - x.like(kRounder).bits();
    Value narrow = q.resize(dot.fieldBits).value();
    narrow = dot.reinterpret(
        vector::ShuffleOp::create(b, narrow, narrow, order), 32);
    Expr sum = reduce(vector::CombiningKind::ADD, q)
                   .to<arith::SIToFPOp>(b.getF32Type());

    Index first = run * dot.runColumns;
    rounded.store(b, m, first + b.lane(dot.groups), narrow);
    rounded.store(b, m, first + dot.groups, scale.bits().value());
    rounded.store(b, m, first + dot.groups + 1,
                  ((dot.bias - zero) * sum * scale).bits().value());
  };
  b.forEach(rows, [&](const Index &m) {
    b.forEach(runs, [&](const Index &run) { roundRun(m, run); });
  });
  return rounded;
}

Values multiplyIntegers(KernelContext &context, const Gemm &gemm,
                        const Index &batch, const Matrix &lhs,
                        const Index &firstRow, int64_t height,
                        const Index &panel) {
  KernelBuilder &b = context.b;
  Evaluator &evaluator = context.evaluator;
  IntegerDot dot{context, gemm};
  DequantizeOp op = dot.op;
  int64_t tileN = context.config.getTile()[1], lanes = gemm.lanes;
  SmallVector<Index> columns = getCodeColumns(b, gemm, tileN, panel);
  auto locate = [&](const Index &k, const Index &n) {
    return evaluator.trace(gemm.rhs.value, gemm.rhs.locate(batch, k, n)).point;
  };
  // An expert's number is read before the loop.
  locate(0, 0);

  auto addWord = [&](const Index &run, const Index &word, Values sums) {
    Index k = run * dot.run + word * op.getCodesPerWord();
    for (int64_t part : llvm::seq(dot.parts)) {
      Values codes = llvm::map_to_vector<2>(columns, [&](const Index &n) {
        Value words =
            evaluator.get(op.getWords(), getWordPoint(op, locate(k, n)));
        return dot.getPart(b.splat(words, lanes), part);
      });
      for (Value *sum = sums.begin(); int64_t row : llvm::seq(height)) {
        Value activations = lhs.load(
            b, firstRow + row, run * dot.runColumns + word * dot.parts + part);
        for (Value vector : codes) {
          *sum = dot.accumulate(*sum, vector, activations);
          ++sum;
        }
      }
    }
    return sums;
  };
  auto addRun = [&](const Index &run, ValueRange before) {
    Index k = run * dot.run, first = run * dot.runColumns;
    if (context.config.getPrefetchRhs())
      prefetchCodes(evaluator, gemm, tileN, batch, panel, k, dot.run);
    Values sums(before.size(), dot.start());
    // If a higher tile is unrolled, LLVM reorders its loads and spills them.
    int64_t words = dot.groups / dot.parts, unroll = height == 1 ? words : 1;
    sums = b.fold(words / unroll, sums, [&](const Index &step, Values values) {
      for (int64_t word : llvm::seq(unroll))
        values = addWord(run, step * unroll + word, values);
      return values;
    });

    Exprs scales;
    for (const Index &n : columns) {
      Value scale =
          evaluator.get(op.getScales(), getBlockPoint(op, locate(k, n)));
      scale =
          emitConvert(b, scale, elementTypeOf(op.getScales()), gemm.sumType);
      scales.emplace_back(b, b.splat(scale, lanes));
    }
    Values after;
    for (int64_t row : llvm::seq(height)) {
      auto loadFloat = [&](int64_t column) -> Expr {
        Expr bits(b, lhs.load(b, firstRow + row, first + column));
        return {b, b.splat(bits.asFloat().value(), lanes)};
      };
      Expr rowScale = loadFloat(dot.groups), shift = loadFloat(dot.groups + 1);
      for (const Expr &scale : scales) {
        Expr sum(b, dot.finish(sums[after.size()]));
        after.push_back(
            fma(fma(sum, rowScale, shift), scale, Expr(b, before[after.size()]))
                .value());
      }
    }
    return after;
  };
  return b.fold(
      gemm.getK() / dot.run,
      Values(height * columns.size(), b.splat(b.zero(gemm.sumType), lanes)),
      addRun);
}

} // namespace weir::codegen::cpu
