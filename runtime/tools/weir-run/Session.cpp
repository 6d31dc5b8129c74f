#include "runtime/tools/weir-run/Session.h"

#include "runtime/io/File.h"
#include "runtime/io/Npy.h"
#include "runtime/tools/common/Progress.h"
#include "runtime/tools/common/Units.h"
#include "runtime/tools/weir-run/Dimensions.h"

namespace weir::run {
namespace {

using Clock = std::chrono::steady_clock;

Status check(weir_error *error) {
  ErrorPtr owner(error);
  return owner ? owner->status : Status();
}

const char *orNull(const std::optional<std::string> &text) {
  return text ? text->c_str() : nullptr;
}

/// On a mismatch, lists the ports that the files are for.
Status checkFileCount(const weir_function &function, std::string_view flag,
                      size_t found, const auto &ports) {
  std::string_view kind = flag == "input" ? flag : "output";
  if (found == ports.size())
    return {};
  std::string list;
  for (const auto *port : ports)
    list += concat("\n  ", port->name()->c_str(), ": ",
                   vm::describeType(*port->type(), port->extents()));
  return makeError(ErrorCode::InvalidArgument, "found ", found, " --", flag,
                   found == 1 ? " file" : " files", ", expected ", ports.size(),
                   " ", kind, ports.size() == 1 ? "" : "s", " for '",
                   function.name, list.empty() ? "'" : "':", list);
}

/// Puts the array that `flag` gave for the port at `index` in `into`.
Status store(Result<io::HostTensor> array, std::string_view flag, size_t index,
             const weir_port &port, std::span<io::HostTensor> into) {
  WEIR_TRY(array.status().withContext(
      concat(flag, " ", index, " ('", port.name, "')")));
  into[index] = *std::move(array);
  return {};
}

Result<io::HostTensor> makeZeros(const io::TensorType &type) {
  WEIR_ASSIGN(uint64_t size, type.sizeBytes());
  WEIR_ASSIGN(auto file, io::MappedFile::copyOf(std::vector<std::byte>(size)));
  return io::HostTensor{type, file->bytes(), file};
}

/// The input that an output becomes in the next call, or -1.
int64_t findSuccessor(const weir_function &function, const weir_port &output) {
  for (size_t i = 0;
       output.donation < 0 && output.state && i < function.input_count; ++i)
    if (const weir_port &input = *function.inputs[i];
        input.state && input.donation < 0 &&
        std::string_view(input.state) == output.state)
      return static_cast<int64_t>(i);
  return output.donation;
}

} // namespace

Status Session::open(const Options &options) {
  Clock::time_point start = Clock::now();
  WEIR_TRY(check(weir_module_load(options.module.c_str(), out(module))));
  WEIR_TRY(openDevices(options));
  WEIR_TRY(check(weir_module_find_function(
      module.get(), orNull(options.function), &signature)));
  loading = Clock::now() - start;

  WEIR_TRY(readInputs(options));
  const auto &results = *metadata().outputs();
  if (!options.outputs.empty())
    WEIR_TRY(
        checkFileCount(function(), "output", options.outputs.size(), results));
  if (!options.expected.empty())
    WEIR_TRY(
        checkFileCount(function(), "expect", options.expected.size(), results));
  hostExpected.resize(options.expected.size());
  for (size_t i = 0; i < hostExpected.size(); ++i)
    WEIR_TRY(store(io::readNpy(options.expected[i], getOutputType(i)), "expect",
                   i, *function().outputs[i], hostExpected));
  return {};
}

/// The files come first, since they settle the sizes of the random inputs.
Status Session::readInputs(const Options &options) {
  const auto &ports = *metadata().inputs();
  auto isZeros = [&](size_t i) {
    return options.hasNewState && ports[i]->state();
  };
  std::vector<const schema::Input *> passed;
  for (size_t i = 0; i < ports.size(); ++i)
    if (!isZeros(i))
      passed.push_back(ports[i]);
  std::vector<std::string> paths = options.inputs;
  if (paths.size() == 1 && paths[0] == "random")
    paths.assign(passed.size(), "random");
  WEIR_TRY(checkFileCount(function(), "input", paths.size(), passed));
  hostInputs.resize(ports.size());
  std::vector<const io::TensorType *> given(ports.size());
  for (size_t i = 0, next = 0; i < ports.size(); ++i) {
    std::string path = isZeros(i) ? "" : paths[next++];
    if (isZeros(i) || path == "random")
      continue;
    WEIR_TRY(store(io::readNpy(path, io::TensorType::from(*ports[i]->type()),
                               vm::countOf(ports[i]->extents()) > 0),
                   "input", i, *function().inputs[i], hostInputs));
    given[i] = &hostInputs[i].type;
  }
  WEIR_ASSIGN(sizes, chooseSizes(metadata(), given, options.dimensions));
  for (size_t i = 0; i < ports.size(); ++i)
    if (!given[i]) {
      io::TensorType type =
          vm::getTrueType(*ports[i]->type(), ports[i]->extents(), sizes);
      WEIR_TRY(
          store(isZeros(i) ? makeZeros(type) : makeRandom(type, /*seed=*/i),
                "input", i, *function().inputs[i], hostInputs));
    }
  return {};
}

io::TensorType Session::getOutputType(size_t output) const {
  const schema::Output &port = *metadata().outputs()->Get(output);
  return vm::getTrueType(*port.type(), port.extents(), sizes);
}

Status Session::load(const Options &options) {
  Clock::time_point start = Clock::now();
  WEIR_TRY(instantiate(options));
  loading += Clock::now() - start;

  inputs.resize(function().input_count);
  inputHandles.resize(inputs.size());
  outputs.resize(function().output_count);
  outputHandles.resize(outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    WEIR_TRY(upload(i));
  return {};
}

Status Session::openDevices(const Options &options) {
  const char *list = orNull(options.devices);
  weir_join_options join{.struct_size = sizeof(join),
                         .timeout_ns =
                             toNanoseconds(options.timeoutSeconds.value_or(0))};
  WEIR_TRY(
      check(options.isDistributed
                ? weir_devices_join(list, module.get(), &join, out(devices))
                : weir_devices_open(list, module.get(), out(devices))));
  // With several processes, the library's watchdog applies the timeout, and
  // names the stalled process.
  if (options.timeoutSeconds && !devices->set->communicator())
    timeout = std::chrono::nanoseconds(join.timeout_ns);
  return {};
}

Status Session::instantiate(const Options &options) {
  std::vector<const char *> paths;
  paths.reserve(options.weights.size());
  for (const std::string &path : options.weights)
    paths.push_back(path.c_str());
  WeightsPtr weights;
  WEIR_TRY(check(weir_weights_open(paths.data(), paths.size(), out(weights))));
  Progress progress([&set = *devices->set] {
    uint64_t bytes = 0;
    for (size_t i = 0; i < set.size(); ++i)
      if (!set[i].device->isRemote())
        bytes += set[i].device->memoryUse().currentBytes;
    return concat("loading: ", bytes >> 20U, " MiB on the devices");
  });
  return check(weir_instance_create(module.get(), devices.get(), weights.get(),
                                    out(instance)));
}

Status Session::upload(size_t input) {
  const weir_port &port = *function().inputs[input];
  const io::HostTensor &host = hostInputs[input];
  weir_type type{port.type.element, port.type.rank, host.type.shape.data()};
  WEIR_TRY(check(
      port.sharding.device_count > 0
          ? weir_tensor_create_sharded(devices.get(), &type, &port.sharding,
                                       host.bytes.data(), host.bytes.size(),
                                       out(inputs[input]))
          : weir_tensor_create(devices.get(), port.device, &type,
                               host.bytes.data(), host.bytes.size(),
                               out(inputs[input]))));
  host.file->release(host.bytes);
  return {};
}

Status Session::call(Ref<vm::Trace> trace) {
  for (size_t i = 0; i < inputs.size(); ++i)
    inputHandles[i] = inputs[i].get();
  WEIR_TRY(check(api::callWithTrace(instance.get(), signature, inputHandles,
                                    outputHandles, std::move(trace))));
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i].reset(outputHandles[i]);
  for (const TensorPtr &output : outputs)
    WEIR_TRY(
        explainTimeout(check(weir_tensor_wait(output.get(), timeout.count()))));
  return {};
}

Status Session::wait(const hal::TimePoint &point) const {
  return explainTimeout(point.wait(timeout));
}

Status Session::explainTimeout(const Status &status) const {
  if (status.ok() || status.code() != ErrorCode::Timeout)
    return status;
  return makeError(ErrorCode::Timeout, "'", function().name, "' ",
                   status.message(),
                   " without a result; it may loop for ever, or else raise "
                   "--timeout");
}

Status Session::feedBack() {
  for (size_t i = 0; i < outputs.size(); ++i) {
    TensorPtr output = std::move(outputs[i]);
    int64_t donor = findSuccessor(function(), *function().outputs[i]);
    if (donor < 0)
      continue;
    if (api::unwrap(output.get())->type() == hostInputs[donor].type) {
      inputs[donor] = std::move(output);
    } else if (function().inputs[donor]->donation >= 0) {
      output = nullptr;
      WEIR_TRY(upload(donor));
    }
  }
  return {};
}

Result<std::vector<std::byte>> Session::read(size_t output) const {
  std::vector<std::byte> bytes(
      process() == 0 ? *getOutputType(output).sizeBytes() : 0);
  WEIR_TRY(
      check(weir_tensor_gather(devices.get(), outputs[output].get(),
                               /*process=*/0, bytes.size(), bytes.data())));
  return bytes;
}

Result<bool> Session::broadcastFlag(bool flag) const {
  const Ref<hal::Communicator> &communicator = devices->set->communicator();
  if (!communicator)
    return flag;
  WEIR_ASSIGN(auto flags, communicator->allGather(flag ? "yes" : "no"));
  return flags[0] == "yes";
}

Status Session::finish(const Status &outcome) const {
  if (outcome.ok())
    return check(weir_devices_leave(devices.get()));
  if (devices)
    weir_devices_abort(devices.get(), outcome.message().c_str());
  return outcome;
}

} // namespace weir::run
