//===- Modules.cpp - Loading modules, and their signatures ----------------===//

#include "runtime/api/Errors.h"
#include "runtime/base/Spelling.h"

using namespace weir;
using namespace weir::api;

namespace {

/// An array of zeros that lasts as long as `into`.
template <typename T>
T *makeArray(size_t count, ReflectedModule &into) {
  Ref<std::byte[]> bytes(new std::byte[count * sizeof(T)]());
  into.parts.push_back(bytes);
  return reinterpret_cast<T *>(bytes.get());
}

/// The C API lists a struct that may grow by pointers.
template <typename T>
T **makeList(size_t count, ReflectedModule &into) {
  T *items = makeArray<T>(count, into), **list = makeArray<T *>(count, into);
  for (size_t i = 0; i < count; ++i)
    list[i] = &items[i];
  return list;
}

const weir_extent *const *reflectExtents(const schema::TensorType &type,
                                         const vm::Extents *extents,
                                         ReflectedModule &into) {
  weir_extent **list = makeList<weir_extent>(type.shape()->size(), into);
  for (uint32_t axis = 0; int64_t size : *type.shape()) {
    const schema::Extent *extent = vm::findExtent(extents, axis);
    *list[axis++] = extent ? weir_extent{extent->min(), extent->max(),
                                         extent->formula()->c_str()}
                           : weir_extent{size, size};
  }
  return list;
}

template <typename Declaration>
weir_port reflectPort(const Declaration &port, ReflectedModule &into) {
  weir_sharding sharding{};
  if (port.sharding()) {
    auto kept = std::make_shared<const collectives::Sharding>(
        vm::getSharding(into.module->metadata(), *port.sharding()));
    into.parts.push_back(kept);
    sharding = reflect(*kept);
  }
  const schema::TensorType &type = *port.type();
  return {.name = port.name()->c_str(),
          .type = {static_cast<weir_element_type>(type.element()),
                   type.shape()->size(), type.shape()->data()},
          .device = port.device(),
          .donation = -1,
          .sharding = sharding,
          .extents = reflectExtents(type, port.extents(), into),
          .state = port.state() ? port.state()->c_str() : nullptr};
}

weir_function reflectFunction(const schema::Function &function,
                              ReflectedModule &into) {
  uint32_t inputCount = function.inputs()->size(),
           outputCount = function.outputs()->size();
  weir_port **inputs = makeList<weir_port>(inputCount + outputCount, into),
            **outputs = inputs + inputCount;
  for (uint32_t i = 0; i < inputCount; ++i)
    *inputs[i] = reflectPort(*function.inputs()->Get(i), into);
  for (uint32_t i = 0; i < outputCount; ++i) {
    const schema::Output &output = *function.outputs()->Get(i);
    *outputs[i] = reflectPort(output, into);
    if (output.donor() >= 0) {
      outputs[i]->donation = output.donor();
      inputs[output.donor()]->donation = i;
    }
  }

  uint32_t dimensionCount = vm::countOf(function.dimensions());
  weir_dimension **dimensions = makeList<weir_dimension>(dimensionCount, into);
  for (uint32_t i = 0; i < dimensionCount; ++i) {
    const schema::Dimension &each = *function.dimensions()->Get(i);
    uint32_t count = vm::countOf(each.choices());
    *dimensions[i] = {each.name()->c_str(), each.min(), each.max(), count,
                      count > 0 ? each.choices()->data() : nullptr};
  }
  uint32_t constraintCount = vm::countOf(function.constraints());
  const char **constraints = makeArray<const char *>(constraintCount, into);
  for (uint32_t i = 0; i < constraintCount; ++i)
    constraints[i] = function.constraints()->Get(i)->text()->c_str();
  return {.name = function.name()->c_str(),
          .input_count = inputCount,
          .inputs = inputs,
          .output_count = outputCount,
          .outputs = outputs,
          .dimension_count = dimensionCount,
          .dimensions = dimensions,
          .constraint_count = constraintCount,
          .constraints = constraints};
}

Status reflect(Result<Ref<const vm::Module>> module, weir_module **out_module) {
  auto reflected = std::make_shared<ReflectedModule>();
  WEIR_ASSIGN(reflected->module, std::move(module));
  for (const auto *function : *reflected->module->metadata().functions())
    reflected->functions.push_back(reflectFunction(*function, *reflected));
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
