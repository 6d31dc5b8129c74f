//===- Native.cpp - The C API, for the Python package ---------------------===//
// Only what Python cannot do itself: handles, and waits that release the GIL
// and notice Ctrl-C. weir/_native.pyi has the types.

#include "python/Capsules.h"
#include "python/Files.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <weir/weir.hpp>

#include <algorithm>
#include <future>
#include <span>
#include <thread>

#include <unistd.h>

namespace nb = nanobind;

namespace {

using weir::python::Error;
using Clock = std::chrono::steady_clock;
using Bytes = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using ConstBytes =
    nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// How long a wait may keep a signal's handler from running.
constexpr std::chrono::nanoseconds kSignalPollInterval =
    std::chrono::milliseconds(50);

void check(weir_error *error) {
  if (weir::ErrorPtr owner{error})
    throw Error(weir_error_get_message(error));
}

/// True for success and false for a timeout. Throws for any other error.
bool checkInTime(weir_error *error) {
  if (error && weir_error_get_code(error) == WEIR_ERROR_TIMEOUT) {
    weir_error_free(error);
    return false;
  }
  check(error);
  return true;
}

/// Is a `BufferError`, as DLPack's protocol asks, and a `weir.Error` too.
struct SharingError : Error {
  using Error::Error;
};

/// As `checkInTime`, for a function that shares memory.
bool checkShared(weir_error *error) {
  if (error && weir_error_get_code(error) == WEIR_ERROR_UNSUPPORTED)
    throw SharingError(weir_error_get_message(weir::ErrorPtr(error).get()));
  return checkInTime(error);
}

weir_copy toCopyMode(std::optional<bool> copy) {
  if (!copy)
    return WEIR_COPY_IF_NEEDED;
  return *copy ? WEIR_COPY_ALWAYS : WEIR_COPY_NEVER;
}

/// Releases the GIL for the lifetime of the object.
class GilRelease {
public:
  GilRelease() = default;
  GilRelease(const GilRelease &) = delete;
  GilRelease &operator=(const GilRelease &) = delete;

  ~GilRelease() {
    // Before 3.14, Python ends a daemon thread that wants the GIL back at exit
    // with `pthread_exit`, which aborts when it unwinds to a `noexcept`
    // function. The thread sleeps until the process ends instead, as it does
    // from 3.14 on.
    try {
      PyEval_RestoreThread(thread);
    } catch (...) {
      while (true)
        ::pause();
    }
  }

private:
  PyThreadState *thread = PyEval_SaveThread();
};

template <typename Work>
auto withoutGil(Work work) {
  GilRelease release;
  return work();
}

/// Repeats `waitBriefly` until it returns true. If a signal's handler raises
/// first, cancels `instance`, which may be null.
template <typename Wait>
void waitInterruptibly(weir_instance *instance, Wait waitBriefly) {
  while (!withoutGil(waitBriefly)) {
    weir::python::runDeferredDeleters();
    if (PyErr_CheckSignals() == 0)
      continue;
    if (instance)
      weir_instance_cancel(instance);
    throw nb::python_error();
  }
  weir::python::runDeferredDeleters();
}

nb::tuple describe(const weir_type &type) {
  std::vector<int64_t> shape(type.shape, type.shape + type.rank);
  return nb::make_tuple(static_cast<int>(type.element),
                        nb::tuple(nb::cast(shape)));
}

nb::object describe(const weir_sharding &sharding, size_t rank) {
  if (sharding.device_count == 0)
    return nb::none();
  std::vector<int64_t> tiles(sharding.tiles, sharding.tiles + rank);
  std::vector<int64_t> tileOf(sharding.tile_of_device,
                              sharding.tile_of_device + sharding.device_count);
  return nb::make_tuple(nb::tuple(nb::cast(tiles)),
                        nb::tuple(nb::cast(tileOf)));
}

/// Only the axes that vary.
nb::tuple describeExtents(const weir_port &port) {
  nb::list list;
  for (size_t axis = 0; axis < port.type.rank; ++axis)
    if (const weir_extent &extent = *port.extents[axis]; extent.formula)
      list.append(nb::make_tuple(axis, extent.formula, extent.min, extent.max));
  return nb::tuple(list);
}

nb::list describe(const weir_port *const *ports, size_t count) {
  nb::list list;
  for (const weir_port *port : std::span(ports, count))
    list.append(nb::make_tuple(
        port->name, describe(port->type), port->device, port->donation >= 0,
        describe(port->sharding, port->type.rank), describeExtents(*port),
        port->state ? nb::cast(port->state) : nb::none()));
  return list;
}

struct Module {
  std::shared_ptr<weir_module> handle;

  static Module load(const std::string &path) {
    weir::ModulePtr module;
    check(weir_module_load(path.c_str(), weir::out(module)));
    return {std::move(module)};
  }

  static Module parse(const nb::bytes &data) {
    weir::ModulePtr module;
    check(weir_module_load_memory(data.data(), data.size(), weir::out(module)));
    return {std::move(module)};
  }

  nb::tuple findFunction(const std::optional<std::string> &name) const {
    const weir_function *function = nullptr;
    check(weir_module_find_function(handle.get(),
                                    name ? name->c_str() : nullptr, &function));
    return nb::make_tuple(function - weir_module_get_function(handle.get(), 0),
                          function->name,
                          describe(function->inputs, function->input_count),
                          describe(function->outputs, function->output_count));
  }

  nb::tuple getDimensions(size_t index) const {
    const weir_function &function =
        *weir_module_get_function(handle.get(), index);
    nb::list dimensions, constraints;
    for (const weir_dimension *each :
         std::span(function.dimensions, function.dimension_count))
      dimensions.append(nb::make_tuple(
          each->name, each->min, each->max,
          std::vector(each->choices, each->choices + each->choice_count)));
    for (const char *text :
         std::span(function.constraints, function.constraint_count))
      constraints.append(text);
    return nb::make_tuple(dimensions, constraints);
  }

  std::vector<std::string> listFunctions() const {
    std::vector<std::string> names;
    while (auto *each = weir_module_get_function(handle.get(), names.size()))
      names.emplace_back(each->name);
    return names;
  }
};

struct Tensor {
  weir::TensorPtr handle;
  /// The instance that Ctrl-C cancels. Null once the tensor is ready.
  std::shared_ptr<weir_instance> producer;

  nb::tuple getType() const {
    return describe(weir_tensor_get_type(handle.get()));
  }

  nb::object getSharding() const {
    return describe(weir_tensor_get_sharding(handle.get()),
                    weir_tensor_get_type(handle.get()).rank);
  }

  Tensor getShard(size_t device) const {
    Tensor shard{nullptr, producer};
    check(weir_tensor_get_shard(handle.get(), device, weir::out(shard.handle)));
    return shard;
  }

  std::optional<int> findGpu() const {
    int32_t ordinal = 0;
    check(weir_tensor_get_cuda_ordinal(handle.get(), WEIR_WHOLE_TENSOR,
                                       &ordinal));
    return ordinal < 0 ? std::nullopt : std::optional(ordinal);
  }

  /// Whether the tensor became ready in time.
  bool wait(std::optional<double> seconds) {
    Clock::time_point start = Clock::now();
    bool isReady = false;
    std::shared_ptr<weir_instance> instance = producer;
    waitInterruptibly(instance.get(), [&] {
      std::chrono::duration<double, std::nano> left = kSignalPollInterval;
      if (seconds)
        left = std::chrono::duration<double>(*seconds) - (Clock::now() - start);
      double nanoseconds =
          std::clamp<double>(left.count(), 0, kSignalPollInterval.count());
      isReady = checkInTime(weir_tensor_wait(handle.get(), nanoseconds));
      return isReady || left < kSignalPollInterval;
    });
    if (isReady)
      producer = nullptr;
    return isReady;
  }

  void read(const Bytes &into) {
    wait(std::nullopt);
    check(withoutGil([&] {
      return weir_tensor_read(handle.get(), into.size(), into.data());
    }));
  }

  DLManagedTensor *makeView() {
    wait(std::nullopt);
    DLManagedTensor *view = nullptr;
    check(
        withoutGil([&] { return weir_tensor_to_dlpack(handle.get(), &view); }));
    return view;
  }

  nb::ndarray<nb::numpy, const uint8_t, nb::ndim<1>> viewBytes() {
    DLManagedTensor *view = makeView();
    nb::capsule owner(view, [](void *pointer) noexcept {
      auto *view = static_cast<DLManagedTensor *>(pointer);
      view->deleter(view);
    });
    weir_type type = weir_tensor_get_type(handle.get());
    return {view->dl_tensor.data, {weir_type_get_size_bytes(&type)}, owner};
  }

  /// `shape` leaves out a shard's padding.
  nb::object toDlpack(const std::vector<int64_t> &shape, weir_stream stream,
                      std::optional<bool> copy, bool toHost,
                      bool isVersioned) const {
    weir_dlpack_options options{sizeof(options), stream,
                                kSignalPollInterval.count(), toCopyMode(copy),
                                toHost};
    auto make = [&]<typename Managed>(weir_error *(*function)(
                    const weir_tensor *, size_t, const weir_dlpack_options *,
                    Managed **)) {
      Managed *view = nullptr;
      waitInterruptibly(std::shared_ptr(producer).get(), [&] {
        return checkShared(
            function(handle.get(), WEIR_WHOLE_TENSOR, &options, &view));
      });
      DLTensor &array = view->dl_tensor;
      for (size_t i = 0; i < std::min<size_t>(array.ndim, shape.size()); ++i)
        array.shape[i] = std::min(array.shape[i], shape[i]);
      return weir::python::makeCapsule(view);
    };
    return isVersioned ? make(weir_tensor_export_dlpack)
                       : make(weir_tensor_export_legacy_dlpack);
  }
};

struct State {
  weir::StatePtr handle;
  std::shared_ptr<weir_instance> instance;

  void reset() const { check(weir_state_reset(handle.get())); }

  Tensor get(const std::string &name) const {
    Tensor tensor{nullptr, instance};
    waitInterruptibly(instance.get(), [&] {
      return checkInTime(
          weir_state_get(handle.get(), name.c_str(), weir::out(tensor.handle)));
    });
    return tensor;
  }

  void set(const std::string &name, const Tensor &tensor) const {
    waitInterruptibly(instance.get(), [&] {
      return checkInTime(
          weir_state_set(handle.get(), name.c_str(), tensor.handle.get()));
    });
  }
};

class Devices {
public:
  Devices(const char *list, const weir_module *module) {
    weir::DevicesPtr opened;
    check(withoutGil(
        [&] { return weir_devices_open(list, module, weir::out(opened)); }));
    devices = std::move(opened);
    const weir_topology &all = *weir_devices_get_topology(devices.get());
    for (const auto *device : std::span(all.devices, all.device_count)) {
      names.emplace_back(device->name);
      bool isCuda = device->driver == std::string_view("cuda");
      gpus.append(isCuda ? nb::cast(device->ordinal) : nb::none());
    }
  }

  bool holds(size_t device, const Tensor &tensor) const {
    return weir_tensor_is_on(tensor.handle.get(), devices.get(), device);
  }

  Tensor put(size_t device, int element, const std::vector<int64_t> &shape,
             const ConstBytes &bytes) const {
    weir_type type{static_cast<weir_element_type>(element), shape.size(),
                   shape.data()};
    Tensor tensor;
    retryWhileBusy([&] {
      return weir_tensor_create(devices.get(), device, &type, bytes.data(),
                                bytes.size(), weir::out(tensor.handle));
    });
    return tensor;
  }

  weir_stream getImportStream(size_t device) const {
    weir_stream stream = 0;
    check(weir_devices_get_import_stream(devices.get(), device, &stream));
    return stream;
  }

  Tensor fromDlpack(size_t device, const nb::handle &capsule,
                    weir_stream stream, std::optional<bool> copy) const {
    weir::python::TakenArray array(capsule);
    weir_dlpack_options options{sizeof(options), stream,
                                kSignalPollInterval.count(), toCopyMode(copy)};
    Tensor tensor;
    waitInterruptibly(instance.get(), [&] {
      weir_error *error =
          weir_tensor_import_dlpack(devices.get(), device, array.lend(),
                                    &options, weir::out(tensor.handle));
      // Each try opens the array's GPU anew, so a long wait makes few.
      options.timeout_ns = std::min<uint64_t>(2 * options.timeout_ns,
                                              16 * kSignalPollInterval.count());
      return checkShared(error);
    });
    return tensor;
  }

  Tensor assemble(int element, const std::vector<int64_t> &shape,
                  const std::vector<int64_t> &tiles,
                  const std::vector<uint32_t> &tileOf,
                  const std::vector<Tensor *> &shards,
                  std::optional<bool> copy) const {
    if (tiles.size() != shape.size() || shards.size() != names.size())
      throw nb::value_error("the sharding does not suit the shape or shards");
    weir_type type{static_cast<weir_element_type>(element), shape.size(),
                   shape.data()};
    weir_sharding sharding{tiles.data(), tileOf.size(), tileOf.data()};
    std::vector<const weir_tensor *> handles;
    handles.reserve(shards.size());
    for (const Tensor *shard : shards)
      handles.push_back(shard->handle.get());
    Tensor tensor{nullptr, instance};
    waitInterruptibly(instance.get(), [&] {
      return checkShared(weir_tensor_assemble(devices.get(), &type, &sharding,
                                              handles.data(), toCopyMode(copy),
                                              weir::out(tensor.handle)));
    });
    return tensor;
  }

  /// A tensor that has failed holds nothing up, and says why when it is read.
  void holdUp(size_t device, weir_stream stream, const Tensor &tensor) const {
    waitInterruptibly(instance.get(), [&] {
      weir::ErrorPtr error(weir_stream_wait_tensor(
          devices.get(), device, stream, tensor.handle.get(),
          kSignalPollInterval.count()));
      if (!error || weir_error_get_code(error.get()) == WEIR_ERROR_TIMEOUT)
        return !error;
      // The host waits for what the stream could not be made to.
      error.reset(
          weir_tensor_wait(tensor.handle.get(), kSignalPollInterval.count()));
      return !error || weir_error_get_code(error.get()) != WEIR_ERROR_TIMEOUT;
    });
  }

  std::vector<std::string> names;
  nb::list gpus;

protected:
  /// Repeats a call or an upload while it times out behind earlier calls.
  template <typename Attempt>
  void retryWhileBusy(Attempt attempt) const {
    waitInterruptibly(instance.get(), [&] { return checkInTime(attempt()); });
  }

  std::shared_ptr<weir_devices> devices;
  /// What Ctrl-C cancels, if anything.
  std::shared_ptr<weir_instance> instance;
};

class Instance : public Devices {
public:
  Instance(const Module &loaded, const std::optional<std::string> &list,
           const std::vector<std::string> &weights)
      : Devices(list ? list->c_str() : nullptr, loaded.handle.get()),
        module(loaded.handle) {
    // Loading cannot be cancelled, so on Ctrl-C its thread is left to finish.
    std::packaged_task task([module = module, devices = devices, weights] {
      return create(*module, *devices, weights);
    });
    std::future<weir::InstancePtr> created = task.get_future();
    std::thread(std::move(task)).detach();
    waitInterruptibly(nullptr, [&] {
      return created.wait_for(kSignalPollInterval) == std::future_status::ready;
    });
    instance = created.get();
    check(weir_devices_set_timeout(devices.get(), kSignalPollInterval.count()));
  }

  /// `bytes` are a whole array of the input's type, with `shape` if that
  /// varies.
  Tensor putInput(size_t function, size_t input, const ConstBytes &bytes,
                  const std::optional<std::vector<int64_t>> &shape) const {
    const weir_port &port =
        *weir_module_get_function(module.get(), function)->inputs[input];
    weir_type type = port.type;
    if (shape && shape->size() == type.rank)
      type.shape = shape->data();
    Tensor tensor;
    retryWhileBusy([&] {
      if (port.sharding.device_count > 0)
        return weir_tensor_create_sharded(devices.get(), &type, &port.sharding,
                                          bytes.data(), bytes.size(),
                                          weir::out(tensor.handle));
      return weir_tensor_create(devices.get(), port.device, &type, bytes.data(),
                                bytes.size(), weir::out(tensor.handle));
    });
    return tensor;
  }

  State makeState() const {
    State state{nullptr, instance};
    check(weir_state_create(instance.get(), weir::out(state.handle)));
    return state;
  }

  nb::list call(size_t index, const std::vector<Tensor *> &arguments,
                const State *state) {
    const weir_function *function =
        weir_module_get_function(module.get(), index);
    std::vector<weir_tensor *> inputs;
    inputs.reserve(arguments.size());
    for (Tensor *argument : arguments)
      inputs.push_back(argument->handle.get());
    std::vector<weir::TensorPtr> outputs;
    retryWhileBusy([&] {
      return (state ? weir::call(state->handle.get(), function, inputs, outputs)
                    : weir::call(instance.get(), function, inputs, outputs))
          .release();
    });
    nb::list results;
    for (weir::TensorPtr &output : outputs)
      results.append(Tensor{std::move(output), instance});
    return results;
  }

private:
  static weir::InstancePtr create(const weir_module &module,
                                  const weir_devices &devices,
                                  const std::vector<std::string> &files) {
    std::vector<const char *> paths;
    paths.reserve(files.size());
    for (const std::string &file : files)
      paths.push_back(file.c_str());
    weir::WeightsPtr weights;
    weir::InstancePtr instance;
    check(weir_weights_open(paths.data(), paths.size(), weir::out(weights)));
    check(weir_instance_create(&module, &devices, weights.get(),
                               weir::out(instance)));
    return instance;
  }

  std::shared_ptr<weir_module> module;
};

std::vector<std::string> listAvailableDevices() {
  std::vector<std::string> names;
  for (size_t i = 0; const char *driver = weir_driver_get_name(i); ++i) {
    size_t count = 0;
    weir_error_free(weir_driver_count_devices(i, &count));
    for (size_t ordinal = 0; ordinal < count; ++ordinal)
      names.push_back(driver + (":" + std::to_string(ordinal)));
  }
  return names;
}

std::vector<std::string> listElementTypes() {
  std::vector<std::string> names;
  while (const char *name = weir_element_type_get_name(
             static_cast<weir_element_type>(names.size())))
    names.emplace_back(name);
  return names;
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
NB_MODULE(_native, m) {
  using namespace nb::literals;
  // Handles that a daemon thread or a traceback still holds at exit are fine.
  nb::set_leak_warnings(false);
  nb::call_guard<GilRelease> releasingGil;
  nb::exception<Error> error(m, "Error");
  error.attr("__module__") = "weir";
  nb::exception<SharingError> sharingError(
      m, "SharingError", nb::make_tuple(error, nb::handle(PyExc_BufferError)));
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function(weir::python::stopDeleters));
  m.attr("version") = weir_get_version();
  m.attr("element_types") = listElementTypes();
  m.def("list_devices", listAvailableDevices, releasingGil);
  weir::python::bindFiles(m);

  nb::class_<Module>(m, "Module")
      .def_static("load", Module::load, releasingGil)
      .def_static("parse", Module::parse)
      .def("count_devices",
           [](const Module &self) {
             return weir_module_get_device_count(self.handle.get());
           })
      .def("get_dimensions", &Module::getDimensions)
      .def("list_functions", &Module::listFunctions)
      .def("find_function", &Module::findFunction, "name"_a.none());

  nb::class_<Tensor>(m, "Tensor")
      .def("get_type", &Tensor::getType)
      .def("get_sharding", &Tensor::getSharding)
      .def("get_shard", &Tensor::getShard)
      .def("find_gpu", &Tensor::findGpu)
      .def("wait", &Tensor::wait, "seconds"_a.none())
      .def("read", &Tensor::read, "into"_a.noconvert())
      .def("view_bytes", &Tensor::viewBytes)
      .def("to_dlpack", &Tensor::toDlpack, "shape"_a, "stream"_a,
           "copy"_a.none(), "to_host"_a, "is_versioned"_a);

  nb::class_<State>(m, "State")
      .def("reset", &State::reset, releasingGil)
      .def("get", &State::get)
      .def("set", &State::set);

  nb::class_<Devices>(m, "Devices")
      .def("__init__",
           [](Devices *self, const std::string &names) {
             new (self) Devices(names.c_str(), nullptr);
           })
      .def_ro("names", &Devices::names)
      .def_ro("gpus", &Devices::gpus)
      .def("holds", &Devices::holds)
      .def("put", &Devices::put)
      .def("get_import_stream", &Devices::getImportStream)
      .def("from_dlpack", &Devices::fromDlpack, "device"_a, "capsule"_a.none(),
           "stream"_a, "copy"_a.none())
      .def("assemble", &Devices::assemble, "element"_a, "shape"_a, "tiles"_a,
           "tile_of_device"_a, "shards"_a, "copy"_a.none())
      .def("hold_up", &Devices::holdUp);

  nb::class_<Instance, Devices>(m, "Instance")
      .def(nb::init<const Module &, const std::optional<std::string> &,
                    const std::vector<std::string> &>(),
           "module"_a, "devices"_a.none(), "weights"_a)
      .def("put_input", &Instance::putInput, "function"_a, "input"_a, "data"_a,
           "shape"_a.none())
      .def("make_state", &Instance::makeState)
      .def("call", &Instance::call, "function"_a, "inputs"_a, "state"_a.none());
}
