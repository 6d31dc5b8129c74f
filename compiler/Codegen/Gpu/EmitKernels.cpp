//===- EmitKernels.cpp - A GPU kernel for each distinct dispatch ----------===//
// Emission decides nothing: a configuration names the emitter and its tiles.
// Expects: split launches. Ensures: each kernel has its IR and its grid.

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Gpu/Attention/MatrixAttention.h"
#include "compiler/Codegen/Gpu/Launches/MergedKernel.h"
#include "compiler/Codegen/Gpu/Products/PackedMatrix.h"
#include "compiler/Dialects/Stream/StreamOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"
#include "runtime/schema/VulkanKernel.h"

#include <numeric>

namespace weir::codegen::gpu {
namespace {

using fusion::DispatchOp;
using fusion::Kind;

/// On a dispatch: the bytes that each binding is aligned to. Dispatches that
/// differ in this cannot share a kernel.
constexpr StringLiteral kAlignmentsAttr = "weir.alignments";
/// On a kernel's function: the threads of a workgroup.
constexpr StringLiteral kThreadsAttr = "weir.threads";

/// Only a view starts anywhere but at the start of a buffer.
int64_t getAlignment(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (auto launch =
          dyn_cast<DispatchOp>(tensor.getParentBlock()->getParentOp()))
    return getAlignment(
        launch.getOperand(cast<BlockArgument>(tensor).getArgNumber()));
  if (auto view = dyn_cast_or_null<fusion::ViewOp>(op))
    return std::gcd<int64_t>(getAlignment(view.getSource()), view.getOffset());
  if (isa_and_present<stream::BarrierOp>(op))
    return getAlignment(op->getOperand(0));
  if (auto partition = dyn_cast_or_null<stream::PartitionOp>(op))
    return getAlignment(partition.getBody().front().back().getOperand(
        cast<OpResult>(tensor).getResultNumber()));
  return kAccessBytes;
}

bool fitsPackedGemv(GpuConfigAttr config, Contraction gemm,
                    const Machine &machine) {
  if (config.getSwap())
    gemm.transpose();
  std::optional<Packing> packing = Packing::find(gemm, gemm.rhs);
  std::optional<Patch> word = findWord(gemm);
  ArrayRef<int64_t> own = config.getThreadTile();
  return word && own[1] >= word->mn && own[2] >= word->k &&
         (!config.getIntegerDot() ||
          (packing && fitsIntegerDot(*packing, machine.computeCapability)));
}

/// A fragment has 32 bytes of K, and each thread copies at least a word.
bool fitsMatrixGemm(GpuConfigAttr config, const Contraction &gemm,
                    const Machine &machine) {
  Type factor = machine.target == Machine::Vulkan
                    ? getCooperativeFactorType(gemm)
                    : getFactorType(gemm, machine.computeCapability);
  ArrayRef<int64_t> tile = config.getTile();
  int64_t bytes = factor ? tile[2] * getFactorBytes(factor) : 0;
  return bytes >= 32 &&
         std::min(tile[0], tile[1]) * bytes >= 4 * config.getThreads();
}

/// Whether `config`'s emitter can write `dispatch` as one launch.
bool fits(GpuConfigAttr config, DispatchOp dispatch, const Machine &machine) {
  Operation *op = dispatch.getDominantOp(), *core = unwrapPhase(op);
  Kind kind = core ? fusion::getKind(core) : Kind::Loop;
  DenseI64ArrayAttr lanes = config.getThreadTile();
  auto hasVectors = [&] { return ScatterSpace(op).columns % lanes[0] == 0; };
  switch (GpuEmitter emitter = config.getEmitter()) {
  case GpuEmitter::Loop: {
    ArrayRef<int64_t> shape = getLoopShape(dispatch);
    std::optional<int64_t> dim = config.getTransposedDim();
    return (kind == Kind::Loop || kind == Kind::Window ||
            kind == Kind::Update || isa<stablehlo::ConvolutionOp>(op)) &&
           (!dim || (*dim >= 0 && *dim + 1 < std::ssize(shape))) &&
           (dim ? shape.back() : getRun(getLoopBox(dispatch)).getCapacity()) %
                   lanes[0] ==
               0;
  }
  case GpuEmitter::Rows:
  case GpuEmitter::Columns:
    return kind == (emitter == GpuEmitter::Rows ? Kind::Rows : Kind::Columns) &&
           getRun(getBox(op->getResult(0))).getCapacity() % lanes[0] == 0 &&
           getReducedRun(dispatch) % lanes[1] == 0 &&
           (!config.getHoldsRow() ||
            (kind == Kind::Rows && hasWholeRows(dispatch))) &&
           (config.getSplitK() == 1 ||
            (config.getHoldsRow() && getPasses(dispatch).empty()));
  case GpuEmitter::Scan:
    return isa_and_present<ScanOp>(op) &&
           shapeOf(op->getResult(0)).back() % lanes[1] == 0;
  case GpuEmitter::PackedGemv:
  case GpuEmitter::Gemv:
  case GpuEmitter::Gemm:
  case GpuEmitter::TensorCores:
    return kind == Kind::Contraction &&
           config.getSplitK() ==
               (op == core ? 1 : shapeOf(op->getResult(0))[0]) &&
           (emitter != GpuEmitter::TensorCores ||
            fitsMatrixGemm(config, Contraction(core), machine)) &&
           (emitter != GpuEmitter::PackedGemv ||
            fitsPackedGemv(config, Contraction(core), machine));
  case GpuEmitter::Attention:
    return kind == Kind::Attention &&
           Attention(dispatch).parts == config.getSplitK() &&
           (!config.getWarpTile() ||
            (getWarpThreads(config) == kWarpThreads &&
             fitsMatrixUnit(Attention(dispatch), machine)));
  case GpuEmitter::Sort:
    return isa_and_present<stablehlo::SortOp, chlo::TopKOp, SortRunsOp>(op) &&
           config.getTile()[0] % SortSpace(op).run == 0 &&
           SortSpace(op).run % lanes[0] == 0;
  case GpuEmitter::Merged:
    return isa_and_present<MergedOp>(op);
  case GpuEmitter::Merge:
    return isa_and_present<MergeRunsOp>(op) && llvm::isPowerOf2_64(lanes[0]) &&
           config.getThreads() >= 4 * SortSpace(op).ways;
  case GpuEmitter::Scatter:
  case GpuEmitter::SerialScatter:
    return dispatch.getKind() == Kind::Scatter && hasVectors() &&
           (emitter != GpuEmitter::Scatter || !ScatterSpace(op).mayCollide() ||
            ScatterSpace(op).overwrites());
  case GpuEmitter::AtomicScatter:
    return dispatch.getKind() == Kind::Scatter &&
           ScatterSpace(op).hasAtomic(machine.computeCapability) &&
           config.getChunk() % config.getTile()[0] == 0 &&
           ScatterSpace(op).getAtomicLanes() % lanes[0] == 0;
  case GpuEmitter::SortedScatter:
    return isa_and_present<SortedScatterOp>(op) && hasVectors();
  case GpuEmitter::CombineUpdates:
    return isa_and_present<CombineUpdatesOp>(op) && hasVectors();
  }
  llvm_unreachable("unknown emitter");
}

/// The variants of `config`, best first, each with its class of device.
SmallVector<std::pair<StringRef, GpuConfigAttr>>
listVariants(GpuConfigAttr config, const Machine &machine) {
  SmallVector<std::pair<StringRef, GpuConfigAttr>> variants;
  if (config.getVariants() && machine.target == Machine::Vulkan)
    for (const schema::VulkanDeviceClass &kind : schema::kVulkanVariants)
      if (auto own = config.getVariants().getAs<GpuConfigAttr>(kind.name))
        variants.emplace_back(kind.name, own);
  return variants;
}

void emitKernel(DispatchOp dispatch, GpuConfigAttr config, Kernel &kernel,
                const CudaInstructions &cuda) {
  SmallVector<int64_t> alignments = getAlignments(dispatch);
  kernel.ir = ModuleOp::create(dispatch.getLoc());
  auto outside = OpBuilder::atBlockEnd(kernel.ir->getBody());
  SmallVector<Type> pointers(
      alignments.size(), outside.getType<LLVM::LLVMPointerType>(kGlobalSpace));
  auto function = LLVM::LLVMFuncOp::create(
      outside, dispatch.getLoc(), kernel.name,
      LLVM::LLVMFunctionType::get(outside.getType<LLVM::LLVMVoidType>(),
                                  pointers));
  function->setAttr(kThreadsAttr,
                    outside.getI64IntegerAttr(config.getThreads()));
  if (config.getEmitter() == GpuEmitter::PackedGemv ||
      config.getEmitter() == GpuEmitter::Gemm ||
      config.getEmitter() == GpuEmitter::Sort || config.getHoldsRow())
    function->setAttr(kKeepsLoadsAttr, outside.getUnitAttr());
  for (auto [index, alignment] : llvm::enumerate(alignments))
    function.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(),
                        outside.getI64IntegerAttr(alignment));
  ValueRange bindings = function.addEntryBlock(outside)->getArguments();

  GpuBuilder b(function, getOffsetType(dispatch), config);
  Evaluator evaluator(b, dispatch, bindings);
  auto emitPacked = [&](GpuBuilder &b, Evaluator &evaluator) {
    emitPackedGemv(b, evaluator, cuda.dotBytes);
  };
  auto emitMatrices = [&](GpuBuilder &b, Evaluator &evaluator) {
    emitMatrixGemm(b, evaluator, cuda.makeMatrixUnit);
  };
  auto emitMembers = [&](GpuBuilder &b, Evaluator &evaluator) {
    emitMerged(b, evaluator, [&](DispatchOp member, Kernel &own) {
      emitKernel(member, cast<GpuConfigAttr>(member.getConfigAttr()), own,
                 cuda);
    });
  };
  auto emitAttention = [&](GpuBuilder &b, Evaluator &evaluator) {
    if (config.getWarpTile())
      return emitMatrixAttention(b, evaluator, cuda.makeMatrixUnit);
    gpu::emitAttention(b, evaluator);
  };
  // In the order of `GpuEmitter`. One function emits all forms of a scatter.
  const std::array<function_ref<Emitter>, getMaxEnumValForGpuEmitter() + 1>
      emitters = {emitLoop,      emitRows,     emitColumns,       emitGemv,
                  emitGemm,      emitMatrices, emitSort,          emitMerge,
                  emitScatter,   emitScatter,  emitScatter,       emitScatter,
                  emitAttention, emitPacked,   emitAtomicScatter, emitScan,
                  emitMembers};
  emitters[static_cast<size_t>(config.getEmitter())](b, evaluator);
  b.setInsertionPointToEnd(&function.front());
  LLVM::ReturnOp::create(b, ValueRange());
  kernel.grid[0] = b.getWorkgroupCount();
  for (auto [tensor, binding] : llvm::zip(
           llvm::concat<Value>(dispatch.getInputs(), dispatch.getResults()),
           bindings))
    if (elementTypeOf(tensor).isInteger(1))
      for (Operation *element : binding.getUsers())
        element->setAttr(kBooleansAttr, b.getUnitAttr());

  IRRewriter rewriter(b.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
}

} // namespace

SmallVector<int64_t> getAlignments(DispatchOp dispatch) {
  // Any other dispatch is bound by the runtime, to parts of buffers.
  bool isPlanned = isa<stream::PartitionOp, fusion::GlobalOp, MergedOp>(
      dispatch->getParentOp());
  SmallVector<int64_t> alignments;
  for (Value tensor :
       llvm::concat<Value>(dispatch.getInputs(), dispatch.getResults()))
    alignments.push_back(isPlanned ? getAlignment(tensor)
                                   : getElementBytes(elementTypeOf(tensor)));
  return alignments;
}

std::optional<Footprint> emitOnTrial(DispatchOp dispatch, GpuConfigAttr config,
                                     const Machine &machine,
                                     const CudaInstructions &cuda) {
  if (!fits(config, dispatch, machine))
    return std::nullopt;
  Kernel kernel;
  emitKernel(dispatch, config, kernel, cuda);
  return Footprint(dispatch, kernel);
}

LLVM::LLVMFuncOp getFunction(ModuleOp kernel) {
  return *kernel.getOps<LLVM::LLVMFuncOp>().begin();
}

int64_t getThreads(ModuleOp kernel) {
  return getFunction(kernel)->getAttrOfType<IntegerAttr>(kThreadsAttr).getInt();
}

LogicalResult emitKernels(Target &target, function_ref<void(ModuleOp)> legalize,
                          const CudaInstructions &cuda) {
  target.program->getContext()->loadDialect<mlir::gpu::GPUDialect>();
  WalkResult check = target.program->walk([&](DispatchOp dispatch) {
    dispatch->setAttr(
        kAlignmentsAttr,
        DenseI64ArrayAttr::get(dispatch.getContext(), getAlignments(dispatch)));
    auto config = dyn_cast_or_null<GpuConfigAttr>(dispatch.getConfigAttr());
    if (!config)
      return WalkResult(dispatch.emitOpError("has no GPU configuration"));
    // Only a variant may count on a Vulkan device's matrices.
    int64_t warp = target.machine.target == Machine::Cuda ? kWarpThreads : 0;
    if ((config.getWarpTile() && getWarpThreads(config) != warp) ||
        !fits(config, dispatch, target.machine))
      return WalkResult(dispatch.emitOpError("cannot run as one launch of ")
                        << config);
    for (auto [name, own] : listVariants(config, target.machine))
      if (getWarpThreads(own) != schema::findVulkanClass(name)->subgroupSize ||
          !fits(own, dispatch, target.machine))
        return WalkResult(dispatch.emitOpError("cannot run its variant '")
                          << name << "' as one launch of " << own);
    return WalkResult::advance();
  });
  if (check.wasInterrupted())
    return failure();
  emitEachKernel(target, [&](DispatchOp dispatch, Kernel &kernel) {
    auto config = cast<GpuConfigAttr>(dispatch.getConfigAttr());
    emitKernel(dispatch, config, kernel, cuda);
    legalize(*kernel.ir);
    for (auto [name, own] : listVariants(config, target.machine)) {
      Kernel &other = kernel.variants.emplace_back();
      other.name = kernel.name;
      other.variant = name;
      emitKernel(dispatch, own, other, cuda);
      legalize(*other.ir);
    }
  });
  return success();
}

} // namespace weir::codegen::gpu
