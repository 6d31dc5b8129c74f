//===- GpuBuilder.cpp - Threads, shared memory and barriers for kernels ---===//

#include "compiler/Codegen/Gpu/GpuBuilder.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

namespace weir::codegen::gpu {

static Expr toInteger(GpuBuilder &b, Value index) {
  return {b, arith::IndexCastUIOp::create(b, b.getI32Type(), index)};
}

GpuBuilder::GpuBuilder(LLVM::LLVMFuncOp function, Type offsetType,
                       GpuConfigAttr config)
    : KernelBuilder(function.getLoc(), &function.front(), nullptr,
                    kAccessBytes),
      config(config), function(function) {
  this->offsetType = offsetType;
}

Index GpuBuilder::getThread() {
  return toIndex(toInteger(*this, mlir::gpu::ThreadIdOp::create(
                                      *this, mlir::gpu::Dimension::x)),
                 config.getThreads());
}

Point GpuBuilder::getWorkgroup(const Box &box) {
  workgroups = box.getCapacity();
  Index number = toIndex(toInteger(*this, mlir::gpu::BlockIdOp::create(
                                              *this, mlir::gpu::Dimension::x)),
                         workgroups);
  exitUnless(isLive(number, box.getCount()));
  return delinearize(locate(box, number), box.shape);
}

void GpuBuilder::forEachThread(const Box &box, function_ref<void(Index)> body) {
  int64_t each = config.getThreads();
  Box all(llvm::divideCeilSigned(box.getCapacity(), each));
  whenLive(getWorkgroup(all)[0] * each + getThread(), box, body);
}

Index GpuBuilder::limit(const Index &index, int64_t size) {
  if (index.getMin() >= 0 && index.getMax() < size)
    return index;
  // An aligned vector is inside or outside as a whole.
  int64_t lanes = index.getLanes();
  if (lanes > 1 && size % lanes == 0 && (index / lanes).getLanes() == 1)
    return limit(index / lanes, size / lanes) * lanes + index % lanes;
  return clamp(materialize(index), /*isUnsigned=*/true, size);
}

void GpuBuilder::whenInside(const Index &index, int64_t size,
                            function_ref<void(Index)> body) {
  whenLive(index, Box(size), body);
}

void GpuBuilder::whenLive(const Index &number, const Box &box,
                          function_ref<void(Index)> body) {
  Value inside = isLive(number, box.getCount());
  bool fits = number.getMin() >= 0 && number.getMax() < box.getCapacity();
  when(inside, [&] {
    body(locate(box,
                fits ? number : toIndex(toExpr(number), box.getCapacity())));
  });
}

Value GpuBuilder::join(ValueRange scalars) {
  if (scalars.size() == 1)
    return scalars.front();
  auto type = VectorType::get({std::ssize(scalars)}, scalars.front().getType());
  return vector::FromElementsOp::create(*this, type, scalars);
}

Values GpuBuilder::repeatAtMost(int64_t most, ValueRange inits,
                                function_ref<Value(ValueRange)> test,
                                function_ref<Values(ValueRange)> step) {
  Values results = repeatWhile(inits, test, step);
  results.front().getDefiningOp()->setAttr(kTripsAttr, getI64IntegerAttr(most));
  return results;
}

Buffer GpuBuilder::allocateShared(Type type, int64_t size) {
  OpBuilder outside(function);
  auto array = LLVM::GlobalOp::create(
      outside, getLoc(), LLVM::LLVMArrayType::get(type, size),
      /*isConstant=*/false, LLVM::Linkage::Internal,
      (function.getName() + "_shared" + Twine(sharedArrays++)).str(),
      Attribute(), kAccessBytes, kSharedSpace);
  // At the start, so that the buffer can be used in any scope.
  InsertionGuard guard(*this);
  setInsertionPointToStart(&function.front());
  return {LLVM::AddressOfOp::create(*this, array), type, size};
}

void GpuBuilder::barrier() { mlir::gpu::BarrierOp::create(*this); }

int64_t GpuBuilder::getAlignment(const Buffer &buffer, const Index &offset) {
  int64_t alignment = kAccessBytes;
  if (auto binding = dyn_cast<BlockArgument>(buffer.pointer))
    alignment =
        function
            .getArgAttrOfType<IntegerAttr>(
                binding.getArgNumber(), LLVM::LLVMDialect::getAlignAttrName())
            .getInt();
  int64_t unit = offset.getConstant();
  for (const Index::Term &term : offset.getTerms())
    unit = std::gcd(unit, term.second);
  return std::gcd(alignment, unit * getElementBytes(buffer.type));
}

Value GpuBuilder::getAddress(const Buffer &buffer, Value offset) {
  // A vector's lanes may be narrower, and their bytes would overflow on Vulkan.
  if (offsetType.isInteger(64) && offset.getType().isInteger(32))
    offset = arith::ExtSIOp::create(*this, offsetType, offset);
  return LLVM::GEPOp::create(*this, buffer.pointer.getType(), buffer.type,
                             buffer.pointer, ValueRange(offset));
}

Value GpuBuilder::getAddress(const Buffer &buffer, const Index &offset) {
  return getAddress(buffer, materialize(offset));
}

/// A vector of over `kLanes` must fit in four aligned words.
static bool isTooLong(GpuBuilder &b, const Buffer &buffer, const Index &first,
                      int64_t lanes) {
  int64_t word = std::min<int64_t>(b.getAlignment(buffer, first), 4);
  return lanes > kLanes && lanes * getElementBytes(buffer.type) > kLanes * word;
}

Value GpuBuilder::load(const Buffer &buffer, const Index &offset,
                       bool guarded) {
  if (reusesLoads && isa<BlockArgument>(buffer.pointer)) {
    for (const Loaded &old : loaded[buffer.pointer])
      if (old.offset == offset && isOpen(old.scope))
        return old.value;
    llvm::SaveAndRestore loadsAgain(reusesLoads, false);
    Value value = load(buffer, offset, guarded);
    loaded[buffer.pointer].push_back({offset, getScope(), value});
    return value;
  }
  Index at = guarded ? limit(offset, buffer.size) : offset;
  int64_t lanes = at.getLanes();
  auto emit = [&](Type type, Value address, int64_t alignment) -> Value {
    auto load = LLVM::LoadOp::create(*this, type, address, alignment);
    load.setInvariant(buffer.isConstant);
    return load;
  };
  if (lanes == 1 || at.getStride(lane(lanes)) == 1) {
    Index first = at - lane(lanes);
    if (isTooLong(*this, buffer, first, lanes)) {
      int64_t half = lanes / 2;
      return vector::ShuffleOp::create(*this, load(buffer, first + lane(half)),
                                       load(buffer, first + half + lane(half)),
                                       llvm::to_vector(llvm::seq(lanes)));
    }
    return emit(lanes == 1 ? buffer.type
                           : VectorType::get({lanes}, buffer.type),
                getAddress(buffer, first), getAlignment(buffer, first));
  }
  Value offsets = materialize(at);
  return join(llvm::map_to_vector(llvm::seq(lanes), [&](int64_t i) {
    return emit(buffer.type, getAddress(buffer, takeLanes(offsets, i, 1)),
                getElementBytes(buffer.type));
  }));
}

void GpuBuilder::store(const Buffer &buffer, const Index &offset, Value value) {
  int64_t lanes = offset.getLanes();
  value = splat(value, lanes);
  if (lanes == 1 || offset.getStride(lane(lanes)) == 1) {
    Index first = offset - lane(lanes);
    if (isTooLong(*this, buffer, first, lanes)) {
      int64_t half = lanes / 2;
      for (int64_t start : {int64_t{0}, half})
        store(buffer, first + start + lane(half),
              takeLanes(value, start, half));
      return;
    }
    LLVM::StoreOp::create(*this, value, getAddress(buffer, first),
                          getAlignment(buffer, first));
    return;
  }
  Value offsets = materialize(offset);
  for (int64_t i : llvm::seq(lanes)) {
    Value address = getAddress(buffer, takeLanes(offsets, i, 1));
    LLVM::StoreOp::create(*this, takeLanes(value, i, 1), address,
                          getElementBytes(buffer.type));
  }
}

void GpuBuilder::applyAtomically(LLVM::AtomicBinOp kind, const Buffer &buffer,
                                 const Index &offset, Value value) {
  LLVM::AtomicRMWOp::create(*this, kind, getAddress(buffer, offset), value,
                            LLVM::AtomicOrdering::monotonic);
}

Type GpuBuilder::getWordType(Type type) {
  type = getElementTypeOrSelf(type);
  return type.getIntOrFloatBitWidth() < 32
             ? IntegerType::get(type.getContext(), 32)
             : type;
}

Value GpuBuilder::loadWord(const Buffer &buffer, const Index &offset,
                           Type type) {
  return Expr(*this, splat(load(buffer, offset), offset.getLanes()))
      .to<arith::TruncIOp>(getElementTypeOrSelf(type))
      .value();
}

void GpuBuilder::storeWord(const Buffer &buffer, const Index &offset,
                           Value value) {
  store(buffer, offset,
        Expr(*this, value).to<arith::ExtUIOp>(buffer.type).value());
}

Expr GpuBuilder::getSubgroupSize() {
  return toInteger(*this, mlir::gpu::SubgroupSizeOp::create(
                              *this, getIndexType(), IntegerAttr()));
}

Value GpuBuilder::shuffle(Value value, const Expr &mask) {
  if (int64_t lanes = codegen::getLanes(value); lanes > 1)
    return join(llvm::map_to_vector(llvm::seq(lanes), [&](int64_t i) {
      return shuffle(takeLanes(value, i, 1), mask);
    }));
  Expr whole(*this, value);
  auto move = [&](const Expr &bits) {
    Value word = bits.resize(32).value();
    auto moved = mlir::gpu::ShuffleOp::create(*this, word, mask.value(),
                                              getSubgroupSize().value(),
                                              mlir::gpu::ShuffleMode::XOR);
    return Expr(*this, moved.getShuffleResult()).resize(whole.width());
  };
  Expr bits = move(whole.bits());
  if (whole.width() == 64)
    bits = bits | move(whole.bits() >> 32) << 32;
  return bits.to<arith::BitcastOp>(whole.elementType()).value();
}

} // namespace weir::codegen::gpu
