//===- Products.h - The products that an image describes ------------------===//

#pragma once

#include "runtime/hal/Device.h"
#include "runtime/schema/CudaProduct.h"

#include <map>

namespace weir::hal::cuda {

using schema::CudaProduct;

/// By the kernel's index. `Damaged` if a description cannot be read, or names a
/// kernel or a binding that there is not.
Result<std::map<uint32_t, CudaProduct>>
readProducts(std::string_view image, std::span<const Kernel> kernels);

/// The bytes of an operand's element, and of the result's.
std::pair<uint64_t, uint64_t> getElementBytes(const CudaProduct &product);

/// `Damaged` unless all that the product touches lies in a dispatch's `ranges`.
Status checkProduct(const CudaProduct &product, std::span<const Range> ranges);

} // namespace weir::hal::cuda
