//===- Launches.cpp - The kernels that one dispatch takes -----------------===//

#include "compiler/Codegen/Gpu/Launches.h"

#include "compiler/Dialects/Weir/Devices.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"

namespace weir::codegen::gpu {
namespace {

using fusion::DispatchOp;

/// Leaves room for the indices that overshoot a tensor, as the last tile's do.
constexpr int64_t kMostNarrowElements = 1 << 30;
/// The math library's loops take no more steps than an element has bits.
constexpr uint64_t kMostMathTrips = 64;

Type chooseOffsetType(DispatchOp dispatch) {
  auto isLarge = [](Value value) {
    return countElements(value) > kMostNarrowElements;
  };
  WalkResult search = dispatch.walk([&](Operation *op) {
    return llvm::any_of(op->getOperands(), isLarge) ? WalkResult::interrupt()
                                                    : WalkResult::advance();
  });
  return IntegerType::get(dispatch.getContext(),
                          search.wasInterrupted() ? 64 : 32);
}

uint64_t getTrips(Operation *loop) {
  APInt bound;
  if (auto counted = dyn_cast<scf::ForOp>(loop);
      counted && matchPattern(counted.getUpperBound(), m_ConstantInt(&bound)))
    return bound.getZExtValue();
  auto stated = loop->getAttrOfType<IntegerAttr>(kTripsAttr);
  return stated ? stated.getInt() : kMostMathTrips;
}

void countWork(Region &region, uint64_t runs, KernelCode &code) {
  for (Operation &op : region.getOps()) {
    uint64_t innerRuns = runs;
    if (isa<LoopLikeOpInterface>(op)) {
      // The test that ends a loop counts as one more iteration.
      innerRuns *= getTrips(&op);
      code.iterations += innerRuns + runs;
    } else if (op.getNumOperands() != 0) {
      code.operations += runs * getLanes(op.getOperand(0));
    }
    for (Region &inner : op.getRegions())
      countWork(inner, innerRuns, code);
  }
}

} // namespace

Launches::Launches(DispatchOp dispatch, std::string name)
    : dispatch(dispatch), name(std::move(name)),
      offsetType(chooseOffsetType(dispatch)) {}

Scratch Launches::addScratch(Type type, int64_t size) {
  scratchTypes.push_back(RankedTensorType::get({size}, type));
  return scratchTypes.size() - 1;
}

void Launches::add(ArrayRef<Scratch> reads, ArrayRef<Scratch> writes,
                   function_ref<void(Launch)> emit) {
  Entry entry{llvm::to_vector(reads), llvm::to_vector(writes), {name}};
  if (!writes.empty())
    entry.kernel.name += "_part" + std::to_string(entries.size());

  // The bindings are the inputs, the scratch, and perhaps the results.
  ArrayRef<int64_t> own =
      dispatch->getAttrOfType<DenseI64ArrayAttr>(kAlignmentsAttr);
  size_t inputs = dispatch.getNumOperands();
  SmallVector<int64_t> alignments(own.take_front(inputs));
  alignments.append(reads.size() + writes.size(), kAccessBytes);
  if (writes.empty())
    llvm::append_range(alignments, own.drop_front(inputs));

  entry.code.module = ModuleOp::create(dispatch.getLoc());
  auto outside = OpBuilder::atBlockEnd(entry.code.module->getBody());
  SmallVector<Type> pointers(
      alignments.size(), outside.getType<LLVM::LLVMPointerType>(kGlobalSpace));
  auto function = LLVM::LLVMFuncOp::create(
      outside, dispatch.getLoc(), entry.kernel.name,
      LLVM::LLVMFunctionType::get(outside.getType<LLVM::LLVMVoidType>(),
                                  pointers));
  for (auto [index, alignment] : llvm::enumerate(alignments))
    function.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(),
                        outside.getI64IntegerAttr(alignment));
  ValueRange bindings = function.addEntryBlock(outside)->getArguments();

  SmallVector<Buffer> scratch;
  for (Scratch id : llvm::concat<const Scratch>(reads, writes))
    scratch.push_back(
        {bindings[inputs + scratch.size()], scratchTypes[id].getElementType(),
         scratchTypes[id].getNumElements(), scratch.size() < reads.size()});
  Values operands(bindings.take_front(inputs));
  llvm::append_range(operands, bindings.drop_front(inputs + scratch.size()));
  operands.resize(own.size());

  GpuBuilder b(function, offsetType);
  Evaluator evaluator(b, dispatch, operands);
  emit({b, evaluator, ArrayRef(scratch).take_front(reads.size()),
        ArrayRef(scratch).drop_front(reads.size())});
  LLVM::ReturnOp::create(b, ValueRange());

  IRRewriter rewriter(b.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
  entry.kernel.grid[0] = b.getWorkgroupCount();
  entry.code.threads = b.getThreadCount();
  entry.code.sharedBytes = b.getSharedBytes();
  countWork(function.getBody(), 1, entry.code);
  entries.push_back(std::move(entry));
}

void Launches::takeKernels(std::vector<Kernel> &kernels,
                           std::vector<KernelCode> &code) {
  for (Entry &entry : entries) {
    kernels.push_back(std::move(entry.kernel));
    code.push_back(std::move(entry.code));
  }
}

SmallVector<DispatchOp> Launches::expand(DispatchOp equal) const {
  ImplicitLocOpBuilder b(equal.getLoc(), equal);
  SmallVector<Value> tensors(scratchTypes.size());
  auto bindScratch = [&](DispatchOp launch, const Entry &entry) {
    for (Scratch id : entry.reads) {
      launch.getInputsMutable().append(tensors[id]);
      launch.getBody().addArgument(scratchTypes[id], b.getLoc());
    }
  };

  SmallVector<DispatchOp> dispatches;
  for (const Entry &entry : llvm::drop_end(entries)) {
    auto types = llvm::map_to_vector(
        entry.writes, [&](Scratch id) -> Type { return scratchTypes[id]; });
    b.setInsertionPoint(equal);
    auto launch =
        DispatchOp::create(b, fusion::Kind::Loop, types, equal.getInputs());
    if (equal->hasAttr(kDeviceAttr))
      setDevice(launch, getDevice(equal.getOperation()));
    b.setInsertionPointToEnd(&launch.getBody().front());
    auto zeros = llvm::map_to_vector(types, [&](Type type) -> Value {
      return stablehlo::ConstantOp::create(
          b, cast<DenseElementsAttr>(b.getZeroAttr(type)));
    });
    fusion::YieldOp::create(b, zeros);
    bindScratch(launch, entry);
    for (auto [id, tensor] : llvm::zip_equal(entry.writes, launch.getResults()))
      tensors[id] = tensor;
    dispatches.push_back(launch);
  }
  bindScratch(equal, entries.back());
  dispatches.push_back(equal);
  return dispatches;
}

} // namespace weir::codegen::gpu
