//===- PackAccesses.cpp - Move vectors as the widest words ----------------===//
// Some drivers reach memory one component at a time, and most do so for narrow
// types. Taking a word apart in registers costs far less.

#include "compiler/Codegen/Spirv/Spirv.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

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
  int64_t width = type.getElementTypeBitWidth();
  auto inWords = [&](int64_t size) {
    return VectorType::get({type.getNumElements() * width / size},
                           b.getIntegerType(size));
  };
  // Registers have 32 bits, so a bitcast from or to 64 costs nothing.
  int64_t held = std::min<int64_t>(bits, 32), each = held / width;
  auto recast = [&](Value words, int64_t size) -> Value {
    return held == bits ? words
                        : vector::BitCastOp::create(b, inWords(size), words);
  };
  auto extract = [&](Value vector, int64_t lane) {
    return Expr(b, vector::ExtractOp::create(b, vector, lane));
  };

  SmallVector<Value> parts;
  if (auto store = dyn_cast<LLVM::StoreOp>(access)) {
    for (int64_t lane : llvm::seq(type.getNumElements())) {
      Expr part = extract(store.getValue(), lane).bits().resize(held);
      if (lane % each != 0)
        part = part << lane % each * width | Expr(b, parts.pop_back_val());
      parts.push_back(part.value());
    }
    store.getValueMutable().assign(
        recast(vector::FromElementsOp::create(b, inWords(held), parts), bits));
    return;
  }
  auto load = cast<LLVM::LoadOp>(access);
  Value words = recast(LLVM::LoadOp::create(b, inWords(bits), load.getAddr(),
                                            *load.getAlignment()),
                       held);
  for (int64_t lane : llvm::seq(type.getNumElements()))
    parts.push_back((extract(words, lane / each) >> lane % each * width)
                        .resize(width)
                        .to<arith::BitcastOp>(type.getElementType())
                        .value());
  load.replaceAllUsesWith(
      vector::FromElementsOp::create(b, type, parts).getResult());
  load.erase();
}

/// Whether each term of the sum `index` has a constant factor of `divisor`.
bool isMultiple(Value index, int64_t divisor) {
  if (auto sum = index.getDefiningOp<arith::AddIOp>())
    return isMultiple(sum.getLhs(), divisor) &&
           isMultiple(sum.getRhs(), divisor);
  auto product = index.getDefiningOp<arith::MulIOp>();
  APInt constant;
  return matchPattern(product ? product.getRhs() : index,
                      m_ConstantInt(&constant)) &&
         constant.getSExtValue() % divisor == 0;
}

/// `index` over a power of two that divides it, term by term. Only in a sum can
/// a driver find a constant offset, and see the alignment.
Expr divideTerms(ImplicitLocOpBuilder &b, Value index, int64_t divisor) {
  Operation *op = index.getDefiningOp();
  APInt constant;
  if (matchPattern(index, m_ConstantInt(&constant)))
    return Expr(b, index).like(constant.getSExtValue() / divisor);
  if (isa_and_present<arith::MulIOp>(op) && isMultiple(index, divisor))
    return Expr(b, op->getOperand(0)) *
           divideTerms(b, op->getOperand(1), divisor);
  if (isa_and_present<arith::AddIOp>(op) && isMultiple(index, divisor))
    return divideTerms(b, op->getOperand(0), divisor) +
           divideTerms(b, op->getOperand(1), divisor);
  return Expr(b, index) >> llvm::Log2_64(divisor);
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
    element->setOperand(1,
                        divideTerms(b, element->getOperand(1), each).value());
    cast<LLVM::GEPOp>(element).setElemType(word);
  }
  for (Operation *access : accesses)
    pack(access, kWordBits);
}

/// Reaches each byte of `access` through its word, so that a device needs no
/// 8-bit storage. Stores are atomic, since the other bytes are other threads'.
void reachThroughWords(Operation *access, Value address) {
  ImplicitLocOpBuilder b(access->getLoc(), access);
  auto store = dyn_cast<LLVM::StoreOp>(access);
  VectorType vector = getMovedType(access);
  Expr start(b, LLVM::PtrToIntOp::create(b, b.getI64Type(), address));
  SmallVector<Value> bytes;
  for (int64_t lane : llvm::seq(vector ? vector.getNumElements() : 1)) {
    Expr own = start + lane, shift = (own.resize(32) & 3) * 8;
    Value word =
        LLVM::IntToPtrOp::create(b, address.getType(), (own & ~3).value());
    if (!store) {
      Expr whole(b, LLVM::LoadOp::create(b, b.getI32Type(), word, 4));
      bytes.push_back((whole >> shift).resize(8).value());
      continue;
    }
    Expr byte(b, vector ? vector::ExtractOp::create(b, store.getValue(), lane)
                        : store.getValue());
    for (auto [kind, bits] :
         {std::pair(LLVM::AtomicBinOp::_and, ~(0xff << shift)),
          std::pair(LLVM::AtomicBinOp::_or, byte.resize(32) << shift)})
      LLVM::AtomicRMWOp::create(b, kind, word, bits.value(),
                                LLVM::AtomicOrdering::monotonic);
  }
  if (!store)
    access->getResult(0).replaceAllUsesWith(
        vector ? vector::FromElementsOp::create(b, vector, bytes) : bytes[0]);
  access->erase();
}

} // namespace

void packAccesses(ModuleOp kernel) {
  LLVM::LLVMFuncOp function = gpu::getFunction(kernel);
  // With fragments, shared memory has views of every width, and the device has
  // 8-bit storage.
  auto stop = [](MatrixMultiplyOp) { return WalkResult::interrupt(); };
  bool hasFragments = function.walk(stop).wasInterrupted();
  if (!hasFragments)
    for (LLVM::AddressOfOp pointer : function.getOps<LLVM::AddressOfOp>())
      packShared(pointer);
  for (BlockArgument binding : function.getArguments())
    for (Operation *element : binding.getUsers())
      for (Operation *access : llvm::to_vector(element->getUsers()))
        if (int64_t bits = getWordBits(access);
            bits < 32 && element->hasAttr(gpu::kBooleansAttr) && !hasFragments)
          reachThroughWords(access, element->getResult(0));
        else if (bits != 0)
          pack(access, bits);
}

} // namespace weir::codegen::spirv
