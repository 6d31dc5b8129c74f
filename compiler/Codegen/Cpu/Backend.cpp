//===- Backend.cpp - From a kernel's IR to a shared library ---------------===//

#include "compiler/Codegen/Cpu/Backend.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

LLD_HAS_DRIVER(elf)

namespace weir::codegen::cpu {

using namespace mlir;

FailureOr<std::string> compileToObject(ModuleOp module,
                                       const Machine &machine) {
  auto tune = [&](llvm::Function &function) {
    function.addFnAttr("tune-cpu", machine.model);
    function.addFnAttr("prefer-vector-width",
                       std::to_string(8 * machine.vectorBytes));
  };
  return compileWithLlvm(module, *machine.createLlvmCpu(),
                         llvm::CodeGenFileType::ObjectFile, tune);
}

llvm::Expected<std::string> link(ArrayRef<std::string> objects) {
  // lld reads and writes only files.
  SmallString<128> folder;
  if (auto error = llvm::sys::fs::createUniqueDirectory("weir", folder))
    return llvm::createStringError(error, "cannot make a temporary folder: " +
                                              error.message());
  llvm::scope_exit remove(
      [&] { std::ignore = llvm::sys::fs::remove_directories(folder); });
  std::string library = (folder + "/kernels.so").str();
  std::vector<std::string> words = {
      "ld.lld",      "--shared", "--no-undefined", "--strip-all",
      "--threads=1", "-o",       library};
  for (auto [index, object] : llvm::enumerate(objects)) {
    words.push_back((folder + "/" + Twine(index) + ".o").str());
    if (llvm::Error error =
            llvm::writeToOutput(words.back(), [&](llvm::raw_ostream &file) {
              file << object;
              return llvm::Error::success();
            }))
      return error;
  }

  std::string messages;
  llvm::raw_string_ostream log(messages);
  auto arguments = llvm::map_to_vector(
      words, [](const std::string &word) { return word.c_str(); });
  if (lld::lldMain(arguments, log, log, {{lld::Gnu, &lld::elf::link}}).retCode)
    return llvm::createStringError(messages);
  auto image = llvm::MemoryBuffer::getFile(library);
  if (!image)
    return llvm::createFileError(library, image.getError());
  return (*image)->getBuffer().str();
}

} // namespace weir::codegen::cpu
