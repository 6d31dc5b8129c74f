//===- Writer.cpp - The words of a SPIR-V module with one compute kernel --===//

#include "compiler/Codegen/Spirv/Writer.h"

#include "llvm/ADT/STLExtras.h"

namespace weir::codegen::spirv {
namespace {

using spv::Capability;
using spv::Op;

constexpr uint32_t kVersion = 0x00010500;

void append(std::vector<uint32_t> &section, Op op,
            std::initializer_list<Operands> parts) {
  size_t start = section.size();
  section.push_back(static_cast<uint32_t>(op));
  for (Operands part : parts)
    for (Word word : part)
      section.push_back(word.value);
  section[start] |= (section.size() - start) << spv::WordCountShift;
}

llvm::SmallVector<Word> encode(llvm::StringRef text) {
  llvm::SmallVector<Word> words(text.size() / 4 + 1, 0);
  for (auto [i, byte] : llvm::enumerate(text.bytes()))
    words[i / 4].value |= uint32_t{byte} << i % 4 * 8;
  return words;
}

} // namespace

Writer::Writer() : glsl(newId()) {
  require(Capability::Shader);
  require(Capability::PhysicalStorageBufferAddresses);
  Id none = getType(Op::OpTypeVoid, {});
  entry = compute(Op::OpFunction, none,
                  {spv::FunctionControlMask::MaskNone,
                   getType(Op::OpTypeFunction, {none})});
  startBlock(newId());
  firstBlock = code.size();
}

void Writer::require(Capability capability, llvm::StringRef feature) {
  capabilities.insert(capability);
  if (!feature.empty())
    features.insert(feature.str());
}

/// `type` is zero where `op` declares a type, which has no type of its own.
Id Writer::declare(Op op, Id type, Operands operands) {
  llvm::SmallVector<Word, 4> key = {op, type};
  llvm::append_range(key, operands);
  auto [found, isNew] = declared.try_emplace(key);
  if (!isNew)
    return found->second;
  found->second = newId();
  std::array<Word, 2> head = {type, found->second};
  append(declarations, op, {Operands(head).drop_front(type == 0), operands});
  return found->second;
}

Id Writer::getType(Op op, Operands operands) {
  return declare(op, 0, operands);
}

Id Writer::getInteger(unsigned width) {
  if (width == 8)
    require(Capability::StorageBuffer8BitAccess, "storageBuffer8BitAccess");
  if (width == 16)
    require(Capability::StorageBuffer16BitAccess, "storageBuffer16BitAccess");
  if (width == 64)
    require(Capability::Int64, "shaderInt64");
  return getType(Op::OpTypeInt, {width, 0});
}

Id Writer::getFloat(unsigned width) {
  if (width == 64)
    require(Capability::Float64, "shaderFloat64");
  floatWidths.insert(width);
  return getType(Op::OpTypeFloat, {width});
}

Id Writer::getVector(Id element, unsigned lanes) {
  return lanes == 1 ? element : getType(Op::OpTypeVector, {element, lanes});
}

Id Writer::getPointer(spv::StorageClass storage, Id pointee) {
  return getType(Op::OpTypePointer, {storage, pointee});
}

Id Writer::getConstant(bool value) {
  return declare(value ? Op::OpConstantTrue : Op::OpConstantFalse, getBool(),
                 {});
}

Id Writer::getConstant(Id type, unsigned width, uint64_t bits) {
  std::array<Word, 2> words = {bits, bits >> 32};
  return declare(Op::OpConstant, type, Operands(words).drop_back(width <= 32));
}

Id Writer::addSpecConstant(uint32_t number, uint32_t fallback) {
  Id type = getInteger(32), constant = newId();
  append(declarations, Op::OpSpecConstant, {{type, constant, fallback}});
  decorate(constant, {spv::Decoration::SpecId, number});
  return constant;
}

Id Writer::getSpecConstant(Op op, Id left, Id right) {
  return declare(Op::OpSpecConstantOp, getInteger(32), {op, left, right});
}

Id Writer::addVariable(spv::StorageClass storage, Id type) {
  Id pointer = getPointer(storage, type), variable = newId();
  bool isLocal = storage == spv::StorageClass::Function;
  append(isLocal ? locals : declarations, Op::OpVariable,
         {{pointer, variable, storage}});
  if (!isLocal)
    variables.push_back(variable);
  return variable;
}

void Writer::decorate(Id target, Operands decoration) {
  append(annotations, Op::OpDecorate, {{Word(target)}, decoration});
}

void Writer::decorateMember(Id type, unsigned member, Operands decoration) {
  append(annotations, Op::OpMemberDecorate,
         {{Word(type), Word(member)}, decoration});
}

Id Writer::compute(Op op, Id type, Operands operands) {
  Id result = newId();
  append(code, op, {{Word(type), Word(result)}, operands});
  return result;
}

void Writer::run(Op op, Operands operands) { append(code, op, {operands}); }

Id Writer::call(GLSLstd450 function, Id type, Operands operands) {
  Id result = newId();
  append(code, Op::OpExtInst, {{type, result, glsl, function}, operands});
  return result;
}

void Writer::startBlock(Id label) {
  run(Op::OpLabel, {label});
  block = label;
}

Writer::Phi Writer::openPhi(Id type, Id first, Id firstBlock, Id secondBlock) {
  Id result = compute(Op::OpPhi, type, {first, firstBlock, 0, secondBlock});
  return {result, code.size() - 2};
}

Writer::Loop Writer::startLoop() {
  Loop loop{block, newId(), newId(), newId()};
  run(Op::OpBranch, {loop.header});
  startBlock(loop.header);
  return loop;
}

void Writer::testLoop(const Loop &loop, spv::LoopControlMask control,
                      llvm::function_ref<Id()> test) {
  Id check = newId(), body = newId();
  run(Op::OpLoopMerge, {loop.merge, loop.latch, control});
  run(Op::OpBranch, {check});
  startBlock(check);
  run(Op::OpBranchConditional, {test(), body, loop.merge});
  startBlock(body);
}

void Writer::endLoop(const Loop &loop) {
  run(Op::OpBranch, {loop.latch});
  startBlock(loop.latch);
  run(Op::OpBranch, {loop.header});
  startBlock(loop.merge);
}

Shader Writer::finish(llvm::StringRef name, uint32_t threads) && {
  run(Op::OpReturn, {});
  run(Op::OpFunctionEnd, {});
  code.insert(code.begin() + firstBlock, locals.begin(), locals.end());

  // Without these modes a driver may round as it likes, and assume that there
  // is no NaN, infinity or negative zero.
  Section modes;
  append(modes, Op::OpExecutionMode,
         {{entry, spv::ExecutionMode::LocalSize, threads, 1, 1}});
  for (unsigned width : floatWidths) {
    std::string suffix = "Float" + std::to_string(width);
    require(Capability::SignedZeroInfNanPreserve,
            "shaderSignedZeroInfNanPreserve" + suffix);
    require(Capability::RoundingModeRTE, "shaderRoundingModeRTE" + suffix);
    for (auto mode : {spv::ExecutionMode::SignedZeroInfNanPreserve,
                      spv::ExecutionMode::RoundingModeRTE})
      append(modes, Op::OpExecutionMode, {{entry, mode, width}});
  }
  if (floatWidths.contains(16)) {
    require(Capability::DenormPreserve, "shaderDenormPreserveFloat16");
    append(modes, Op::OpExecutionMode,
           {{entry, spv::ExecutionMode::DenormPreserve, 16}});
  }

  Section words = {spv::MagicNumber, kVersion, /*generator=*/0, nextId, 0};
  for (Capability capability : capabilities)
    append(words, Op::OpCapability, {{Word(capability)}});
  for (llvm::StringRef extension : extensions)
    append(words, Op::OpExtension, {encode(extension)});
  append(words, Op::OpExtInstImport, {{Word(glsl)}, encode("GLSL.std.450")});
  append(words, Op::OpMemoryModel,
         {{Word(spv::AddressingModel::PhysicalStorageBuffer64),
           Word(capabilities.contains(Capability::VulkanMemoryModel)
                    ? spv::MemoryModel::Vulkan
                    : spv::MemoryModel::GLSL450)}});
  append(words, Op::OpEntryPoint,
         {{Word(spv::ExecutionModel::GLCompute), Word(entry)},
          encode(name),
          variables});
  for (const Section *section : {&modes, &annotations, &declarations, &code})
    llvm::append_range(words, *section);
  return {std::move(words), std::move(features)};
}

} // namespace weir::codegen::spirv
