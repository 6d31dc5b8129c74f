//===- Writer.h - The words of a SPIR-V module with one compute kernel ----===//

#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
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

/// What Debian 12's headers lack, of SPV_KHR_cooperative_matrix and
/// SPV_KHR_bfloat16.
inline constexpr spv::Capability kMatrixCapability{6022},
    kBfloat16Capability{5116}, kBfloat16MatrixCapability{5118};
inline constexpr spv::Op kOpTypeMatrix{4456}, kOpMatrixLoad{4457},
    kOpMatrixStore{4458}, kOpMatrixMulAdd{4459};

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
  void addExtension(llvm::StringRef name) { extensions.insert(name); }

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
  /// The u32 that the driver gives as specialization constant `number`.
  Id addSpecConstant(uint32_t number, uint32_t fallback);
  /// `op` of two u32 constants, of which either may be specialized.
  Id getSpecConstant(spv::Op op, Id left, Id right);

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

  /// The blocks of a loop, which is written by `startLoop`, its phis,
  /// `testLoop`, its body and `endLoop`.
  struct Loop {
    Id before, header, latch, merge;
  };
  Loop startLoop();
  void testLoop(const Loop &loop, spv::LoopControlMask control,
                llvm::function_ref<Id()> test);
  void endLoop(const Loop &loop);

  Shader finish(llvm::StringRef name, uint32_t threads) &&;

private:
  using Section = std::vector<uint32_t>;
  Id declare(spv::Op op, Id type, Operands operands);

  Id nextId = 1, glsl, entry, block = 0;
  Section annotations, declarations, locals, code;
  /// Where the `locals` go in `code`.
  size_t firstBlock;
  std::set<llvm::StringRef> extensions;
  std::set<spv::Capability> capabilities;
  std::set<std::string> features;
  std::set<unsigned> floatWidths;
  llvm::SmallVector<Word> variables;
  std::map<llvm::SmallVector<Word, 4>, Id> declared;
};

} // namespace weir::codegen::spirv
