//===- CudaTarget.cpp - One file of PTX with all GPU kernels --------------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Common/Llvm.h"
#include "compiler/Codegen/Gpu/Launches/MergedKernel.h"
#include "compiler/Codegen/Gpu/Products/MatrixUnit.h"
#include "compiler/Codegen/Ptx/Nvvm.h"
#include "compiler/Dialects/Codegen/Library.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "runtime/schema/CudaProduct.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"

namespace weir::codegen::ptx {
namespace {

using gpu::kWarpThreads;

constexpr StringLiteral kLastDirective = ".address_size 64\n";
/// A kernel's parameters may take 4 KiB, or from PTX 8.1 on nearly 32 KiB.
constexpr unsigned kMaxOldBindings = 512, kMaxBindings = 4095;
constexpr int kManyBindingsVersion = 81;

/// Replaces `op` by NVVM's intrinsics, if it is of the `gpu` dialect.
void lowerGpuOp(Operation *op) {
  if (!isa_and_present<mlir::gpu::GPUDialect>(op->getDialect()))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Type i32 = b.getI32Type();
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(b, i32, value);
  };
  if (isa<mlir::gpu::BarrierOp>(op)) {
    callNvvm(b, "barrier.cta.sync.aligned.all", {}, constant(0));
  } else if (auto shuffle = dyn_cast<mlir::gpu::ShuffleOp>(op)) {
    shuffle.getShuffleResult().replaceAllUsesWith(
        callNvvm(b, "shfl.sync.bfly.i32", i32,
                 {/*members=*/constant(-1), shuffle.getValue(),
                  shuffle.getOffset(), constant(kWarpThreads - 1)}));
  } else {
    Value number = isa<mlir::gpu::SubgroupSizeOp>(op) ? constant(kWarpThreads)
                   : isa<mlir::gpu::ThreadIdOp>(op)
                       ? callNvvm(b, "read.ptx.sreg.tid.x", i32, {})
                       : callNvvm(b, "read.ptx.sreg.ctaid.x", i32, {});
    op->replaceAllUsesWith(
        arith::IndexCastUIOp::create(b, b.getIndexType(), number));
  }
  op->erase();
}

/// LLVM's own `exp2` spends three more instructions on subnormal results.
void lowerExp2(math::Exp2Op op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto call = [&](Value x) {
    return callNvvm(b, "ex2.approx.ftz", b.getF32Type(), x);
  };
  if (auto type = dyn_cast<VectorType>(op.getType())) {
    auto lanes =
        llvm::map_to_vector(llvm::seq(type.getNumElements()), [&](int64_t i) {
          return call(vector::ExtractOp::create(b, op.getOperand(), i));
        });
    op->replaceAllUsesWith(vector::FromElementsOp::create(b, type, lanes));
  } else {
    op.replaceAllUsesWith(call(op.getOperand()));
  }
  op.erase();
}

/// Widens loaded bf16 by a shift or a mask of their words. LLVM would first
/// take each word apart.
void widenInWords(arith::ShLIOp op) {
  constexpr int kHalf = 16;
  auto halves = op.getLhs().getDefiningOp<arith::ExtUIOp>();
  auto load = halves ? halves.getIn().getDefiningOp<LLVM::LoadOp>() : nullptr;
  int64_t lanes = getLanes(op.getResult());
  APInt shift;
  if (!load || lanes % 2 != 0 ||
      !getElementTypeOrSelf(load.getType()).isInteger(kHalf) ||
      !getElementTypeOrSelf(op.getType()).isInteger(32) ||
      !matchPattern(op.getRhs(), m_ConstantInt(&shift)) || shift != kHalf)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value words = LLVM::BitcastOp::create(
      b, VectorType::get({lanes / 2}, b.getI32Type()), load);
  auto widened = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t i) {
    Expr word(b, vector::ExtractOp::create(b, words, i / 2));
    return (i % 2 ? word & 0xffff0000 : word << kHalf).value();
  });
  op->replaceAllUsesWith(
      vector::FromElementsOp::create(b, op.getType(), widened));
  op.erase();
}

/// Makes `(x & mask) | bits` one `lop3`. ptxas does not, if both are constants.
void joinLogic(arith::OrIOp op) {
  auto masked = op.getLhs().getDefiningOp<arith::AndIOp>();
  if (!op.getType().isInteger(32) || !masked || !masked->hasOneUse() ||
      !matchPattern(masked.getRhs(), m_Constant()) ||
      !matchPattern(op.getRhs(), m_Constant()))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  op.replaceAllUsesWith(
      LLVM::InlineAsmOp::create(
          b, op.getType(),
          ValueRange{masked.getLhs(), masked.getRhs(), op.getRhs()},
          "lop3.b32 $0, $1, $2, $3, 0xea;", "=r,r,n,n",
          /*has_side_effects=*/false, /*is_align_stack=*/false,
          LLVM::tailcallkind::TailCallKind::None, nullptr, nullptr)
          .getRes());
  op.erase();
}

std::unique_ptr<llvm::TargetMachine> createTargetMachine(int architecture,
                                                         int version) {
  static const llvm::Triple kTriple("nvptx64-nvidia-cuda");
  static const llvm::Target *target = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // LLVM offers two settings only as flags. Shared addresses need just 32
    // bits. Kernels have their own vectors, and the vectorizer would round a
    // load of three elements up to four, which may reach past the end of a
    // buffer.
    for (StringRef flag :
         {"nvptx-short-ptr", "disable-nvptx-load-store-vectorizer"})
      llvm::cl::getRegisteredOptions().at(flag)->addOccurrence(0, flag, "");
    std::string error;
    return llvm::TargetRegistry::lookupTarget(kTriple, error);
  }();
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      kTriple, "sm_" + std::to_string(architecture),
      "+ptx" + std::to_string(version), llvm::TargetOptions(), std::nullopt));
}

/// The kernel's PTX, without the directives that start a file.
FailureOr<std::string> compileToPtx(Kernel &kernel, llvm::TargetMachine &gpu) {
  bool keepsLoads = gpu::getFunction(*kernel.ir)->hasAttr(gpu::kKeepsLoadsAttr);
  auto markKernel = [&](llvm::Function &function) {
    function.setCallingConv(llvm::CallingConv::PTX_Kernel);
    // ptxas budgets a thread's registers by the size of the block.
    function.addFnAttr("nvvm.maxntid", std::to_string(kernel.workgroupSize));
    // Otherwise ptxas may spill to fit in one more block, which gains little
    // when blocks are small.
    if (kernel.workgroupSize < 256)
      function.addFnAttr("nvvm.minctasm", "1");
    else if (keepsLoads)
      function.addFnAttr("nvvm.minctasm", "2");
    function.addFnAttr("no-jump-tables", "true");
  };
  FailureOr<std::string> text = compileWithLlvm(
      *kernel.ir, gpu, llvm::CodeGenFileType::AssemblyFile, markKernel);
  if (failed(text))
    return failure();
  return StringRef(*text).split(kLastDirective).second.str();
}

/// The comments that end the image, in the order of the kernels.
std::string describeProducts(const Target &target) {
  std::vector<std::string> lines(target.kernels.size());
  for (auto [dispatch, index] : target.kernelOf)
    if (auto product = dispatch->getAttrOfType<StringAttr>(kCublasAttr))
      lines[index] =
          llvm::formatv("{0}{1} {2}\n", schema::kCudaProductPrefix,
                        target.kernels[index].name, product.getValue());
  return llvm::join(lines, "");
}

} // namespace

Value callNvvm(ImplicitLocOpBuilder &b, const Twine &name, Type result,
               ValueRange operands) {
  StringAttr callee = b.getStringAttr("llvm.nvvm." + name);
  if (result)
    return LLVM::CallIntrinsicOp::create(b, result, callee, operands)
        .getResult(0);
  LLVM::CallIntrinsicOp::create(b, callee, operands);
  return nullptr;
}

/// Runs `pass` with the instructions that only CUDA's emitters have.
static LogicalResult withInstructions(
    const Target &target,
    function_ref<LogicalResult(const gpu::CudaInstructions &)> pass) {
  bool isAmpere = target.machine.computeCapability >= gpu::kAmpere;
  auto makeUnit = [&](gpu::GpuBuilder &b, Type factor) {
    return makeTensorCores(b, factor, isAmpere);
  };
  auto dotBytes = [](gpu::GpuBuilder &b, Value left, Value right, Value sum) {
    return callNvvm(b, "idp4a.u.s", b.getI32Type(), {left, right, sum});
  };
  return pass({makeUnit, dotBytes});
}

LogicalResult mergeLaunches(Target &target) {
  return withInstructions(target, [&](const gpu::CudaInstructions &cuda) {
    return gpu::mergeLaunches(target, cuda);
  });
}

LogicalResult emitKernels(Target &target) {
  return withInstructions(target, [&](const gpu::CudaInstructions &cuda) {
    return gpu::emitKernels(
        target,
        [](ModuleOp kernel) {
          kernel.walk(lowerGpuOp);
          kernel.walk(lowerExp2);
          kernel.walk(joinLogic);
          kernel.walk(widenInWords);
        },
        cuda);
  });
}

LogicalResult lowerKernels(Target &target) {
  int architecture = target.machine.computeCapability;
  int version = target.machine.ptxVersion;
  for (Kernel &kernel : target.kernels) {
    kernel.workgroupSize = gpu::getThreads(*kernel.ir);
    unsigned bindings = gpu::getFunction(*kernel.ir).getNumArguments();
    if (bindings > kMaxBindings)
      return emitError(kernel.ir->getLoc())
             << "this op uses " << bindings
             << " tensors at once, but target 'cuda' allows " << kMaxBindings;
    if (bindings > kMaxOldBindings)
      version = std::max(version, kManyBindingsVersion);
  }
  auto texts = compileEach<std::string>(
      *target.program, target.kernels.size(), [&](size_t i) {
        return compileToPtx(target.kernels[i],
                            *createTargetMachine(architecture, version));
      });
  if (failed(texts))
    return failure();
  target.image = llvm::formatv(".version {0}.{1}\n.target sm_{2}\n{3}{4}",
                               version / 10, version % 10, architecture,
                               kLastDirective, llvm::join(*texts, ""));
  target.image += describeProducts(target);
  target.requirements = {"sm_" + std::to_string(architecture)};
  return success();
}

} // namespace weir::codegen::ptx
