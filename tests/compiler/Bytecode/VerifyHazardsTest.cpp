//===- VerifyHazardsTest.cpp - The race detector finds planted faults -----===//

#include "compiler/Bytecode/Module.h"

#include <gmock/gmock.h>

namespace weir::bytecode {
namespace {

using schema::Opcode;
using schema::Range;
using schema::Space;
using testing::HasSubstr;

Range input() { return {Space::Input, 0, 0, 64}; }
Range arena(uint32_t device, uint64_t offset = 0) {
  return {Space::Arena, device, offset, 64};
}

template <typename T>
T &append(std::vector<std::unique_ptr<T>> &tables) {
  return *tables.emplace_back(std::make_unique<T>());
}

/// Builds one function for two devices, a partition at a time.
class VerifyHazardsTest : public testing::Test {
protected:
  VerifyHazardsTest()
      : function(append(module.functions)),
        code(append(append(module.targets).functions)) {
    module.device_count = 2;
  }

  schema::PartitionT &submit(uint32_t device,
                             std::vector<uint32_t> waits = {}) {
    function.code.emplace_back(Opcode::Submit, function.partitions.size(), 0,
                               0);
    schema::PartitionT &partition = append(function.partitions);
    partition.device = device;
    partition.waits = std::move(waits);
    append(partition.steps).segment = code.segments.size();
    append(code.segments);
    return partition;
  }

  void copy(Range source, Range destination) {
    schema::CommandT &command = append(code.segments.back()->commands);
    command.kind = schema::CommandKind::Copy;
    command.ranges = {source, destination};
  }

  void barrier() {
    append(code.segments.back()->commands).kind = schema::CommandKind::Barrier;
  }

  void transfer(Range source, Range destination) {
    auto &added = append(function.partitions.back()->steps).transfer;
    added = std::make_unique<schema::TransferT>();
    added->source = std::make_unique<Range>(source);
    added->destination = std::make_unique<Range>(destination);
  }

  /// Adds a partition that sends `source` on the Transfer queue of `device`.
  schema::PartitionT &startTransfer(uint32_t device, Range source,
                                    Range destination) {
    schema::PartitionT &partition = submit(device);
    partition.queue = schema::Queue::Transfer;
    partition.steps.clear();
    transfer(source, destination);
    return partition;
  }

  /// Device 1 uses some bytes, and then fetches the input into them.
  schema::PartitionT &useAndFetch() {
    submit(1);
    copy({Space::Global, 0, 0, 64}, arena(1));
    return startTransfer(1, input(), arena(1));
  }

  /// Device 0 makes a value, sends it, and then overwrites it.
  schema::PartitionT &sendAndOverwrite() {
    submit(0);
    copy(input(), arena(0));
    startTransfer(0, arena(0), arena(1)).waits = {0};
    schema::PartitionT &overwriter = submit(0);
    copy(input(), arena(0));
    return overwriter;
  }

  /// Makes a loop of all that was submitted.
  void repeat() {
    function.register_count = 1;
    function.code.emplace_back(Opcode::JumpIfEqual, 0, function.code.size() + 2,
                               0);
    function.code.emplace_back(Opcode::Jump, 0, 0, 0);
  }

  /// Device 0 sends the input to device 1, which copies it.
  schema::PartitionT &sendAndUse(std::vector<uint32_t> waits) {
    schema::PartitionT &sender = submit(0);
    transfer(input(), arena(1));
    submit(1, std::move(waits));
    copy(arena(1), arena(1, 64));
    return sender;
  }

  std::string findFault() {
    function.code.emplace_back(Opcode::Return, 0, 0, 0);
    MLIRContext context(MLIRContext::Threading::DISABLED);
    std::string message;
    ScopedDiagnosticHandler handler(
        &context, [&](Diagnostic &diagnostic) { message = diagnostic.str(); });
    bool isSafe = succeeded(verifyHazards(module, UnknownLoc::get(&context)));
    EXPECT_EQ(isSafe, message.empty());
    return message;
  }

private:
  schema::ModuleT module;
  schema::FunctionT &function;
  schema::FunctionCodeT &code;
};

TEST_F(VerifyHazardsTest, AcceptsAReadBehindABarrier) {
  submit(0);
  copy(input(), arena(0));
  barrier();
  copy(arena(0), arena(0, 64));
  EXPECT_EQ(findFault(), "");
}

TEST_F(VerifyHazardsTest, FindsAMissingBarrier) {
  submit(0);
  copy(input(), arena(0));
  copy(arena(0), arena(0, 64));
  EXPECT_THAT(findFault(), HasSubstr("is read while it may be written"));
}

TEST_F(VerifyHazardsTest, FindsReuseOfSomeBytesThatAreStillRead) {
  submit(0);
  copy(input(), arena(0));
  barrier();
  copy(arena(0), arena(0, 128));
  copy(input(), arena(0, 32));
  EXPECT_THAT(findFault(), HasSubstr("from byte 32 to 96, is written while"));
}

TEST_F(VerifyHazardsTest, FindsAReadOfUnwrittenBytes) {
  submit(0);
  copy(arena(0), arena(0, 64));
  EXPECT_THAT(findFault(), HasSubstr("is read before it is written"));
}

TEST_F(VerifyHazardsTest, FindsAWriteToAnInputThatIsNotDonated) {
  submit(0);
  copy({Space::Global, 0, 0, 64}, input());
  EXPECT_THAT(findFault(),
              HasSubstr("Input 0, from byte 0 to 64, is read-only"));
}

TEST_F(VerifyHazardsTest, FindsAMissingWait) {
  sendAndUse({});
  EXPECT_THAT(findFault(), HasSubstr("in partition 1, Arena 1"));
}

TEST_F(VerifyHazardsTest, FindsATransferThatOvertakesTheLastIteration) {
  sendAndUse({0});
  repeat();
  EXPECT_THAT(findFault(), HasSubstr("in partition 0, Arena 1"));
}

TEST_F(VerifyHazardsTest, AcceptsATransferThatWaitsForTheLastIteration) {
  sendAndUse({0}).extra_waits = {1};
  repeat();
  EXPECT_EQ(findFault(), "");
}

TEST_F(VerifyHazardsTest, FindsATransferWithoutItsStart) {
  useAndFetch();
  EXPECT_THAT(findFault(), HasSubstr("in partition 1, Arena 1"));
}

TEST_F(VerifyHazardsTest, AcceptsATransferThatStartsAfterTheLastUse) {
  useAndFetch().extra_waits = {0};
  EXPECT_EQ(findFault(), "");
}

TEST_F(VerifyHazardsTest, FindsATransferWithoutItsEnd) {
  sendAndOverwrite();
  EXPECT_THAT(findFault(), HasSubstr("in partition 2, Arena 0"));
}

TEST_F(VerifyHazardsTest, AcceptsAnOverwriteAfterATransfersEnd) {
  sendAndOverwrite().extra_waits = {1};
  EXPECT_EQ(findFault(), "");
}

} // namespace
} // namespace weir::bytecode
