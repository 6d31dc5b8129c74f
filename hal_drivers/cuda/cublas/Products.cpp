#include "hal_drivers/cuda/cublas/Products.h"

#include <algorithm>
#include <charconv>

namespace weir::hal::cuda {
namespace {

/// Takes what comes before the first `end` off `text`, and that too.
std::string_view takeUntil(std::string_view &text, char end) {
  std::string_view word = text.substr(0, text.find(end));
  text.remove_prefix(std::min(word.size() + 1, text.size()));
  return word;
}

/// Nothing unless the library could take the product, with some bindings.
std::optional<CudaProduct> parse(std::string_view line, int64_t inputCount) {
  const auto *types =
      std::ranges::find(schema::kCudaProductTypes, takeUntil(line, ' '));
  if (types == schema::kCudaProductTypes.end())
    return std::nullopt;
  CudaProduct it{.types = *types};
  bool isValid = true;
  it.forEachField([&](std::string_view name, int64_t &field) {
    std::string_view word = takeUntil(line, ' ');
    isValid &= takeUntil(word, '=') == name;
    auto parsed =
        std::from_chars(word.data(), word.data() + word.size(), field);
    isValid &=
        parsed.ec == std::errc() && parsed.ptr == std::to_address(word.end());
  });
  auto isCount = [](int64_t count) { return count > 0 && count <= INT32_MAX; };
  auto isInput = [&](const CudaProduct::Input &input, int64_t least) {
    return input.binding >= least && input.binding < inputCount &&
           input.offset >= 0;
  };
  auto isOperand = [&](const CudaProduct::Operand &operand, int64_t size) {
    return isInput(operand, 0) && isCount(size) && operand.batchStride >= 0 &&
           operand.stride >= (operand.isKMajor ? it.k : size);
  };
  isValid = isValid && line.empty() && isCount(it.batches) && isCount(it.k) &&
            isOperand(it.lhs, it.m) && isOperand(it.rhs, it.n) &&
            isInput(it.residual, -1) && isInput(it.bias, -1);
  return isValid ? std::optional(it) : std::nullopt;
}

} // namespace

Result<std::map<uint32_t, CudaProduct>>
readProducts(std::string_view image, std::span<const Kernel> kernels) {
  std::map<uint32_t, CudaProduct> products;
  for (size_t start = 0;
       (start = image.find(schema::kCudaProductPrefix, start)) != image.npos;) {
    std::string_view rest =
        image.substr(start += schema::kCudaProductPrefix.size());
    std::string_view line = takeUntil(rest, '\n');
    std::string_view name = takeUntil(line, ' ');
    auto kernel = std::ranges::find(kernels, name, &Kernel::name);
    std::optional<CudaProduct> product;
    if (kernel != kernels.end())
      product = parse(line, int64_t{kernel->bindingCount} - 2);
    if (!product)
      return makeError(ErrorCode::Damaged,
                       "the CUDA image has a wrong description of a product, "
                       "at byte ",
                       start);
    products[kernel - kernels.begin()] = *product;
  }
  return products;
}

std::pair<uint64_t, uint64_t> getElementBytes(const CudaProduct &product) {
  auto getBytes = [](std::string_view type) -> uint64_t {
    return type.ends_with("64")   ? 8
           : type.ends_with("32") ? 4
           : type.ends_with("16") ? 2
                                  : 1;
  };
  return {getBytes(product.types.substr(0, product.types.find('-'))),
          getBytes(product.types)};
}

Status checkProduct(const CudaProduct &product, std::span<const Range> ranges) {
  // Counts have 31 bits and strides 63, so no sum here overflows.
  using Wide = __uint128_t;
  auto [operandBytes, resultBytes] = getElementBytes(product);
  auto check = [&](const char *name, const CudaProduct::Input &input,
                   Wide elements, uint64_t elementBytes) {
    if (input.binding < 0 ||
        (input.offset + elements) * elementBytes <= ranges[input.binding].size)
      return Status();
    return makeError(ErrorCode::Damaged, "its ", name, " does not fit in the ",
                     ranges[input.binding].size, " bytes of binding ",
                     input.binding);
  };
  auto getSpan = [&](const CudaProduct::Operand &operand, int64_t size) {
    return Wide(product.batches - 1) * operand.batchStride +
           Wide((operand.isKMajor ? size : product.k) - 1) * operand.stride +
           (operand.isKMajor ? product.k : size);
  };
  Wide results = Wide(product.batches) * product.m * product.n;
  WEIR_TRY(check("left operand", product.lhs, getSpan(product.lhs, product.m),
                 operandBytes));
  WEIR_TRY(check("right operand", product.rhs, getSpan(product.rhs, product.n),
                 operandBytes));
  WEIR_TRY(check("residual", product.residual, results, resultBytes));
  WEIR_TRY(check("bias", product.bias, product.n, resultBytes));
  return check("result", {std::ssize(ranges) - 2}, results, resultBytes);
}

} // namespace weir::hal::cuda
