//===- FuseExpansions.cpp - Products of few rows expand their matrices ----===//
// `raise-dequantize` packs only weights. Codes that are arguments of a call are
// left to a loop, which stores `codes * scales` for the product to read. A
// product of few rows needs each element once, so it can compute that instead.
// Expects: no configurations yet.

#include "compiler/Analysis/Box.h"
#include "compiler/Analysis/Contraction.h"
#include "compiler/Analysis/Values.h"
#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Configure/Contractions.h"
#include "compiler/Codegen/Gpu/Launches/Inlining.h"

namespace weir::codegen::gpu {
namespace {

using namespace stablehlo;
using fusion::DispatchOp;

/// Whether `dispatch` is a short loop that makes a large tensor from fewer
/// bytes, in a way that `isKMajor` can follow.
bool isExpansion(DispatchOp dispatch) {
  constexpr int64_t kMaxOps = 48, kMinElements = 1 << 14;
  Value result = dispatch.getResult(0);
  int64_t readBytes = 0;
  for (Value input : dispatch.getInputs())
    readBytes += fusion::getSizeBytes(input.getType());
  Block &body = dispatch.getBody().front();
  return countElements(result) >= kMinElements && !hasSizes(dispatch) &&
         readBytes < fusion::getSizeBytes(result.getType()) &&
         llvm::hasNItemsOrLess(body, kMaxOps) &&
         llvm::all_of(
             body.without_terminator(),
             [](Operation &op) {
               return isElementwise(&op) || isView(&op) ||
                      isa<ConcatenateOp, ConstantOp, DynamicSliceOp, IotaOp>(
                          op);
             });
}

/// The dispatch that makes `matrix`, if nothing but its product reads that, and
/// reads no element twice.
DispatchOp findProducer(DispatchOp product, Value matrix) {
  Value value = matrix;
  for (Operation *op; (op = value.getDefiningOp()); value = op->getOperand(0))
    if (!op->hasOneUse() || !(isView(op) || isa<ConvertOp>(op)))
      return nullptr;
  auto producer = product.getOperand(cast<BlockArgument>(value).getArgNumber())
                      .getDefiningOp<DispatchOp>();
  return producer && producer->hasOneUse() && value.hasOneUse() &&
                 countElements(matrix) <= countElements(value)
             ? producer
             : nullptr;
}

} // namespace

LogicalResult fuseExpansions(Target &target) {
  SmallVector<DotGeneralOp> dots;
  target.program->walk([&](DotGeneralOp op) { dots.push_back(op); });
  for (DotGeneralOp dot : dots) {
    auto product = cast<DispatchOp>(dot->getParentOp());
    Contraction gemm(dot);
    if (gemm.rhs.size < gemm.lhs.size)
      gemm.transpose();
    DispatchOp producer = findProducer(product, gemm.rhs.value);
    if (gemm.lhs.size > kPackedGemvRows || !producer ||
        !isExpansion(producer) || !canInline(producer, product))
      continue;
    inlineProducer(producer, product);
    eraseUnused(product);
    producer.erase();
  }
  return success();
}

} // namespace weir::codegen::gpu
