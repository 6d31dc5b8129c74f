#include "hal_drivers/cpu/CpuDriver.h"

#include "hal_drivers/cpu/CpuCommandBuffer.h"
#include "hal_drivers/cpu/CpuExecutable.h"
#include "hal_drivers/cpu/Executor.h"
#include "hal_drivers/cpu/Machine.h"
#include "hal_drivers/cpu/Memory.h"
#include "hal_drivers/cpu/Resources.h"

#include <algorithm>

namespace weir::hal::cpu {
namespace {

constexpr uint64_t kMaxThreads = 1024;
constexpr std::array<std::string_view, 1> kOptionKeys = {"threads"};

class CpuBuffer final : public Buffer {
public:
  CpuBuffer(Memory memory, uint64_t sizeBytes, Executor &executor)
      : Buffer(sizeBytes, memory.get()), memory(std::move(memory)),
        executor(executor) {}
  CpuBuffer(std::span<const std::byte> borrowed, Executor &executor)
      : Buffer(borrowed.size(), const_cast<std::byte *>(borrowed.data())),
        executor(executor) {}

  void adviseSparse() override { avoidHugePages(memory); }
  void adviseLasting() override {
    if (Memory packed = executor.packer.take(capacityBytes())) {
      memory = std::move(packed);
      setHostAddress(memory.get());
    }
  }

private:
  Status write(uint64_t offset, std::span<const std::byte> source) override {
    executor.copy(source, hostAddress() + offset);
    return {};
  }
  Status read(uint64_t offset,
              std::span<std::byte> destination) const override {
    executor.copy({hostAddress() + offset, destination.size()},
                  destination.data());
    return {};
  }

  Memory memory;
  Executor &executor;
};

class CpuDevice final : public Device {
public:
  CpuDevice(DeviceInfo description, uint32_t threadCount, uint32_t coreCount)
      : Device(std::move(description)),
        executor(threadCount, coreCount, info().stressSeed) {}

  bool canRead(const Device &other) const override { return other.isOf("cpu"); }

  bool hasGuards() override { return true; }

private:
  Result<Ref<Buffer>> makeBuffer(uint64_t sizeBytes) override {
    WEIR_ASSIGN(Memory memory, allocateMemory(sizeBytes));
    return std::make_shared<CpuBuffer>(std::move(memory), sizeBytes, executor);
  }

  Ref<Buffer> makeBorrowedBuffer(std::span<const std::byte> bytes) override {
    return std::make_shared<CpuBuffer>(bytes, executor);
  }

  Result<Ref<Executable>>
  makeExecutable(std::span<const std::byte> image,
                 std::span<const std::string> requirements,
                 std::span<const Kernel> kernels) override {
    WEIR_TRY(checkRequirements(requirements));
    return CpuExecutable::load(image, kernels);
  }

  Result<Ref<CommandBuffer>>
  makeCommandBuffer(const Executable *executable,
                    std::span<const Command> commands) override {
    return recordCommands(
        executor, static_cast<const CpuExecutable *>(executable), commands);
  }

  Executor executor;
};

Result<uint32_t> countDevices() { return 1; }

Result<Ref<Device>> open(uint32_t ordinal, DeviceInfo info,
                         std::span<const DeviceOption> options) {
  uint32_t coreCount = countUsableCores();
  uint32_t threadCount = coreCount;
  for (const DeviceOption &threads : options) {
    WEIR_ASSIGN(threadCount, threads.asInteger(1, kMaxThreads));
  }
  info.memoryLimitBytes =
      std::min(info.memoryLimitBytes, countUsableMemoryBytes());
  info.model = modelName();
  info.capabilities = listCapabilities(std::min(threadCount, coreCount));
  return std::make_shared<CpuDevice>(std::move(info), threadCount, coreCount);
}

} // namespace

Driver driver() { return {"cpu", kOptionKeys, countDevices, open}; }

} // namespace weir::hal::cpu
