//===- Tensors.cpp - Types, and tensors -----------------------------------===//

#include "runtime/api/Errors.h"
#include "runtime/vm/Scheduler.h"
#include "runtime/vm/module/Verifier.h"

using namespace weir;
using namespace weir::api;

// The two enumerations are converted by their values.
static_assert(WEIR_ELEMENT_F32 == static_cast<int>(io::ElementType::F32));
static_assert(WEIR_ELEMENT_F8E8M0FNU == static_cast<int>(io::ElementType::MAX));

Result<io::TensorType> api::convert(const weir_type &type) {
  if (auto element = static_cast<uint32_t>(type.element);
      element > static_cast<uint32_t>(io::ElementType::MAX))
    return makeError(ErrorCode::InvalidArgument, "unknown element type ",
                     element);
  if (type.rank > vm::kMaxRank)
    return makeError(ErrorCode::InvalidArgument, "found rank ", type.rank,
                     ", expected at most ", vm::kMaxRank);
  if (type.rank > 0)
    WEIR_TRY(require(type.shape, "shape"));
  return io::TensorType{static_cast<io::ElementType>(type.element),
                        {type.shape, type.shape + type.rank}};
}

const char *weir_element_type_get_name(weir_element_type element) {
  if (static_cast<uint32_t>(element) >
      static_cast<uint32_t>(io::ElementType::MAX))
    return nullptr;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a literal.
  return io::elementName(static_cast<io::ElementType>(element)).data();
}

size_t weir_type_get_size_bytes(const weir_type *type) {
  size_t size = SIZE_MAX;
  weir_error_free(guard([&]() -> Status {
    WEIR_TRY(require(type, "type"));
    WEIR_ASSIGN(io::TensorType converted, convert(*type));
    WEIR_ASSIGN(size, converted.sizeBytes());
    return {};
  }));
  return size;
}

Status api::makeTensor(const weir_devices *devices, size_t deviceIndex,
                       const weir_type *type, const void *data,
                       size_t sizeBytes, const Ref<const void> &lender,
                       weir_tensor **out_tensor) {
  WEIR_TRY(clearOutput(out_tensor, "out_tensor"));
  WEIR_TRY(requireDevice(devices, deviceIndex));
  WEIR_TRY(require(type, "type"));
  if (sizeBytes > 0)
    WEIR_TRY(require(data, "data"));
  const vm::DeviceSet &set = *devices->set;
  WEIR_ASSIGN(io::TensorType converted, convert(*type));
  std::span bytes(static_cast<const std::byte *>(data), sizeBytes);
  std::unique_ptr<vm::Tensor> tensor;
  if (lender) {
    WEIR_ASSIGN(tensor, vm::Tensor::borrow(*set[deviceIndex].device, converted,
                                           bytes, lender));
  }
  if (!tensor) {
    WEIR_ASSIGN(tensor, vm::Tensor::create(set, deviceIndex,
                                           std::move(converted), bytes));
  }
  *out_tensor = wrap(std::move(tensor));
  return {};
}

Ref<const void> api::makeLender(void (*release)(void *), void *context) {
  // The pointer must not be null, and the context may be.
  static constexpr char kAnything = 0;
  return {&kAnything, [=](const void *) {
            vm::CallbackScope scope;
            if (release)
              release(context);
          }};
}

weir_error *weir_tensor_create(const weir_devices *devices, size_t device_index,
                               const weir_type *type, const void *data,
                               size_t size_bytes, weir_tensor **out_tensor) {
  return guard([&] {
    return makeTensor(devices, device_index, type, data, size_bytes, nullptr,
                      out_tensor);
  });
}

weir_error *weir_tensor_wrap(const weir_devices *devices, size_t device_index,
                             const weir_type *type, const void *data,
                             size_t size_bytes, void (*release)(void *),
                             void *context, weir_tensor **out_tensor) {
  return guard([&] {
    return makeTensor(devices, device_index, type, data, size_bytes,
                      makeLender(release, context), out_tensor);
  });
}

void weir_tensor_release(weir_tensor *tensor) { release(unwrap(tensor)); }

weir_type weir_tensor_get_type(const weir_tensor *tensor) {
  const io::TensorType &type = unwrap(tensor)->type();
  return {static_cast<weir_element_type>(type.element), type.shape.size(),
          type.shape.data()};
}

int weir_tensor_is_on(const weir_tensor *tensor, const weir_devices *devices,
                      size_t device_index) {
  return tensor && devices && device_index < devices->set->size() &&
         unwrap(tensor)->isOn(*(*devices->set)[device_index].device);
}

weir_error *weir_tensor_wait(const weir_tensor *tensor, uint64_t timeout_ns) {
  return guard([&]() -> Status {
    WEIR_TRY(require(tensor, "tensor"));
    return unwrap(tensor)->wait(std::chrono::nanoseconds(
        std::min<uint64_t>(timeout_ns, hal::kForever.count())));
  });
}

weir_error *weir_tensor_notify(const weir_tensor *tensor,
                               void (*done)(void *, const weir_error *),
                               void *context) {
  return guard([&]() -> Status {
    WEIR_TRY(require(tensor, "tensor"));
    WEIR_TRY(require(reinterpret_cast<const void *>(done), "done"));
    return unwrap(tensor)->whenSettled([=](const Status &outcome) {
      vm::CallbackScope scope;
      weir_error error{outcome};
      done(context, outcome.ok() ? nullptr : &error);
    });
  });
}

weir_error *weir_tensor_read(const weir_tensor *tensor, size_t size_bytes,
                             void *out_data) {
  return guard([&]() -> Status {
    WEIR_TRY(require(tensor, "tensor"));
    if (size_bytes > 0)
      WEIR_TRY(require(out_data, "out_data"));
    return unwrap(tensor)->read(
        {static_cast<std::byte *>(out_data), size_bytes});
  });
}
