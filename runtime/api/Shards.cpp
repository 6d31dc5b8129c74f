//===- Shards.cpp - Tensors that are spread over devices ------------------===//

#include "runtime/api/Errors.h"

using namespace weir;
using namespace weir::api;

namespace {

/// Makes a tensor, and lets `fill` upload each device's shard.
Status makeSharded(const weir_devices *devices, const weir_type *type,
                   const weir_sharding *sharding, const vm::Tensor::Fill &fill,
                   weir_tensor **out_tensor) {
  WEIR_TRY(clearOutput(out_tensor, "out_tensor"));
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
  collectives::Sharding copy{
      {sharding->tiles, sharding->tiles + type->rank},
      {sharding->tile_of_device,
       sharding->tile_of_device + sharding->device_count}};
  WEIR_ASSIGN(auto tensor,
              vm::Tensor::createSharded(*devices->set, std::move(converted),
                                        std::move(copy), fill));
  *out_tensor = wrap(std::move(tensor));
  return {};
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
    WEIR_TRY(vm::checkSize(tensor.sharding()->tileType(tensor.type()),
                           shard_size_bytes));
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
