//===- Instructions.cpp - From a plan's blocks to the VM's code -----------===//

#include "compiler/Bytecode/Instructions.h"

namespace weir::bytecode {
namespace {

using schema::Opcode;

class Assembler {
public:
  explicit Assembler(schema::FunctionT &function) : function(function) {}

  void emit(const commands::Plan &plan) {
    for (const commands::BasicBlock &block : plan.blocks) {
      blockStarts.push_back(function.code.size());
      // A loop's exit resets its counter, for an outer loop to enter it again.
      if (auto counter = std::exchange(endedCounter, std::nullopt))
        emit(Opcode::Set, *counter);
      for (commands::PartitionId id = block.begin; id < block.end; ++id)
        emit(Opcode::Submit, id);
      emitExit(block);
    }
    for (schema::Instruction &jump : function.code)
      if (jump.opcode() == Opcode::Jump || jump.opcode() == Opcode::JumpIfEqual)
        jump = {jump.opcode(), jump.a(), blockStarts[jump.b()], jump.value()};
  }

private:
  /// Until all code has been emitted, a jump's `b` is the index of a block.
  void emit(Opcode opcode, uint32_t a = 0, uint32_t b = 0, int64_t value = 0) {
    function.code.emplace_back(opcode, a, b, value);
  }

  void emitExit(const commands::BasicBlock &block) {
    if (block.successors.empty())
      return emit(Opcode::Return);

    if (block.selector) {
      uint32_t selector = function.register_count++;
      emit(Opcode::Read, selector, readCount++);
      for (auto [value, successor] :
           llvm::enumerate(ArrayRef(block.successors).drop_back()))
        emit(Opcode::JumpIfEqual, selector, successor,
             static_cast<int64_t>(value));
    } else if (block.repeatCount > 0) {
      uint32_t counter = function.register_count++;
      emit(Opcode::Add, counter, 0, 1);
      emit(Opcode::JumpIfEqual, counter, block.successors.front(),
           block.repeatCount);
      endedCounter = counter;
    }
    if (block.successors.back() != blockStarts.size())
      emit(Opcode::Jump, 0, block.successors.back());
  }

  schema::FunctionT &function;
  std::vector<uint32_t> blockStarts;
  uint32_t readCount = 0;
  /// The counter of the loop that the last block ended, if it did.
  std::optional<uint32_t> endedCounter;
};

} // namespace

void emitInstructions(const commands::Plan &plan, schema::FunctionT &function) {
  Assembler(function).emit(plan);
}

} // namespace weir::bytecode
