//===- ApiTest.h - A fixture that runs a built module through the C API ---===//

#pragma once

#include "runtime/api/Handles.h"
#include "runtime/include/weir/weir.hpp"
#include "tests/runtime/io/Folder.h"
#include "tests/runtime/vm/Gate.h"
#include "tests/runtime/vm/ModuleBuilder.h"

#include <bit>

namespace weir::test {

using Tensors = std::vector<TensorPtr>;

/// The timeout exists only so that a hang ends as a failure.
inline constexpr uint64_t kTestTimeoutNs = 60'000'000'000;
inline constexpr int64_t kPairExtent = 2;
inline constexpr weir_type kPairType{WEIR_ELEMENT_I32, 1, &kPairExtent};

/// Frees the error.
inline Status take(weir_error *error) {
  ErrorPtr owner(error);
  return owner ? owner->status : Status();
}

inline auto isInvalid(const std::string &text) {
  return FailsWith(ErrorCode::InvalidArgument, text);
}

inline Status waitFor(const TensorPtr &tensor) {
  return take(weir_tensor_wait(tensor.get(), kTestTimeoutNs));
}

inline bool isPending(const TensorPtr &tensor) {
  Status status = take(weir_tensor_wait(tensor.get(), 0));
  return !status.ok() && status.code() == ErrorCode::Timeout;
}

inline Pair valueOf(const TensorPtr &tensor) {
  must(waitFor(tensor));
  Pair pair;
  must(take(weir_tensor_read(tensor.get(), sizeof pair, pair.data())));
  return pair;
}

class ApiTest : public io::Folder {
protected:
  ~ApiTest() override { gate.isOpen = true; }

  Status tryToLoad(const ModuleBuilder &builder, const std::string &names) {
    std::string file = builder.build();
    WEIR_TRY(
        take(weir_module_load_memory(file.data(), file.size(), out(module))));
    WEIR_TRY(take(weir_devices_open(names.c_str(), nullptr, out(devices))));
    return take(weir_instance_create(module.get(), devices.get(), weights.get(),
                                     out(instance)));
  }
  void load(const ModuleBuilder &builder, const std::string &names = "cpu") {
    must(tryToLoad(builder, names));
  }

  /// Opens a file in which each key holds the same pair.
  void openWeights(const std::vector<std::string> &keys, Pair value,
                   std::string_view dtype = "I32") {
    std::string header, data;
    for (const std::string &key : keys) {
      header += concat(header.empty() ? "{\"" : ",\"", key, R"(":{"dtype":")",
                       dtype, R"(","shape":[2],"data_offsets":[)", data.size(),
                       ",", data.size() + sizeof value, "]}");
      data += io::asText(std::as_bytes(std::span(value)));
    }
    header += "}";
    std::string file = save("weights.safetensors",
                            io::littleEndian(header.size(), 8) + header + data);
    const char *path = file.c_str();
    must(take(weir_weights_open(&path, 1, out(weights))));
  }

  TensorPtr tensor(Pair value, size_t device = 0) const {
    TensorPtr made;
    must(take(weir_tensor_create(devices.get(), device, &kPairType,
                                 value.data(), sizeof value, out(made))));
    return made;
  }
  /// What `FunctionBuilder::hold` takes.
  TensorPtr addressOf(Gate &which, size_t device = 0) const {
    return tensor(std::bit_cast<Pair>(reinterpret_cast<uint64_t>(&which)),
                  device);
  }

  template <typename... Inputs>
  Result<Tensors> tryToCall(const char *name, const Inputs &...inputs) const {
    const weir_function *function = nullptr;
    WEIR_TRY(take(weir_module_find_function(module.get(), name, &function)));
    Tensors outputs;
    WEIR_TRY(
        take(weir::call(instance.get(), function, {inputs.get()...}, outputs)
                 .release()));
    return outputs;
  }
  /// Gives the first output.
  template <typename... Inputs>
  TensorPtr call(const char *name, const Inputs &...inputs) const {
    return std::move(must(tryToCall(name, inputs...)).at(0));
  }

  const hal::Device &device(size_t index = 0) const {
    return *(*devices->set)[index].device;
  }

  Gate &gate = Gate::make();
  ModulePtr module;
  DevicesPtr devices;
  WeightsPtr weights;
  InstancePtr instance;
};

/// `add(a, b)`.
inline void addAdd(ModuleBuilder &builder) {
  FunctionBuilder f = builder.addFunction("add");
  Range a = f.input(), b = f.input(), result = f.output();
  f.submit();
  f.sum(a, b, result);
}

/// `accumulate(total, x)`, which adds `x` to the donated `total`.
inline void addAccumulate(ModuleBuilder &builder) {
  FunctionBuilder f = builder.addFunction("accumulate");
  Range total = f.input(), x = f.input();
  f.donate(total);
  f.submit();
  f.sum(total, x, total);
}

/// `delay(x, gate)`, which gives `x` once the gate is open.
inline void addDelay(ModuleBuilder &builder) {
  FunctionBuilder f = builder.addFunction("delay");
  Range x = f.input(), gate = f.input(), result = f.output();
  f.submit();
  f.hold(gate);
  f.copy(x, result);
}

inline constexpr const char *kTwoDevices = "cpu:threads=1,cpu:threads=1";

} // namespace weir::test
