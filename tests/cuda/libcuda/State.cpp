#include "tests/cuda/libcuda/State.h"

#include "tests/cuda/libcuda/Control.h"

namespace weir::emulator {

static Settings parseSettings(const char *text) {
  Settings settings;
  const std::map<std::string, int64_t *> numbers = {
      {"devices", &settings.devices},
      {"arch", &settings.arch},
      {"ptx", &settings.ptx},
      {"peers", &settings.peers},
      {"hold", &settings.hold},
      {"clock", &settings.clock},
      {"delay", &settings.delay},
      {"dry", &settings.dry},
      {"patience", &settings.patience},
      {"megabytes", &settings.megabytes},
      {"after", &settings.after},
      {"error", &settings.error},
      {"device", &settings.device},
      {"nccl", &settings.nccl},
      {"cublas", &settings.cublas},
      {"version", &settings.version},
      {"integrated", &settings.integrated},
      {"old", &settings.old}};
  std::istringstream stream(text ? text : "");
  for (std::string key, value;
       std::getline(stream, key, '=') && std::getline(stream, value, ',');) {
    if (key == "fail")
      settings.fail = value;
    else if (!numbers.contains(key) ||
             !(std::istringstream(value) >> *numbers.at(key)))
      violation("unknown setting: ", key, "=", value);
  }
  if (settings.devices > kMaxDevices)
    violation("there can be at most ", kMaxDevices, " devices");
  return settings;
}

State &state() {
  // Never destroyed, since streams may outlive `main`.
  static auto *shared =
      new State{.settings = parseSettings(std::getenv("WEIR_CUDA_DOUBLE"))};
  return *shared;
}

std::vector<CUcontext> &contextStack() {
  thread_local std::vector<CUcontext> stack;
  return stack;
}

CUstreamCaptureMode &captureMode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

CUresult State::note(std::string_view name, CUcontext context) {
  auto count = counts.find(name);
  ++(count == counts.end() ? counts[std::string(name)] : count->second);
  bool isChosen =
      name == settings.fail &&
      (settings.device < 0 || (context && context->device == settings.device));
  if (!isChosen || settings.after-- != 0)
    return CUDA_SUCCESS;
  ++failures;
  return static_cast<CUresult>(settings.error);
}

bool startKernel(std::unique_lock<std::mutex> &lock, std::string_view name,
                 CUcontext context) {
  state().reconfigured.wait(lock, [] { return !state().settings.hold; });
  if (!context->fault)
    context->fault = state().note(name, context);
  return !context->fault;
}

Call::Call(std::string_view function, Needs needs)
    : lock(state().mutex), name(function.substr(0, function.find('_'))),
      context(contextStack().empty() ? nullptr : contextStack().back()) {
  require(needs == Needs::Nothing || state().isInitialised,
          "cuInit has not been called");
  require(needs < Needs::Context || (context && context->retainCount > 0),
          "no context is current");
  simulated::charge(name);
  error = state().note(name, context);
  if (needs == Needs::SoundContext && context->fault)
    error = context->fault;
}

CUcontext Call::ownerOf(const void *handle) const {
  auto found = state().handles.find(handle);
  require(found != state().handles.end(), "a handle is null or destroyed");
  return found->second;
}

int Call::holderOf(uint64_t address) const {
  int holder = findHolder(address);
  return holder >= 0 && context->reachable >> holder & 1U ? holder
                                                          : context->device;
}

} // namespace weir::emulator

using namespace weir::emulator;

WEIR_EXPORT void weirDoubleConfigure(const char *settings) {
  std::scoped_lock lock(state().mutex);
  state().settings = parseSettings(settings);
  state().reconfigured.notify_all();
}

WEIR_EXPORT uint64_t weirDoubleCount(const char *name) {
  std::scoped_lock lock(state().mutex);
  return state().counts[name];
}
