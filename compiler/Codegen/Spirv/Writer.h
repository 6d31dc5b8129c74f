//===- Writer.h - The words of a SPIR-V module with one compute kernel ----===//

#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <spirv/unified1/GLSL.std.450.h>
#include <spirv/unified1/spirv.hpp11>

#include <map>
#include <set>
#include <string>
#include <vector>

namespace weir::codegen::spirv {

using Id = uint32_t;

/// An operand: an id, a number or an enumerator.
struct Word {
  template <typename T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  Word(T value) : value(static_cast<uint32_t>(value)) {}
  auto operator<=>(const Word &) const = default;

  uint32_t value;
};
using Operands = llvm::ArrayRef<Word>;

struct Shader {
  std::vector<uint32_t> words;
  /// The device features that it needs, by their names in
  /// `runtime/schema/VulkanKernel.h`.
  std::set<std::string> features;
};

/// Declares each type, constant and variable once, along with the capabilities
/// that it needs. Integers are unsigned, as signs belong to instructions.
class Writer {
public:
  Writer();

  Id newId() { return nextId++; }
  void require(spv::Capability capability, llvm::StringRef feature = {});

  // Declarations.

  Id getBool() { return getType(spv::Op::OpTypeBool, {}); }
  /// An integer under 32 bits can only be loaded, stored and converted.
  Id getInteger(unsigned width);
  Id getFloat(unsigned width);
  /// A vector of one lane is `element` itself.
  Id getVector(Id element, unsigned lanes);
  Id getPointer(spv::StorageClass storage, Id pointee);
  Id getType(spv::Op op, Operands operands);

  Id getConstant(bool value);
  Id getConstant(Id type, unsigned width, uint64_t bits);
  Id getU32(uint32_t value) { return getConstant(getInteger(32), 32, value); }

  Id addVariable(spv::StorageClass storage, Id type);
  void decorate(Id target, Operands decoration);
  void decorateMember(Id type, unsigned member, Operands decoration);

  // The kernel's code.

  /// An instruction that has a result, and one that has none.
  Id compute(spv::Op op, Id type, Operands operands);
  void run(spv::Op op, Operands operands);
  Id call(GLSLstd450 function, Id type, Operands operands);

  void startBlock(Id label);
  Id getBlock() const { return block; }
  /// A phi whose second value is given later, to `closePhi`.
  struct Phi {
    Id result;
    size_t position;
  };
  Phi openPhi(Id type, Id first, Id firstBlock, Id secondBlock);
  void closePhi(const Phi &phi, Id second) { code[phi.position] = second; }

  Shader finish(llvm::StringRef name, uint32_t threads) &&;

private:
  using Section = std::vector<uint32_t>;
  Id declare(spv::Op op, Id type, Operands operands);

  Id nextId = 1, glsl, entry, block = 0;
  Section annotations, declarations, code;
  std::set<spv::Capability> capabilities;
  std::set<std::string> features;
  std::set<unsigned> floatWidths;
  llvm::SmallVector<Word> variables;
  std::map<llvm::SmallVector<Word, 4>, Id> declared;
};

} // namespace weir::codegen::spirv
