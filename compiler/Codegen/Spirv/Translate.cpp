//===- Translate.cpp - From a legal kernel to SPIR-V ----------------------===//
// A GPU's threads are scalar, so a vector becomes an id for each lane, and is
// put together only to be loaded or stored. A pointer into a buffer is its
// 64-bit device address.

#include "compiler/Codegen/Spirv/Fragments.h"
#include "compiler/Codegen/Spirv/Spirv.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "runtime/schema/VulkanKernel.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

namespace weir::codegen::spirv {
namespace {

using spv::Op;
using spv::StorageClass;
using Ids = SmallVector<Id, 4>;

unsigned countLanes(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector && !isFragment(type) ? vector.getNumElements() : 1;
}

bool isShared(Value pointer) {
  return cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace() ==
         gpu::kSharedSpace;
}

/// Whether only branches use the bindings, as in a merged launch. Each then
/// reads its own addresses, since Intel's GPUs would keep those of all the
/// others in a thread's registers.
bool hasOnlyBranches(LLVM::LLVMFuncOp function) {
  DenseSet<Operation *> users;
  for (BlockArgument binding : function.getArguments())
    for (Operation *user : binding.getUsers())
      users.insert(function.front().findAncestorOpInBlock(*user));
  return users.size() > 1 && llvm::all_of(users, llvm::IsaPred<scf::IfOp>);
}

class Translator : Fragments {
public:
  explicit Translator(ModuleOp kernel)
      : Fragments(kernel), function(gpu::getFunction(kernel)),
        threads(gpu::getThreads(kernel)),
        branchesReadBindings(hasOnlyBranches(function)) {}

  FailureOr<Shader> run() &&;

private:
  Id getOne(Value scalar) { return ids.at(scalar).front(); }
  /// The lanes of all `values`, one after another.
  Ids flatten(ValueRange values);
  /// `flatten`, with `hideConstant` on each lane, for a phi or a store.
  Ids flattenHidden(ValueRange values);
  Ids flattenTypes(ValueRange values);
  void define(ValueRange values, ArrayRef<Id> lanes);

  void readLaunch();
  /// Reads the addresses of the bindings that `region` uses.
  void readBindings(Region &region);
  Id readBuiltIn(spv::BuiltIn builtIn, unsigned lanes = 1);

  /// Returns the operands of the block's terminator.
  Ids translate(Block &block);
  Ids translate(Operation *op);

  Ids translate(vector::BitCastOp op);
  Ids translate(LLVM::GEPOp op);
  Ids translate(LLVM::LoadOp op);
  void translate(LLVM::StoreOp op);
  Ids translate(LLVM::AtomicRMWOp op);
  /// Calls `body` with each pointer that an access of `type` takes, the lanes
  /// that are there, and the instruction's memory operands.
  void forEachPart(Value pointer, Type type, int64_t alignment,
                   function_ref<void(Id, unsigned, Operands)> body);
  Id toPointer(Id address, Id pointee);
  /// The type of each lane in memory.
  Id getStoredType(Type type);

  Ids translate(scf::IfOp op);
  /// `test` gives the condition, and `step` the next values.
  void translateLoop(ArrayRef<Id> inits, ValueRange arguments,
                     function_ref<Id()> test, function_ref<Ids()> step);
  Ids translate(scf::ForOp op);
  Ids translate(scf::WhileOp op);

  LLVM::LLVMFuncOp function;
  int64_t threads;
  bool branchesReadBindings;
  Id bindingTable = 0, thread = 0, workgroup = 0, subgroupSize = 0;
  /// A pointer into shared memory is its variable, and then an index. With
  /// fragments it is only an index, from the start of all shared memory.
  DenseMap<Value, Ids> ids;
  Operation *unsupported = nullptr;
};

Ids Translator::flatten(ValueRange values) {
  Ids lanes;
  for (Value value : values)
    lanes.append(ids.at(value));
  return lanes;
}

Ids Translator::flattenHidden(ValueRange values) {
  return llvm::map_to_vector<4>(flatten(values),
                                [&](Id lane) { return hideConstant(lane); });
}

Ids Translator::flattenTypes(ValueRange values) {
  Ids types;
  for (Type type : values.getTypes())
    types.append(countLanes(type),
                 isFragment(type) ? getSumsType(type) : getType(type));
  return types;
}

void Translator::define(ValueRange values, ArrayRef<Id> lanes) {
  for (Value value : values) {
    ids[value].assign(lanes.take_front(countLanes(value.getType())));
    lanes = lanes.drop_front(countLanes(value.getType()));
  }
}

// The launch.

Id Translator::readBuiltIn(spv::BuiltIn builtIn, unsigned lanes) {
  Id type = w.getVector(u32, lanes);
  Id variable = w.addVariable(StorageClass::Input, type);
  w.decorate(variable, {spv::Decoration::BuiltIn, builtIn});
  Id value = w.compute(Op::OpLoad, type, {variable});
  return lanes == 1 ? value
                    : w.compute(Op::OpCompositeExtract, u32, {value, 0});
}

void Translator::readBindings(Region &region) {
  for (BlockArgument binding : function.getArguments()) {
    if (llvm::none_of(binding.getUsers(), [&](Operation *user) {
          return region.isAncestor(user->getParentRegion());
        }))
      continue;
    Id offset = w.getConstant(u64, 64, 8ULL * binding.getArgNumber());
    Id entry =
        toPointer(w.compute(Op::OpIAdd, u64, {bindingTable, offset}), u64);
    ids[binding] = {
        w.compute(Op::OpLoad, u64, {entry, spv::MemoryAccessMask::Aligned, 8})};
  }
}

void Translator::readLaunch() {
  using schema::VulkanPushConstants;
  Id block = w.getType(Op::OpTypeStruct, {u64, u32, u32});
  w.decorate(block, {spv::Decoration::Block});
  w.decorateMember(
      block, 0,
      {spv::Decoration::Offset, offsetof(VulkanPushConstants, bindingTable)});
  w.decorateMember(
      block, 1,
      {spv::Decoration::Offset, offsetof(VulkanPushConstants, firstWorkgroup)});
  w.decorateMember(
      block, 2, {spv::Decoration::Offset, offsetof(VulkanPushConstants, zero)});
  Id constants = w.addVariable(StorageClass::PushConstant, block);
  auto readConstant = [&](unsigned member, Id type) {
    Id pointer = w.compute(Op::OpAccessChain,
                           w.getPointer(StorageClass::PushConstant, type),
                           {constants, w.getU32(member)});
    return w.compute(Op::OpLoad, type, {pointer});
  };

  hiddenZero = readConstant(2, u32);
  bindingTable = readConstant(0, u64);
  if (!branchesReadBindings)
    readBindings(function.getBody());
  workgroup = w.compute(
      Op::OpIAdd, u32,
      {readBuiltIn(spv::BuiltIn::WorkgroupId, 3), readConstant(1, u32)});
  thread = readBuiltIn(spv::BuiltIn::LocalInvocationId, 3);

  auto stop = [](mlir::gpu::SubgroupSizeOp) { return WalkResult::interrupt(); };
  if (!hasFragments() && !function.walk(stop).wasInterrupted())
    return;
  // Vulkan does not say which threads share a subgroup, so they are numbered by
  // their subgroups. Unless all subgroups are full, the size counts as 1.
  w.require(spv::Capability::GroupNonUniform, "subgroupBasic");
  Id size = readBuiltIn(spv::BuiltIn::SubgroupSize);
  Id room = w.compute(Op::OpIMul, u32,
                      {readBuiltIn(spv::BuiltIn::NumSubgroups), size});
  Id areFull = w.compute(Op::OpIEqual, w.getBool(), {room, w.getU32(threads)});
  Id first =
      w.compute(Op::OpIMul, u32, {readBuiltIn(spv::BuiltIn::SubgroupId), size});
  Id number =
      w.compute(Op::OpIAdd, u32,
                {first, readBuiltIn(spv::BuiltIn::SubgroupLocalInvocationId)});
  thread = w.compute(Op::OpSelect, u32, {areFull, number, thread});
  subgroupSize = w.compute(Op::OpSelect, u32, {areFull, size, w.getU32(1)});
}

// Memory.

Id Translator::toPointer(Id address, Id pointee) {
  return w.compute(Op::OpConvertUToPtr,
                   w.getPointer(StorageClass::PhysicalStorageBuffer, pointee),
                   {address});
}

Id Translator::getStoredType(Type type) {
  return getWidth(type) < 32 ? w.getInteger(getWidth(type)) : getType(type);
}

void Translator::forEachPart(Value pointer, Type type, int64_t alignment,
                             function_ref<void(Id, unsigned, Operands)> body) {
  unsigned lanes = countLanes(type), bytes = getWidth(type) / 8;
  if (!isShared(pointer))
    return body(
        toPointer(getOne(pointer), w.getVector(getStoredType(type), lanes)),
        lanes, {spv::MemoryAccessMask::Aligned, alignment});
  auto advance = [&](Id index, unsigned by) {
    return by == 0 ? index : w.compute(Op::OpIAdd, u32, {index, w.getU32(by)});
  };
  if (!hasFragments()) {
    Id element = w.getPointer(StorageClass::Workgroup, getType(type));
    for (unsigned lane : llvm::seq(lanes))
      body(w.compute(Op::OpAccessChain, element,
                     {getOne(pointer), advance(ids.at(pointer)[1], lane)}),
           1, {});
    return;
  }
  unsigned each = std::gcd(std::gcd(lanes, gpu::kLanes),
                           std::max<int64_t>(alignment / bytes, 1));
  Type own = pointer.getDefiningOp<LLVM::GEPOp>().getElemType();
  Id first = rescale(getOne(pointer), getWidth(own) / 8, each * bytes);
  for (unsigned part : llvm::seq(lanes / each))
    body(viewShared(w.getVector(getStoredType(type), each), each * bytes,
                    advance(first, part)),
         each, {spv::MemoryAccessMask::NonPrivatePointer});
}

/// Between words of 64 bits and pairs of 32.
Ids Translator::translate(vector::BitCastOp op) {
  Id pair = w.getVector(u32, 2);
  Ids source = ids.at(op.getSource()), results;
  if (getWidth(op.getType()) == 64) {
    for (size_t i = 0; i < source.size(); i += 2)
      results.push_back(w.compute(Op::OpBitcast, u64,
                                  {w.compute(Op::OpCompositeConstruct, pair,
                                             {source[i], source[i + 1]})}));
    return results;
  }
  for (Id word : source) {
    Id halves = w.compute(Op::OpBitcast, pair, {word});
    for (unsigned half : {0, 1})
      results.push_back(w.compute(Op::OpCompositeExtract, u32, {halves, half}));
  }
  return results;
}

Ids Translator::translate(LLVM::GEPOp op) {
  Value offset = op.getDynamicIndices().front();
  bool isWide = getWidth(offset.getType()) == 64;
  Id base = getOne(op.getBase()), index = getOne(offset);
  if (isShared(op)) {
    index = isWide ? resize(index, 64, 32, false) : index;
    if (!hasFragments())
      return {base, index};
    Id start = rescale(base, 1, getWidth(op.getElemType()) / 8);
    return {w.compute(Op::OpIAdd, u32, {start, index})};
  }
  // An address may come in parts, some negative. Only their sum is unsigned.
  for (auto part = op; (part = part.getBase().getDefiningOp<LLVM::GEPOp>());) {
    base = getOne(part.getBase());
    index = w.compute(Op::OpIAdd, isWide ? u64 : u32,
                      {index, getOne(part.getDynamicIndices().front())});
  }
  // A 32-bit index that is used is below 2^30. If its bytes fit in 32 bits too,
  // a GPU adds them to the base as part of the access.
  unsigned width = getWidth(op.getElemType());
  bool isShort = !isWide && width <= 32;
  if (!isWide && !isShort)
    index = w.compute(Op::OpUConvert, u64, {index});
  Id bytes = w.compute(Op::OpShiftLeftLogical, isShort ? u32 : u64,
                       {index, w.getU32(llvm::Log2_32(width / 8))});
  if (isShort)
    bytes = w.compute(Op::OpUConvert, u64, {bytes});
  return {w.compute(Op::OpIAdd, u64, {base, bytes})};
}

Ids Translator::translate(LLVM::LoadOp op) {
  Type type = op.getType();
  Id element = getType(type);
  Ids results;
  auto load = [&](Id pointer, unsigned lanes, Operands access) {
    SmallVector<Word> operands = {pointer};
    llvm::append_range(operands, access);
    Id whole = w.compute(Op::OpLoad, w.getVector(getStoredType(type), lanes),
                         operands);
    if (getWidth(type) < 32)
      whole = w.compute(Op::OpUConvert, w.getVector(element, lanes), {whole});
    for (unsigned lane : llvm::seq(lanes))
      results.push_back(lanes == 1 ? whole
                                   : w.compute(Op::OpCompositeExtract, element,
                                               {whole, lane}));
  };
  forEachPart(op.getAddr(), type, *op.getAlignment(), load);
  return results;
}

void Translator::translate(LLVM::StoreOp op) {
  Type type = op.getValue().getType();
  auto values = llvm::to_vector_of<Word>(flattenHidden(op.getValue()));
  Operands rest = values;
  auto store = [&](Id pointer, unsigned lanes, Operands access) {
    Id whole = lanes == 1 ? rest.front().value
                          : w.compute(Op::OpCompositeConstruct,
                                      w.getVector(getType(type), lanes),
                                      rest.take_front(lanes));
    rest = rest.drop_front(lanes);
    if (getWidth(type) < 32)
      whole = w.compute(Op::OpUConvert, w.getVector(getStoredType(type), lanes),
                        {whole});
    SmallVector<Word> operands = {pointer, whole};
    llvm::append_range(operands, access);
    w.run(Op::OpStore, operands);
  };
  forEachPart(op.getAddr(), type, *op.getAlignment(), store);
}

Ids Translator::translate(LLVM::AtomicRMWOp op) {
  using enum LLVM::AtomicBinOp;
  static const std::map<LLVM::AtomicBinOp, Op> kInstructions = {
      {add, Op::OpAtomicIAdd},  {min, Op::OpAtomicSMin},
      {max, Op::OpAtomicSMax},  {umin, Op::OpAtomicUMin},
      {umax, Op::OpAtomicUMax}, {_and, Op::OpAtomicAnd},
      {_or, Op::OpAtomicOr},    {_xor, Op::OpAtomicXor}};
  Value address = op.getPtr();
  Id pointer = 0;
  forEachPart(address, op.getType(), sizeof(uint32_t),
              [&](Id only, unsigned, Operands) { pointer = only; });
  Word scope = isShared(address) ? spv::Scope::Workgroup : spv::Scope::Device;
  Word relaxed = spv::MemorySemanticsMask::MaskNone;
  return {w.compute(kInstructions.at(op.getBinOp()), u32,
                    {pointer, w.getU32(scope.value), w.getU32(relaxed.value),
                     getOne(op.getVal())})};
}

// Control flow.

Ids Translator::translate(scf::IfOp op) {
  std::array<Id, 2> blocks = {w.newId(), w.newId()};
  Id merge = w.newId();
  w.run(Op::OpSelectionMerge, {merge, spv::SelectionControlMask::MaskNone});
  w.run(Op::OpBranchConditional,
        {getOne(op.getCondition()), blocks[0], blocks[1]});
  std::array<Ids, 2> values;
  for (unsigned side : {0, 1}) {
    w.startBlock(blocks[side]);
    if (branchesReadBindings && op->getParentOp() == function)
      readBindings(op->getRegion(side));
    if (!op->getRegion(side).empty())
      values[side] = translate(op->getRegion(side).front());
    blocks[side] = w.getBlock();
    w.run(Op::OpBranch, {merge});
  }
  w.startBlock(merge);
  Ids results;
  for (auto [type, first, second] :
       llvm::zip_equal(flattenTypes(op.getResults()), values[0], values[1]))
    results.push_back(
        w.compute(Op::OpPhi, type, {first, blocks[0], second, blocks[1]}));
  return results;
}

void Translator::translateLoop(ArrayRef<Id> inits, ValueRange arguments,
                               function_ref<Id()> test,
                               function_ref<Ids()> step) {
  Writer::Loop loop = w.startLoop();
  SmallVector<Writer::Phi> phis;
  for (auto [type, init] : llvm::zip_equal(flattenTypes(arguments), inits))
    phis.push_back(w.openPhi(type, init, loop.before, loop.latch));
  define(arguments,
         llvm::map_to_vector(phis, std::mem_fn(&Writer::Phi::result)));
  w.testLoop(loop, spv::LoopControlMask::MaskNone, test);
  for (auto [phi, next] : llvm::zip_equal(phis, step()))
    w.closePhi(phi, next);
  w.endLoop(loop);
}

Ids Translator::translate(scf::ForOp op) {
  Value counter = op.getInductionVar();
  Ids inits = flattenHidden(op.getInitArgs());
  inits.insert(inits.begin(), getOne(op.getLowerBound()));
  auto test = [&] {
    return w.compute(Op::OpSLessThan, w.getBool(),
                     {getOne(counter), getOne(op.getUpperBound())});
  };
  translateLoop(inits, op.getBody()->getArguments(), test, [&] {
    Ids next = translate(*op.getBody());
    next.insert(next.begin(),
                w.compute(Op::OpIAdd, getType(counter.getType()),
                          {getOne(counter), getOne(op.getStep())}));
    return next;
  });
  return flatten(op.getRegionIterArgs());
}

Ids Translator::translate(scf::WhileOp op) {
  auto test = [&] {
    Ids operands = translate(*op.getBeforeBody());
    define(op.getAfterArguments(), ArrayRef(operands).drop_front());
    return operands.front();
  };
  translateLoop(flattenHidden(op.getInits()), op.getBeforeArguments(), test,
                [&] { return translate(*op.getAfterBody()); });
  return flatten(op.getAfterArguments());
}

/// Returns the lanes of all the op's results.
Ids Translator::translate(Operation *op) {
  auto getOperands = [&] { return flatten(op->getOperands()); };
  if (isa<MatrixStoreOp>(op) ||
      (op->getNumRegions() == 0 &&
       llvm::any_of(op->getResultTypes(), isFragment))) {
    Id result = translateFragments(op, getOperands());
    unsupported = result ? unsupported : op;
    return {result};
  }
  return TypeSwitch<Operation *, Ids>(op)
      .Case<scf::IfOp, scf::ForOp, scf::WhileOp, LLVM::GEPOp, LLVM::LoadOp,
            LLVM::AtomicRMWOp>([&](auto op) { return translate(op); })
      .Case([&](LLVM::StoreOp op) {
        translate(op);
        return Ids();
      })
      .Case([&](LLVM::AddressOfOp op) -> Ids {
        if (hasFragments())
          return {w.getU32(getSharedStart(op.getGlobalName()))};
        SymbolTableCollection symbols;
        auto array = cast<LLVM::LLVMArrayType>(op.getGlobal(symbols).getType());
        Id type =
            w.getType(Op::OpTypeArray, {getType(array.getElementType()),
                                        w.getU32(array.getNumElements())});
        return {w.addVariable(StorageClass::Workgroup, type)};
      })
      .Case([&](arith::ConstantOp op) -> Ids {
        auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
        if (!dense)
          return {getConstant(op.getValue())};
        return llvm::map_to_vector<4>(
            dense.getValues<TypedAttr>(),
            [&](TypedAttr element) { return getConstant(element); });
      })
      .Case([&](vector::BroadcastOp op) {
        return Ids(countLanes(op.getType()), getOne(op.getSource()));
      })
      .Case([&](vector::BitCastOp op) { return translate(op); })
      .Case<vector::FromElementsOp, LLVM::PtrToIntOp, LLVM::IntToPtrOp>(
          [&](auto) { return getOperands(); })
      .Case([&](vector::ExtractOp op) -> Ids {
        return {getOperands()[op.getStaticPosition().front()]};
      })
      .Case([&](vector::ShuffleOp op) {
        return pick(getOperands(), op.getMask());
      })
      .Case([&](vector::ReductionOp op) -> Ids {
        Id any = w.getConstant(false);
        for (Id lane : getOperands())
          any = w.compute(Op::OpLogicalOr, w.getBool(), {any, lane});
        return {any};
      })
      .Case([&](mlir::gpu::ThreadIdOp) { return Ids{thread}; })
      .Case([&](mlir::gpu::BlockIdOp) { return Ids{workgroup}; })
      .Case([&](mlir::gpu::SubgroupSizeOp) { return Ids{subgroupSize}; })
      .Case([&](mlir::gpu::BarrierOp) {
        Id scope = w.getU32(Word(spv::Scope::Workgroup).value);
        using enum spv::MemorySemanticsMask;
        Word semantics =
            AcquireRelease | WorkgroupMemory |
            (hasFragments() ? MakeAvailable | MakeVisible : MaskNone);
        w.run(Op::OpControlBarrier, {scope, scope, w.getU32(semantics.value)});
        return Ids();
      })
      .Case([&](mlir::gpu::ShuffleOp op) -> Ids {
        w.require(spv::Capability::GroupNonUniformShuffle, "subgroupShuffle");
        return {w.compute(Op::OpGroupNonUniformShuffleXor, u32,
                          {w.getU32(Word(spv::Scope::Subgroup).value),
                           getOne(op.getValue()), getOne(op.getOffset())}),
                w.getConstant(true)};
      })
      .Default([&](Operation *) {
        Ids results(flattenTypes(op->getResults()).size(), 0);
        if (op->hasTrait<OpTrait::Elementwise>())
          for (auto [lane, result] : llvm::enumerate(results)) {
            SmallVector<Word> operands;
            for (Value operand : op->getOperands())
              operands.push_back(
                  ids.at(operand)[lane % ids.at(operand).size()]);
            result = translateLane(op, operands);
          }
        if (results.empty() || results.front() == 0)
          unsupported = op;
        return results;
      });
}

Ids Translator::translate(Block &block) {
  for (Operation &op : block.without_terminator()) {
    Ids lanes = translate(&op);
    if (op.getNumResults() == 1)
      ids[op.getResult(0)] = lanes;
    else
      define(op.getResults(), lanes);
  }
  return flattenHidden(block.getTerminator()->getOperands());
}

FailureOr<Shader> Translator::run() && {
  readLaunch();
  translate(function.front());
  if (unsupported)
    return unsupported->emitOpError("has no translation to SPIR-V");
  return std::move(w).finish(function.getName(), threads);
}

} // namespace

FailureOr<Shader> translate(ModuleOp kernel) {
  return Translator(kernel).run();
}

} // namespace weir::codegen::spirv
