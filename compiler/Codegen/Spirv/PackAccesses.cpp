//===- PackAccesses.cpp - Move vectors as the widest words ----------------===//
// Some drivers reach memory one component at a time, and most do so for narrow
// types. Taking a word apart in registers costs far less.

#include "compiler/Codegen/Spirv/Spirv.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace weir::codegen::spirv {
namespace {

constexpr int64_t kWordBits = 64;

/// What a load or a store moves. Null for a scalar, and for any other op.
VectorType getMovedType(Operation *op) {
  if (auto store = dyn_cast<LLVM::StoreOp>(op))
    return dyn_cast<VectorType>(store.getValue().getType());
  auto load = dyn_cast<LLVM::LoadOp>(op);
  return load ? dyn_cast<VectorType>(load.getType()) : nullptr;
}

/// The width of the words that `op` could move, or zero if none is wider
/// than an element.
int64_t getWordBits(Operation *op) {
  VectorType type = getMovedType(op);
  if (!type)
    return 0;
  int64_t width = type.getElementTypeBitWidth();
  int64_t alignment = op->getAttrOfType<IntegerAttr>("alignment").getInt();
  int64_t bits =
      std::min({kWordBits, width * type.getNumElements(), 8 * alignment});
  return bits > width ? bits : 0;
}

void pack(Operation *access, int64_t bits) {
  ImplicitLocOpBuilder b(access->getLoc(), access);
  VectorType type = getMovedType(access);
  int64_t width = type.getElementTypeBitWidth(), each = bits / width;
  auto packed =
      VectorType::get({type.getNumElements() / each}, b.getIntegerType(bits));
  auto extract = [&](Value vector, int64_t lane) {
    return Expr(b, vector::ExtractOp::create(b, vector, lane));
  };

  SmallVector<Value> parts;
  if (auto store = dyn_cast<LLVM::StoreOp>(access)) {
    for (int64_t lane : llvm::seq(type.getNumElements())) {
      Expr part = extract(store.getValue(), lane).bits().resize(bits);
      if (lane % each != 0)
        part = part << lane % each * width | Expr(b, parts.pop_back_val());
      parts.push_back(part.value());
    }
    store.getValueMutable().assign(
        vector::FromElementsOp::create(b, packed, parts));
    return;
  }
  auto load = cast<LLVM::LoadOp>(access);
  Value words =
      LLVM::LoadOp::create(b, packed, load.getAddr(), *load.getAlignment());
  for (int64_t lane : llvm::seq(type.getNumElements()))
    parts.push_back((extract(words, lane / each) >> lane % each * width)
                        .resize(width)
                        .to<arith::BitcastOp>(type.getElementType())
                        .value());
  load.replaceAllUsesWith(
      vector::FromElementsOp::create(b, type, parts).getResult());
  load.erase();
}

/// Shared memory has one type, so all of an array's accesses must allow words.
void packShared(LLVM::AddressOfOp pointer) {
  SmallVector<Operation *> accesses;
  for (Operation *element : pointer->getUsers())
    llvm::append_range(accesses, element->getUsers());
  if (!llvm::all_of(accesses,
                    [](Operation *op) { return getWordBits(op) == kWordBits; }))
    return;

  SymbolTableCollection symbols;
  LLVM::GlobalOp array = pointer.getGlobal(symbols);
  auto type = cast<LLVM::LLVMArrayType>(array.getType());
  int64_t each = kWordBits / type.getElementType().getIntOrFloatBitWidth();
  Type word = IntegerType::get(array.getContext(), kWordBits);
  array.setGlobalType(LLVM::LLVMArrayType::get(
      word, llvm::divideCeil(type.getNumElements(), each)));
  for (Operation *element : pointer->getUsers()) {
    ImplicitLocOpBuilder b(element->getLoc(), element);
    Expr index(b, element->getOperand(1));
    element->setOperand(1, (index >> llvm::Log2_64(each)).value());
    cast<LLVM::GEPOp>(element).setElemType(word);
  }
  for (Operation *access : accesses)
    pack(access, kWordBits);
}

} // namespace

void packAccesses(ModuleOp kernel) {
  LLVM::LLVMFuncOp function = gpu::getFunction(kernel);
  for (LLVM::AddressOfOp pointer : function.getOps<LLVM::AddressOfOp>())
    packShared(pointer);
  for (BlockArgument binding : function.getArguments())
    for (Operation *element : binding.getUsers())
      for (Operation *access : llvm::to_vector(element->getUsers()))
        if (int64_t bits = getWordBits(access))
          pack(access, bits);
}

} // namespace weir::codegen::spirv
