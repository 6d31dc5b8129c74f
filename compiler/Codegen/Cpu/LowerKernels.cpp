//===- LowerKernels.cpp - From the kernels' IR to a shared library --------===//

#include "compiler/Codegen/Common/Dispatches.h"
#include "compiler/Codegen/Common/Llvm.h"
#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

LLD_HAS_DRIVER(elf)

namespace weir::codegen::cpu {
namespace {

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

/// A shared library that needs no other.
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

} // namespace

LogicalResult lowerKernels(Target &target) {
  ModuleOp module = *target.program;
  const Machine &machine = target.machine;
  target.requirements = {machine.architecture};
  llvm::append_range(target.requirements, machine.features);
  auto objects =
      compileEach<std::string>(module, target.kernels.size(), [&](size_t i) {
        return compileToObject(*std::exchange(target.kernels[i].ir, {}),
                               machine);
      });
  if (failed(objects))
    return failure();
  // A library needs an object file, even if that is empty.
  if (objects->empty())
    objects->push_back(*compileToObject(
        *OwningOpRef<ModuleOp>(ModuleOp::create(module.getLoc())), machine));
  llvm::Expected<std::string> image = link(*objects);
  if (!image)
    return emitError(module.getLoc(), "cannot link the CPU kernels: ")
           << llvm::toString(image.takeError());
  target.image = std::move(*image);
  return success();
}

} // namespace weir::codegen::cpu
