// Damaged modules of each kind are refused at load, with the place and cause.

#include "runtime/vm/module/Module.h"
#include "runtime/schema/FileFormat.h"
#include "tests/runtime/StatusMatchers.h"
#include "tests/runtime/vm/ModuleBuilder.h"

#include <random>

namespace weir::test {
namespace {

using namespace schema;

Result<Ref<const vm::Module>> load(const std::string &file) {
  return vm::Module::load(io::asBytes(file));
}

/// A sound module with one of everything, and names for its parts.
struct Sample : ModuleBuilder {
  Sample() : ModuleBuilder(2), main(addFunction()) {
    Range x = main.input(), state = main.input(1), y = main.output();
    main.donate(state);
    Range plain = weight("plain", 1), shifted = shiftedWeight("w", {1, 2});
    uint32_t first = main.submit(0);
    main.sum(x, shifted, y);
    main.copy(y, temporary(0));
    main.transfer(temporary(0), 0, temporary(1), 1);
    main.submit(1, {first});
    main.sum(temporary(1), plain, state);
    main.read(temporary(0), 4, {first});
  }

  FunctionT &function() const { return main.function; }
  PartitionT &partition() const { return *function().partitions[0]; }
  CommandT &dispatch() const { return *main.code.segments[0]->commands[0]; }
  CommandT &copy() const { return *main.code.segments[1]->commands[0]; }
  TransferT &transfer() const { return *partition().steps[2]->transfer; }
  InitializerT &initializer(int i) const { return *target.initializers[i]; }
  WorkT &addWork() {
    module.labels = {"elementwise", "i32[2]"};
    target.kernels[0]->work = std::make_unique<WorkT>();
    target.kernels[0]->work->types = {1, 1, 1};
    return *target.kernels[0]->work;
  }

  FunctionBuilder main;
};

auto isDamaged(const char *text) { return FailsWith(ErrorCode::Damaged, text); }

TEST(ModuleTest, PeakCountsGlobalsInputsFreshOutputsAndOneArena) {
  EXPECT_THAT(must(load(Sample().build()))->peakBytes(0),
              ::testing::ElementsAre(kArenaBytes + 3 * kPairBytes,
                                     kArenaBytes + 2 * kPairBytes));
}

TEST(ModuleTest, RefusesAnotherKindOfFile) {
  EXPECT_THAT(load("func.func @main()"), isDamaged("expected a Weir module"));
  EXPECT_THAT(load(""), isDamaged("expected a Weir module"));
}

TEST(ModuleTest, RefusesANewerVersionWithBothNumbers) {
  std::string file = Sample().build();
  file[offsetof(FileHeader, formatVersion)] = 7;
  EXPECT_THAT(load(file), FailsWith(ErrorCode::Unsupported,
                                    "version 7, expected version 2"));
}

/// A version 1 file whose one target is CUDA's, with `ptx` as its image.
std::string buildVersion1(std::string_view ptx) {
  Sample sample;
  sample.target.name = "cuda";
  *sample.target.image = sample.addBlob(ptx);
  for (size_t i = 0; i < sample.target.kernels.size(); ++i)
    sample.target.kernels[i]->name = i == 0 ? "add" : "add_1";
  std::string file = sample.build();
  file[offsetof(FileHeader, formatVersion)] = 1;
  return file;
}

TEST(ModuleTest, TakesTheBlockSizesOfVersion1FromThePtx) {
  auto module = must(load(
      buildVersion1(".visible .entry add_1(\n)\n.maxntid 256\n{\n}\n"
                    ".visible .entry add()\n.maxntid 32\n.minnctapersm 1\n")));
  const auto &kernels = *module->metadata().targets()->Get(0)->kernels();
  EXPECT_EQ(kernels[0]->workgroup_size(), 32U);
  EXPECT_EQ(kernels[1]->workgroup_size(), 256U);
  EXPECT_EQ(module->formatVersion(), 1U);
  EXPECT_EQ(module->peakBytes(0), must(load(Sample().build()))->peakBytes(0));
}

TEST(ModuleTest, RefusesVersion1WithoutABlockSize) {
  for (const char *ptx : {"", ".entry ", ".entry add()\n.maxntid x\n"})
    EXPECT_THAT(load(buildVersion1(ptx)),
                isDamaged("no block size for kernel 'add'"));
}

TEST(ModuleTest, RefusesATruncatedFileWithBothSizes) {
  std::string file = Sample().build();
  EXPECT_THAT(load(file.substr(0, 9)),
              isDamaged("found 9 bytes, expected at least 40"));
  EXPECT_THAT(load(file.substr(0, 100)),
              FailsWith(ErrorCode::Damaged,
                        concat("found 100 bytes, expected ", file.size())));
}

TEST(ModuleTest, RefusesAFlippedBitInTheBlobs) {
  std::string file = Sample().build();
  file.back() ^= 1;
  EXPECT_THAT(load(file), isDamaged("checksum"));
}

TEST(ModuleTest, RefusesMetadataThatLeavesTheFile) {
  std::string file = Sample().build();
  file[offsetof(FileHeader, metadataBytes) + 3] = 1;
  reseal(file);
  EXPECT_THAT(load(file), isDamaged("expected both to fit"));
}

TEST(ModuleTest, RefusesAMalformedFlatBuffer) {
  std::string file = Sample().build();
  file[sizeof(FileHeader) + 2] = 127;
  reseal(file);
  EXPECT_THAT(load(file), isDamaged("not a well-formed FlatBuffer"));
}

TEST(ModuleTest, RefusesAListThatIsNotAligned) {
  std::string file = Sample().build();
  const schema::Module *module = schema::GetModule(&file[sizeof(FileHeader)]);
  const auto *type = reinterpret_cast<const flatbuffers::Table *>(
      module->weights()->Get(0)->type());
  const uint8_t *field = type->GetAddressOf(schema::TensorType::VT_SHAPE);
  file[reinterpret_cast<const char *>(field) - file.data()] += 4;
  reseal(file);
  EXPECT_THAT(load(file), isDamaged("expected 8-byte alignment"));
}

TEST(ModuleTest, SurvivesRandomDamageBehindTheChecksum) {
  const std::string sound = Sample().build();
  FileHeader header;
  std::memcpy(&header, sound.data(), sizeof header);
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed)
  int verifierRefusals = 0;
  for (int trial = 0; trial < 10'000; ++trial) {
    std::string file = sound;
    file[sizeof header + random() % header.metadataBytes] =
        static_cast<char>(random());
    reseal(file);
    auto module = load(file);
    if (module.ok() && (*module)->metadata().functions()->size() > 0)
      EXPECT_EQ((*module)->peakBytes(0).size(), 2U);
    const std::string &message = module.status().message();
    verifierRefusals += !module.ok() && !message.ends_with("FlatBuffer");
  }
  // Most bytes are offsets, which FlatBuffers' own check covers, or padding.
  EXPECT_GT(verifierRefusals, 1'500);
}

struct Damage {
  const char *name;
  void (*apply)(Sample &);
  const char *message;
};

class VerifierTest : public ::testing::TestWithParam<Damage> {};

TEST_P(VerifierTest, Refuses) {
  Sample sample;
  GetParam().apply(sample);
  EXPECT_THAT(load(sample.build()), isDamaged(GetParam().message));
}

const std::vector<Damage> kDamages = {
    {"NoDevices", [](Sample &s) { s.module.device_count = 0; },
     "found 0 devices"},
    {"TooManyDevices", [](Sample &s) { s.module.device_count = 1 << 30; },
     "1073741824 devices, expected at most"},
    {"GlobalOnNoDevice", [](Sample &s) { s.module.globals[0]->device = 2; },
     "global 0: found device 2, expected one below 2"},
    {"NegativeDimension",
     [](Sample &s) { s.module.weights[0]->type->shape = {-2}; },
     "weight 0: i32[-2] has a negative dimension"},
    {"OverflowingShape",
     [](Sample &s) { s.function().inputs[0]->type->shape.assign(3, 1 << 30); },
     "is too large"},
    {"UnknownElement",
     [](Sample &s) {
       s.function().outputs[0]->type->element = ElementType{99};
     },
     "output 0: unknown element type 99"},
    {"InputOnNoDevice", [](Sample &s) { s.function().inputs[0]->device = 5; },
     "input 0: found device 5"},
    {"MissingDonor", [](Sample &s) { s.function().outputs[1]->donor = 2; },
     "found donor 2, expected one below 2"},
    {"DonorOnAnotherDevice",
     [](Sample &s) { s.function().outputs[1]->donor = 0; },
     "found its donor on device 0, expected device 1"},
    {"DonorOfAnotherSize",
     [](Sample &s) { s.function().outputs[1]->type->shape = {3}; },
     "found 8 bytes in its donor, expected 12"},
    {"DonorOfTwoOutputs",
     [](Sample &s) { s.main.donate({Space::Input, 1, 0, 0}); },
     "input 1 is donated twice"},
    {"OutputWaitForNoPartition",
     [](Sample &s) { s.function().outputs[0]->waits = {2}; },
     "output 0: found partition 2"},
    {"WaitForNoPartition", [](Sample &s) { s.partition().extra_waits = {9}; },
     "partition 0: found partition 9"},
    {"PartitionOnNoDevice", [](Sample &s) { s.partition().device = 2; },
     "partition 0: found device 2"},
    {"PartitionOnNoQueue",
     [](Sample &s) { s.partition().queue = static_cast<schema::Queue>(2); },
     "partition 0: found queue 2"},
    {"CommandsOnTheTransferQueue",
     [](Sample &s) { s.partition().queue = schema::Queue::Transfer; },
     "step 0: found commands on the Transfer queue"},
    {"InputNotWaitedFor", [](Sample &s) { s.partition().inputs = {}; },
     "input 0 is used, but not waited for"},
    {"MissingSegment", [](Sample &s) { s.partition().steps[0]->segment = 3; },
     "step 0: found segment 3"},
    {"MissingKernel", [](Sample &s) { s.dispatch().kernel = 3; },
     "command 0: found kernel 3"},
    {"MissingLocation", [](Sample &s) { s.dispatch().location = 1; },
     "found location 1"},
    {"MissingScope", [](Sample &s) { s.dispatch().scope = 0; },
     "command 0: found scope label 0, expected one below 0"},
    {"MissingKind", [](Sample &s) { s.addWork().kind = 2; },
     "kernel 0: found kind label 2, expected one below 2"},
    {"MissingType", [](Sample &s) { s.addWork().types[2] = 2; },
     "kernel 0: found type label 2"},
    {"TooFewTypes", [](Sample &s) { s.addWork().types.pop_back(); },
     "kernel 0: found 2 types, expected 3"},
    {"UnknownCommand", [](Sample &s) { s.dispatch().kind = CommandKind{3}; },
     "found command kind 3"},
    {"TooFewBindings", [](Sample &s) { s.dispatch().ranges.pop_back(); },
     "found 2 ranges, expected 3"},
    {"UnknownSpace",
     [](Sample &s) { s.dispatch().ranges[0] = {Space{4}, 0, 0, 8}; },
     "found space 4"},
    {"RangePastTheEnd",
     [](Sample &s) { s.dispatch().ranges[0] = {Space::Input, 0, 4, 8}; },
     "found 8 bytes at offset 4, expected them to lie within 8 bytes"},
    {"RangeThatWrapsAround",
     [](Sample &s) {
       s.dispatch().ranges[0] = {Space::Input, 0, UINT64_MAX, 8};
     },
     "expected them to lie within 8 bytes"},
    {"RangeOnAnotherDevice",
     [](Sample &s) { s.dispatch().ranges[0] = temporary(1); },
     "found Arena 1 on device 1, expected device 0"},
    {"DispatchIntoAnInput",
     [](Sample &s) { s.dispatch().ranges[2] = s.dispatch().ranges[0]; },
     "Input 0 cannot be written"},
    {"CopyIntoAGlobal",
     [](Sample &s) { s.copy().ranges[1] = s.dispatch().ranges[1]; },
     "Global 1 cannot be written"},
    {"CopyOfTwoSizes",
     [](Sample &s) { s.copy().ranges[1] = {Space::Arena, 0, 0, 4}; },
     "found 4 bytes of destination, expected 8"},
    {"TransferFromTheWrongDevice",
     [](Sample &s) { *s.transfer().source = temporary(1, 1); },
     "step 2: found Arena 1 on device 1, expected device 0"},
    {"TransferRunByNeitherEnd", [](Sample &s) { s.transfer().from = 1; },
     "found a transfer run by device 0"},
    {"ReadOfAnOddSize",
     [](Sample &s) { *s.function().reads[0]->range = temporary(0); },
     "read 0: found 8 bytes, expected 1 or 4"},
    {"MissingRegister", [](Sample &s) { s.main.emit(Opcode::Add, 1); },
     "instruction 3: found register 1"},
    {"MissingRead", [](Sample &s) { s.main.emit(Opcode::Read, 0, 1); },
     "found read 1"},
    {"MissingPartition", [](Sample &s) { s.main.emit(Opcode::Submit, 2); },
     "instruction 3: found partition 2"},
    {"JumpOutOfTheCode", [](Sample &s) { s.main.emit(Opcode::Jump, 0, 5); },
     "found jump target 5, expected one below 5"},
    {"UnknownOpcode", [](Sample &s) { s.main.emit(Opcode{77}); },
     "found opcode 77"},
    {"CodeWithoutAnEnd", [](Sample &s) { s.function().code.pop_back(); },
     "the code runs past its end"},
    {"TooFewArenas", [](Sample &s) { s.main.code.arena_bytes.pop_back(); },
     "found 1 arenas, expected 2"},
    {"TooFewInitializers", [](Sample &s) { s.target.initializers.pop_back(); },
     "found 1 initializers, expected 2"},
    {"FlatGrid", [](Sample &s) { s.target.kernels[0]->grid = {1}; },
     "kernel 0: found 1 grid dimensions, expected 3"},
    {"ImageOutsideTheFile", [](Sample &s) { *s.target.image = {1 << 30, 1}; },
     "image: found 1 bytes at offset 1073741824"},
    {"MissingWeight",
     [](Sample &s) { s.initializer(0).sources[0]->weight = 2; },
     "initializer 0: found weight 2"},
    {"WeightForEachDevice",
     [](Sample &s) { s.initializer(0).sources[0]->is_per_device = true; },
     "constants may differ by device"},
    {"EmptySource", [](Sample &s) { s.initializer(0).sources[0]->weight = -1; },
     "found an empty source"},
    {"SourceOfAnotherSize", [](Sample &s) { s.initializer(0).size_bytes = 16; },
     "found 8 bytes in its source, expected 16"},
    {"InitializerThatReadsAnotherDevice",
     [](Sample &s) {
       s.initializer(1).commands->commands[0]->ranges[0] = {Space::Global, 0, 0,
                                                            8};
     },
     "found Global 0 on device 1, expected device 0"},
    {"InitializerThatReadsALaterGlobal",
     [](Sample &s) {
       s.weight("later", 0);
       s.initializer(1).commands->commands[0]->ranges[0] = {Space::Global, 2, 0,
                                                            8};
     },
     "Global 2 cannot be used here"},
    {"CallThatReadsATemporaryGlobal",
     [](Sample &s) { s.module.globals[1]->is_temporary = true; },
     "Global 1 cannot be used here"},
};

INSTANTIATE_TEST_SUITE_P(, VerifierTest, ::testing::ValuesIn(kDamages),
                         [](const auto &info) { return info.param.name; });

} // namespace
} // namespace weir::test
