#include "runtime/vm/module/Loops.h"

#include <algorithm>

namespace weir::vm {
namespace {

using schema::Opcode;

struct LoopFinder {
  bool is(uint32_t pc, Opcode opcode, uint32_t a, int64_t value) const {
    return pc < code.size() && code[pc]->opcode() == opcode &&
           code[pc]->a() == a && code[pc]->value() == value;
  }

  /// Goes back from `pc` over submissions and counted loops, at most to the
  /// loop's start, and appends their partitions from last to first. Returns the
  /// first instruction that it has passed.
  uint32_t collect(uint32_t pc, Loop &loop) const;
  /// Each fills in `loop`, whose `start` and `exit` are set, if it has the
  /// form.
  bool matchCounted(Loop &loop) const;
  bool matchWhile(Loop &loop) const;

  const flatbuffers::Vector<const schema::Instruction *> &code;
  size_t maxPartitions;
  /// How many instructions name each register.
  std::vector<uint32_t> useCounts;
  std::vector<Loop> loops;
};

uint32_t LoopFinder::collect(uint32_t pc, Loop &loop) const {
  std::vector<uint32_t> &partitions = loop.partitions;
  while (pc > loop.start && partitions.size() < maxPartitions) {
    if (code[pc - 1]->opcode() == Opcode::Submit) {
      partitions.push_back(code[--pc]->a());
      continue;
    }
    auto inner = std::ranges::lower_bound(loops, pc - 1, {}, &Loop::exit);
    if (inner == loops.end() || inner->exit != pc - 1 || inner->count == 0 ||
        inner->varies || inner->start < loop.start ||
        static_cast<uint64_t>(inner->count) >
            (maxPartitions - partitions.size()) / inner->partitions.size())
      break;
    for (int64_t i = 0; i < inner->count; ++i)
      for (size_t at = inner->partitions.size(); at-- > 0;)
        partitions.push_back(inner->partitions[at]);
    pc = inner->start;
  }
  return pc;
}

bool LoopFinder::matchCounted(Loop &loop) const {
  if (loop.exit - loop.start < 3)
    return false;
  loop.pc = loop.exit - 3;
  const schema::Instruction &test = *code[loop.pc + 1];
  uint32_t counter = test.a();
  loop.varies = loop.start >= 2 &&
                code[loop.start - 2]->opcode() == Opcode::SetSize &&
                code[loop.start - 2]->a() == counter && test.value() == 0;
  loop.count = loop.varies ? code[loop.start - 2]->value() : test.value();
  // With no other use, a counter that counts up is zero whenever the loop is
  // entered.
  return test.opcode() == Opcode::JumpIfEqual && test.b() == loop.exit &&
         loop.count > 0 &&
         is(loop.pc, Opcode::Add, counter, loop.varies ? -1 : 1) &&
         (loop.varies || (useCounts[counter] == 3 &&
                          is(loop.exit, Opcode::Set, counter, 0))) &&
         collect(loop.pc, loop) == loop.start;
}

bool LoopFinder::matchWhile(Loop &loop) const {
  uint32_t body = collect(loop.exit - 1, loop);
  if (body - loop.start < 2)
    return false;
  loop.pc = body - 2;
  auto bodySize = std::ssize(loop.partitions);
  if (code[loop.pc]->opcode() != Opcode::Read ||
      !is(loop.pc + 1, Opcode::JumpIfEqual, code[loop.pc]->a(), 0) ||
      code[loop.pc + 1]->b() != loop.exit ||
      collect(loop.pc, loop) != loop.start)
    return false;
  // The list is backwards, and the test is to follow the body.
  std::reverse(loop.partitions.begin(), loop.partitions.begin() + bodySize);
  std::reverse(loop.partitions.begin() + bodySize, loop.partitions.end());
  return true;
}

} // namespace

std::vector<Loop> findLoops(const schema::Function &function,
                            size_t maxPartitions) {
  const auto &code = *function.code();
  LoopFinder finder{code, maxPartitions,
                    std::vector<uint32_t>(function.register_count())};
  for (const schema::Instruction *instruction : code)
    if (Opcode opcode = instruction->opcode(); opcode != Opcode::Return &&
                                               opcode != Opcode::Submit &&
                                               opcode != Opcode::Jump)
      ++finder.useCounts[instruction->a()];
  for (uint32_t pc = 0; pc < code.size(); ++pc) {
    if (code[pc]->opcode() != Opcode::Jump || code[pc]->b() > pc)
      continue;
    Loop loop{.start = code[pc]->b(), .exit = pc + 1};
    if (finder.matchCounted(loop)) {
      std::ranges::reverse(loop.partitions);
    } else {
      loop = {.start = loop.start, .exit = loop.exit};
      if (!finder.matchWhile(loop))
        continue;
    }
    if (!loop.partitions.empty())
      finder.loops.push_back(std::move(loop));
  }
  return std::move(finder.loops);
}

} // namespace weir::vm
