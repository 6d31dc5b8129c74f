//===- Fragments.cpp - Cooperative matrices in SPIR-V ---------------------===//

#include "compiler/Codegen/Spirv/Fragments.h"

#include "compiler/Codegen/Gpu/GpuBuilder.h"
#include "runtime/schema/VulkanKernel.h"

namespace weir::codegen::spirv {

using spv::Capability;
using spv::Op;
using spv::StorageClass;

bool isFragment(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector && vector.getRank() == 2;
}

Fragments::Fragments(ModuleOp kernel) {
  VectorType lhs;
  kernel.walk([&](MatrixMultiplyOp op) { lhs = op.getLhs().getType(); });
  if (!lhs)
    return;
  factor = lhs.getElementType();
  size_t feature = factor.isF16() ? 0 : factor.isBF16() ? 1 : 2;
  for (auto [i, size] : llvm::enumerate(shape))
    size = w.addSpecConstant(3 * feature + i, lhs.getDimSize(i / 2));
  w.addExtension("SPV_KHR_cooperative_matrix");
  w.addExtension("SPV_KHR_workgroup_memory_explicit_layout");
  w.require(kMatrixCapability, schema::kVulkanMatrixFeatures[feature]);
  w.require(Capability::VulkanMemoryModel);
  w.require(Capability::WorkgroupMemoryExplicitLayoutKHR);
  w.require(Capability::WorkgroupMemoryExplicitLayout8BitAccessKHR);
  w.require(Capability::WorkgroupMemoryExplicitLayout16BitAccessKHR);
  if (factor.isBF16()) {
    w.addExtension("SPV_KHR_bfloat16");
    w.require(kBfloat16Capability);
    w.require(kBfloat16MatrixCapability);
  } else {
    w.require(factor.isF16() ? Capability::Float16 : Capability::Int8);
  }
  for (LLVM::GlobalOp array : kernel.getOps<LLVM::GlobalOp>()) {
    starts[array.getName()] = sharedBytes;
    sharedBytes += llvm::alignTo(DataLayout().getTypeSize(array.getType()),
                                 gpu::kAccessBytes);
  }
}

Id Fragments::viewShared(Id type, int64_t bytes, Id index) {
  Id &view = views[type];
  if (!view) {
    Id array =
        w.getType(Op::OpTypeArray, {type, w.getU32(sharedBytes / bytes)});
    Id block = w.getType(Op::OpTypeStruct, {array});
    w.decorate(array, {spv::Decoration::ArrayStride, bytes});
    w.decorate(block, {spv::Decoration::Block});
    w.decorateMember(block, 0, {spv::Decoration::Offset, 0});
    view = w.addVariable(StorageClass::Workgroup, block);
    w.decorate(view, {spv::Decoration::Aliased});
  }
  return w.compute(Op::OpAccessChain,
                   w.getPointer(StorageClass::Workgroup, type),
                   {view, w.getU32(0), index});
}

Id Fragments::rescale(Id index, int64_t from, int64_t to) {
  if (from == to)
    return index;
  return w.compute(from > to ? Op::OpIMul : Op::OpUDiv, u32,
                   {index, w.getU32(std::max(from, to) / std::min(from, to))});
}

Fragments::Layout Fragments::getLayout(Type type, Use use) {
  constexpr uint32_t kSigned = 1, kBfloat16Encoding = 0;
  auto whole = cast<VectorType>(type);
  Type scalar = whole.getElementType();
  Layout layout{.rows = shape[use == kRhs ? 2 : 0],
                .columns = shape[use == kLhs ? 2 : 1]};
  layout.element =
      scalar.isInteger() ? w.getType(Op::OpTypeInt, {getWidth(type), kSigned})
      : scalar.isBF16()  ? w.getType(Op::OpTypeFloat, {16, kBfloat16Encoding})
      : scalar.isF16()   ? w.getFloat(16)
                         : getType(scalar);
  layout.piece =
      w.getType(kOpTypeMatrix,
                {layout.element, w.getU32(Word(spv::Scope::Subgroup).value),
                 layout.rows, layout.columns, w.getU32(use)});
  Id down =
      w.getSpecConstant(Op::OpUDiv, w.getU32(whole.getDimSize(0)), layout.rows);
  layout.across = w.getSpecConstant(Op::OpUDiv, w.getU32(whole.getDimSize(1)),
                                    layout.columns);
  layout.count = w.getSpecConstant(Op::OpIMul, down, layout.across);
  layout.array = w.getType(Op::OpTypeArray, {layout.piece, layout.count});
  return layout;
}

void Fragments::forEach(Id count, function_ref<void(Id)> body) {
  Writer::Loop loop = w.startLoop();
  Writer::Phi number = w.openPhi(u32, w.getU32(0), loop.before, loop.latch);
  w.testLoop(loop, spv::LoopControlMask::Unroll, [&] {
    return w.compute(Op::OpULessThan, w.getBool(), {number.result, count});
  });
  body(number.result);
  w.closePhi(number, w.compute(Op::OpIAdd, u32, {number.result, w.getU32(1)}));
  w.endLoop(loop);
}

Id Fragments::build(const Layout &layout, function_ref<Id(Id)> getPiece) {
  Id variable = w.addVariable(StorageClass::Function, layout.array);
  forEach(layout.count, [&](Id i) {
    w.run(Op::OpStore, {locatePiece(layout, variable, i), getPiece(i)});
  });
  Id fragment = w.compute(Op::OpLoad, layout.array, {variable});
  holders[fragment] = variable;
  return fragment;
}

Id Fragments::hold(const Layout &layout, Id fragment) {
  if (Id variable = holders.lookup(fragment))
    return variable;
  Id variable = w.addVariable(StorageClass::Function, layout.array);
  w.run(Op::OpStore, {variable, fragment});
  return variable;
}

Id Fragments::locatePiece(const Layout &layout, Id variable, Id number) {
  return w.compute(Op::OpAccessChain,
                   w.getPointer(StorageClass::Function, layout.piece),
                   {variable, number});
}

Id Fragments::loadPiece(const Layout &layout, Id variable, Id number) {
  return w.compute(Op::OpLoad, layout.piece,
                   {locatePiece(layout, variable, number)});
}

/// A pointer to piece `number` of the fragment at `address`, whose id is
/// `index`.
Id Fragments::locateInShared(const Layout &layout, Type type, Value address,
                             Id index, int64_t stride, bool isColumnMajor,
                             Id number) {
  int64_t bytes = getWidth(type) / 8;
  Type own = address.getDefiningOp<LLVM::GEPOp>().getElemType();
  index = rescale(index, getWidth(own) / 8, bytes);
  auto advance = [&](Op split, Id size, int64_t step) {
    Id place = w.compute(split, u32, {number, layout.across});
    Id each = w.getSpecConstant(Op::OpIMul, size, w.getU32(step));
    index = w.compute(Op::OpIAdd, u32,
                      {index, w.compute(Op::OpIMul, u32, {place, each})});
  };
  advance(Op::OpUDiv, layout.rows, isColumnMajor ? 1 : stride);
  advance(Op::OpUMod, layout.columns, isColumnMajor ? stride : 1);
  return viewShared(layout.element, bytes, index);
}

Id Fragments::multiply(MatrixMultiplyOp op, ArrayRef<Id> operands) {
  constexpr uint32_t kAllSigned = 15;
  Layout lhs = getLayout(op.getLhs().getType(), kLhs),
         rhs = getLayout(op.getRhs().getType(), kRhs),
         sums = getLayout(op.getType(), kSums);
  Id left = hold(lhs, operands[0]), right = hold(rhs, operands[1]);
  Id total = w.addVariable(StorageClass::Function, sums.array);
  w.run(Op::OpStore, {total, operands[2]});
  forEach(w.getSpecConstant(Op::OpIMul, lhs.across, sums.count), [&](Id step) {
    auto compute = [&](Op op, Id x, Id y) {
      return w.compute(op, u32, {x, y});
    };
    auto load = [&](const Layout &layout, Id variable, Id row, Id column) {
      Id first = compute(Op::OpIMul, row, layout.across);
      return loadPiece(layout, variable, compute(Op::OpIAdd, first, column));
    };
    Id k = compute(Op::OpUDiv, step, sums.count),
       i = compute(Op::OpUMod, step, sums.count);
    SmallVector<Word> terms = {
        load(lhs, left, compute(Op::OpUDiv, i, sums.across), k),
        load(rhs, right, k, compute(Op::OpUMod, i, sums.across)),
        loadPiece(sums, total, i)};
    if (factor.isInteger())
      terms.push_back(kAllSigned);
    w.run(Op::OpStore, {locatePiece(sums, total, i),
                        w.compute(kOpMatrixMulAdd, sums.piece, terms)});
  });
  Id fragment = w.compute(Op::OpLoad, sums.array, {total});
  holders[fragment] = total;
  return fragment;
}

Id Fragments::translateFragments(Operation *op, ArrayRef<Id> operands) {
  constexpr auto kShared = spv::MemoryAccessMask::NonPrivatePointer;
  if (auto product = dyn_cast<MatrixMultiplyOp>(op))
    return multiply(product, operands);
  if (auto store = dyn_cast<MatrixStoreOp>(op)) {
    Type type = store.getSums().getType();
    Layout layout = getLayout(type, kSums);
    Id sums = hold(layout, operands[0]);
    forEach(layout.count, [&](Id i) {
      w.run(kOpMatrixStore,
            {locateInShared(layout, type, store.getAddress(), operands[1],
                            store.getStride(), /*isColumnMajor=*/false, i),
             loadPiece(layout, sums, i), w.getU32(0),
             w.getU32(store.getStride()), kShared});
    });
    return sums;
  }

  Type type = op->getResult(0).getType();
  if (auto load = dyn_cast<MatrixLoadOp>(op)) {
    Layout layout = getLayout(type, getWidth(type) == 32 ? kSums
                                    : load.getIsRhs()    ? kRhs
                                                         : kLhs);
    return build(layout, [&](Id i) {
      return w.compute(
          kOpMatrixLoad, layout.piece,
          {locateInShared(layout, type, load.getAddress(), operands[0],
                          load.getStride(), load.getColumnMajor(), i),
           w.getU32(load.getColumnMajor()), w.getU32(load.getStride()),
           kShared});
    });
  }
  Layout layout = getLayout(type, kSums);
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    auto splat = cast<SplatElementsAttr>(constant.getValue());
    Id element = hideConstant(getConstant(splat.getSplatValue<TypedAttr>()));
    if (factor.isInteger())
      element = w.compute(Op::OpBitcast, layout.element, {element});
    return build(layout, [&](Id) {
      return w.compute(Op::OpCompositeConstruct, layout.piece, {element});
    });
  }
  if (!isa<arith::AddFOp, arith::MulFOp>(op))
    return 0;
  Id left = hold(layout, operands[0]), right = hold(layout, operands[1]);
  return build(layout, [&](Id i) {
    return w.compute(isa<arith::AddFOp>(op) ? Op::OpFAdd : Op::OpFMul,
                     layout.piece,
                     {loadPiece(layout, left, i), loadPiece(layout, right, i)});
  });
}

} // namespace weir::codegen::spirv
