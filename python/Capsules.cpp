#include "python/Capsules.h"

#include "runtime/base/Fork.h"

#include <atomic>
#include <vector>

namespace nb = nanobind;

namespace weir::python {
namespace {

template <typename Managed>
constexpr const char *kName = "dltensor";
template <>
constexpr const char *kName<DLManagedTensorVersioned> = "dltensor_versioned";

template <typename Managed>
Managed *peek(PyObject *capsule) {
  if (!PyCapsule_IsValid(capsule, kName<Managed>))
    return nullptr;
  return static_cast<Managed *>(PyCapsule_GetPointer(capsule, kName<Managed>));
}

template <typename Managed>
void callDeleter(void *pointer) {
  // The deleter may run Python code, while an exception is on its way.
  nb::error_scope keep;
  if (auto *array = static_cast<Managed *>(pointer); array && array->deleter)
    array->deleter(array);
}

template <typename Managed>
nb::object wrap(Managed *array) {
  PyObject *capsule = PyCapsule_New(array, kName<Managed>, [](PyObject *self) {
    callDeleter<Managed>(peek<Managed>(self));
  });
  if (capsule)
    return nb::steal(capsule);
  callDeleter<Managed>(array);
  throw nb::python_error();
}

struct Deferred {
  std::vector<std::pair<void (*)(void *), void *>> deleters;
  std::atomic<bool> hasAny = false;
  /// Whether Python's main thread has been asked to run the deleters.
  bool isScheduled = false;
  bool isStopped = false;
};

std::mutex deferredMutex;
[[maybe_unused]] const int kRegistered = holdAcrossFork<deferredMutex>();

/// Never destroyed, since devices' threads may outlive `exit`.
Deferred &getDeferred() {
  static auto *deferred = new Deferred;
  return *deferred;
}

int runOnMainThread(void *) {
  {
    std::scoped_lock lock(deferredMutex);
    getDeferred().isScheduled = false;
  }
  runDeferredDeleters();
  return 0;
}

void release(void (*deleter)(void *), void *array) noexcept try {
  Deferred &deferred = getDeferred();
  std::unique_lock lock(deferredMutex);
  if (deferred.isStopped)
    return;
  if (PyGILState_Check()) {
    lock.unlock();
    return deleter(array);
  }
  deferred.deleters.emplace_back(deleter, array);
  deferred.hasAny = true;
  if (!deferred.isScheduled)
    deferred.isScheduled = Py_AddPendingCall(runOnMainThread, nullptr) == 0;
} catch (...) { // NOLINT(bugprone-empty-catch): the array is leaked.
}

template <typename Managed>
std::shared_ptr<void> own(Managed *array) {
  return {array, [](void *array) { release(callDeleter<Managed>, array); }};
}

} // namespace

nb::object makeCapsule(DLManagedTensor *array) { return wrap(array); }
nb::object makeCapsule(DLManagedTensorVersioned *array) { return wrap(array); }

TakenArray::TakenArray(const nb::handle &capsule) {
  if (auto *array = peek<DLManagedTensorVersioned>(capsule.ptr())) {
    PyCapsule_SetName(capsule.ptr(), "used_dltensor_versioned");
    owner = own(array);
    // The runtime refuses another major version, whose later fields may differ.
    description.version = array->version;
    if (array->version.major == io::kDlpackVersion.major)
      description = *array;
  } else if (auto *legacy = peek<DLManagedTensor>(capsule.ptr())) {
    PyCapsule_SetName(capsule.ptr(), "used_dltensor");
    owner = own(legacy);
    description.dl_tensor = legacy->dl_tensor;
  } else {
    throw nb::type_error("__dlpack__ did not give an unused DLPack capsule");
  }
}

DLManagedTensorVersioned *TakenArray::lend() const {
  auto *loan = new TakenArray(*this);
  loan->description.manager_ctx = loan;
  loan->description.deleter = [](DLManagedTensorVersioned *self) {
    delete static_cast<TakenArray *>(self->manager_ctx);
  };
  return &loan->description;
}

void runDeferredDeleters() {
  Deferred &deferred = getDeferred();
  if (!deferred.hasAny)
    return;
  std::unique_lock lock(deferredMutex);
  auto deleters = std::exchange(deferred.deleters, {});
  deferred.hasAny = false;
  lock.unlock();
  for (auto [deleter, array] : deleters)
    deleter(array);
}

void stopDeleters() {
  runDeferredDeleters();
  std::scoped_lock lock(deferredMutex);
  getDeferred().isStopped = true;
}

} // namespace weir::python
