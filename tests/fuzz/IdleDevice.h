//===- IdleDevice.h - A device that has memory, but runs no kernel --------===//

#pragma once

#include "runtime/hal/Driver.h"

#include <algorithm>

namespace weir::fuzz {

class IdleDevice final : public hal::Device {
public:
  explicit IdleDevice(hal::DeviceInfo info) : Device(std::move(info)) {}

private:
  struct Memory final : hal::Buffer {
    explicit Memory(uint64_t size) : Buffer(size, nullptr), bytes(size) {}
    Status write(uint64_t offset, std::span<const std::byte> from) override {
      std::ranges::copy(from, bytes.begin() + offset);
      return {};
    }
    Status read(uint64_t offset, std::span<std::byte> to) const override {
      std::copy_n(bytes.begin() + offset, to.size(), to.begin());
      return {};
    }
    std::vector<std::byte> bytes;
  };
  struct Commands final : hal::CommandBuffer {
    Status run(const hal::Bindings &,
               std::vector<hal::Timing> *) const override {
      return {};
    }
    bool isTiny() const override { return true; }
  };

  Result<Ref<hal::Buffer>> makeBuffer(uint64_t sizeBytes) override {
    return std::make_shared<Memory>(sizeBytes);
  }
  Result<Ref<hal::Executable>>
  makeExecutable(std::span<const std::byte>, std::span<const std::string>,
                 std::span<const hal::Kernel>) override {
    return std::make_shared<hal::Executable>();
  }
  Result<Ref<hal::CommandBuffer>>
  makeCommandBuffer(const hal::Executable *,
                    std::span<const hal::Command>) override {
    return std::make_shared<Commands>();
  }
};

inline constexpr std::string_view kIdleOptions[] = {"threads"};

/// The idle driver replaces the CPU's driver, and has three devices.
inline const hal::Driver kIdleDriver{
    .name = "cpu",
    .optionKeys = kIdleOptions,
    .countDevices = []() -> Result<uint32_t> { return 3; },
    .open = [](uint32_t, hal::DeviceInfo info,
               std::span<const hal::DeviceOption> options)
        -> Result<Ref<hal::Device>> {
      for (const hal::DeviceOption &option : options)
        WEIR_TRY(option.asInteger(1, 1024).status());
      return std::make_shared<IdleDevice>(std::move(info));
    }};

} // namespace weir::fuzz
