//===- ReadCollectives.cpp - StableHLO's collectives as spmd ops ----------===//
// StableHLO's collectives work along any dimension, and name their groups in
// five ways. `spmd.collective` works on a leading dimension, and lists devices.
// Expects: a valid module with its shardings read, in which collectives are
// unregistered ops. Ensures: every collective is an `spmd.collective` between
// reshapes and transposes, whose `reason` is the op's name, and `partition_id`
// is an `spmd.per_device`. A program for one device is left with neither.

#include "compiler/Dialects/Stablehlo/CompoundOps.h"
#include "compiler/Dialects/Stablehlo/Expr.h"
#include "compiler/Import/Stablehlo/Passes.h"
#include "compiler/Import/Stablehlo/ShardingText.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace weir::importer {
using spmd::CollectiveKind;
namespace {

class CollectiveReader {
public:
  CollectiveReader(Operation *op, const ShardingReader &reader)
      : op(op), name(op->getName().stripDialect()),
        deviceCount(reader.deviceCount), reader(reader), b(op->getLoc(), op) {
    exchange.reason = op->getName().getStringRef();
  }

  LogicalResult run();
  FailureOr<int64_t> readGroupSize() {
    if (failed(readDevices()))
      return failure();
    return exchange.groupSize;
  }

private:
  bool isPermute() const { return name.starts_with("collective_"); }
  bool reduces() const { return name.contains("reduce"); }

  FailureOr<SmallVector<Shape>> readGroups();
  LogicalResult readDevices();
  LogicalResult checkBody(Type elementType);
  /// The tile counts that cut `x` into one tile for each member of a group,
  /// along the dimension that `attribute` names.
  FailureOr<Shape> readTiles(StringRef attribute, Value x, bool mustDivide);

  Expr exchangeBlocks(CollectiveKind kind, Value x,
                      spmd::Reduction reduction = spmd::Reduction::None);
  Expr reduce(CollectiveKind kind, Value x);
  FailureOr<Value> lower(Expr x);

  Operation *op;
  StringRef name;
  int64_t deviceCount;
  const ShardingReader &reader;
  ImplicitLocOpBuilder b;
  spmd::Exchange exchange;
};

/// The replica groups, or a permute's source-target pairs, as device numbers.
FailureOr<SmallVector<Shape>> CollectiveReader::readGroups() {
  bool hasPairs = name == "collective_permute";
  StringRef key = hasPairs ? "source_target_pairs" : "replica_groups";
  Attribute written = getAnyAttr(op, key);
  if (!hasPairs && isa_and_present<OpaqueAttr>(written)) {
    FailureOr<spmd::Exchange> along =
        reader.readGroups(op->getLoc(), getText(written));
    if (failed(along))
      return failure();
    int64_t size = along->groupSize;
    written = DenseIntElementsAttr::get(
        RankedTensorType::get({deviceCount / size, size}, b.getI64Type()),
        ArrayRef<int64_t>(along->devices));
  }
  auto ids = dyn_cast_if_present<DenseIntElementsAttr>(written);
  if (!ids || !ids.getElementType().isInteger(64) ||
      ids.getType().getRank() != 2 || ids.size() > 2 * deviceCount ||
      (hasPairs && ids.getType().getDimSize(1) != 2))
    return op->emitOpError("needs a matrix of device numbers as ") << key;
  auto values = llvm::to_vector(ids.getValues<int64_t>());
  SmallVector<Shape> groups;
  for (ArrayRef<int64_t> rest = values; !rest.empty();
       rest = rest.drop_front(groups.back().size()))
    groups.emplace_back(rest.take_front(ids.getType().getDimSize(1)));

  auto channel =
      dyn_cast_if_present<OpaqueAttr>(getAnyAttr(op, "channel_handle"));
  bool hasChannel = channel && !channel.getAttrData().contains("handle = 0");
  bool namesDevices = hasChannel && (isPermute() || name == "all_to_all" ||
                                     getAnyAttr(op, "use_global_device_ids"));
  int64_t count = namesDevices ? deviceCount : 1;
  for (int64_t id : values)
    if (id < 0 || id >= count)
      return op->emitOpError("names ")
             << (namesDevices ? "device " : "replica ") << id
             << ", but the program has " << count
             << "; write collectives inside shard_map";
  if (hasPairs && (namesDevices || groups.empty()))
    return groups;
  if (hasChannel && (groups.empty() || !namesDevices))
    return SmallVector<Shape>{llvm::to_vector(llvm::seq(deviceCount))};
  if (namesDevices)
    return groups;
  // A cross-replica collective stays on its device, since there is one replica.
  groups.clear();
  for (int64_t device : llvm::seq(deviceCount))
    groups.emplace_back(hasPairs ? 2 : 1, device);
  return groups;
}

LogicalResult CollectiveReader::readDevices() {
  FailureOr<SmallVector<Shape>> groups = readGroups();
  if (failed(groups))
    return failure();
  Shape sources(deviceCount, -1);
  for (ArrayRef<int64_t> group : *groups) {
    exchange.groupSize = std::ssize(group);
    exchange.devices.append(group.begin(), group.end());
    for (int64_t device : group.drop_front(name == "collective_permute"))
      if (std::exchange(sources[device], group.front()) >= 0)
        return op->emitOpError("names device ") << device << " twice";
  }
  if (isPermute())
    exchange = {sources, deviceCount, exchange.reason};
  else if (std::ssize(exchange.devices) != deviceCount)
    return op->emitOpError("has ")
           << exchange.devices.size() << " devices in its groups, expected "
           << deviceCount;
  return success();
}

LogicalResult CollectiveReader::checkBody(Type elementType) {
  Type scalar = getScalarType(elementType);
  Block *body = getOnlyBlock(op);
  if (body && isa<stablehlo::ReturnOp>(body->back()) &&
      llvm::equal(body->getArgumentTypes(), ArrayRef{scalar, scalar}) &&
      llvm::equal(body->back().getOperandTypes(), ArrayRef{scalar}))
    return success();
  return op->emitOpError("needs a body that combines two of ") << scalar;
}

FailureOr<Shape> CollectiveReader::readTiles(StringRef attribute, Value x,
                                             bool mustDivide) {
  auto dim = dyn_cast_if_present<IntegerAttr>(getAnyAttr(op, attribute));
  if (!dim || dim.getValue().uge(rankOf(x)))
    return op->emitOpError("needs a dimension of ")
           << x.getType() << " as " << attribute;
  size_t index = dim.getValue().getZExtValue();
  if (mustDivide && shapeOf(x)[index] % exchange.groupSize != 0)
    return op->emitOpError("cannot split ")
           << shapeOf(x)[index] << " elements among " << exchange.groupSize
           << " devices";
  Shape tiles(rankOf(x), 1);
  tiles[index] = exchange.groupSize;
  return tiles;
}

Expr CollectiveReader::exchangeBlocks(CollectiveKind kind, Value x,
                                      spmd::Reduction reduction) {
  if (deviceCount > 1)
    return {b, spmd::createCollective(b, kind, x, exchange, reduction)};
  if (kind == CollectiveKind::AllGather)
    return Expr(b, x).reshape(joinDims(1, shapeOf(x)));
  return Expr(b, x).reshape(
      shapeOf(x).drop_front(kind == CollectiveKind::ReduceScatter));
}

Expr CollectiveReader::reduce(CollectiveKind kind, Value x) {
  Region &body = op->getRegion(0);
  spmd::Reduction reduction = spmd::getReduction(body);
  if (isa<ComplexType>(elementTypeOf(x)) ? reduction == spmd::Reduction::Add
                                         : reduction != spmd::Reduction::None)
    return exchangeBlocks(kind, x, reduction);

  // A reduction that collectives lack is computed on each device, which first
  // receives all the blocks that it needs.
  Expr blocks = exchangeBlocks(kind == CollectiveKind::AllReduce
                                   ? CollectiveKind::AllGather
                                   : CollectiveKind::AllToAll,
                               x);
  auto getBlock = [&](int64_t i) {
    return blocks.slice(0, i, i + 1).reshape(blocks.shape().drop_front());
  };
  Expr total = getBlock(0);
  for (int64_t i = 1; i < exchange.groupSize; ++i) {
    auto map = stablehlo::MapOp::create(
        b, total.type(), ValueRange{total, getBlock(i)},
        b.getDenseI64ArrayAttr(llvm::to_vector(llvm::seq(total.rank()))));
    IRMapping mapping;
    body.cloneInto(&map.getComputation(), mapping);
    total = {b, map};
  }
  return total;
}

FailureOr<Value> CollectiveReader::lower(Expr x) {
  if (isPermute()) {
    Shape receives =
        llvm::map_to_vector(exchange.devices, [](int64_t source) -> int64_t {
          return source >= 0;
        });
    x = exchangeBlocks(CollectiveKind::Permute, x);
    if (!llvm::is_contained(receives, 0))
      return x.get();
    Expr mask(b, spmd::createPerDevice(b, b.getI32Type(), receives));
    return select((mask != 0).broadcast(x.shape()), x, 0).get();
  }
  if (name == "all_reduce")
    return reduce(CollectiveKind::AllReduce, x).get();

  bool gathers = name == "all_gather";
  FailureOr<Shape> tiles = readTiles(gathers     ? "all_gather_dim"
                                     : reduces() ? "scatter_dimension"
                                                 : "split_dimension",
                                     x, !gathers);
  if (failed(tiles))
    return failure();
  if (gathers)
    return spmd::unstackTiles(b, exchangeBlocks(CollectiveKind::AllGather, x),
                              *tiles);
  Value stack = spmd::stackTiles(b, x, *tiles);
  if (reduces())
    return reduce(CollectiveKind::ReduceScatter, stack).get();
  tiles = readTiles("concat_dimension", x, /*mustDivide=*/false);
  if (failed(tiles))
    return failure();
  return spmd::unstackTiles(b, exchangeBlocks(CollectiveKind::AllToAll, stack),
                            *tiles);
}

LogicalResult CollectiveReader::run() {
  if (op->getNumOperands() != op->getNumResults() ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) ||
      !llvm::all_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return op->emitOpError("needs one tensor operand for each result");
  if (failed(readDevices()))
    return failure();
  for (auto [operand, result] :
       llvm::zip(op->getOperands(), op->getResults())) {
    Type elementType = elementTypeOf(result);
    if (reduces() && failed(checkBody(elementType)))
      return failure();
    Expr x(b, operand);
    FailureOr<Value> lowered = lower(reduces() ? x.convert(elementType) : x);
    if (failed(lowered))
      return failure();
    if (lowered->getType() != result.getType())
      return op->emitOpError("gives ")
             << result.getType() << ", expected " << lowered->getType();
    result.replaceAllUsesWith(*lowered);
  }
  op->erase();
  return success();
}

} // namespace

bool isCollective(Operation *op) {
  constexpr StringLiteral kCollectives[] = {
      "stablehlo.all_gather",         "stablehlo.all_reduce",
      "stablehlo.all_to_all",         "stablehlo.collective_broadcast",
      "stablehlo.collective_permute", "stablehlo.reduce_scatter"};
  return llvm::is_contained(kCollectives, op->getName().getStringRef());
}

FailureOr<int64_t> readGroupSize(Operation *op) {
  FailureOr<ShardingReader> reader = ShardingReader::of(op);
  if (failed(reader))
    return failure();
  return CollectiveReader(op, *reader).readGroupSize();
}

LogicalResult readCollectives(ModuleOp module) {
  FailureOr<ShardingReader> reader = ShardingReader::of(module);
  if (failed(reader))
    return failure();
  int64_t deviceCount = reader->deviceCount;
  WalkResult walk = module.walk([&](Operation *op) -> WalkResult {
    if (isCollective(op))
      return CollectiveReader(op, *reader).run();
    if (isa<stablehlo::PartitionIdOp>(op)) {
      ImplicitLocOpBuilder b(op->getLoc(), op);
      Value id = op->getResult(0);
      id.replaceAllUsesWith(spmd::createPerDevice(
          b, elementTypeOf(id), llvm::to_vector(llvm::seq(deviceCount))));
      op->erase();
    }
    return success();
  });
  return failure(walk.wasInterrupted());
}

} // namespace weir::importer
