#include "tests/runtime/vm/ModuleBuilder.h"

#include "runtime/io/File.h"
#include "runtime/schema/FileFormat.h"
#include "tests/runtime/StatusMatchers.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace weir::test {
namespace {

using namespace schema;

enum KernelIndex : uint32_t { Sum, IsLess, Hold };

template <typename T>
T &append(std::vector<std::unique_ptr<T>> &items) {
  return *items.emplace_back(std::make_unique<T>());
}

std::unique_ptr<TensorTypeT> makePairType() {
  auto type = std::make_unique<TensorTypeT>();
  type->element = ElementType::I32;
  type->shape = {2};
  return type;
}

Range wholePair(Space space, size_t index) {
  return {space, static_cast<uint32_t>(index), 0, kPairBytes};
}

void addKernel(TargetT &target, const char *name, uint32_t bindingCount) {
  KernelT &kernel = append(target.kernels);
  kernel.name = name;
  kernel.grid = {1, 1, 1};
  kernel.binding_count = bindingCount;
  kernel.result_count = 1;
}

void alignEnd(std::string &bytes) {
  bytes.resize((bytes.size() + kAlignment - 1) / kAlignment * kAlignment);
}

} // namespace

Range FunctionBuilder::input(uint32_t device) {
  InputT &input = append(function.inputs);
  input.name = concat("x", function.inputs.size() - 1);
  input.type = makePairType();
  input.device = device;
  return wholePair(Space::Input, function.inputs.size() - 1);
}

Range FunctionBuilder::output(uint32_t device) {
  OutputT &output = append(function.outputs);
  output.name = concat("y", function.outputs.size() - 1);
  output.type = makePairType();
  output.device = device;
  return wholePair(Space::Output, function.outputs.size() - 1);
}

void FunctionBuilder::donate(Range input) {
  output(function.inputs[input.index()]->device);
  function.outputs.back()->donor = static_cast<int32_t>(input.index());
}

uint32_t FunctionBuilder::submit(uint32_t device, std::vector<uint32_t> waits) {
  PartitionT &partition = append(function.partitions);
  partition.device = device;
  partition.waits = std::move(waits);
  uint32_t index = function.partitions.size() - 1;
  emit(Opcode::Submit, index);
  return index;
}

void FunctionBuilder::sum(Range a, Range b, Range result) {
  addCommand(CommandKind::Dispatch, Sum, {a, b, result});
}

void FunctionBuilder::isLess(Range a, Range b, Range result) {
  addCommand(CommandKind::Dispatch, IsLess, {a, b, result});
}

void FunctionBuilder::hold(Range gate) {
  // With the whole arena bound, the dispatch is too large to be run on the
  // caller's thread.
  uint32_t device = function.partitions.back()->device;
  addCommand(CommandKind::Dispatch, Hold,
             {gate, {Space::Arena, device, 0, kArenaBytes}});
}

void FunctionBuilder::copy(Range source, Range destination) {
  addCommand(CommandKind::Copy, 0, {source, destination});
}

void FunctionBuilder::transfer(Range source, uint32_t from, Range destination,
                               uint32_t to) {
  auto transfer = std::make_unique<TransferT>();
  transfer->from = from;
  transfer->to = to;
  transfer->source = std::make_unique<Range>(source);
  transfer->destination = std::make_unique<Range>(destination);
  append(function.partitions.back()->steps).transfer = std::move(transfer);
  touch(source);
  touch(destination);
}

uint32_t FunctionBuilder::emit(Opcode opcode, uint32_t a, uint32_t b,
                               int64_t value) {
  function.code.emplace(function.code.end() - 1, opcode, a, b, value);
  return function.code.size() - 2;
}

void FunctionBuilder::read(Range range, uint64_t sizeBytes,
                           std::vector<uint32_t> waits) {
  ReadT &read = append(function.reads);
  read.range = std::make_unique<Range>(range.space(), range.index(),
                                       range.offset(), sizeBytes);
  read.waits = std::move(waits);
  emit(Opcode::Read, 0, function.reads.size() - 1);
}

void FunctionBuilder::patchJump(uint32_t index) {
  Instruction &jump = function.code[index];
  jump = Instruction(jump.opcode(), jump.a(), function.code.size() - 1,
                     jump.value());
}

void FunctionBuilder::addCommand(CommandKind kind, uint32_t kernel,
                                 std::vector<Range> ranges) {
  for (const Range &range : ranges)
    touch(range);
  append(function.partitions.back()->steps).segment = code.segments.size();
  CommandT &command = append(append(code.segments).commands);
  command.kind = kind;
  command.kernel = kernel;
  command.ranges = std::move(ranges);
}

void FunctionBuilder::touch(Range range) {
  bool isInput = range.space() == Space::Input;
  if (isInput)
    function.partitions.back()->inputs.push_back(range.index());
  for (size_t i = 0; i < function.outputs.size(); ++i) {
    OutputT &output = *function.outputs[i];
    if (isInput ? output.donor == static_cast<int32_t>(range.index())
                : range.space() == Space::Output && range.index() == i)
      output.waits.push_back(function.partitions.size() - 1);
  }
}

ModuleBuilder::ModuleBuilder(uint32_t deviceCount)
    : target(append(module.targets)) {
  module.device_count = deviceCount;
  module.locations = {"model.py:1:1"};
  target.name = "cpu";
  target.image = std::make_unique<Blob>(addBlob(
      io::asText(must(io::MappedFile::open(WEIR_VM_TEST_KERNELS))->bytes())));
  addKernel(target, "sum", 3);
  addKernel(target, "isLess", 3);
  addKernel(target, "hold", 2);
}

FunctionBuilder ModuleBuilder::addFunction(const std::string &name) {
  FunctionT &function = append(module.functions);
  function.name = name;
  function.register_count = 1;
  function.code = {{Opcode::Return, 0, 0, 0}};
  FunctionCodeT &code = append(target.functions);
  code.arena_bytes.assign(module.device_count, kArenaBytes);
  return {function, code};
}

Range ModuleBuilder::weight(const std::string &key, uint32_t device) {
  InitializerT &initializer = append(target.initializers);
  initializer.size_bytes = kPairBytes;
  append(initializer.sources).weight = static_cast<int>(module.weights.size());
  WeightT &weight = append(module.weights);
  weight.key = key;
  weight.type = makePairType();
  append(module.globals).device = device;
  return wholePair(Space::Global, module.globals.size() - 1);
}

Range ModuleBuilder::shiftedWeight(const std::string &key, Pair offset) {
  Range global = weight(key);
  InitializerT &initializer = *target.initializers.back();
  append(initializer.sources).constant = std::make_unique<Blob>(
      addBlob(io::asText(std::as_bytes(std::span(offset)))));
  initializer.commands = std::make_unique<CommandListT>();
  CommandT &command = append(initializer.commands->commands);
  command.kernel = Sum;
  command.ranges = {wholePair(Space::Input, 0), wholePair(Space::Input, 1),
                    global};
  return global;
}

Blob ModuleBuilder::addBlob(std::string_view bytes) {
  alignEnd(blobs);
  blobs += bytes;
  return {blobs.size() - bytes.size(), bytes.size()};
}

std::string ModuleBuilder::build() const {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(schema::Module::Pack(builder, &module));
  std::string file(sizeof(FileHeader), '\0');
  file.append(reinterpret_cast<const char *>(builder.GetBufferPointer()),
              builder.GetSize());
  alignEnd(file);
  FileHeader header{.magic = kMagic,
                    .formatVersion = kFormatVersion,
                    .fileBytes = file.size() + blobs.size(),
                    .metadataBytes = builder.GetSize(),
                    .blobsOffset = file.size()};
  std::memcpy(file.data(), &header, sizeof header);
  file += blobs;
  reseal(file);
  return file;
}

void reseal(std::string &file) {
  constexpr size_t kStart = offsetof(FileHeader, fileBytes);
  uint64_t checksum = XXH64(file.data() + kStart, file.size() - kStart, 0);
  std::memcpy(&file[offsetof(FileHeader, checksum)], &checksum,
              sizeof checksum);
}

} // namespace weir::test
