//===- Decoder.h - From one parsed instruction to ops ---------------------===//

#pragma once

#include "tests/cuda/ptx/Machine.h"

#include <optional>

namespace weir::emulator {

struct Type {
  enum Kind : uint8_t { Predicate, Unsigned, Signed, Float, Bfloat };

  Kind kind;
  /// The width of one element.
  int bits;
  /// Two 16-bit floats in one register.
  bool isPair = false;

  static std::optional<Type> parse(std::string_view name);
  bool isFloat() const { return kind == Float || kind == Bfloat; }
  bool isSigned() const { return kind == Signed; }
  bool isWide() const { return bits == 64; }
};

inline constexpr Type kPredicate{Type::Predicate, 1}, kU32{Type::Unsigned, 32},
    kU64{Type::Unsigned, 64};

inline constexpr std::string_view kSetConditional = "cudaGraphSetConditional";

struct Operand {
  /// Without a register, the operand is the constant `value`. In brackets, the
  /// two are added.
  Reg reg = kNoReg;
  /// As the register was declared.
  int bits = 0;
  int64_t value = 0;
  bool isNegated = false;
  /// Whether the operand is `kSetConditional`, which has been declared.
  bool isFunction = false;
  std::string_view label;
  /// What is in braces or parentheses, or the two sides of `|`.
  std::vector<Operand> items;
};

/// Every modifier must be taken, or the instruction counts as unknown.
class Decoder {
public:
  explicit Decoder(Code &code) : code(code) {}

  /// Decodes the instruction whose text is last in `code.sources`.
  void decode(std::string_view opcode, Operand guard,
              std::vector<Operand> operands);
  /// Two fresh planes, or one.
  Reg newRegister(bool isWide);

  std::string_view name() const { return instruction; }
  bool take(std::string_view modifier);
  /// The index of the one of `choices` that is there, or -1.
  int takeOneOf(std::initializer_list<std::string_view> choices);
  /// All modifiers that are left, in their order, joined by dots.
  std::string takeRest();
  /// The first type that is left.
  Type takeType();
  /// Whether the last modifier is a floating-point type.
  bool isFloat() const;
  [[noreturn]] void refuse() const;

  size_t operandCount() const { return operands.size(); }
  const Operand &operand(size_t index) const;
  /// A narrow integer is extended to 32 bits.
  Reg in(const Operand &operand, Type type);
  Reg in(size_t index, Type type) { return in(operand(index), type); }
  /// A register at least as wide as `type`.
  Reg out(const Operand &operand, Type type);
  Reg out(Type type) { return out(operand(0), type); }
  /// Two planes that last until the next instruction.
  Reg temporary();
  Reg constant(uint64_t value);

  Op &emit(Handler handler, std::initializer_list<Reg> regs = {},
           int64_t value = 0);
  /// Emits an op into a temporary.
  Reg compute(Handler handler, std::initializer_list<Reg> inputs);
  void move(Reg to, Reg from, bool isWide = false);
  /// The integer of `type` at bit `shift` of a word, extended to 32 bits.
  Reg extract(Reg word, Type type, int shift = 0);
  /// The narrow `parts`, first one lowest, as one word.
  Reg pack(std::span<const Reg> parts, int bits);
  /// Sets a register to a value that has been extended to 32 bits or has 64.
  void assign(const Operand &to, Reg value, Type type);

  Code &code;

private:
  std::string_view instruction;
  std::vector<std::string_view> modifiers;
  Operand guard;
  std::vector<Operand> operands;
  std::vector<Reg> temporaries;
  size_t usedTemporaries = 0;
};

// Each decoder returns whether it knows the instruction.
bool decodeInteger(Decoder &d);
bool decodeFloat(Decoder &d);
bool decodeComparison(Decoder &d);
bool decodeConversion(Decoder &d);
bool decodeMemory(Decoder &d);
bool decodeAtomic(Decoder &d);
bool decodeWarpLevel(Decoder &d);

/// A value of a float type as an f32, or an f64 if it is one. `part` picks one
/// of a pair.
Reg widenFloat(Decoder &d, Reg value, Type type, int part = 0);
/// An f64 rounded to the nearest f16 or bf16.
Reg narrowToHalf(Decoder &d, Reg value, Type type);
Reg toDouble(Decoder &d, Reg single);
Reg flushSubnormal(Decoder &d, Reg single);
/// Sets the rounding of later ops, by an index into `rn`, `rz`, `rm` and `rp`.
void setRounding(Decoder &d, int mode);

/// Calls `make` with a zero of the 32-bit or 64-bit integer that serves `type`.
template <typename Make>
Handler forInteger(Type type, Make make) {
  if (type.isWide())
    return type.isSigned() ? make(int64_t{}) : make(uint64_t{});
  return type.isSigned() ? make(int32_t{}) : make(uint32_t{});
}

/// The same, where the sign does not matter.
template <typename Make>
Handler forBits(Type type, Make make) {
  return type.isWide() ? make(uint64_t{}) : make(uint32_t{});
}

} // namespace weir::emulator
