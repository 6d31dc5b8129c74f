//===- Product.h - Contractions seen as batches of matrix products --------===//

#pragma once

#include "compiler/Codegen/Cpu/Kernels.h"

namespace weir::codegen::cpu {

/// Panels no deeper than this stay in the second cache while rows go past.
inline constexpr int64_t kPanelDepth = 1024;
/// Each row of a convolution's tile takes an address register.
inline constexpr int64_t kMostConvolutionRows = 8;

/// `batches` products of a left matrix, `rows` by `depth`, with a right one,
/// `depth` by `columns`. Vectors run along columns.
class Product {
public:
  virtual ~Product() = default;

  virtual Point getRightPoint(const Index &batch, const Index &step,
                              const Index &column) const = 0;

  /// An element of either operand, in `sumType`.
  Value toSumType(KernelBuilder &b, Value element) const;
  int64_t getDepth() const { return product(depthShape); }
  int64_t getPanelColumns() const { return tileVectors * lanes; }
  int64_t getPanels() const {
    return llvm::divideCeilSigned(columns, getPanelColumns());
  }

  const Machine &machine;
  Value right, result;
  Type sumType;
  int64_t batches = 0, rows = 0, columns = 0;
  SmallVector<int64_t, 4> depthShape;
  /// The sums that are held in registers: rows of vectors of lanes.
  int64_t tileRows = 0, tileVectors = 0, lanes;

protected:
  Product(Operation *op, const Machine &machine);
  /// Call once `columns` is known.
  void chooseTile(int64_t mostRows);
};

/// A product whose sums are the elements of an op's result.
class Contraction : public Product {
public:
  virtual Point getResultPoint(const Index &batch, const Index &row,
                               const Index &column) const = 0;

  /// What `getLeft` does, and so how many columns should share its work.
  enum class Left : uint8_t { InPlace, Copied, Computed };
  virtual Left classifyLeft() const = 0;
  /// Some rows of the left matrix. They start at a multiple of `rowUnit`.
  virtual Matrix getLeft(Evaluator &evaluator, const Index &batch,
                         const Span &someRows) const = 0;

  int64_t rowUnit = 1;
  /// About how many rows share one pass over a panel.
  int64_t blockRows = 200;

protected:
  using Product::Product;
};

/// Null unless the dispatch holds a contraction that is best done as a product.
std::unique_ptr<Contraction> matchContraction(fusion::DispatchOp dispatch,
                                              const Machine &machine);
std::unique_ptr<Contraction> matchConvolution(stablehlo::ConvolutionOp op,
                                              const Machine &machine);
std::unique_ptr<Contraction> matchAttention(fusion::DispatchOp dispatch,
                                            const Machine &machine);

void emitProduct(Evaluator &evaluator, Grid &grid, const Contraction &product);

/// The size to which Winograd's method should transform the op's filters, or
/// zero if it does not apply or does not pay.
int64_t chooseWinogradWindow(stablehlo::ConvolutionOp op);
void emitWinograd(Evaluator &evaluator, Grid &grid, stablehlo::ConvolutionOp op,
                  const Machine &machine, int64_t window);
/// For a result whose layout has a window.
void emitWinogradFilters(Evaluator &evaluator, Grid &grid);

/// The longest run of steps, dividing `depth`, over which `locate` moves by an
/// even stride, and that stride.
std::pair<int64_t, int64_t> findEvenRun(int64_t depth, IndexPool &pool,
                                        function_ref<Index(Index)> locate);

/// The size of the fewest equal shares of `count` that are at most `most`.
inline int64_t getEvenShare(int64_t count, int64_t most) {
  return llvm::divideCeilSigned(count, llvm::divideCeilSigned(count, most));
}

} // namespace weir::codegen::cpu
