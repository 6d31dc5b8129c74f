//===- Dlpack.cpp - Tensors from and to other libraries -------------------===//

#include "runtime/io/Dlpack.h"
#include "runtime/api/Views.h"

#include <algorithm>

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

Result<weir_dlpack_options> readOptions(const weir_dlpack_options *given) {
  WEIR_TRY(checkOptions(given, sizeof(*given)));
  weir_dlpack_options options = given ? *given : weir_dlpack_options{};
  WEIR_TRY(checkCopyMode(options.copy));
  if (options.stream < WEIR_STREAM_NONE)
    return makeError(ErrorCode::InvalidArgument, "found ", options.stream,
                     ", expected a stream");
  if (options.stream == 0)
    options.stream = WEIR_STREAM_LEGACY;
  if (options.timeout_ns == 0)
    options.timeout_ns = WEIR_WAIT_FOREVER;
  return options;
}

std::chrono::nanoseconds toDuration(uint64_t timeoutNs) {
  return std::chrono::nanoseconds(
      std::min<uint64_t>(timeoutNs, hal::kForever.count()));
}

Result<hal::Interop *> getInterop(const weir_devices *devices, size_t index) {
  WEIR_TRY(requireDevice(devices, index));
  if (hal::Interop *interop = (*devices->set)[index].device->interop())
    return interop;
  return makeError(ErrorCode::InvalidArgument, devices->set->describe(index),
                   " is not a CUDA device of this process");
}

// Importing.

/// An array that is not empty, as the source of a copy to a dense one.
struct Source {
  io::TensorType type;
  /// The lowest address of any element, which `copy.from` counts from.
  uint64_t address;
  hal::StridedCopy copy;
  Ref<const void> lender;
};

Status describeStrides(const DLTensor &array, Source &source) {
  WEIR_TRY(require(array.data, "data"));
  hal::StridedCopy &copy = source.copy;
  copy.runBytes = io::elementBytes(source.type.element);
  auto elementBytes = static_cast<int64_t>(copy.runBytes), dense = elementBytes;
  for (int dim = array.ndim; dim-- > 0;) {
    // No address is this large, and the sum over all axes cannot overflow.
    constexpr int64_t kMaxSpan = int64_t{1} << 56U;
    int64_t count = array.shape[dim], stride = dense;
    if (array.strides && count > 1) {
      int64_t limit = kMaxSpan / elementBytes / count;
      if (array.strides[dim] > limit || array.strides[dim] < -limit)
        return makeError(ErrorCode::InvalidArgument, "the stride of dimension ",
                         dim, " is too large: ", array.strides[dim]);
      stride = array.strides[dim] * elementBytes;
    }
    copy.from += (count - 1) * std::max<int64_t>(-stride, 0);
    copy.addAxis({static_cast<uint64_t>(count), stride, dense});
    dense *= count;
  }
  source.address =
      reinterpret_cast<uintptr_t>(array.data) + array.byte_offset - copy.from;
  return {};
}

constexpr std::string_view kNotDense = "the array is not dense and row-major";

Result<std::unique_ptr<vm::Tensor>> importFromHost(const vm::DeviceSet &devices,
                                                   size_t index, Source source,
                                                   weir_copy copy) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it was a pointer.
  std::span bytes(reinterpret_cast<const std::byte *>(source.address),
                  source.copy.sizeBytes());
  if (!source.copy.axes.empty()) {
    if (copy == WEIR_COPY_NEVER)
      return refuseCopy(kNotDense);
    auto dense = std::make_shared<std::vector<std::byte>>(bytes.size());
    source.copy.run(bytes.data(), dense->data());
    bytes = *dense;
    source.lender = dense;
    copy = WEIR_COPY_IF_NEEDED;
  }
  if (copy != WEIR_COPY_ALWAYS) {
    WEIR_ASSIGN(auto tensor,
                vm::Tensor::borrow(*devices[index].device, source.type, bytes,
                                   source.lender));
    if (tensor)
      return tensor;
  }
  if (copy == WEIR_COPY_NEVER)
    return refuseCopy(devices[index].device->info().driver == "cpu"
                          ? "the array is not aligned to its element type"
                          : concat("the array is in host memory, and not on ",
                                   devices.describe(index)));
  return vm::Tensor::create(devices, index, source.type, bytes);
}

/// Empty if the devices' kernels can use the array where it lies.
std::string_view findReasonToCopy(const vm::DeviceSet &devices, size_t index,
                                  const Source &source,
                                  hal::Interop::MemoryKind kind) {
  if (!source.copy.axes.empty())
    return kNotDense;
  if (source.address % hal::Interop::kAlignment != 0)
    return "the array is not aligned to 16 bytes";
  if (kind == hal::Interop::MemoryKind::Managed)
    return "the array is in managed memory";
  // Even on one device, the tensor may be passed to a module that has more.
  if (kind == hal::Interop::MemoryKind::Private &&
      (devices.size() > 1 ||
       !devices[index].device->info().peerOrdinals.empty()))
    return "the array is in a pool or a mapping that other GPUs may not read";
  return {};
}

/// The device at `index` is on the array's GPU. Sets `isBorrowed` if the view
/// is of the array itself.
Result<View> importOnGpu(const Ref<const vm::DeviceSet> &devices, size_t index,
                         Source source, const weir_dlpack_options &options,
                         bool &isBorrowed) {
  hal::Interop &interop = *(*devices)[index].device->interop();
  WEIR_ASSIGN(auto kind,
              interop.classify(source.address, source.copy.sourceEnd()));
  std::string_view reason = findReasonToCopy(*devices, index, source, kind);
  if (!reason.empty() && options.copy == WEIR_COPY_NEVER)
    return refuseCopy(reason);
  uint64_t lead = source.address % hal::Interop::kAlignment;
  source.copy.from += lead;
  View view{interop.borrow(source.address - lead, source.copy.sourceEnd(),
                           source.lender)};
  if (options.stream != WEIR_STREAM_NONE) {
    WEIR_ASSIGN(view.ready, interop.mark(options.stream));
  }
  isBorrowed = reason.empty() && options.copy != WEIR_COPY_ALWAYS;
  if (isBorrowed)
    return view;
  return copyOnDevice(devices, index, view, source.copy, source.type);
}

bool isOnGpu(hal::Device &device, int32_t ordinal) {
  return device.interop() && std::cmp_equal(device.info().ordinal, ordinal);
}

Result<std::unique_ptr<vm::Tensor>>
importFromGpu(const Ref<const vm::DeviceSet> &set, size_t index,
              int32_t ordinal, const Source &source,
              weir_dlpack_options options) {
  const vm::DeviceSet &devices = *set;
  View view;
  bool isBorrowed = false;
  if (isOnGpu(*devices[index].device, ordinal)) {
    WEIR_ASSIGN(view, importOnGpu(set, index, source, options, isBorrowed));
  } else {
    std::string name = concat("cuda:", ordinal);
    if (options.copy == WEIR_COPY_NEVER)
      return refuseCopy(concat("the array is on ", name, ", and not on ",
                               devices.describe(index)));
    weir_devices *opened = nullptr;
    WEIR_TRY(openDevices(name.c_str(), nullptr, nullptr, &opened)
                 .withContext(concat("the array is on ", name)));
    std::unique_ptr<weir_devices> gpu(opened);
    // The producer is waited for first, so that a timeout leaves no copy
    // queued.
    if (weir_stream stream = std::exchange(options.stream, WEIR_STREAM_NONE);
        stream != WEIR_STREAM_NONE) {
      WEIR_ASSIGN(hal::TimePoint written,
                  (*gpu->set)[0].device->interop()->mark(stream));
      WEIR_TRY(written.wait(toDuration(options.timeout_ns)));
    }
    options.copy = WEIR_COPY_IF_NEEDED;
    WEIR_ASSIGN(view, importOnGpu(gpu->set, 0, source, options, isBorrowed));
    WEIR_ASSIGN(view, copyToDevice(devices, index, view, source.type));
    isBorrowed = false;
  }
  return vm::Tensor::fromViews(source.type, nullptr, {&view, 1}, isBorrowed);
}

Result<std::unique_ptr<vm::Tensor>>
importArray(const weir_devices *devices, size_t index, const DLTensor &array,
            Ref<const void> lender, const weir_dlpack_options &options) {
  WEIR_TRY(requireDevice(devices, index));
  const vm::DeviceSet &set = *devices->set;
  auto [place, ordinal] = array.device;
  bool isOnHost = place == kDLCPU || place == kDLCUDAHost;
  if (!isOnHost && place != kDLCUDA && place != kDLCUDAManaged)
    return makeError(ErrorCode::Unsupported, "found DLPack device type ",
                     static_cast<int>(place),
                     ", expected host memory or CUDA's");
  WEIR_ASSIGN(weir_type type, getType(array));
  Source source{.lender = std::move(lender)};
  WEIR_ASSIGN(source.type, convert(type));
  WEIR_ASSIGN(uint64_t size, source.type.sizeBytes());
  if (size == 0 || set[index].device->isRemote()) {
    View view;
    WEIR_ASSIGN(view.buffer, vm::takeTensorBuffer(set, index, source.type));
    return vm::Tensor::fromViews(source.type, nullptr, {&view, 1},
                                 /*isBorrowed=*/false);
  }
  WEIR_TRY(describeStrides(array, source));
  if (isOnHost)
    return importFromHost(set, index, std::move(source), options.copy);
  return importFromGpu(devices->set, index, ordinal, source, options);
}

template <typename Managed>
Ref<const void> takeOver(Managed *source) {
  auto release = [](void *context) {
    if (auto *source = static_cast<Managed *>(context);
        source && source->deleter)
      source->deleter(source);
  };
  return makeLender(release, source);
}

// Exporting.

/// What an exported array points to. The caller gets one of its two forms.
struct Export {
  DLManagedTensorVersioned versioned{.version = io::kDlpackVersion,
                                     .dl_tensor = {.device = {kDLCPU, 0}}};
  DLManagedTensor legacy{versioned.dl_tensor};
  std::vector<int64_t> shape, strides;
  /// The memory: a device's, or a copy on the host.
  View view;
  Ref<const void> hostCopy;
  /// The tensor's stamp. The view may keep a device alive, which a forked child
  /// must not destroy.
  ProcessStamp origin;
};

void deleteExport(void *context) {
  auto *array = static_cast<Export *>(context);
  // If the GPU's memory cannot be retired, leaking it is the safe way out.
  weir_error_free(guard([&]() -> Status {
    if (const Ref<hal::Buffer> &buffer = array->view.buffer;
        array->legacy.dl_tensor.device.device_type == kDLCUDA &&
        !array->origin.isInherited()) {
      hal::TimePoint freed{std::make_shared<hal::Timeline>(), 1};
      Ref<hal::Device> device = buffer->device().shared_from_this();
      vm::BufferPool::expectBack(buffer, freed);
      device->interop()->retire(std::move(array->view.buffer), freed);
    }
    release(array);
    return {};
  }));
}

/// The shard that an export can show in place, if there is one.
struct Place {
  size_t shard = 0;
  Ref<hal::Buffer> buffer;

  hal::Interop *interop() const {
    return buffer ? buffer->device().interop() : nullptr;
  }
};

Result<Place> findPlace(const weir_tensor *tensor, size_t shard) {
  WEIR_TRY(require(tensor, "tensor"));
  if (shard != WEIR_WHOLE_TENSOR)
    WEIR_TRY(unwrap(tensor)->checkShard(shard));
  else if (std::optional<size_t> whole = unwrap(tensor)->findWholeShard())
    shard = *whole;
  else
    return Place();
  WEIR_ASSIGN(auto buffer, unwrap(tensor)->getBuffer(shard));
  return Place{shard, std::move(buffer)};
}

Status exportOnGpu(const vm::Tensor &tensor, const Place &place,
                   const weir_dlpack_options &options, Export &array) {
  hal::Interop &interop = *place.interop();
  hal::Device &device = place.buffer->device();
  bool hasStream = options.stream != WEIR_STREAM_NONE;
  bool isCopy = options.copy == WEIR_COPY_ALWAYS;
  std::chrono::nanoseconds timeout = toDuration(options.timeout_ns);
  if (hasStream)
    WEIR_TRY(holdUp(interop, options.stream, tensor.readyPoint(), timeout));
  else if (isCopy)
    WEIR_TRY(tensor.wait(timeout));
  WEIR_ASSIGN(array.view, tensor.view(place.shard));
  if (isCopy) {
    Ref<hal::Buffer> source = array.view.buffer;
    io::TensorType tile = tensor.tileType();
    uint64_t size = *tile.sizeBytes();
    WEIR_ASSIGN(array.view.buffer, takeBuffer(device, tile));
    WEIR_TRY(hasStream
                 ? interop.copy(options.stream, source, array.view.buffer, size)
                 : hal::transfer(*source, 0, *array.view.buffer, 0, size));
    array.versioned.flags = io::kDlpackIsCopied;
  }
  DLTensor &out = array.versioned.dl_tensor;
  out.device = {kDLCUDA, static_cast<int>(device.info().ordinal)};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): DLPack's type for an address.
  out.data = reinterpret_cast<void *>(interop.addressOf(*array.view.buffer));
  return {};
}

Status exportOnHost(const vm::Tensor &tensor, size_t shard, const Place &place,
                    const weir_dlpack_options &options, Export &array) {
  bool isAddressable = place.buffer && place.buffer->hostAddress();
  if (!isAddressable && options.copy == WEIR_COPY_NEVER)
    return refuseCopy(place.buffer ? concat("the host cannot read ",
                                            place.buffer->device().info().name)
                                   : "the tensor is in shards");
  WEIR_TRY(tensor.wait(toDuration(options.timeout_ns)));
  DLTensor &out = array.versioned.dl_tensor;
  if (isAddressable && options.copy != WEIR_COPY_ALWAYS) {
    WEIR_ASSIGN(array.view, tensor.view(place.shard));
    out.data = array.view.buffer->hostAddress();
    return {};
  }
  // Some libraries refuse, or copy again, what is not aligned like this.
  struct alignas(64) CacheLine {
    std::array<std::byte, 64> bytes;
  };
  uint64_t size =
      *(place.buffer ? tensor.tileType() : tensor.type()).sizeBytes();
  Ref<CacheLine[]> lines(new CacheLine[size / sizeof(CacheLine) + 1]);
  std::span bytes(reinterpret_cast<std::byte *>(lines.get()), size);
  WEIR_TRY(shard == WEIR_WHOLE_TENSOR ? tensor.read(bytes)
                                      : tensor.readShard(shard, bytes));
  out.data = bytes.data();
  array.hostCopy = std::move(lines);
  array.versioned.flags = io::kDlpackIsCopied;
  return {};
}

/// A shard has the shape of its own elements, and the strides of its tile.
void describeShape(const vm::Tensor &tensor, size_t shard, Export &array) {
  std::vector<int64_t> stored = array.shape = tensor.type().shape;
  if (shard != WEIR_WHOLE_TENSOR) {
    const collectives::Sharding &tiles = *tensor.sharding();
    array.shape = tiles.unpaddedType(tensor.type(), tiles.tileOf[shard]).shape;
    stored = tensor.tileType().shape;
  }
  array.strides.assign(stored.size(), 1);
  for (size_t i = stored.size(); i-- > 1;)
    array.strides[i - 1] = array.strides[i] * stored[i];
  DLTensor &out = array.versioned.dl_tensor;
  out.ndim = static_cast<int>(stored.size());
  out.shape = array.shape.data();
  out.strides = array.strides.data();
}

Result<Export *> exportArray(const weir_tensor *handle, size_t shard,
                             const weir_dlpack_options *given) {
  WEIR_ASSIGN(Place place, findPlace(handle, shard));
  WEIR_ASSIGN(weir_dlpack_options options, readOptions(given));
  const vm::Tensor &tensor = *unwrap(handle);
  const auto *encoding = std::ranges::find(
      kEncodings, weir_tensor_get_type(handle).element, &Encoding::element);
  if (encoding == kEncodings.end())
    return makeError(ErrorCode::Unsupported, "DLPack cannot describe ",
                     tensor.type().str(),
                     " as Weir stores it; read the tensor");
  auto array = std::make_unique<Export>();
  array->origin = tensor.origin;
  array->versioned.flags = io::kDlpackReadOnly;
  array->versioned.dl_tensor.dtype = getDataType(*encoding);
  describeShape(tensor, shard, *array);
  WEIR_TRY(place.interop() && !options.to_host
               ? exportOnGpu(tensor, place, options, *array)
               : exportOnHost(tensor, shard, place, options, *array));
  auto deleter = [](auto *self) { deleteExport(self->manager_ctx); };
  array->legacy = {array->versioned.dl_tensor, array.get(), deleter};
  array->versioned.manager_ctx = array.get();
  array->versioned.deleter = deleter;
  return array.release();
}

} // namespace

weir_error *weir_tensor_import_dlpack(const weir_devices *devices,
                                      size_t device_index,
                                      DLManagedTensorVersioned *source,
                                      const weir_dlpack_options *options,
                                      weir_tensor **out_tensor) {
  return guard([&]() -> Status {
    Ref<const void> lender = takeOver(source);
    WEIR_TRY(clearOutput(out_tensor, "out_tensor"));
    WEIR_TRY(require(source, "source"));
    if (source->version.major != io::kDlpackVersion.major)
      return makeError(ErrorCode::Unsupported, "found DLPack version ",
                       source->version.major, ".", source->version.minor,
                       ", expected 1.x");
    WEIR_ASSIGN(weir_dlpack_options chosen, readOptions(options));
    if (chosen.copy == WEIR_COPY_ALWAYS && source->flags & io::kDlpackIsCopied)
      chosen.copy = WEIR_COPY_IF_NEEDED;
    WEIR_ASSIGN(auto tensor, importArray(devices, device_index,
                                         source->dl_tensor, lender, chosen));
    *out_tensor = wrap(std::move(tensor));
    return {};
  });
}

weir_error *weir_tensor_from_dlpack(const weir_devices *devices,
                                    size_t device_index,
                                    DLManagedTensor *source,
                                    weir_tensor **out_tensor) {
  return guard([&]() -> Status {
    Ref<const void> lender = takeOver(source);
    WEIR_TRY(clearOutput(out_tensor, "out_tensor"));
    WEIR_TRY(require(source, "source"));
    WEIR_ASSIGN(auto tensor,
                importArray(devices, device_index, source->dl_tensor, lender,
                            {.stream = WEIR_STREAM_LEGACY,
                             .timeout_ns = WEIR_WAIT_FOREVER}));
    *out_tensor = wrap(std::move(tensor));
    return {};
  });
}

weir_error *weir_tensor_export_dlpack(const weir_tensor *tensor, size_t shard,
                                      const weir_dlpack_options *options,
                                      DLManagedTensorVersioned **out_view) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_view, "out_view"));
    WEIR_ASSIGN(Export * array, exportArray(tensor, shard, options));
    *out_view = &array->versioned;
    return {};
  });
}

weir_error *weir_tensor_export_legacy_dlpack(const weir_tensor *tensor,
                                             size_t shard,
                                             const weir_dlpack_options *options,
                                             DLManagedTensor **out_view) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_view, "out_view"));
    WEIR_ASSIGN(Export * array, exportArray(tensor, shard, options));
    *out_view = &array->legacy;
    return {};
  });
}

weir_error *weir_tensor_to_dlpack(const weir_tensor *tensor,
                                  DLManagedTensor **out_view) {
  weir_dlpack_options options{.struct_size = sizeof(options), .to_host = 1};
  return weir_tensor_export_legacy_dlpack(tensor, WEIR_WHOLE_TENSOR, &options,
                                          out_view);
}

weir_error *weir_tensor_get_cuda_ordinal(const weir_tensor *tensor,
                                         size_t shard, int32_t *out_ordinal) {
  return guard([&]() -> Status {
    WEIR_TRY(require(out_ordinal, "out_ordinal"));
    *out_ordinal = -1;
    WEIR_ASSIGN(Place place, findPlace(tensor, shard));
    if (place.interop())
      *out_ordinal =
          static_cast<int32_t>(place.buffer->device().info().ordinal);
    return {};
  });
}

weir_error *weir_devices_get_import_stream(const weir_devices *devices,
                                           size_t device_index,
                                           weir_stream *out_stream) {
  return guard([&]() -> Status {
    WEIR_TRY(require(out_stream, "out_stream"));
    *out_stream = 0;
    WEIR_ASSIGN(hal::Interop * interop, getInterop(devices, device_index));
    WEIR_ASSIGN(*out_stream, interop->importStream());
    return {};
  });
}

weir_error *weir_stream_wait_tensor(const weir_devices *devices,
                                    size_t device_index, weir_stream stream,
                                    const weir_tensor *tensor,
                                    uint64_t timeout_ns) {
  return guard([&]() -> Status {
    WEIR_ASSIGN(hal::Interop * interop, getInterop(devices, device_index));
    WEIR_TRY(require(tensor, "tensor"));
    weir_dlpack_options options{sizeof(options), stream};
    WEIR_ASSIGN(options, readOptions(&options));
    if (stream == WEIR_STREAM_NONE)
      return {};
    return holdUp(*interop, options.stream, unwrap(tensor)->readyPoint(),
                  toDuration(timeout_ns));
  });
}
