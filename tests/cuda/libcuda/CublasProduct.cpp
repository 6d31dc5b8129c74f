#include "tests/cuda/libcuda/CublasProduct.h"

#include "tests/cuda/ptx/Ptx.h"

#include <bit>
#include <cmath>
#include <numeric>

namespace weir::emulator {
namespace {

/// Rounds to nearest even, keeping `bits` of the 23 after the point.
uint32_t roundMantissa(float value, int bits) {
  auto word = std::bit_cast<uint32_t>(value);
  uint32_t unit = 1U << (23 - bits);
  return std::isnan(value) ? 0x7FC00000
                           : (word + unit / 2 - !(word & unit)) & -unit;
}

double load(cudaDataType type, const std::byte *at) {
  switch (type) {
  case CUDA_R_16BF:
    return std::bit_cast<float>(*reinterpret_cast<const uint16_t *>(at) << 16);
  case CUDA_R_16F:
    return *reinterpret_cast<const _Float16 *>(at);
  case CUDA_R_32F:
    return *reinterpret_cast<const float *>(at);
  case CUDA_R_64F:
    return *reinterpret_cast<const double *>(at);
  case CUDA_R_8I:
    return *reinterpret_cast<const int8_t *>(at);
  default:
    return *reinterpret_cast<const int32_t *>(at);
  }
}

void store(cudaDataType type, std::byte *at, double value) {
  auto single = static_cast<float>(value);
  if (type == CUDA_R_16BF)
    *reinterpret_cast<uint16_t *>(at) = roundMantissa(single, 7) >> 16;
  else if (type == CUDA_R_16F)
    *reinterpret_cast<_Float16 *>(at) = static_cast<_Float16>(single);
  else if (type == CUDA_R_32F)
    *reinterpret_cast<float *>(at) = single;
  else if (type == CUDA_R_64F)
    *reinterpret_cast<double *>(at) = value;
  else
    *reinterpret_cast<uint32_t *>(at) = static_cast<int64_t>(value);
}

/// Calls `visit(row, column, element)` for one matrix, after its transposition.
template <typename Visit>
void forEach(const Matrices &it, int device, int64_t batch, Visit visit) {
  std::byte *start = locateGlobal(device, it.address, it.getSpanBytes());
  uint64_t bytes = it.getElementBytes();
  for (int64_t j = 0; j < it.columns; ++j)
    for (int64_t i = 0; i < it.rows; ++i)
      visit(it.isTransposed ? j : i, it.isTransposed ? i : j,
            start + (batch * it.batchStride + j * it.stride + i) * bytes);
}

} // namespace

uint64_t Matrices::getElementBytes() const {
  return type == CUDA_R_8I                           ? 1
         : type == CUDA_R_16F || type == CUDA_R_16BF ? 2
         : type == CUDA_R_64F                        ? 8
                                                     : 4;
}

uint64_t Matrices::getSpanBytes() const {
  return ((batches - 1) * batchStride + (columns - 1) * stride + rows) *
         getElementBytes();
}

void CublasProduct::compute(int device) const {
  int64_t m = d.rows, n = d.columns, k = a.getWidth();
  auto getFactor = [&](const std::byte *at) -> double {
    double value = load(a.type, at);
    return roundsToTf32 ? std::bit_cast<float>(
                              roundMantissa(static_cast<float>(value), 10))
                        : value;
  };
  for (int64_t batch = 0; batch < d.batches; ++batch) {
    std::vector<double> left(k * m), sums(n * m);
    forEach(a, device, batch, [&](int64_t i, int64_t l, std::byte *at) {
      left[l * m + i] = alpha * getFactor(at);
    });
    forEach(b, device, batch, [&](int64_t l, int64_t j, std::byte *at) {
      double right = getFactor(at);
      for (int64_t i = 0; i < m; ++i)
        sums[j * m + i] += left[l * m + i] * right;
    });
    if (beta != 0)
      forEach(c, device, batch, [&](int64_t i, int64_t j, std::byte *at) {
        sums[j * m + i] += beta * load(c.type, at);
      });
    if (bias.address)
      forEach(bias, device, batch, [&](int64_t i, int64_t j, std::byte *at) {
        sums[j * m + i] += load(bias.type, at);
      });
    forEach(d, device, batch, [&](int64_t i, int64_t j, std::byte *at) {
      store(d.type, at, sums[j * m + i]);
    });
  }
}

} // namespace weir::emulator
