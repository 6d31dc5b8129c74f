//===- CooperativeMatrices.cpp - The matrix unit of Vulkan ----------------===//
// A cooperative matrix is loaded from rows that are evenly spaced, so tiles are
// padded against bank conflicts, and not swizzled.

#include "compiler/Codegen/Gpu/Products/MatrixUnit.h"
#include "compiler/Codegen/Spirv/Spirv.h"

namespace weir::codegen::spirv {
namespace {

using namespace codegen::gpu;

constexpr int64_t kFragmentSize = 16, kFragmentBytes = 32;

class CooperativeMatrices final : public MatrixUnit {
public:
  CooperativeMatrices(GpuBuilder &b, Type factor)
      : MatrixUnit(b, factor,
                   {kFragmentSize, kFragmentSize,
                    kFragmentBytes / getFactorBytes(factor),
                    getWarpThreads(b.config)}) {}

  int64_t countWords(TileLayout layout) const override {
    return layout.getRows() * getStride(layout);
  }
  Index locate(TileLayout layout, const Index &row,
               const Index &word) override {
    return row * getStride(layout) + word;
  }

  Values loadFragment(Side side, TileLayout layout, const Buffer &shared,
                      const Index &start, const Index &mn,
                      const Index &k) override {
    Index first = start + locate(layout, layout.isKMajor ? mn : k,
                                 (layout.isKMajor ? k : mn) / perWord);
    auto type = side == Left ? VectorType::get({shape.m, shape.k}, factor)
                             : VectorType::get({shape.k, shape.n}, factor);
    return {MatrixLoadOp::create(
        b, type, b.getAddress(shared, first), getStride(layout) * perWord,
        /*column_major=*/layout.isKMajor == (side == Right), side == Right)};
  }
  Values getZeroSums() override {
    Type sum = factor.isInteger() ? Type(b.getI32Type()) : b.getF32Type();
    return {b.zero(VectorType::get({shape.m, shape.n}, sum))};
  }
  Values multiply(ValueRange left, ValueRange right, ValueRange sums) override {
    return {MatrixMultiplyOp::create(b, left[0], right[0], sums[0])};
  }
  void storeSums(ValueRange sums, const Buffer &shared, const Index &start,
                 int64_t stride, TileLayout, TileLayout) override {
    MatrixStoreOp::create(b, sums[0], b.getAddress(shared, start), stride);
  }

private:
  /// In words: an odd number of groups of four.
  int64_t getStride(TileLayout layout) const {
    return layout.getColumns() / perWord | kLanes;
  }
};

} // namespace

std::unique_ptr<MatrixUnit> makeMatrixUnit(GpuBuilder &b, Type factor) {
  return std::make_unique<CooperativeMatrices>(b, factor);
}

} // namespace weir::codegen::spirv
