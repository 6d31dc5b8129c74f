//===- OfferToCublas.cpp - Describe large products for cuBLASLt -----------===//
// The CUDA driver may call cuBLASLt in place of a kernel that is only a product
// of strided matrices, with perhaps a bias and a residual. Where it costs
// little beside the product, other work moves to dispatches of its own:
//
//   tanh(x @ w[i] + b)  =>  t = w[i];  y = x @ t + b;  tanh(y)
//
// The first launch of split-K is a batched product, with a batch for each
// range. Expects: split launches. Ensures: each dispatch with `kCublasAttr` has
// one result and a workspace, and its own kernel still computes it.

#include "compiler/Analysis/Contraction.h"
#include "compiler/Codegen/Common/Access.h"
#include "compiler/Codegen/Gpu/IterationSpace.h"
#include "compiler/Codegen/Ptx/Cutter.h"
#include "compiler/Cost/CostModel.h"
#include "compiler/Dialects/Codegen/Library.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "compiler/Dialects/Weir/Experts.h"
#include "compiler/Dialects/Weir/Precision.h"
#include "mlir/Support/DebugStringHelper.h"
#include "runtime/schema/CudaProduct.h"

namespace weir::codegen::ptx {
namespace {

using namespace stablehlo;
using fusion::DispatchOp;
using schema::CudaProduct;

/// Whether `to` is `from`, or the type in which the library sums its products.
bool isWidening(Type from, Type to) {
  return from == to || ((from.isF16() || from.isBF16()) && to.isF32()) ||
         (from.isSignlessInteger(8) && to.isSignlessInteger(32));
}

/// Elements of an input, at `offset` plus a stride for each of three indices.
struct Strided {
  BlockArgument input;
  int64_t offset = 0;
  std::array<int64_t, 3> strides{};

  /// Nothing unless `point` of `value` lies so, as `variables` vary.
  static std::optional<Strided> find(Value value, Point point,
                                     ArrayRef<Index> variables) {
    while (Operation *op = value.getDefiningOp()) {
      if (isView(op))
        point = getOperandPoint(op, point);
      else if (!isa<ConvertOp>(op) ||
               !isWidening(elementTypeOf(op->getOperand(0)),
                           elementTypeOf(value)))
        return std::nullopt;
      value = op->getOperand(0);
    }
    Strided found{cast<BlockArgument>(value)};
    Index rest = linearize(point, shapeOf(value));
    for (auto [stride, variable] : llvm::zip_equal(found.strides, variables)) {
      stride = rest.getStride(variable).value_or(0);
      rest = rest - variable * stride;
    }
    found.offset = rest.getConstant();
    if (!rest.isConstant() || llvm::min_element(found.strides)[0] < 0)
      return std::nullopt;
    return found;
  }
};

/// The most of a dispatch that one call of the library can compute.
class Match {
public:
  /// `dispatch` must have one dot.
  explicit Match(DispatchOp dispatch);

  /// The type in memory of the operands, or null if no call takes them.
  Type factorType;
  /// The dot's operands that no strides describe, and that need a copy.
  SmallVector<unsigned, 2> copied;
  /// The value that the library stores, or null if it has no such type.
  Value result;
  CudaProduct product;

private:
  Type matchOperand(unsigned number, CudaProduct::Operand &described);
  Type matchAddend(Value addend, CudaProduct &sum);
  void matchEpilogue(Value value);

  Operation *dot;
  Contraction gemm;
  IndexPool pool;
};

Match::Match(DispatchOp dispatch)
    : dot(unwrapPhase(dispatch.getDominantOp())), gemm(dot) {
  product = {.batches = gemm.batches,
             .m = gemm.lhs.size,
             .n = gemm.rhs.size,
             .k = gemm.getK()};
  if (auto split = dyn_cast<SplitKOp>(dispatch.getDominantOp())) {
    product.k = static_cast<int64_t>(split.getRange());
    product.batches = gemm.getK() / product.k;
    if (gemm.batches > 1 || gemm.getK() % product.k != 0)
      return;
  }
  Type left = matchOperand(0, product.lhs);
  if (!left || left != matchOperand(1, product.rhs))
    return;
  // The library has tensor cores for no other layout of int8.
  if (left.isInteger() && !(product.lhs.isKMajor && product.rhs.isKMajor))
    return;
  factorType = left;
  if (isWidening(left, elementTypeOf(gemm.result)))
    matchEpilogue(dispatch.getDominantOp()->getResult(0));
}

/// Gives the type in memory, or null if the operand must be computed.
Type Match::matchOperand(unsigned number, CudaProduct::Operand &described) {
  const Contraction::Operand &operand = number == 0 ? gemm.lhs : gemm.rhs;
  Point at = pool.getPoint({product.batches, product.k, operand.size});
  Point point = product.k == gemm.getK()
                    ? operand.locate(at[0], at[1], at[2])
                    : operand.locate(0, at[0] * product.k + at[1], at[2]);
  if (std::optional<Strided> found = Strided::find(operand.value, point, at)) {
    auto [batchStride, alongK, across] = found->strides;
    bool isKMajor = alongK == 1 && across >= product.k;
    if (isKMajor || (across == 1 && alongK >= operand.size)) {
      described = {{found->input.getArgNumber(), found->offset},
                   isKMajor,
                   isKMajor ? across : alongK,
                   batchStride};
      return elementTypeOf(found->input);
    }
  }
  // A copy is never wider than its source.
  std::optional<Access> access = traceAccess(operand.value, point, pool);
  if (!access || elementTypeOf(access->input) != elementTypeOf(operand.value))
    return nullptr;
  copied.push_back(number);
  described.isKMajor = gpu::isKMajor(operand);
  return elementTypeOf(operand.value);
}

/// Makes `addend` the residual or the bias of `sum`. Gives its type in memory,
/// or null if it can be neither.
Type Match::matchAddend(Value addend, CudaProduct &sum) {
  Shape shape = {sum.batches, sum.m, sum.n};
  Point at = pool.getPoint(shape);
  std::optional<Strided> found =
      Strided::find(addend, reshapePoint(at, shape, shapeOf(addend)), at);
  if (!found)
    return nullptr;
  using Strides = std::array<int64_t, 3>;
  Strides dense = {sum.batches > 1 ? sum.m * sum.n : 0, sum.n, 1};
  bool isBias = found->strides == Strides{0, 0, 1} && factorType.isFloat();
  CudaProduct::Input &input = isBias ? sum.bias : sum.residual;
  if ((!isBias && found->strides != dense) || input.binding >= 0)
    return nullptr;
  input = {found->input.getArgNumber(), found->offset};
  return elementTypeOf(found->input);
}

/// Follows `value` through its only users, for as long as the library would
/// round as the kernel does: once, after all additions.
void Match::matchEpilogue(Value value) {
  CudaProduct sum = product;
  Type addendType;
  bool isRounded = false;
  std::string from = debugString(factorType) + "->";
  if (factorType.isF32() && getAllowedRounding(dot))
    from = "tf32->";
  while (true) {
    Type type = elementTypeOf(value);
    const auto *types =
        llvm::find(schema::kCudaProductTypes, from + debugString(type));
    if (types != schema::kCudaProductTypes.end() &&
        (!addendType || addendType == type)) {
      result = value;
      product = sum;
      product.types = *types;
    }
    if (!value.hasOneUse())
      return;
    Operation *user = *value.user_begin();
    if (isa<AddOp>(user) && !isRounded) {
      Type own = matchAddend(
          user->getOperand(1 - value.use_begin()->getOperandNumber()), sum);
      if (!own || (addendType && own != addendType))
        return;
      addendType = own;
    } else if (isa<ConvertOp>(user)) {
      Type to = elementTypeOf(user->getResult(0));
      if (to != type && (to != factorType || !to.isFloat()))
        return;
      isRounded = isNarrowFloat(user->getResult(0));
    } else if (!isa<ReshapeOp>(user)) {
      return;
    }
    value = user->getResult(0);
  }
}

/// Whether the dispatch is a GEMM of dense operands, whose sizes are fixed.
bool isDenseGemm(DispatchOp dispatch) {
  auto config = dyn_cast_or_null<GpuConfigAttr>(dispatch.getConfigAttr());
  return config &&
         (config.getEmitter() == GpuEmitter::Gemm ||
          config.getEmitter() == GpuEmitter::TensorCores) &&
         isa_and_present<DotGeneralOp>(unwrapPhase(dispatch.getDominantOp())) &&
         !hasSizes(dispatch) && dispatch.getTied().empty() &&
         llvm::none_of(dispatch.getBody().front(),
                       llvm::IsaPred<LiveRowsOp, GatherOp>);
}

/// Whether the product is large, and the library's gain outweighs the cuts.
bool pays(const Match &match, DispatchOp dispatch, const Machine &machine) {
  // Below this, a product is bound by memory or by its launch, where the
  // library gains nothing.
  constexpr int64_t kMinSide = 64;
  // The rates are an A100's. Beside a smaller GPU's work, a launch counts less.
  Cost launch{.launches = 1.0 * machine.cores / Machine().cores};
  const CudaProduct &product = match.product;
  // An A100's tensor cores, against its f32 units.
  double speedUp = product.types.starts_with("tf32") ? 8
                   : getElementBytes(match.factorType) < 4
                       ? 32 / getElementBytes(match.factorType)
                       : 1;
  Cost alone{.operations = 2.0 * product.batches * product.m * product.n *
                           product.k / speedUp};
  if (std::min({product.m, product.n, product.k}) < kMinSide ||
      alone.getSeconds(machine) < launch.getSeconds(machine))
    return false;

  // Each cut writes a tensor and reads it again, unless it is stored anyway.
  Cost cuts;
  auto addCut = [&](Value value, int64_t passes) {
    cuts +=
        {.memoryBytes = 1.0 * passes * fusion::getSizeBytes(value.getType()),
         .launches = launch.launches};
  };
  for (unsigned number : match.copied)
    addCut(unwrapPhase(dispatch.getDominantOp())->getOperand(number), 2);
  OperandRange outputs = dispatch.getBody().front().back().getOperands();
  if (!llvm::all_of(outputs, [&](Value out) { return out == match.result; }))
    addCut(match.result, llvm::is_contained(outputs, match.result) ? 1 : 2);
  // The share of the time that the library is taken to save, which is also the
  // most that the cuts cost a machine without it.
  double gain = (speedUp > 1 ? 0.2 : 0.1) * alone.getSeconds(machine);
  auto getCost = [&](bool isOffered) {
    return isOffered ? cuts.getSeconds(machine) : gain;
  };
  return cuts.launches == 0 ||
         chooseCheapest(machine, std::array{true, false}, getCost, product.k);
}

/// Adds any epilogue that it cuts off to `loops`.
void offer(DispatchOp dispatch, const Machine &machine,
           SmallVector<DispatchOp> &loops) {
  // What NVIDIA recommends for Hopper. Less only rules out some algorithms.
  constexpr int64_t kMaxWorkspaceBytes = 32 << 20;
  Match match(dispatch);
  if (!match.result || !pays(match, dispatch, machine))
    return;
  Cutter cutter(dispatch, machine);
  for (unsigned number : match.copied)
    cutter.copyOperand(
        number, (number == 0 ? match.product.lhs : match.product.rhs).isKMajor);
  if (!llvm::equal(dispatch.getBody().front().back().getOperands(),
                   ArrayRef(match.result)))
    std::tie(dispatch, loops.emplace_back()) = cutter.cutAfter(match.result);

  // The cuts have renumbered the bindings.
  Match left(dispatch);
  if (!left.copied.empty() ||
      left.result != dispatch.getBody().front().back().getOperand(0))
    return;
  std::string text(left.product.types);
  left.product.forEachField([&](std::string_view name, int64_t value) {
    text += " " + std::string(name) + "=" + std::to_string(value);
  });
  Builder b(dispatch);
  dispatch->setAttr(kCublasAttr, b.getStringAttr(text));
  dispatch->setAttr(
      kWorkspaceAttr,
      b.getI64IntegerAttr(std::min<int64_t>(
          fusion::getSizeBytes(left.result.getType()), kMaxWorkspaceBytes)));
}

} // namespace

LogicalResult offerToCublas(Target &target) {
  // Work at load runs only once, so loading the library would cost it more.
  SmallVector<DispatchOp> dispatches, loops;
  target.program->walk([&](DispatchOp dispatch) {
    if (isa<stream::PartitionOp>(dispatch->getParentOp()) &&
        isDenseGemm(dispatch))
      dispatches.push_back(dispatch);
  });
  for (DispatchOp dispatch : dispatches)
    offer(dispatch, target.machine, loops);
  // Only now, since an epilogue's reader may be the epilogue of a later
  // product.
  llvm::for_each(loops, sinkIntoReader);
  return success();
}

} // namespace weir::codegen::ptx
