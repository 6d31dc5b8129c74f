//===- Nvvm.cpp - From a GPU kernel's IR to PTX ---------------------------===//

#include "compiler/Codegen/Ptx/Nvvm.h"

#include "compiler/Codegen/Common/Llvm.h"
#include "compiler/Codegen/Gpu/GpuBuilder.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

namespace weir::codegen::ptx {
namespace {

constexpr StringLiteral kLastDirective = ".address_size 64\n";

/// Replaces an op of the `gpu` dialect.
void lowerGpuOp(Operation *op) {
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

std::unique_ptr<llvm::TargetMachine> createTargetMachine(Isa isa) {
  static const llvm::Triple kTriple("nvptx64-nvidia-cuda");
  static const llvm::Target *target = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // LLVM offers these two only as flags. Shared addresses need just 32 bits.
    // Kernels have their own vectors, and the vectorizer would round a load of
    // three elements up to four, which may reach past the end of a buffer.
    for (StringRef flag :
         {"nvptx-short-ptr", "disable-nvptx-load-store-vectorizer"})
      llvm::cl::getRegisteredOptions().at(flag)->addOccurrence(0, flag, "");
    std::string error;
    return llvm::TargetRegistry::lookupTarget(kTriple, error);
  }();
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      kTriple, "sm_" + std::to_string(isa.architecture),
      "+ptx" + std::to_string(isa.version), llvm::TargetOptions(),
      std::nullopt));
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

Values unpack(ImplicitLocOpBuilder &b, Value results) {
  int64_t count =
      cast<LLVM::LLVMStructType>(results.getType()).getBody().size();
  return llvm::map_to_vector<2>(llvm::seq(count), [&](int64_t i) -> Value {
    return LLVM::ExtractValueOp::create(b, results, i);
  });
}

std::string getHeader(Isa isa) {
  return llvm::formatv(".version {0}.{1}\n.target sm_{2}\n{3}",
                       isa.version / 10, isa.version % 10, isa.architecture,
                       kLastDirective);
}

FailureOr<std::string> compileToPtx(gpu::KernelCode &kernel, Isa isa) {
  kernel.module->walk([](Operation *op) {
    if (isa_and_present<mlir::gpu::GPUDialect>(op->getDialect()))
      lowerGpuOp(op);
  });
  auto markKernel = [&](llvm::Function &function) {
    function.setCallingConv(llvm::CallingConv::PTX_Kernel);
    // ptxas budgets a thread's registers by the size of the block.
    function.addFnAttr("nvvm.maxntid", std::to_string(kernel.threads));
    // Otherwise ptxas may spill to fit in one more block, which gains little
    // when blocks are small.
    if (kernel.threads < gpu::kWorkgroupThreads)
      function.addFnAttr("nvvm.minctasm", "1");
    function.addFnAttr("no-jump-tables", "true");
  };
  FailureOr<std::string> text =
      compileWithLlvm(*kernel.module, *createTargetMachine(isa),
                      llvm::CodeGenFileType::AssemblyFile, markKernel);
  if (failed(text))
    return failure();
  return StringRef(*text).split(kLastDirective).second.str();
}

} // namespace weir::codegen::ptx
