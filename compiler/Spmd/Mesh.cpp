//===- Mesh.cpp - One device mesh for all shardings of a module -----------===//

#include "compiler/Spmd/Mesh.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace weir::spmd {

Axes getUsedAxes(ArrayRef<Axes> sharding) {
  Axes used;
  for (const Axes &axes : sharding)
    used.append(axes);
  return used;
}

Mesh::Mesh(MLIRContext *context, ArrayRef<int64_t> sizes, Shape devices)
    : context(context), devices(std::move(devices)) {
  int64_t stride = getDeviceCount();
  for (int64_t size : sizes)
    axes.push_back({stride /= size, size});
}

static Shape factorize(int64_t number) {
  Shape primes;
  for (int64_t prime = 2; number > 1; ++prime)
    for (; number % prime == 0; number /= prime)
      primes.push_back(prime);
  return primes;
}

Mesh Mesh::infer(ModuleOp module) {
  // Manual regions count most: values in one that the mesh does not express
  // cannot be sharded further.
  constexpr int64_t kManualWeight = 1 << 20;
  llvm::MapVector<TilingAttr, int64_t> weights;
  module.walk([&](Operation *op) {
    if (isa<ConstrainOp, EnterOp, LeaveOp>(op))
      weights[op->getAttrOfType<TilingAttr>("tiling")] +=
          isa<ConstrainOp>(op) ? 1 : kManualWeight;
  });
  std::multimap<int64_t, TilingAttr, std::greater<>> tilings;
  for (auto [tiling, weight] : weights)
    tilings.emplace(weight, tiling);

  // If the tilings come from one mesh, sorting the devices by their shards
  // gives that mesh, up to the order of its axes.
  Shape identity = llvm::to_vector(llvm::seq(getMeshSize(module))),
        sorted = identity;
  llvm::sort(sorted, [&](int64_t a, int64_t b) {
    for (TilingAttr tiling : llvm::make_second_range(tilings))
      if (tiling.getTileOf()[a] != tiling.getTileOf()[b])
        return tiling.getTileOf()[a] < tiling.getTileOf()[b];
    return a < b;
  });

  Shape sizes = factorize(std::ssize(identity));
  Mesh best(module.getContext(), sizes, identity);
  int64_t leastMissed = std::numeric_limits<int64_t>::max();
  for (const Shape &devices : {identity, sorted}) {
    do {
      Mesh mesh(module.getContext(), sizes, devices);
      int64_t missed = 0;
      for (auto [weight, tiling] : tilings)
        missed += mesh.expresses(tiling) ? 0 : weight;
      if (missed == 0)
        return mesh;
      if (missed < leastMissed)
        std::tie(best, leastMissed) = std::pair(mesh, missed);
    } while (std::ranges::next_permutation(sizes).found);
  }
  return best;
}

int64_t Mesh::countShards(ArrayRef<Axis> used) const {
  int64_t count = 1;
  for (Axis axis : used)
    count *= axes[axis].size;
  return count;
}

Shape Mesh::getShardCounts(const Sharding &sharding) const {
  return llvm::map_to_vector(
      sharding, [&](const Axes &used) { return countShards(used); });
}

int64_t Mesh::getShardSize(int64_t size, ArrayRef<Axis> used) const {
  return llvm::divideCeilSigned(size, countShards(used));
}

RankedTensorType Mesh::getShardType(RankedTensorType whole,
                                    const Sharding &sharding) const {
  Shape shape;
  for (auto [size, used] : llvm::zip_equal(whole.getShape(), sharding))
    shape.push_back(getShardSize(size, used));
  return whole.clone(shape);
}

Shape Mesh::getIndices(ArrayRef<Axis> used) const {
  Shape indices(devices.size());
  for (Axis axis : used)
    for (auto [position, device] : llvm::enumerate(devices))
      indices[device] =
          indices[device] * axes[axis].size +
          static_cast<int64_t>(position) / axes[axis].stride % axes[axis].size;
  return indices;
}

Exchange Mesh::getGroups(ArrayRef<Axis> used, const Twine &reason) const {
  Axes order;
  for (Axis axis = 0; axis < axes.size(); ++axis)
    if (!llvm::is_contained(used, axis))
      order.push_back(axis);
  llvm::append_range(order, used);
  Exchange exchange{Shape(devices.size()), countShards(used), reason.str()};
  for (int64_t device = 0; int64_t index : getIndices(order))
    exchange.devices[index] = device++;
  return exchange;
}

TilingAttr Mesh::getTiling(const Sharding &sharding) const {
  return TilingAttr::get(context, getShardCounts(sharding),
                         getIndices(getUsedAxes(sharding)), {});
}

std::optional<Sharding> Mesh::match(TilingAttr tiling) const {
  auto [entry, isNew] = matches.try_emplace(tiling);
  if (!isNew)
    return entry->second;
  // The shard number one step along an axis is that axis's place value in all
  // shard numbers, or zero if the tiling is replicated along the axis.
  auto getStep = [&](Axis axis) {
    return tiling.getTileOf()[devices[axes[axis].stride]];
  };
  auto digits = llvm::to_vector(llvm::seq<Axis>(axes.size()));
  llvm::erase_if(digits, [&](Axis axis) { return getStep(axis) == 0; });
  std::ranges::sort(digits, {}, getStep);
  Sharding sharding;
  for (int64_t count : tiling.getTiles()) {
    Axes &used = sharding.emplace_back();
    while (countShards(used) < count && !digits.empty())
      used.push_back(digits.pop_back_val());
  }
  TilingAttr found = getTiling(sharding);
  if (found.getTiles() == tiling.getTiles() &&
      found.getTileOf() == tiling.getTileOf())
    entry->second = sharding;
  return entry->second;
}

Sharding Mesh::getSharding(TilingAttr tiling) const {
  if (std::optional<Sharding> exact = match(tiling))
    return *exact;
  Sharding sharding;
  for (int64_t count : tiling.getTiles()) {
    Axes taken = getUsedAxes(sharding), &used = sharding.emplace_back();
    for (auto [axis, found] : llvm::enumerate(axes))
      if (!llvm::is_contained(taken, axis) &&
          count % (countShards(used) * found.size) == 0)
        used.push_back(axis);
  }
  return sharding;
}

} // namespace weir::spmd
