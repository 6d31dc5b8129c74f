//===- Product.cpp - Contractions seen as batches of matrix products ------===//

#include "compiler/Codegen/Common/Elementwise.h"
#include "compiler/Codegen/Cpu/Dot.h"

namespace weir::codegen::cpu {

Product::Product(Operation *op, const Machine &machine)
    : machine(machine), result(op->getResult(0)),
      sumType(getSumType(typeOf(result).getElementType())),
      lanes(machine.vectorBytes / getElementBytes(sumType)) {}

void Product::chooseTile(int64_t mostRows) {
  double best = std::numeric_limits<double>::infinity();
  for (int64_t vectors : {4, 3, 2, 1}) {
    // One register holds an element of the left, and some a row of the right.
    int64_t fit = (machine.vectorRegisters - 1) / vectors - 1;
    int64_t height = std::min(fit - fit % 2, mostRows);
    // For each product, the padding that is computed and the loads it takes.
    double cost = llvm::alignTo(columns, vectors * lanes) *
                  (1.0 + 0.1 / vectors + 0.1 / height +
                   std::max<int64_t>(12 - vectors * height, 0) / 12.0);
    if (cost < best)
      std::tie(best, tileRows, tileVectors) = std::tuple(cost, height, vectors);
  }
}

Value Product::toSumType(KernelBuilder &b, Value element) const {
  return emitConvert(b, element, typeOf(right).getElementType(), sumType);
}

std::unique_ptr<Contraction> matchContraction(fusion::DispatchOp dispatch,
                                              const Machine &machine) {
  if (auto attention = matchAttention(dispatch, machine))
    return attention;
  Operation *op = dispatch.getDominantOp();
  if (auto convolution = dyn_cast_or_null<stablehlo::ConvolutionOp>(op))
    return matchConvolution(convolution, machine);
  auto dot = dyn_cast_or_null<stablehlo::DotGeneralOp>(op);
  if (!dot)
    return nullptr;
  auto product = std::make_unique<Dot>(dot, machine, /*isSwapped=*/false);
  // Too few columns would leave most lanes idle.
  if (2 * product->columns <= product->lanes &&
      product->rows > product->columns)
    return std::make_unique<Dot>(dot, machine, /*isSwapped=*/true);
  return product;
}

std::pair<int64_t, int64_t> findEvenRun(int64_t depth, IndexPool &pool,
                                        function_ref<Index(Index)> locate) {
  Index anyStep = pool.getVariable(depth);
  if (std::optional<int64_t> stride = locate(anyStep).getStride(anyStep))
    return {depth, *stride};
  for (int64_t run = std::min(depth / 2, kPanelDepth); run > 1; --run) {
    if (depth % run != 0)
      continue;
    Index step = pool.getVariable(run);
    if (std::optional<int64_t> stride =
            locate(pool.getVariable(depth / run) * run + step).getStride(step))
      return {run, *stride};
  }
  return {1, 0};
}

} // namespace weir::codegen::cpu
