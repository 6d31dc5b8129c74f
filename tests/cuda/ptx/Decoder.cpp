#include "tests/cuda/ptx/Decoder.h"

#include <algorithm>

namespace weir::emulator {

std::optional<Type> Type::parse(std::string_view name) {
  if (name == "pred")
    return kPredicate;
  bool isPair = name.ends_with("16x2");
  name.remove_suffix(isPair ? 2 : 0);
  if (name == "bf16")
    return Type{Bfloat, 16, isPair};
  if (name.empty() || std::string_view("busf").find(name[0]) == name.npos)
    return std::nullopt;
  Kind kind = name[0] == 'f' ? Float : name[0] == 's' ? Signed : Unsigned;
  for (int bits : {8, 16, 32, 64})
    if (name.substr(1) == std::to_string(bits) && (!isPair || kind == Float))
      return Type{kind, bits, isPair};
  return std::nullopt;
}

static bool decodeControl(Decoder &d) {
  if (d.name() == "bra") {
    d.take("uni");
    d.emit(nullptr).flow = Flow::Branch;
  } else if (d.name() == "ret" || d.name() == "exit") {
    d.emit(nullptr).flow = Flow::Exit;
  } else if (d.name() == "call") {
    d.take("uni");
    const std::vector<Operand> &arguments = d.operand(1).items;
    if (!d.operand(0).isFunction || arguments.size() != 2)
      d.refuse();
    d.emit(
        [](Warp &warp, const Op &op) {
          warp.forEachActive([&](int lane) {
            if (!warp.launch->setCondition)
              violation("a condition is set outside a graph",
                        warp.describe(op, lane));
            warp.launch->setCondition(
                readLane<uint64_t>(&warp.file[op.regs[0]], lane),
                readLane<uint32_t>(&warp.file[op.regs[1]], lane));
          });
        },
        {d.in(arguments[0], kU64), d.in(arguments[1], kU32)});
  } else if (d.name() == "trap") {
    d.emit([](Warp &warp, const Op &op) {
      violation("trap", warp.describe(op, std::countr_zero(warp.mask)));
    });
  } else {
    return false;
  }
  return true;
}

void Decoder::decode(std::string_view opcode, Operand newGuard,
                     std::vector<Operand> newOperands) {
  guard = std::move(newGuard);
  operands = std::move(newOperands);
  usedTemporaries = 0;
  instruction = opcode.substr(0, opcode.find('.'));
  modifiers.clear();
  for (size_t at = instruction.size(); at < opcode.size();) {
    size_t end = opcode.find('.', at + 1);
    modifiers.push_back(opcode.substr(at + 1, end - at - 1));
    at = end;
  }
  bool isKnown = decodeControl(*this) || decodeMemory(*this) ||
                 decodeAtomic(*this) || decodeWarpLevel(*this) ||
                 decodeConversion(*this) || decodeComparison(*this) ||
                 (isFloat() ? decodeFloat(*this) : decodeInteger(*this));
  if (!isKnown || !modifiers.empty())
    refuse();
}

void Decoder::refuse() const {
  violation("unknown instruction: ", code.sources.back());
}

bool Decoder::take(std::string_view modifier) {
  return std::erase(modifiers, modifier) > 0;
}

int Decoder::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (const std::string_view &choice : choices)
    if (take(choice))
      return &choice - choices.begin();
  return -1;
}

std::string Decoder::takeRest() {
  std::string rest;
  for (std::string_view modifier : modifiers)
    rest.append(rest.empty() ? "" : ".").append(modifier);
  modifiers.clear();
  return rest;
}

Type Decoder::takeType() {
  for (auto at = modifiers.begin(); at != modifiers.end(); ++at) {
    if (std::optional<Type> type = Type::parse(*at)) {
      modifiers.erase(at);
      return *type;
    }
  }
  refuse();
}

bool Decoder::isFloat() const {
  auto type = modifiers.empty() ? std::nullopt : Type::parse(modifiers.back());
  return type && type->isFloat();
}

const Operand &Decoder::operand(size_t index) const {
  if (index >= operands.size())
    refuse();
  return operands[index];
}

Reg Decoder::newRegister(bool isWide) {
  return std::exchange(code.planeCount, code.planeCount + (isWide ? 2 : 1));
}

Reg Decoder::temporary() {
  if (usedTemporaries == temporaries.size())
    temporaries.push_back(newRegister(true));
  return temporaries[usedTemporaries++];
}

Reg Decoder::constant(uint64_t value) {
  auto [entry, isNew] = code.constants.try_emplace(value);
  if (isNew)
    entry->second = newRegister(true);
  return entry->second;
}

Reg Decoder::in(const Operand &operand, Type type) {
  if (!operand.items.empty() || !operand.label.empty() ||
      (operand.reg && (operand.bits < type.bits || operand.value)))
    refuse();
  Reg reg = operand.reg ? operand.reg : constant(operand.value);
  if (operand.isNegated)
    return compute(lanewise<bool, bool>(std::logical_not()), {reg});
  return type.kind == Type::Predicate || type.isFloat() ? reg
                                                        : extract(reg, type);
}

Reg Decoder::out(const Operand &operand, Type type) {
  if (operand.label == "_")
    return temporary();
  if (operand.reg < kFirstFreeReg || operand.bits < type.bits)
    refuse();
  return operand.reg;
}

Op &Decoder::emit(Handler handler, std::initializer_list<Reg> regs,
                  int64_t value) {
  Op op{.run = handler,
        .isGuardNegated = guard.isNegated,
        .guard = guard.reg,
        .source = static_cast<uint32_t>(code.sources.size() - 1),
        .value = value};
  std::ranges::copy(regs, op.regs.begin());
  return code.ops.emplace_back(op);
}

Reg Decoder::compute(Handler handler, std::initializer_list<Reg> inputs) {
  Op &op = emit(handler, {temporary()});
  std::ranges::copy(inputs, op.regs.begin() + 1);
  return op.regs[0];
}

void Decoder::move(Reg to, Reg from, bool isWide) {
  for (Reg plane = 0; plane <= isWide; ++plane)
    emit([](Warp &w, const Op &op) { w.write(op.regs[0], w.file[op.regs[1]]); },
         {to + plane, from + plane});
}

Reg Decoder::extract(Reg word, Type type, int shift) {
  if (type.bits >= 32)
    return word;
  Handler handler = forInteger(type, []<typename T>(T) {
    return lanewise<T, T, uint32_t, uint32_t>(
        [](T x, uint32_t up, uint32_t down) { return x << up >> down; });
  });
  return compute(handler, {word, constant(32 - type.bits - shift),
                           constant(32 - type.bits)});
}

Reg Decoder::pack(std::span<const Reg> parts, int bits) {
  Handler prepend = lanewise<uint32_t, uint32_t, uint32_t, uint32_t>(
      [](uint32_t high, uint32_t low, uint32_t bits) {
        return high << bits | (low & ((1U << bits) - 1));
      });
  Reg word = parts.back();
  for (size_t i = parts.size() - 1; i-- > 0;)
    word = compute(prepend, {word, parts[i], constant(bits)});
  return word;
}

void Decoder::assign(const Operand &to, Reg value, Type type) {
  Reg reg = out(to, type);
  if (reg != value)
    move(reg, value, type.isWide());
  if (to.bits < 64 || type.isWide())
    return;
  if (type.isSigned())
    emit(lanewise<int32_t, int32_t>([](int32_t x) { return x >> 31; }),
         {reg + 1, reg});
  else
    move(reg + 1, constant(0));
}

} // namespace weir::emulator
