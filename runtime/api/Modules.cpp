//===- Modules.cpp - Loading modules, and their signatures ----------------===//

#include "runtime/api/Errors.h"
#include "runtime/base/Spelling.h"

using namespace weir;
using namespace weir::api;

namespace {

template <typename Declaration>
weir_port reflectPort(const Declaration &port, ReflectedModule &into) {
  weir_sharding sharding{};
  if (port.sharding())
    sharding = reflect(into.shardings.emplace_back(
        vm::getSharding(into.module->metadata(), *port.sharding())));
  const schema::TensorType &type = *port.type();
  return {.name = port.name()->c_str(),
          .type = {static_cast<weir_element_type>(type.element()),
                   type.shape()->size(), type.shape()->data()},
          .device = port.device(),
          .donation = -1,
          .sharding = sharding};
}

void reflectFunction(const schema::Function &function, ReflectedModule &into) {
  std::vector<const weir_port *> &list = into.portLists.emplace_back();
  size_t firstInput = into.ports.size(), inputCount = function.inputs()->size();
  for (const schema::Input *input : *function.inputs())
    list.push_back(&into.ports.emplace_back(reflectPort(*input, into)));
  for (const schema::Output *output : *function.outputs()) {
    weir_port &port = into.ports.emplace_back(reflectPort(*output, into));
    if (output->donor() >= 0) {
      port.donation = output->donor();
      into.ports[firstInput + port.donation].donation =
          static_cast<int64_t>(list.size() - inputCount);
    }
    list.push_back(&port);
  }
  into.functions.push_back({.name = function.name()->c_str(),
                            .input_count = inputCount,
                            .inputs = list.data(),
                            .output_count = list.size() - inputCount,
                            .outputs = list.data() + inputCount});
}

Status reflect(Result<Ref<const vm::Module>> module, weir_module **out_module) {
  auto reflected = std::make_shared<ReflectedModule>();
  WEIR_ASSIGN(reflected->module, std::move(module));
  for (const auto *function : *reflected->module->metadata().functions())
    reflectFunction(*function, *reflected);
  *out_module = new weir_module{std::move(reflected)};
  return {};
}

} // namespace

const char *weir_get_version() { return WEIR_VERSION; }

weir_error *weir_module_load(const char *path, weir_module **out_module) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_module, "out_module"));
    WEIR_TRY(require(path, "path"));
    return reflect(vm::Module::load(std::string(path)), out_module);
  });
}

weir_error *weir_module_load_memory(const void *data, size_t size_bytes,
                                    weir_module **out_module) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_module, "out_module"));
    WEIR_TRY(require(data, "data"));
    std::span bytes(static_cast<const std::byte *>(data), size_bytes);
    return reflect(vm::Module::load(bytes), out_module);
  });
}

void weir_module_release(weir_module *module) { delete module; }

size_t weir_module_get_device_count(const weir_module *module) {
  return module->reflected->module->metadata().device_count();
}

const weir_function *weir_module_get_function(const weir_module *module,
                                              size_t index) {
  const std::vector<weir_function> &functions = module->reflected->functions;
  return index < functions.size() ? &functions[index] : nullptr;
}

weir_error *weir_module_find_function(const weir_module *module,
                                      const char *name,
                                      const weir_function **out_function) {
  return guard([&]() -> Status {
    WEIR_TRY(clearOutput(out_function, "out_function"));
    WEIR_TRY(require(module, "module"));
    const std::vector<weir_function> &functions = module->reflected->functions;
    std::string_view wanted = name ? name : "main";
    std::string names;
    Suggestion suggestion(wanted);
    for (const weir_function &function : functions) {
      if (wanted == function.name || (!name && functions.size() == 1)) {
        *out_function = &function;
        return {};
      }
      suggestion.consider(function.name);
      names += concat(names.empty() ? "'" : ", '", function.name, "'");
    }
    return makeError(ErrorCode::NotFound, "the module has no function '",
                     wanted, "'; name one of ", names, suggestion.str());
  });
}
