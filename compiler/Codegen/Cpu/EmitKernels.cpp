//===- EmitKernels.cpp - Run the emitter that each configuration names ----===//
// Expects: configured dispatches, and their layouts. Ensures: a kernel's IR for
// each distinct dispatch.

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Common/Expr.h"
#include "compiler/Codegen/Cpu/NarrowGemm.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace weir::codegen::cpu {
namespace {

using namespace stablehlo;

/// Whether the tile is whole vectors, and the operands can be read as asked.
bool fitsGemm(CpuConfigAttr config, const Gemm &gemm, const Machine &machine) {
  using enum CpuAccess;
  int64_t tileN = config.getTile()[1];
  if (tileN % gemm.lanes != 0 ||
      (config.getLhs() == InPlace && !gemm.findLhsRun(config.getKBlock())))
    return false;
  switch (*config.getRhs()) {
  case Packed:
    return true;
  case AlongK:
    return gemm.kBox.isPrefix();
  case InPlace:
  case Streamed:
    return gemm.kBox.isPrefix() && gemm.getRhsStorage(tileN).allowsInPlace;
  case FloatCodes:
    return findCodeRun(gemm) != 0;
  case IntegerCodes:
    return config.getLhs() == Packed && canMultiplyIntegers(gemm, machine);
  }
  return false;
}

/// Whether `config`, which may be written by hand, is valid for `dispatch`.
bool fits(CpuConfigAttr config, DispatchOp dispatch, const Machine &machine) {
  using fusion::Kind;
  Kind kind = dispatch.getKind();
  Operation *op = dispatch.getDominantOp();
  auto convolution = dyn_cast_or_null<ConvolutionOp>(op);
  int64_t tileN = config.getTile().back(), window = config.getWindow();
  if (!config.getWorkgroup() != (kind == Kind::Scatter))
    return false;
  switch (config.getEmitter()) {
  case CpuEmitter::Loop:
    return (convolution || kind == Kind::Loop || kind == Kind::Columns ||
            kind == Kind::Window || kind == Kind::Update) &&
           config.getVectorDims() <= std::ssize(getLoopShape(dispatch));
  case CpuEmitter::Transpose: {
    auto ops = llvm::to_vector(dispatch.getOps<TransposeOp>());
    return kind == Kind::Loop && config.getTranspose() < std::ssize(ops) &&
           getTransposedDim(ops[config.getTranspose()]);
  }
  case CpuEmitter::Rows:
    return kind == Kind::Rows;
  case CpuEmitter::Gemm:
    return kind == Kind::Contraction && !convolution &&
           fitsGemm(config, Gemm(op, machine, config.getSwap()), machine);
  case CpuEmitter::ImplicitGemm: {
    if (!convolution || convolution.getStrides().empty())
      return false;
    int64_t blockM = config.getWorkgroup()[0];
    ImplicitGemm gemm(convolution, machine, blockM);
    return blockM % gemm.linePixels == 0 && fitsGemm(config, gemm, machine);
  }
  case CpuEmitter::Winograd: {
    if (!convolution || !canUseWinograd(convolution))
      return false;
    auto [filters, layout] = getFilterLayout(convolution, tileN, window);
    return getStoredType(filters).getEncoding() == layout &&
           fitsGemm(config, getWinogradGemm(convolution, machine, window),
                    machine);
  }
  case CpuEmitter::Attention:
    return kind == Kind::Attention && config.getSplitK() <= 1;
  case CpuEmitter::Sort:
    return kind == Kind::Sort;
  case CpuEmitter::TopK:
    return kind == Kind::TopK && tileN == 1;
  case CpuEmitter::Scatter:
    return kind == Kind::Scatter && tileN == 1;
  case CpuEmitter::Repack:
  case CpuEmitter::WinogradFilters:
    auto layout = cast_or_null<fusion::LayoutAttr>(
        typeOf(dispatch.getResult(0)).getEncoding());
    return layout && (layout.getWindow() == 0) ==
                         (config.getEmitter() == CpuEmitter::Repack);
  }
  return false;
}

/// In the order of `CpuEmitter`.
constexpr std::array kEmitters = {
    emitLoop,         emitTranspose, emitRows,      emitGemm,
    emitImplicitGemm, emitWinograd,  emitAttention, emitSort,
    emitTopK,         emitScatter,   emitRepack,    emitWinogradFilters};
static_assert(kEmitters.size() == getMaxEnumValForCpuEmitter() + 1);

/// Makes one function of the form in `runtime/schema/CpuKernel.h`.
void emitKernel(DispatchOp dispatch, CpuConfigAttr config, Kernel &kernel,
                const Machine &machine) {
  Location loc = dispatch.getLoc();
  auto builder = OpBuilder::atBlockEnd(kernel.ir->getBody());
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  auto function = LLVM::LLVMFuncOp::create(
      builder, loc, kernel.name,
      LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                  {pointer, pointer, builder.getI64Type()}));
  Block *entry = function.addEntryBlock(builder);

  KernelBuilder b(loc, entry, entry->getArgument(1), machine.vectorBytes);
  Values bindings;
  for (int32_t i :
       llvm::seq<int32_t>(dispatch.getNumOperands() + dispatch.getNumResults()))
    bindings.push_back(LLVM::LoadOp::create(
        b, pointer,
        LLVM::GEPOp::create(b, pointer, pointer, entry->getArgument(0),
                            ArrayRef<LLVM::GEPArg>{i})));
  Evaluator evaluator(b, dispatch, bindings);
  Value workgroupId = entry->getArgument(2);
  KernelContext context{b, evaluator, dispatch, config, machine, workgroupId};
  kEmitters[static_cast<size_t>(config.getEmitter())](context);
  b.setInsertionPointToEnd(entry);
  LLVM::ReturnOp::create(b, ValueRange());
  kernel.grid[0] = context.workgroupCount;
  kernel.scratchBytes = b.getScratchBytes();
}

} // namespace

SmallVector<Span> KernelContext::distribute(ArrayRef<Span> ranges,
                                            ArrayRef<int64_t> block) {
  SmallVector<int64_t> grid;
  for (auto [range, size] : llvm::zip_equal(ranges, block))
    grid.push_back(divideCeilSigned(range.getMaxLength(), size));
  workgroupCount = product(grid);
  Point numbers =
      delinearize(b.getPool().getVariable(workgroupCount, workgroupId), grid);

  if (llvm::any_of(ranges, [](const Span &range) { return bool(range.end); })) {
    // A workgroup with no block should cost little beside a small call's work.
    constexpr int64_t kWorkgroupsPerCore = 8;
    workgroupCount =
        std::min(workgroupCount, kWorkgroupsPerCore * machine.cores);
    Exprs counts;
    Expr total(b, b.constant(1));
    for (auto [range, size] : llvm::zip_equal(ranges, block))
      total = total * counts.emplace_back(emit<arith::DivUIOp>(
                          Expr(b, b.getLiveLength(range)) + (size - 1), size));
    auto getFirst = [&](const Expr &workgroup) {
      return emit<arith::DivUIOp>(workgroup * total + (workgroupCount - 1),
                                  workgroupCount)
          .value();
    };
    Expr id(b, workgroupId);
    Value first = getFirst(id);
    Expr rest(b, b.loopToEnd(first, getFirst(id + 1)));
    for (size_t dim = grid.size(); dim-- > 0;) {
      Expr own = dim == 0 ? rest : emit<arith::RemUIOp>(rest, counts[dim]);
      numbers[dim] = b.getPool().getVariable(grid[dim], own.value());
      rest = emit<arith::DivUIOp>(rest, counts[dim]);
    }
  }
  SmallVector<Span> spans;
  for (auto [range, size, number] : llvm::zip_equal(ranges, block, numbers))
    spans.push_back(b.cut(range, size, number));
  return spans;
}

LogicalResult emitKernels(Target &target) {
  std::atomic<bool> allFit = true;
  emitEachKernel(target, [&](DispatchOp dispatch, Kernel &kernel) {
    kernel.ir = ModuleOp::create(dispatch.getLoc());
    CpuConfigAttr config = getConfig(dispatch);
    if (config && fits(config, dispatch, target.machine))
      return emitKernel(dispatch, config, kernel, target.machine);
    dispatch.emitOpError("has no CPU configuration that fits its ops, its "
                         "operands' layouts and the machine's vectors");
    allFit = false;
  });
  return success(allFit);
}

} // namespace weir::codegen::cpu
