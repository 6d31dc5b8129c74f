//===- MergedKernel.cpp - One kernel that runs several dispatches ---------===//
// No emitter knows of merging. Their finished IR is rewritten instead:
//
//   if (workgroup < 256)         norm into shared memory; q's GEMV
//   if (256 <= workgroup < 320)  norm again; k's GEMV, as its workgroup - 256

#include "compiler/Codegen/Gpu/Launches/MergedKernel.h"

#include "compiler/Codegen/Gpu/Launches/SharedTensor.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace weir::codegen::gpu {
namespace {

using fusion::DispatchOp;

/// Calls `visit` with each shared array of `kernel`, its key and its length.
void forEachArray(
    ModuleOp kernel,
    function_ref<void(LLVM::GlobalOp, std::pair<Type, unsigned>, int64_t)>
        visit) {
  auto getType = [](LLVM::GlobalOp array) {
    return cast<LLVM::LLVMArrayType>(array.getType());
  };
  auto arrays = llvm::to_vector(kernel.getOps<LLVM::GlobalOp>());
  auto getOrder = [&](LLVM::GlobalOp array) {
    return std::pair(getType(array).getNumElements(), array.getSymName());
  };
  llvm::sort(arrays, [&](LLVM::GlobalOp left, LLVM::GlobalOp right) {
    return getOrder(left) > getOrder(right);
  });
  DenseMap<Type, unsigned> counts;
  for (LLVM::GlobalOp array : arrays) {
    Type element = getType(array).getElementType();
    visit(array, {element, counts[element]++}, getType(array).getNumElements());
  }
}

int64_t countWords(Value tensor, int64_t slotBytes) {
  return llvm::divideCeilSigned(fusion::getSizeBytes(tensor.getType()),
                                slotBytes);
}

/// The first op of `code` that uses shared memory, or else the last.
Operation *findSharing(Block &code) {
  auto isShared = [](Type type) {
    auto pointer = dyn_cast<LLVM::LLVMPointerType>(type);
    return pointer && pointer.getAddressSpace() == kSharedSpace;
  };
  auto check = [&](Operation *op) {
    return llvm::any_of(op->getOperandTypes(), isShared)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return &*llvm::find_if(code.without_terminator(), [&](Operation &op) {
    return op.walk(check).wasInterrupted();
  });
}

class Splicer {
public:
  Splicer(GpuBuilder &b, fusion::DispatchOp launch,
          function_ref<void(DispatchOp, Kernel &)> emitMember);

  void run();

private:
  void bindOperand(Value operand, Value binding);
  void bindPrologueResult(Value result, Value binding, Value writes);
  OwningOpRef<ModuleOp> instantiate(size_t member, Value number, Value writes);
  void splice(ModuleOp kernel);
  void emitBranch(size_t branch, const Expr &number);

  GpuBuilder &b;
  LLVM::LLVMFuncOp function;
  SmallVector<DispatchOp> members;
  ArrayRef<int64_t> prologues;
  std::vector<Kernel> kernels;
  std::optional<MergedLayout> layout;
  /// The launch's binding for each operand, and each result that is in memory.
  DenseMap<Value, Value> bindings;
  DenseMap<std::pair<Type, unsigned>, Value> arrays;
  DenseMap<Value, SharedTensor> handoffs;
};

Splicer::Splicer(GpuBuilder &b, DispatchOp launch,
                 function_ref<void(DispatchOp, Kernel &)> emitMember)
    : b(b),
      function(cast<LLVM::LLVMFuncOp>(b.getInsertionBlock()->getParentOp())),
      members(getMembers(launch)), kernels(members.size()) {
  auto merged = cast<MergedOp>(launch.getDominantOp());
  prologues = merged.getPrologues();
  SmallVector<Footprint, 0> footprints;
  for (auto [member, kernel] : llvm::zip_equal(members, kernels)) {
    emitMember(member, kernel);
    footprints.emplace_back(member, kernel);
    for (NamedAttribute hint : getFunction(*kernel.ir)->getDiscardableAttrs())
      function->setAttr(hint.getName(), hint.getValue());
  }
  layout.emplace(members, prologues, footprints);

  SmallVector<Value> tensors(launch.getBody().getArguments());
  llvm::append_range(tensors, merged.getBody().front().back().getOperands());
  for (auto [tensor, binding] :
       llvm::zip_equal(tensors, function.getArguments()))
    bindings[tensor] = binding;
  for (auto [key, length] : layout->arrays)
    arrays[key] = b.allocateShared(key.first, length).pointer;
  for (auto [result, slotBytes] : layout->handoffs)
    handoffs[result] = {
        b.allocateShared(b.getI32Type(), countWords(result, slotBytes)),
        slotBytes};
}

void Splicer::bindOperand(Value operand, Value binding) {
  if (!operand.getDefiningOp())
    return;
  for (Operation *load : llvm::to_vector(*findAccesses(binding))) {
    if (handoffs.contains(operand))
      handoffs[operand].redirect(cast<LLVM::LoadOp>(load));
    else // The same thread has just stored the element.
      cast<LLVM::LoadOp>(load).setInvariant(false);
  }
}

void Splicer::bindPrologueResult(Value result, Value binding, Value writes) {
  for (Operation *store : llvm::to_vector(*findAccesses(binding))) {
    if (handoffs.contains(result))
      handoffs[result].mirror(cast<LLVM::StoreOp>(store));
    ImplicitLocOpBuilder here(store->getLoc(), store);
    if (writes && bindings.contains(result))
      store->moveBefore(
          scf::IfOp::create(here, writes, /*withElseRegion=*/true).thenYield());
    else
      store->erase();
  }
}

/// A copy of a member's kernel that runs as its workgroup `number`, on the
/// launch's memory. A prologue stores to device memory only if `writes` is set
/// and true.
OwningOpRef<ModuleOp> Splicer::instantiate(size_t member, Value number,
                                           Value writes) {
  OwningOpRef<ModuleOp> kernel = kernels[member].ir->clone();
  LLVM::LLVMFuncOp own = getFunction(*kernel);
  DenseMap<StringRef, Value> pointers;
  forEachArray(*kernel, [&](LLVM::GlobalOp array, auto key, int64_t) {
    pointers[array.getSymName()] = arrays.at(key);
  });
  own.walk([&](LLVM::AddressOfOp pointer) {
    pointer.replaceAllUsesWith(pointers.at(pointer.getGlobalName()));
    pointer.erase();
  });
  own.walk([&](arith::IndexCastUIOp cast) {
    if (cast.getIn().getDefiningOp<mlir::gpu::BlockIdOp>())
      cast.replaceAllUsesWith(number);
  });

  DispatchOp dispatch = members[member];
  SmallVector<Value> tensors(dispatch.getInputs());
  llvm::append_range(tensors, dispatch.getResults());
  for (auto [tensor, binding] : llvm::zip_equal(tensors, own.getArguments())) {
    if (tensor.getDefiningOp() != dispatch)
      bindOperand(tensor, binding);
    else if (llvm::is_contained(prologues, member))
      bindPrologueResult(tensor, binding, writes);
    if (Value memory = bindings.lookup(tensor))
      binding.replaceAllUsesWith(memory);
    while (!binding.use_empty()) // Addresses that nothing uses any more.
      binding.user_begin()->erase();
  }
  return kernel;
}

void Splicer::splice(ModuleOp kernel) {
  Block &code = getFunction(kernel).front();
  code.back().erase();
  b.getInsertionBlock()->getOperations().splice(b.getInsertionPoint(),
                                                code.getOperations());
}

void Splicer::emitBranch(size_t branch, const Expr &number) {
  SmallVector<size_t> repeated, own;
  for (auto [i, branches] : llvm::enumerate(layout->branches))
    if (branches >> branch & 1)
      (llvm::is_contained(prologues, i) ? repeated : own).push_back(i);
  OwningOpRef<ModuleOp> first = instantiate(own[0], number.value(), nullptr);
  {
    // The loads that come before this point are in flight during the prologues.
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(findSharing(getFunction(*first).front()));
    for (size_t i : repeated) {
      bool isFirst = llvm::countr_zero(layout->branches[i]) == int(branch);
      Value writes = isFirst ? (number == 0).value() : nullptr;
      b.forEach(kernels[i].grid[0], [&](const Index &trip) {
        splice(*instantiate(i, b.toExpr(trip).resize(32).value(), writes));
        b.barrier();
      });
    }
  }
  splice(*first);
  for (size_t i : llvm::drop_begin(own)) {
    b.barrier(); // This member takes over the shared arrays.
    splice(*instantiate(i, number.value(), nullptr));
  }
}

void Splicer::run() {
  ArrayRef<int64_t> starts = layout->starts;
  Expr workgroup = b.toExpr(b.getWorkgroup(Box(starts.back()))[0]).resize(32);
  for (size_t branch : llvm::seq(starts.size() - 1)) {
    Expr number = workgroup - starts[branch];
    Expr isInside = compare(arith::CmpIPredicate::ult, number,
                            starts[branch + 1] - starts[branch]);
    b.when(starts.size() == 2 ? nullptr : isInside.value(),
           [&] { emitBranch(branch, number); });
  }
}

} // namespace

Footprint::Footprint(DispatchOp dispatch, const Kernel &kernel)
    : workgroups(kernel.grid[0]) {
  forEachArray(*kernel.ir, [&](LLVM::GlobalOp, auto key, int64_t length) {
    arrays[key] = length;
  });
  for (auto [i, binding] :
       llvm::enumerate(getFunction(*kernel.ir).getArguments())) {
    auto accesses = findAccesses(binding);
    if (i < dispatch.getNumOperands())
      isLoaded.push_back(accesses.has_value());
    else if (accesses && llvm::all_of(*accesses, llvm::IsaPred<LLVM::StoreOp>))
      slotBytes.push_back(
          getSlotBytes(*accesses, getElementBytes(elementTypeOf(
                                      dispatch.getResult(slotBytes.size())))));
    else
      slotBytes.push_back(0);
  }
}

MergedLayout::MergedLayout(ArrayRef<DispatchOp> members,
                           ArrayRef<int64_t> prologues,
                           ArrayRef<Footprint> footprints)
    : branches(members.size()) {
  auto forEachSource = [&](size_t reader,
                           function_ref<void(size_t, OpResult)> visit) {
    for (Value operand : members[reader]->getOperands())
      for (size_t i : llvm::seq(reader))
        if (operand.getDefiningOp() == members[i])
          visit(i, cast<OpResult>(operand));
  };
  auto isPrologue = [&](size_t i) { return llvm::is_contained(prologues, i); };
  for (size_t i : llvm::seq(members.size())) {
    for (auto [key, length] : footprints[i].arrays)
      arrays[key] = std::max(arrays[key], length);
    if (isPrologue(i))
      continue;
    // A prologue has no branches yet.
    forEachSource(i, [&](size_t j, OpResult) { branches[i] |= branches[j]; });
    if (branches[i] != 0)
      continue;
    branches[i] = uint64_t{1} << (starts.size() - 1);
    starts.push_back(starts.back() + footprints[i].workgroups);
  }
  for (size_t i : llvm::reverse(llvm::seq(members.size())))
    forEachSource(i, [&](size_t j, OpResult result) {
      if (!isPrologue(j))
        return;
      branches[j] |= branches[i];
      handoffs[result] = footprints[j].slotBytes[result.getResultNumber()];
    });
}

int64_t MergedLayout::countSharedBytes() const {
  int64_t bytes = 0;
  for (auto [key, length] : arrays)
    bytes += llvm::alignTo(length * getElementBytes(key.first), kAccessBytes);
  for (auto [result, slotBytes] : handoffs)
    bytes += llvm::alignTo(countWords(result, slotBytes) * sizeof(uint32_t),
                           kAccessBytes);
  return bytes;
}

void emitMerged(GpuBuilder &b, Evaluator &evaluator,
                function_ref<void(DispatchOp, Kernel &)> emitMember) {
  Splicer(b, evaluator.getDispatch(), emitMember).run();
}

} // namespace weir::codegen::gpu
