//===- GpuOps.cpp - The rules of GPU configurations and launches ----------===//

#include "compiler/Dialects/Codegen/CodegenOps.h"
#include "compiler/Dialects/Stablehlo/Combiners.h"
#include "compiler/Dialects/Stablehlo/Rule.h"
#include "runtime/schema/VulkanKernel.h"

namespace weir::codegen {

LogicalResult GpuConfigAttr::verify(function_ref<InFlightDiagnostic()> error,
                                    GpuEmitter emitter, DenseI64ArrayAttr tile,
                                    DenseI64ArrayAttr threadTile,
                                    DenseI64ArrayAttr warpTile, int64_t threads,
                                    int64_t stages, int64_t splitK, bool,
                                    std::optional<int64_t>, int64_t chunk,
                                    bool integerDot, bool,
                                    DictionaryAttr variants) {
  using enum GpuEmitter;
  bool isAttention = emitter == Attention;
  bool hasWarps = emitter == TensorCores || (isAttention && warpTile);
  bool isGemm = emitter == TensorCores || emitter == Gemm ||
                (isAttention && !hasWarps && stages != 0);
  bool hasRows = emitter == Rows || emitter == Scan;
  bool isReduction = hasRows || emitter == Columns;
  bool isPacked = emitter == PackedGemv, isGemv = isPacked || emitter == Gemv;
  int64_t rank = isGemm || isGemv || isAttention ? 3 : isReduction ? 2 : 1;
  DenseI64ArrayAttr part = hasWarps ? warpTile : threadTile;
  if (!part || (threadTile && warpTile) || tile.size() != rank ||
      part.size() != rank)
    return error() << "V1: expected a tile and a "
                   << (hasWarps ? "warp" : "thread") << "_tile of rank "
                   << rank;
  uint64_t parts = 1;
  for (int64_t i : llvm::seq(rank)) {
    if (part[i] < 1 || tile[i] % part[i] ||
        !llvm::isPowerOf2_64(tile[i] / part[i]))
      return error() << "V2: " << tile[i] << " is not " << part[i]
                     << " times a power of two";
    parts = llvm::SaturatingMultiply<uint64_t>(parts, tile[i] / part[i]);
  }
  if (hasWarps)
    parts = llvm::SaturatingMultiply<uint64_t>(
        parts, std::cmp_equal(threads / 16, parts) ? 16 : 32);
  int64_t fewest = isReduction || isGemv ? 128 : 1;
  if (std::cmp_not_equal(threads, parts) || threads < fewest || threads > 1024)
    return error() << "V3: expected as many threads as the tiles give, from "
                   << fewest << " to 1024";
  // Neither the rows of a GEMV nor the records of a sort form vectors.
  ArrayRef<int64_t> vectors = part.asArrayRef().drop_front(
      isGemv || emitter == Sort || emitter == Merge);
  auto isBadVector = [&](int64_t n) {
    return (isPacked ? 64 : hasRows || emitter == Loop ? 8 : 4) % n;
  };
  if ((!isGemm && !isAttention && llvm::any_of(vectors, isBadVector)) ||
      (isPacked && (part[2] < (integerDot ? 16 : 4) || tile[2] < 16)) ||
      (isReduction && part[0] > 1 && (part[1] > 1 || hasRows)))
    return error() << "V4: this emitter has no vectors of " << part;
  auto isBadSize = [&](int64_t size) {
    return size < (hasWarps ? 16 : 4) || !llvm::isPowerOf2_64(size);
  };
  if (isGemm && (stages < 2 || tile[2] != part[2] || tile[2] > kSplitKUnit ||
                 llvm::any_of(part.asArrayRef(), isBadSize) ||
                 std::min(tile[0], tile[1]) * tile[2] < 2 * threads))
    return error() << "V5: no main loop has these tiles and stages";
  if (splitK < 1 || chunk < 0 ||
      (isPacked && (chunk == 0 || chunk % tile[2] || chunk / tile[2] % 2)))
    return error() << "V6: split_k is under 1, or chunk does not fit";
  if (isAttention && hasWarps &&
      (threads < 128 || part[1] != tile[1] || isBadSize(part[0]) ||
       isBadSize(part[1]) || part[2] % 16 ||
       (part[2] != tile[2] && isBadSize(part[2])) ||
       8 * std::min(tile[0], tile[1]) < threads))
    return error() << "V7: attention cannot share out these tiles among warps";
  if (isAttention && !hasWarps &&
      (threads < std::max<int64_t>(tile[0], 64) ||
       (isGemm ? part[0] != 4 || 8 * tile[2] < tile[0] || tile[2] > tile[1]
               : part[0] != tile[0] || part[1] != 4 || tile[1] < 16 ||
                     (part[2] != 4 && part[2] != 8))))
    return error() << "V7: attention cannot share out these tiles";
  for (NamedAttribute variant :
       variants ? variants.getValue() : ArrayRef<NamedAttribute>()) {
    auto config = dyn_cast<GpuConfigAttr>(variant.getValue());
    if (!schema::findVulkanClass(variant.getName().strref()) || !config ||
        config.getSplitK() != splitK || config.getVariants())
      return error() << "V8: expected " << variant.getName()
                     << " to name a class of device, with a configuration that "
                        "has the same split_k and no variants";
  }
  return success();
}

Operation *unwrapPhase(Operation *op) {
  return isa_and_present<SplitKOp, SortedScatterOp>(op)
             ? &op->getRegion(0).front().front()
             : op;
}

SmallVector<fusion::DispatchOp> getMembers(fusion::DispatchOp dispatch) {
  auto merged = dyn_cast<MergedOp>(dispatch.getBody().front().front());
  if (!merged)
    return {dispatch};
  return llvm::to_vector(merged.getOps<fusion::DispatchOp>());
}

fusion::DispatchOp getMainMember(fusion::DispatchOp dispatch) {
  SmallVector<fusion::DispatchOp> members = getMembers(dispatch);
  for (fusion::DispatchOp member : llvm::drop_end(members))
    if (getShownKind(member) == fusion::Kind::Contraction)
      return member;
  return members.back();
}

fusion::Kind getShownKind(fusion::DispatchOp dispatch) {
  using enum fusion::Kind;
  dispatch = getMainMember(dispatch);
  if (dispatch.getKind() != Phase)
    return dispatch.getKind();
  Operation *op = dispatch.getDominantOp();
  return isa<SplitKOp>(op)                  ? Contraction
         : isa<SortRunsOp, MergeRunsOp>(op) ? Sort
         : isa<ScanOp>(op)                  ? Window
                                            : Scatter;
}

/// Whether `body` is one of `Ops`, and yields its results.
template <typename... Ops>
static bool wraps(Block &body) {
  return llvm::hasNItems(body, 2) && isa<Ops...>(body.front()) &&
         llvm::equal(body.back().getOperands(), body.front().getResults());
}

LogicalResult SplitKOp::verifyRegions() {
  using namespace stablehlo;
  Rule v1(*this, 1), v2(*this, 2), v3(*this, 3);
  int64_t range = getRange();
  if (!v1.holds(wraps<DotGeneralOp, ConvolutionOp>(getBody().front()),
                "the body must yield one contraction") ||
      !v2.holds(rankOf(*this) > 0, "the result must not be a scalar"))
    return failure();
  Value whole = unwrapPhase(*this)->getResult(0);
  return success(v2.tensor("the result", *this,
                           joinDims(shapeOf(*this)[0], shapeOf(whole)),
                           elementTypeOf(whole)) &&
                 v3.holds(range > 0 && range % kSplitKUnit == 0,
                          "the range must be a positive multiple of 64"));
}

LogicalResult MergedOp::verifyRegions() {
  using fusion::DispatchOp;
  Rule v1(*this, 1), v2(*this, 2), v3(*this, 3), v4(*this, 4);
  Block &body = getBody().front();
  auto members = llvm::to_vector(body.getOps<DispatchOp>());
  auto launch = dyn_cast<DispatchOp>((*this)->getParentOp());
  if (!v1.holds(
          launch && llvm::hasNItems(body, members.size() + 1) &&
              !members.empty() &&
              llvm::equal(body.back().getOperandTypes(), getResultTypes()),
          "the body must hold dispatches, and yield the results") ||
      !v3.dimensions("prologues", getPrologues(), std::ssize(members)))
    return failure();
  auto getThreads = [](DispatchOp dispatch) {
    auto config = dyn_cast_or_null<GpuConfigAttr>(dispatch.getConfigAttr());
    return config ? config.getThreads() : 0;
  };
  auto isPrologue = [&](Operation *op) {
    return llvm::is_contained(getPrologues(),
                              llvm::find(members, op) - members.begin());
  };
  auto follows = [&](Value input) {
    return input.getDefiningOp() && !isPrologue(input.getDefiningOp());
  };
  auto isYielded = [&](Value result) {
    return llvm::is_contained(body.back().getOperands(), result);
  };
  return success(llvm::all_of(members, [&](DispatchOp member) {
    if (!v2.equal("a member's threads", getThreads(member), getThreads(launch)))
      return false;
    if (!isPrologue(member))
      return v4.holds(llvm::all_of(member.getResults(), isYielded),
                      "only a prologue's results may stay out of memory");
    return v3.holds(
        llvm::any_of(member->getUsers(), llvm::IsaPred<DispatchOp>) &&
            llvm::none_of(member.getInputs(), follows),
        "a prologue must be read, and may read only other prologues");
  }));
}

/// A new run is made of `width` elements.
template <typename Op>
static bool verifyRuns(Op op, int64_t width) {
  Rule v1(op, 1), v2(op, 2), v3(op, 3), v4(op, 4);
  int64_t dim = op.getDimension(), kept = op.getKept();
  if (!v1.oneShape("input", op.getInputs()) ||
      !v1.dimensions("dimension", dim, rankOf(op.getOperand(0))) ||
      !v2.within("kept", kept, 1, width))
    return false;
  Shape shape(shapeOf(op.getOperand(0)));
  shape[dim] = shape[dim] / width * kept + std::min(shape[dim] % width, kept);
  SmallVector<Type> results, scalars;
  for (Value input : op.getInputs()) {
    results.push_back(typeOf(input).clone(shape));
    scalars.append(2, getScalarType(elementTypeOf(input)));
  }
  return v3.holds(llvm::equal(op.getResultTypes(), results),
                  "the results must keep " + Twine(shape[dim]) + " elements") &&
         v4.region("the body", op.getBody(), scalars,
                   getScalarType(IntegerType::get(op.getContext(), 1)));
}

LogicalResult SortRunsOp::verifyRegions() {
  return success(Rule(*this, 2).holds(llvm::isPowerOf2_64(getRun()),
                                      "the run must be a power of two") &&
                 verifyRuns(*this, getRun()));
}

LogicalResult MergeRunsOp::verifyRegions() {
  int64_t ways = getWays();
  return success(Rule(*this, 2).holds(ways == 2 || ways == 4 || ways == 8,
                                      "the ways must be 2, 4 or 8") &&
                 verifyRuns(*this, ways * getRun()));
}

LogicalResult ScanOp::verifyRegions() {
  Rule v1(*this, 1), v2(*this, 2), v3(*this, 3);
  ArrayRef<int64_t> shape = shapeOf(getInput());
  Type element = elementTypeOf(getInput());
  return success(
      v1.within("the rank", std::ssize(shape), 2) &&
      v1.tensor("the result", *this, shape, element) &&
      v1.tensor("the initial value", getInit(), {}, element) &&
      (getTotals()
           ? v2.tensor("the totals", getTotals(), shape.drop_back(), element)
           : v2.equal("the number of blocks", shape.drop_back().back(), 1)) &&
      v3.combiner(getBody(), getInput(), getResult()) &&
      v3.holds(bool(getIdentity(getBody())), "the body must commute"));
}

/// The number of chunks, or zero if V1 fails.
template <typename Op>
static int64_t countChunks(Op op) {
  Rule v1(op, 1);
  int64_t rows = typeOf(op.getOrder()).getNumElements(), chunk = op.getChunk();
  bool holds = v1.equal("the order", shapeOf(op.getOrder()), rows) &&
               v1.equal("destinations", shapeOf(op.getDestinations()), rows) &&
               v1.within("chunk", chunk, 1);
  return holds ? llvm::divideCeilSigned(rows, chunk) : 0;
}

LogicalResult CombineUpdatesOp::verifyRegions() {
  Rule v2(*this, 2), v3(*this, 3), v4(*this, 4);
  int64_t chunks = countChunks(*this);
  if (!chunks || !v2.oneShape("input", getInputs()) ||
      !v2.holds(rankOf(getInputs()[0]) == 2 &&
                    shapeOf(getInputs()[0])[0] == shapeOf(getOrder())[0],
                "the inputs must have a row for each destination"))
    return failure();
  auto carries = llvm::map_range(getInputs(), [&](Value input) {
    return RankedTensorType::get({chunks, shapeOf(input)[1]},
                                 isNarrowFloat(input)
                                     ? Float32Type::get(getContext())
                                     : elementTypeOf(input));
  });
  return success(v3.holds(llvm::equal(getResultTypes(), carries),
                          "the results must have a row for each chunk") &&
                 v4.combiner(getBody(), getInputs(), getInputs()));
}

LogicalResult SortedScatterOp::verifyRegions() {
  Rule v2(*this, 2), v3(*this, 3);
  int64_t chunks = countChunks(*this);
  return success(chunks &&
                 v2.holds(wraps<stablehlo::ScatterOp>(getBody().front()) &&
                              llvm::equal(unwrapPhase(*this)->getResultTypes(),
                                          getResultTypes()),
                          "the body must yield one scatter of these types") &&
                 v3.equal("the number of carries", std::ssize(getInputs()),
                          chunks == 1 ? 0 : getNumResults()));
}

} // namespace weir::codegen
