//===- Module.cpp - Fuzzes the verifier of modules, and the VM behind it --===//
// The file's size and checksum are corrected first. A module that passes is
// then called, on devices that run no kernel: the VM trusts what the verifier
// let by.

#include "runtime/schema/FileFormat.h"
#include "runtime/vm/Instance.h"
#include "tests/fuzz/Fuzzer.h"
#include "tests/fuzz/IdleDevice.h"

#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace weir::fuzz {
namespace {

constexpr uint32_t kMostDevices = 4;

std::string seal(std::string_view input) {
  std::string file(input);
  schema::FileHeader header;
  if (file.size() < sizeof header)
    return file;
  std::memcpy(&header, file.data(), sizeof header);
  header.fileBytes = file.size();
  std::memcpy(file.data(), &header, sizeof header);
  constexpr size_t kStart = offsetof(schema::FileHeader, fileBytes);
  header.checksum = XXH64(&file[kStart], file.size() - kStart, 0);
  std::memcpy(file.data(), &header, sizeof header);
  return file;
}

/// Threads are slow to start, so each set of devices is opened only once.
Ref<const vm::DeviceSet> getDevices(uint32_t count) {
  static auto &sets = *new std::array<Ref<const vm::DeviceSet>, kMostDevices>;
  if (!sets[count - 1]) {
    std::string names = "cpu:memory=1M";
    for (uint32_t i = 1; i < count; ++i)
      names += ",cpu:memory=1M";
    sets[count - 1] = *vm::DeviceSet::open({&kIdleDriver, 1}, names);
  }
  return sets[count - 1];
}

/// The weights that the module wants, if they are small.
Result<io::Checkpoint> makeWeights(const vm::Module &module) {
  static const std::vector<std::byte> kZeros(size_t{1} << 16U);
  WEIR_ASSIGN(auto file, io::MappedFile::copyOf(kZeros));
  io::Checkpoint checkpoint;
  for (const schema::Weight *weight : *module.metadata().weights())
    if (uint64_t size = vm::sizeBytes(*weight->type()); size <= kZeros.size())
      checkpoint.tensors[weight->key()->str()] = {
          io::TensorType::from(*weight->type()), file->bytes().first(size),
          file};
  return checkpoint;
}

Status callWithZeros(vm::Instance &instance, uint32_t function) {
  std::vector<std::unique_ptr<vm::Tensor>> owners;
  std::vector<vm::Tensor *> inputs;
  for (const schema::Input *input :
       *instance.module().metadata().functions()->Get(function)->inputs()) {
    std::vector<std::byte> zeros(vm::sizeBytes(*input->type()));
    WEIR_ASSIGN(owners.emplace_back(),
                vm::Tensor::create(instance.devices(), 0,
                                   io::TensorType::from(*input->type()),
                                   zeros));
    inputs.push_back(owners.back().get());
  }
  WEIR_ASSIGN(auto outputs, instance.call(function, inputs));
  instance.cancel(); // The module may loop for ever.
  for (const auto &output : outputs) {
    std::vector<std::byte> bytes(*output->type().sizeBytes());
    (void)output->read(bytes);
  }
  return {};
}

Status loadAndCall(std::string_view file) {
  WEIR_ASSIGN(auto module, vm::Module::load(io::asBytes(file)));
  uint32_t deviceCount = module->metadata().device_count();
  if (deviceCount > kMostDevices)
    return {};
  WEIR_ASSIGN(io::Checkpoint weights, makeWeights(*module));
  WEIR_ASSIGN(
      auto instance,
      vm::Instance::create(module, getDevices(deviceCount), {&weights, 1}));
  for (uint32_t i = 0; i < module->metadata().functions()->size(); ++i)
    WEIR_TRY(callWithZeros(*instance, i));
  return {};
}

} // namespace

void tryInput(std::string_view input) { (void)loadAndCall(seal(input)); }

} // namespace weir::fuzz
