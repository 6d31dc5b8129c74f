//===- SharedTensor.cpp - Move a kernel's binding to shared memory --------===//

#include "compiler/Codegen/Gpu/Launches/SharedTensor.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

namespace weir::codegen::gpu {
namespace {

constexpr int64_t kWordBytes = 4;

int64_t countBytes(Value value) {
  return getLanes(value) * getElementBytes(getElementTypeOrSelf(value));
}

/// In bytes, from the start of the binding.
Expr getOffset(ImplicitLocOpBuilder &b, Value address) {
  auto element = address.getDefiningOp<LLVM::GEPOp>();
  return Expr(b, element->getOperand(1)).resize(32) *
         getElementBytes(element.getElemType());
}

Exprs splitLanes(ImplicitLocOpBuilder &b, Value value) {
  if (!isa<VectorType>(value.getType()))
    return {Expr(b, value)};
  return llvm::map_to_vector<3>(llvm::seq(getLanes(value)), [&](int64_t lane) {
    return Expr(b, vector::ExtractOp::create(b, value, lane));
  });
}

/// A `type` that is made of the bits of the integers `lanes`.
Value joinLanes(ImplicitLocOpBuilder &b, Type type, ArrayRef<Expr> lanes) {
  auto values = llvm::map_to_vector(lanes, [&](const Expr &lane) {
    return lane.to<arith::BitcastOp>(getElementTypeOrSelf(type)).value();
  });
  if (!isa<VectorType>(type))
    return values.front();
  return vector::FromElementsOp::create(b, type, values);
}

/// The bits of `pieces` as integers of `width`, the lowest first.
Exprs regroup(ArrayRef<Expr> pieces, int width) {
  Exprs groups;
  for (int filled = 0; const Expr &piece : pieces) {
    for (int low = 0; low < piece.width(); low += width) {
      Expr part = (low ? piece.bits() >> low : piece.bits()).resize(width);
      groups.push_back(filled ? groups.pop_back_val() | part << filled : part);
    }
    filled = (filled + piece.width()) % width;
  }
  return groups;
}

Value getAddress(const Buffer &words, const Expr &index) {
  return LLVM::GEPOp::create(index.builder(), words.pointer.getType(),
                             words.type, words.pointer,
                             ValueRange(index.value()));
}

/// The most words that one access moves, of `count` that start at a multiple of
/// `aligned`.
Type getAccessType(Type word, int64_t count, int64_t aligned) {
  int64_t lanes = std::gcd(std::gcd(count, aligned), kLanes);
  return lanes == 1 ? word : VectorType::get({lanes}, word);
}

int64_t countLanes(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.getNumElements() : 1;
}

} // namespace

std::optional<SmallVector<Operation *>> findAccesses(Value binding) {
  SmallVector<Operation *> accesses;
  for (Operation *element : binding.getUsers()) {
    if (!isa<LLVM::GEPOp>(element) || element->getNumOperands() != 2 ||
        !llvm::all_of(element->getUsers(),
                      llvm::IsaPred<LLVM::LoadOp, LLVM::StoreOp>))
      return std::nullopt;
    llvm::append_range(accesses, element->getUsers());
  }
  return accesses;
}

int64_t getSlotBytes(ArrayRef<Operation *> stores, int64_t elementBytes) {
  bool areWords = llvm::all_of(stores, [](Operation *op) {
    auto store = cast<LLVM::StoreOp>(op);
    return (*store.getAlignment() | countBytes(store.getValue())) %
               kWordBytes ==
           0;
  });
  return areWords ? kWordBytes : elementBytes;
}

void SharedTensor::redirect(LLVM::LoadOp load) const {
  ImplicitLocOpBuilder b(load.getLoc(), load);
  Expr offset = getOffset(b, load.getAddr());
  int64_t bytes = countBytes(load), alignment = *load.getAlignment();
  int64_t unit = std::gcd(std::gcd(bytes, alignment), slotBytes);
  Type type = getAccessType(words.type, bytes / unit,
                            unit == slotBytes ? alignment / unit : 1);
  Exprs pieces;
  for (int64_t i = 0; i < bytes; i += unit * countLanes(type)) {
    Value address = getAddress(words, (offset + i) >> llvm::Log2_64(slotBytes));
    for (Expr word :
         splitLanes(b, LLVM::LoadOp::create(b, type, address,
                                            kWordBytes * countLanes(type)))) {
      if (unit < slotBytes)
        word = word >> ((offset + i) & (slotBytes - 1)) * 8;
      pieces.push_back(word.resize(8 * unit));
    }
  }
  load.replaceAllUsesWith(joinLanes(
      b, load.getType(), regroup(pieces, 8 * bytes / getLanes(load))));
  load.erase();
}

void SharedTensor::mirror(LLVM::StoreOp store) const {
  ImplicitLocOpBuilder b(store.getLoc(), store);
  Expr first = getOffset(b, store.getAddr()) >> llvm::Log2_64(slotBytes);
  Exprs slots = regroup(splitLanes(b, store.getValue()), 8 * slotBytes);
  for (Expr &slot : slots)
    slot = slot.resize(32);
  Type type = getAccessType(words.type, std::ssize(slots),
                            *store.getAlignment() / slotBytes);
  for (int64_t i = 0, lanes = countLanes(type); i < std::ssize(slots);
       i += lanes) {
    Value value = joinLanes(b, type, ArrayRef(slots).slice(i, lanes));
    LLVM::StoreOp::create(b, value, getAddress(words, first + i),
                          kWordBytes * lanes);
  }
}

} // namespace weir::codegen::gpu
