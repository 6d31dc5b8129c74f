//===- CudaProduct.h - A CUDA kernel that is only a matrix product --------===//
// A CUDA image is PTX. It may end with comments that say what some kernels
// compute, so that the driver can call cuBLASLt in their place. Each is one
// line, with every field of `CudaProduct` in order:
//
//   // product dot_general_512x512_3 bf16->f32 batches=1 m=512 n=512 k=4096 ...

#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace weir::schema {

inline constexpr std::string_view kCudaProductPrefix = "\n// product ";

/// The types of the operands and of the result. `tf32` is an f32 that may be
/// rounded to TF32. Sums have the result's type, or f32 if that is narrower.
inline constexpr auto kCudaProductTypes = std::to_array<std::string_view>(
    {"bf16->bf16", "bf16->f32", "f16->f16", "f16->f32", "f32->f32", "tf32->f32",
     "f64->f64", "i8->i32"});

/// `result = lhs x rhs + residual + bias`, rounded once. The result is dense
/// and row-major, of shape [batches, m, n]. The residual is like it, and may be
/// the very same bytes. The bias has n elements of the same type.
///
/// The kernel's last two bindings are the result, and a workspace that only the
/// library uses. Offsets and strides count elements.
struct CudaProduct {
  struct Input {
    /// -1 for a residual or a bias that the product does not have.
    int64_t binding = -1, offset = 0;
  };
  struct Operand : Input {
    /// Whether K is the contiguous dimension, or M or N is; and the stride of
    /// the other one.
    int64_t isKMajor = 0, stride = 0;
    int64_t batchStride = 0;
  };

  /// An entry of `kCudaProductTypes`.
  std::string_view types;
  int64_t batches = 1, m = 0, n = 0, k = 0;
  Operand lhs, rhs;
  Input residual, bias;

  /// Calls `visit(name, field)` for each number, in the order of the text.
  template <typename Visit>
  void forEachField(Visit visit) {
    auto visitInput = [&](std::string_view name, Input &input) {
      visit(name, input.binding);
      visit("offset", input.offset);
    };
    auto visitOperand = [&](std::string_view name, Operand &operand) {
      visitInput(name, operand);
      visit("k_major", operand.isKMajor);
      visit("stride", operand.stride);
      visit("batch_stride", operand.batchStride);
    };
    visit("batches", batches);
    visit("m", m);
    visit("n", n);
    visit("k", k);
    visitOperand("lhs", lhs);
    visitOperand("rhs", rhs);
    visitInput("residual", residual);
    visitInput("bias", bias);
  }
};

} // namespace weir::schema
