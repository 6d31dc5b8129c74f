//===- KernelBuilder.cpp - Indices, vectors and memory for kernels --------===//

#include "compiler/Codegen/Common/KernelBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace weir::codegen {
namespace {

/// Up to this stride, a plain load and a shuffle beat a gather.
constexpr int64_t kMaxDenseStride = 4;

Type withLanes(Type type, int64_t lanes) {
  return lanes == 1 ? type : VectorType::get({lanes}, type);
}

Value integer(KernelBuilder &b, Type type, int64_t value) {
  unsigned width = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  Value scalar = arith::ConstantIntOp::create(
      b, getElementTypeOrSelf(type), APInt(64, value).zextOrTrunc(width));
  auto vector = dyn_cast<VectorType>(type);
  return b.splat(scalar, vector ? vector.getNumElements() : 1);
}

Value resize(KernelBuilder &b, Value value, Type element, bool isUnsigned) {
  Type type = withLanes(element, getLanes(value));
  if (type == value.getType())
    return value;
  if (getElementTypeOrSelf(value).getIntOrFloatBitWidth() >
      element.getIntOrFloatBitWidth())
    return arith::TruncIOp::create(b, type, value);
  if (isUnsigned)
    return arith::ExtUIOp::create(b, type, value);
  return arith::ExtSIOp::create(b, type, value);
}

/// Splits an index into its uniform part and the part that varies by lane.
std::pair<Index, Index> splitByLanes(const Index &index) {
  Index varying;
  for (auto [atom, factor] : index.getTerms())
    if (atom->lanes > 1)
      varying = varying + Index(atom) * factor;
  return {index - varying, varying};
}

bool fitsIn(const Index &index, int64_t size) {
  return index.getMin() >= 0 && index.getMax() < size;
}

Value emitIndex(KernelBuilder &b, const Index &index,
                DenseMap<const Atom *, Value> &divisions);

/// `divisions` caches the quotients and remainders emitted so far, since nested
/// divisions are reached along exponentially many paths.
Value emitAtom(KernelBuilder &b, const Atom *atom,
               DenseMap<const Atom *, Value> &divisions) {
  if (atom->kind == Atom::Variable)
    return atom->value;
  if (atom->kind == Atom::Lane) {
    auto numbers = llvm::to_vector(llvm::seq<int32_t>(atom->lanes));
    return arith::ConstantOp::create(b, b.getI32VectorAttr(numbers));
  }
  if (Value emitted = divisions.lookup(atom))
    return emitted;
  Value dividend = emitIndex(b, atom->dividend, divisions);
  Value divisor = integer(b, dividend.getType(), atom->divisor);
  if (atom->kind == Atom::Quotient)
    return divisions[atom] = arith::DivUIOp::create(b, dividend, divisor);
  return divisions[atom] = arith::RemUIOp::create(b, dividend, divisor);
}

Value emitIndex(KernelBuilder &b, const Index &index,
                DenseMap<const Atom *, Value> &divisions) {
  auto addTerms = [&](Value sum, const Index &part) {
    for (auto [atom, factor] : part.getTerms()) {
      Value term = resize(b, emitAtom(b, atom, divisions),
                          getElementTypeOrSelf(sum), /*isUnsigned=*/true);
      if (factor != 1)
        term =
            arith::MulIOp::create(b, term, integer(b, term.getType(), factor));
      sum = b.createOrFold<arith::AddIOp>(term, sum);
    }
    return sum;
  };
  auto [shared, varying] = splitByLanes(index);
  Value sum = addTerms(b.constant(shared.getConstant()), shared);
  if (varying.isConstant())
    return sum;
  bool narrow =
      llvm::isInt<32>(index.getMin()) && llvm::isInt<32>(index.getMax());
  sum = resize(b, sum, b.getIntegerType(narrow ? 32 : 64), false);
  return addTerms(b.splat(sum, index.getLanes()), varying);
}

} // namespace

int64_t getLanes(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

KernelBuilder::KernelBuilder(Location loc, Block *block, Value scratch,
                             int64_t vectorBytes)
    : ImplicitLocOpBuilder(loc, block, block->end()), offsetType(getI64Type()),
      scratch(scratch), vectorBytes(vectorBytes) {}

int64_t KernelBuilder::getWidth(Type type) const {
  return vectorBytes / getElementBytes(type);
}

Value KernelBuilder::constant(int64_t value) {
  return integer(*this, offsetType, value);
}

Value KernelBuilder::zero(Type type) {
  return arith::ConstantOp::create(*this, getZeroAttr(type));
}

Value KernelBuilder::materialize(const Index &index) {
  DenseMap<const Atom *, Value> divisions;
  return emitIndex(*this, index, divisions);
}

Index KernelBuilder::clamp(Value value, bool isUnsigned, int64_t size) {
  if ((codegen::getLanes(value) == 1 && offsetType.isInteger(64)) ||
      !llvm::isInt<32>(size) || getElementTypeOrSelf(value).isInteger(64))
    value = resize(*this, value, getI64Type(), isUnsigned);
  else
    value = resize(*this, value, getI32Type(), isUnsigned);
  if (!isUnsigned)
    value = arith::MaxSIOp::create(*this, value, zero(value.getType()));
  value = arith::MinUIOp::create(*this, value,
                                 integer(*this, value.getType(), size - 1));
  return pool.getVariable(size, value);
}

Point KernelBuilder::limitOvershoot(Point point, ArrayRef<int64_t> shape) {
  // With this margin, an offset still fits in a GPU's 32-bit index.
  int64_t room = std::max(int64_t{1} << 29, product(shape));
  for (auto [index, size] : llvm::reverse(llvm::zip_equal(point, shape))) {
    if (std::max(-index.getMin(), index.getMax() + 1 - size) > room)
      index = clamp(materialize(index), /*isUnsigned=*/false, size);
    room /= size;
  }
  return point;
}

Value KernelBuilder::isInside(const Index &index, int64_t size) {
  if (fitsIn(index, size))
    return nullptr;
  // An aligned vector is inside or outside as a whole.
  int64_t lanes = index.getLanes();
  if (lanes > 1 && size % lanes == 0 && (index / lanes).getLanes() == 1)
    return isInside(index / lanes, size / lanes);
  Value value = materialize(index);
  size = std::clamp<int64_t>(index.getMax() + 1, 0, size);
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::ult, value,
                               integer(*this, value.getType(), size));
}

Value KernelBuilder::both(Value left, Value right) {
  if (!left || !right)
    return left ? left : right;
  return arith::AndIOp::create(*this, splatAlike({left, right}));
}

Value KernelBuilder::splat(Value value, int64_t lanes) {
  if (lanes == 1 || isa<VectorType>(value.getType()))
    return value;
  return vector::BroadcastOp::create(*this, withLanes(value.getType(), lanes),
                                     value);
}

Values KernelBuilder::splatAlike(ValueRange values) {
  int64_t lanes = 1;
  for (Value value : values)
    lanes = std::max(lanes, codegen::getLanes(value));
  return llvm::map_to_vector<2>(
      values, [&](Value value) { return splat(value, lanes); });
}

Value KernelBuilder::takeLanes(Value value, int64_t first, int64_t count,
                               int64_t stride) {
  if (count == codegen::getLanes(value) && stride == 1)
    return value;
  if (count == 1)
    return vector::ExtractOp::create(*this, value, first);
  auto mask = llvm::map_to_vector(
      llvm::seq(count), [&](int64_t lane) { return first + lane * stride; });
  return vector::ShuffleOp::create(*this, value, value, mask);
}

Value KernelBuilder::widen(Value value, int64_t lanes, Value filler) {
  int64_t count = codegen::getLanes(value);
  if (count == lanes)
    return value;
  if (count == 1)
    return vector::InsertOp::create(*this, value, splat(filler, lanes), 0);
  auto mask = llvm::map_to_vector(
      llvm::seq(lanes), [&](int64_t lane) { return std::min(lane, count); });
  return vector::ShuffleOp::create(*this, value, splat(filler, count), mask);
}

Buffer KernelBuilder::allocate(Type type, int64_t size) {
  Value pointer = getAddress({scratch, getI8Type(), 0}, constant(scratchBytes));
  scratchBytes += llvm::alignTo(size * getElementBytes(type), kCacheLineBytes);
  return {pointer, type, size};
}

Value KernelBuilder::getAddress(const Buffer &buffer, Value offset) {
  Type type = withLanes(buffer.pointer.getType(), codegen::getLanes(offset));
  return LLVM::GEPOp::create(*this, type, buffer.type, buffer.pointer,
                             ValueRange(offset));
}

Value KernelBuilder::getAddresses(const Buffer &buffer, const Index &offset,
                                  bool guarded) {
  if (guarded && !fitsIn(offset, buffer.size))
    return getAddress(
        buffer, materialize(clamp(materialize(offset), false, buffer.size)));
  auto [shared, varying] = splitByLanes(offset);
  Buffer base = buffer;
  base.pointer = getAddress(buffer, materialize(shared));
  return varying.isConstant() ? base.pointer
                              : getAddress(base, materialize(varying));
}

Value KernelBuilder::loadRun(const Buffer &buffer, const Index &first,
                             int64_t count, bool guarded) {
  Type type = withLanes(buffer.type, count);
  unsigned alignment = getElementBytes(buffer.type);
  Value address = getAddresses(buffer, first, guarded && count == 1);
  Value mask = guarded && count > 1 ? isInside(first + lane(count), buffer.size)
                                    : nullptr;
  if (mask)
    return LLVM::MaskedLoadOp::create(*this, type, address, splat(mask, count),
                                      zero(type), alignment);
  auto load = LLVM::LoadOp::create(*this, type, address, alignment);
  load.setInvariant(buffer.isConstant);
  return load;
}

Value KernelBuilder::load(const Buffer &buffer, const Index &offset,
                          bool guarded) {
  int64_t lanes = offset.getLanes();
  if (lanes == 1 || buffer.size == 1)
    return loadRun(buffer, buffer.size == 1 ? 0 : offset, 1, guarded);
  std::optional<int64_t> stride = offset.getStride(lane(lanes));
  if (stride && std::abs(*stride) <= kMaxDenseStride) {
    int64_t back = *stride < 0 ? -*stride * (lanes - 1) : 0;
    Value run =
        loadRun(buffer, splitByLanes(offset).first - back,
                lanes * std::abs(*stride), guarded || std::abs(*stride) > 1);
    return takeLanes(run, back, lanes, *stride);
  }
  Type type = withLanes(buffer.type, lanes);
  return LLVM::masked_gather::create(
      *this, type, getAddresses(buffer, offset, guarded),
      integer(*this, withLanes(getI1Type(), lanes), 1), ValueRange(zero(type)),
      getElementBytes(buffer.type));
}

void KernelBuilder::store(const Buffer &buffer, const Index &offset,
                          Value value) {
  int64_t lanes = offset.getLanes();
  unsigned alignment = getElementBytes(buffer.type);
  value = splat(value, lanes);
  if (lanes == 1 || offset.getStride(lane(lanes)) == 1)
    LLVM::StoreOp::create(
        *this, value, getAddresses(buffer, splitByLanes(offset).first, false),
        alignment);
  else
    LLVM::masked_scatter::create(
        *this, value, getAddresses(buffer, offset, false),
        integer(*this, withLanes(getI1Type(), lanes), 1), alignment);
}

void KernelBuilder::prefetch(const Buffer &buffer, const Index &offset,
                             bool forWriting) {
  constexpr uint32_t kL2 = 2, kData = 1;
  LLVM::Prefetch::create(*this, getAddresses(buffer, offset, false), forWriting,
                         kL2, kData);
}

} // namespace weir::codegen
