//===- Dlpack.cpp - Tensors from and to other libraries -------------------===//

#include "runtime/api/Errors.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstring>

using namespace weir;
using namespace weir::api;

namespace {

struct Encoding {
  weir_element_type element;
  uint8_t code;
};

/// A code is written as a number where the oldest supported dlpack.h has no
/// name for it.
constexpr auto kEncodings = std::to_array<Encoding>({
    {WEIR_ELEMENT_BOOL, 6},          {WEIR_ELEMENT_I8, kDLInt},
    {WEIR_ELEMENT_I16, kDLInt},      {WEIR_ELEMENT_I32, kDLInt},
    {WEIR_ELEMENT_I64, kDLInt},      {WEIR_ELEMENT_U8, kDLUInt},
    {WEIR_ELEMENT_U16, kDLUInt},     {WEIR_ELEMENT_U32, kDLUInt},
    {WEIR_ELEMENT_U64, kDLUInt},     {WEIR_ELEMENT_F8E4M3FN, 10},
    {WEIR_ELEMENT_F8E5M2, 12},       {WEIR_ELEMENT_F16, kDLFloat},
    {WEIR_ELEMENT_BF16, kDLBfloat},  {WEIR_ELEMENT_F32, kDLFloat},
    {WEIR_ELEMENT_F64, kDLFloat},    {WEIR_ELEMENT_C64, kDLComplex},
    {WEIR_ELEMENT_C128, kDLComplex}, {WEIR_ELEMENT_F8E3M4, 7},
    {WEIR_ELEMENT_F8E4M3, 8},        {WEIR_ELEMENT_F8E4M3B11FNUZ, 9},
    {WEIR_ELEMENT_F8E4M3FNUZ, 11},   {WEIR_ELEMENT_F8E5M2FNUZ, 13},
    {WEIR_ELEMENT_F8E8M0FNU, 14},
});

DLDataType getDataType(const Encoding &encoding) {
  auto element = static_cast<io::ElementType>(encoding.element);
  return {encoding.code, static_cast<uint8_t>(8 * io::elementBytes(element)),
          1};
}

Result<weir_type> getType(const DLTensor &tensor) {
  if (tensor.device.device_type != kDLCPU &&
      tensor.device.device_type != kDLCUDAHost)
    return makeError(ErrorCode::Unsupported, "found DLPack device type ",
                     static_cast<int>(tensor.device.device_type),
                     ", expected host memory; copy the array to the host");
  for (const Encoding &encoding : kEncodings)
    if (DLDataType type = getDataType(encoding);
        type.code == tensor.dtype.code && type.bits == tensor.dtype.bits &&
        tensor.dtype.lanes == 1)
      return weir_type{encoding.element, static_cast<size_t>(tensor.ndim),
                       tensor.shape};
  return makeError(ErrorCode::Unsupported, "Weir has no type for DLPack code ",
                   tensor.dtype.code, " with ", tensor.dtype.lanes, " x ",
                   tensor.dtype.bits, " bits");
}

bool isDense(const DLTensor &tensor) {
  int64_t stride = 1;
  for (int i = tensor.ndim - 1; tensor.strides && i >= 0; --i) {
    if (tensor.shape[i] > 1 && tensor.strides[i] != stride)
      return false;
    stride *= tensor.shape[i];
  }
  return true;
}

/// Appends the elements at `start` that the dimensions from `axis` on reach.
void gather(const DLTensor &tensor, int axis, const std::byte *start,
            std::byte *&end) {
  int64_t elementBytes = tensor.dtype.bits / 8;
  if (axis == tensor.ndim) {
    end = std::copy_n(start, elementBytes, end);
    return;
  }
  for (int64_t i = 0; i < tensor.shape[axis]; ++i)
    gather(tensor, axis + 1, start + i * tensor.strides[axis] * elementBytes,
           end);
}

void deleteSource(void *context) {
  auto *source = static_cast<DLManagedTensor *>(context);
  if (source && source->deleter)
    source->deleter(source);
}

/// What an exported tensor points to.
struct View {
  DLManagedTensor managed{.dl_tensor = {.device = {kDLCPU, 0}}};
  std::vector<int64_t> shape, strides;
  Ref<const std::byte> bytes;
  /// The tensor's stamp. `bytes` may keep a device alive, which a forked child
  /// must not destroy.
  ProcessStamp origin;
};

Result<Ref<const std::byte>> viewOnHost(const vm::Tensor &tensor) {
  WEIR_ASSIGN(Ref<const std::byte> shared, tensor.share());
  if (shared)
    return shared;
  // Some libraries refuse, or copy again, what is not aligned like this.
  struct alignas(64) CacheLine {
    std::array<std::byte, 64> bytes;
  };
  WEIR_ASSIGN(uint64_t size, tensor.type().sizeBytes());
  Ref<CacheLine[]> lines(new CacheLine[size / sizeof(CacheLine) + 1]);
  auto *start = reinterpret_cast<std::byte *>(lines.get());
  WEIR_TRY(tensor.read({start, size}));
  return Ref<const std::byte>(lines, start);
}

} // namespace

weir_error *weir_tensor_from_dlpack(const weir_devices *devices,
                                    size_t device_index,
                                    DLManagedTensor *source,
                                    weir_tensor **out_tensor) {
  return guard([&]() -> Status {
    Ref<const void> lender = makeLender(deleteSource, source);
    WEIR_TRY(clearOutput(out_tensor, "out_tensor"));
    WEIR_TRY(require(source, "source"));
    const DLTensor &tensor = source->dl_tensor;
    WEIR_ASSIGN(weir_type type, getType(tensor));
    WEIR_ASSIGN(io::TensorType converted, convert(type));
    type.shape = converted.shape.data(); // `source` may be deleted early.
    WEIR_ASSIGN(uint64_t size, converted.sizeBytes());
    if (size == 0)
      return makeTensor(devices, device_index, &type, nullptr, 0, nullptr,
                        out_tensor);
    WEIR_TRY(require(tensor.data, "data"));
    const auto *start =
        static_cast<const std::byte *>(tensor.data) + tensor.byte_offset;
    if (!isDense(tensor)) {
      auto dense = std::make_shared<std::vector<std::byte>>(size);
      std::byte *end = dense->data();
      gather(tensor, 0, start, end);
      start = dense->data();
      lender = dense;
    }
    return makeTensor(devices, device_index, &type, start, size, lender,
                      out_tensor);
  });
}

weir_error *weir_tensor_to_dlpack(const weir_tensor *tensor,
                                  DLManagedTensor **out_view) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_view, "out_view"));
    WEIR_TRY(require(tensor, "tensor"));
    const io::TensorType &type = unwrap(tensor)->type();
    const auto *encoding = std::ranges::find(
        kEncodings, weir_tensor_get_type(tensor).element, &Encoding::element);
    if (encoding == kEncodings.end())
      return makeError(ErrorCode::Unsupported, "DLPack cannot describe ",
                       type.str(), " as Weir stores it; read the tensor");
    auto view = std::make_unique<View>();
    WEIR_ASSIGN(view->bytes, viewOnHost(*unwrap(tensor)));
    view->origin = unwrap(tensor)->origin;
    view->shape = type.shape;
    view->strides.assign(type.shape.size(), 1);
    for (size_t i = type.shape.size(); i-- > 1;)
      view->strides[i - 1] = view->strides[i] * type.shape[i];
    view->managed = {
        .dl_tensor = {.data = const_cast<std::byte *>(view->bytes.get()),
                      .device = {kDLCPU, 0},
                      .ndim = static_cast<int>(type.shape.size()),
                      .dtype = getDataType(*encoding),
                      .shape = view->shape.data(),
                      .strides = view->strides.data()},
        .manager_ctx = view.get(),
        .deleter = [](DLManagedTensor *self) {
          release(static_cast<View *>(self->manager_ctx));
        }};
    *out_view = &view.release()->managed;
    return {};
  });
}
