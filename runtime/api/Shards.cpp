//===- Shards.cpp - Tensors that are spread over devices ------------------===//

#include "runtime/api/Views.h"

using namespace weir;
using namespace weir::api;

namespace {

struct Layout {
  io::TensorType type;
  collectives::Sharding sharding;
};

Result<Layout> convertLayout(const weir_devices *devices, const weir_type *type,
                             const weir_sharding *sharding) {
  WEIR_TRY(require(devices, "devices"));
  WEIR_TRY(require(type, "type"));
  WEIR_TRY(require(sharding, "sharding"));
  WEIR_TRY(require(sharding->tile_of_device, "tile_of_device"));
  WEIR_ASSIGN(io::TensorType converted, convert(*type));
  if (type->rank > 0)
    WEIR_TRY(require(sharding->tiles, "tiles"));
  if (sharding->device_count != devices->set->size())
    return makeError(ErrorCode::InvalidArgument, "found a sharding for ",
                     sharding->device_count, " devices, expected ",
                     devices->set->size());
  Layout layout{std::move(converted),
                {{sharding->tiles, sharding->tiles + type->rank},
                 {sharding->tile_of_device,
                  sharding->tile_of_device + sharding->device_count}}};
  WEIR_TRY(layout.sharding.check(type->rank));
  WEIR_TRY(layout.type.sizeBytes().status());
  return layout;
}

/// Makes a tensor, and lets `fill` upload each device's shard.
Status makeSharded(const weir_devices *devices, const weir_type *type,
                   const weir_sharding *sharding, const vm::Tensor::Fill &fill,
                   weir_tensor **out_tensor) {
  WEIR_TRY(clearOutput(out_tensor, "out_tensor"));
  WEIR_ASSIGN(Layout layout, convertLayout(devices, type, sharding));
  WEIR_ASSIGN(auto tensor,
              vm::Tensor::createSharded(*devices->set, std::move(layout.type),
                                        std::move(layout.sharding), fill));
  *out_tensor = wrap(std::move(tensor));
  return {};
}

/// The copy of an array of `type` to the start of a larger one.
hal::StridedCopy planPadding(const io::TensorType &type,
                             const io::TensorType &padded) {
  hal::StridedCopy copy{.runBytes = io::elementBytes(type.element)};
  auto from = static_cast<int64_t>(copy.runBytes), to = from;
  for (size_t dim = type.shape.size(); dim-- > 0;) {
    copy.addAxis({static_cast<uint64_t>(type.shape[dim]), from, to});
    from *= type.shape[dim];
    to *= padded.shape[dim];
  }
  return copy;
}

/// `shard` as a padded tile on the device at `index`. Sets `isBorrowed` if that
/// is the shard's own memory.
Result<View> placeShard(const Ref<const vm::DeviceSet> &set, size_t index,
                        const Layout &layout, const weir_tensor *shard,
                        weir_copy copy, bool &isBorrowed) {
  const vm::DeviceSet &devices = *set;
  io::TensorType padded = layout.sharding.tileType(layout.type);
  auto leaveEmpty = [&]() -> Result<View> {
    WEIR_ASSIGN(auto buffer, vm::takeTensorBuffer(devices, index, padded));
    return View{std::move(buffer)};
  };
  if (devices[index].device->isRemote())
    return leaveEmpty();

  WEIR_TRY(require(shard, "shards[i]"));
  const io::TensorType &type = unwrap(shard)->type();
  io::TensorType unpadded =
      layout.sharding.unpaddedType(layout.type, layout.sharding.tileOf[index]);
  if (type != padded && type != unpadded)
    return makeError(
        ErrorCode::InvalidArgument, "found ", type.str(), ", expected ",
        unpadded.str(),
        padded == unpadded ? "" : concat(", or with padding ", padded.str()));
  if (unwrap(shard)->sharding())
    return makeError(ErrorCode::InvalidArgument, "it is itself sharded");
  WEIR_ASSIGN(View view, unwrap(shard)->view(0));
  if (*type.sizeBytes() == 0)
    return leaveEmpty();

  bool isThere = &view.buffer->device() == devices[index].device.get();
  if (isThere && type == padded && copy != WEIR_COPY_ALWAYS) {
    isBorrowed = true;
    return view;
  }
  if (copy == WEIR_COPY_NEVER)
    return refuseCopy(isThere
                          ? concat("it lacks the padding of ", padded.str())
                          : concat("it is not on ", devices.describe(index)));
  if (!isThere) {
    WEIR_ASSIGN(view, copyToDevice(devices, index, view, type));
    if (type == padded)
      return view;
  }
  return copyOnDevice(set, index, view, planPadding(type, padded), padded);
}

} // namespace

weir_sharding api::reflect(const collectives::Sharding &sharding) {
  return {sharding.tiles.data(), sharding.tileOf.size(),
          sharding.tileOf.data()};
}

weir_error *weir_tensor_create_sharded(const weir_devices *devices,
                                       const weir_type *type,
                                       const weir_sharding *sharding,
                                       const void *data, size_t size_bytes,
                                       weir_tensor **out_tensor) {
  auto fill = [&](const vm::Tensor &tensor, uint32_t device,
                  hal::Buffer &buffer) -> Status {
    WEIR_TRY(vm::checkSize(tensor.type(), size_bytes));
    if (size_bytes > 0)
      WEIR_TRY(require(data, "data"));
    const collectives::Sharding &tiles = *tensor.sharding();
    return collectives::uploadTile(
        tensor.type(), {static_cast<const std::byte *>(data), size_bytes},
        {tiles, tiles.tileOf[device]}, buffer);
  };
  return guard(
      [&] { return makeSharded(devices, type, sharding, fill, out_tensor); });
}

weir_error *weir_tensor_from_shards(const weir_devices *devices,
                                    const weir_type *type,
                                    const weir_sharding *sharding,
                                    const void *const *shards,
                                    size_t shard_size_bytes,
                                    weir_tensor **out_tensor) {
  auto fill = [&](const vm::Tensor &tensor, uint32_t device,
                  hal::Buffer &buffer) -> Status {
    WEIR_TRY(vm::checkSize(tensor.tileType(), shard_size_bytes));
    if (shard_size_bytes == 0)
      return {};
    WEIR_TRY(require(static_cast<const void *>(shards), "shards"));
    WEIR_TRY(require(shards[device], "shards[i]"));
    return buffer.upload(
        0, {static_cast<const std::byte *>(shards[device]), shard_size_bytes});
  };
  return guard(
      [&] { return makeSharded(devices, type, sharding, fill, out_tensor); });
}

weir_sharding weir_tensor_get_sharding(const weir_tensor *tensor) {
  const collectives::Sharding *sharding = unwrap(tensor)->sharding();
  return sharding ? reflect(*sharding) : weir_sharding{};
}

weir_error *weir_tensor_read_shard(const weir_tensor *tensor,
                                   size_t device_index, size_t size_bytes,
                                   void *out_data) {
  return guard([&]() -> Status {
    WEIR_TRY(require(tensor, "tensor"));
    if (size_bytes > 0)
      WEIR_TRY(require(out_data, "out_data"));
    return unwrap(tensor)->readShard(
        device_index, {static_cast<std::byte *>(out_data), size_bytes});
  });
}

weir_error *weir_tensor_get_shard(const weir_tensor *tensor,
                                  size_t device_index,
                                  weir_tensor **out_shard) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_shard, "out_shard"));
    WEIR_TRY(require(tensor, "tensor"));
    const vm::Tensor &whole = *unwrap(tensor);
    WEIR_TRY(whole.origin.check("a tensor's shard"));
    WEIR_TRY(whole.checkShard(device_index));
    WEIR_ASSIGN(View view, whole.view(device_index));
    *out_shard = wrap(vm::Tensor::fromViews(whole.tileType(), nullptr,
                                            {&view, 1}, /*isBorrowed=*/true));
    return {};
  });
}

weir_error *weir_tensor_assemble(const weir_devices *devices,
                                 const weir_type *type,
                                 const weir_sharding *sharding,
                                 const weir_tensor *const *shards,
                                 weir_copy copy, weir_tensor **out_tensor) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_tensor, "out_tensor"));
    WEIR_ASSIGN(Layout layout, convertLayout(devices, type, sharding));
    WEIR_TRY(require(static_cast<const void *>(shards), "shards"));
    WEIR_TRY(checkCopyMode(copy));
    std::vector<View> views(devices->set->size());
    bool isBorrowed = false;
    for (size_t i = 0; i < views.size(); ++i) {
      Result<View> view =
          placeShard(devices->set, i, layout, shards[i], copy, isBorrowed);
      if (!view.ok())
        return view.status().withContext(concat("shard ", i));
      views[i] = *std::move(view);
    }
    *out_tensor = wrap(
        vm::Tensor::fromViews(std::move(layout.type),
                              std::make_shared<const collectives::Sharding>(
                                  std::move(layout.sharding)),
                              views, isBorrowed));
    return {};
  });
}
