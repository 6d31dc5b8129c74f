#include "hal_drivers/mpi/MpiTransport.h"

#include "runtime/base/Fork.h"

#include <array>

#include <dlfcn.h>

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#ifndef OPEN_MPI
#error "The MPI transport needs the headers of Open MPI"
#endif

namespace weir::hal::mpi {
namespace {

/// The name of the library in Open MPI 3 to 5.
constexpr const char *kLibrary = "libmpi.so.40";

#define WEIR_MPI_FUNCTIONS(X)                                                  \
  X(MPI_Cancel)                                                                \
  X(MPI_Comm_dup)                                                              \
  X(MPI_Comm_free)                                                             \
  X(MPI_Comm_rank)                                                             \
  X(MPI_Comm_set_errhandler)                                                   \
  X(MPI_Comm_size)                                                             \
  X(MPI_Error_string)                                                          \
  X(MPI_Finalize)                                                              \
  X(MPI_Finalized)                                                             \
  X(MPI_Init_thread)                                                           \
  X(MPI_Initialized)                                                           \
  X(MPI_Irecv)                                                                 \
  X(MPI_Isend)                                                                 \
  X(MPI_Query_thread)                                                          \
  X(MPI_Test)                                                                  \
  X(MPI_Wait)

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration.
#define WEIR_DECLARE(name) decltype(&::name) name = nullptr;
  WEIR_MPI_FUNCTIONS(WEIR_DECLARE) // NOLINT(readability-identifier-naming)
#undef WEIR_DECLARE
  // Open MPI's predefined handles are the addresses of its symbols.
  MPI_Comm world = nullptr, noCommunicator = nullptr;
  MPI_Datatype byte = nullptr;
  MPI_Errhandler returnErrors = nullptr;
};

/// The library stays loaded, since MPI can be started only once.
Result<Api> loadApi() {
  // Open MPI's plug-ins look for its symbols in the global scope.
  void *library = ::dlopen(kLibrary, RTLD_NOW | RTLD_GLOBAL);
  if (!library)
    return makeError(
        ErrorCode::Unavailable,
        "cannot open Open MPI (Debian's openmpi-bin): ", ::dlerror());
  Api api;
  const char *missing = nullptr;
  // An application that links MPI may have its own copy of a handle, or wrap a
  // function for profiling, and that is the one in use.
  auto take = [&]<typename T>(T &pointer, const char *name) {
    pointer = reinterpret_cast<T>(::dlsym(RTLD_DEFAULT, name));
    missing = pointer ? missing : name;
  };
#define WEIR_FIND(name) take(api.name, #name);
  WEIR_MPI_FUNCTIONS(WEIR_FIND)
#undef WEIR_FIND
  take(api.world, "ompi_mpi_comm_world");
  take(api.noCommunicator, "ompi_mpi_comm_null");
  take(api.byte, "ompi_mpi_byte");
  take(api.returnErrors, "ompi_mpi_errors_return");
  if (missing)
    return makeError(ErrorCode::Unavailable, kLibrary, " lacks ", missing);
  if (::dlsym(RTLD_DEFAULT, "MPIR_Dup_fn"))
    return makeError(ErrorCode::Unsupported,
                     "this process uses MPICH, but Weir needs Open MPI");
  return api;
}

class MpiTransport final : public Transport {
public:
  MpiTransport(const Api &api, MPI_Comm parent, bool ownsMpi)
      : api(api), parent(parent), ownsMpi(ownsMpi) {}

  Result<Place> start() override {
    int level = 0, rank = 0, size = 0;
    if (ownsMpi)
      WEIR_TRY(check(
          api.MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level)));
    WEIR_TRY(check(api.MPI_Comm_dup(parent, &own)));
    WEIR_TRY(check(api.MPI_Comm_set_errhandler(own, api.returnErrors)));
    WEIR_TRY(check(api.MPI_Comm_rank(own, &rank)));
    WEIR_TRY(check(api.MPI_Comm_size(own, &size)));
    return Place{static_cast<uint32_t>(rank), static_cast<uint32_t>(size)};
  }

  Result<Request> send(uint32_t process, uint32_t tag,
                       std::span<const std::byte> bytes) override {
    MPI_Request request = nullptr;
    WEIR_TRY(check(api.MPI_Isend(bytes.data(), bytes.size(), api.byte, process,
                                 tag, own, &request)));
    return request;
  }

  Result<Request> receive(uint32_t process, uint32_t tag,
                          std::span<std::byte> bytes) override {
    MPI_Request request = nullptr;
    int source =
        process == kAnyProcess ? MPI_ANY_SOURCE : static_cast<int>(process);
    WEIR_TRY(check(api.MPI_Irecv(bytes.data(), bytes.size(), api.byte, source,
                                 tag, own, &request)));
    return request;
  }

  Result<bool> test(Request request) override {
    auto *handle = static_cast<MPI_Request>(request);
    int isDone = 0;
    WEIR_TRY(check(api.MPI_Test(&handle, &isDone, MPI_STATUS_IGNORE)));
    return isDone != 0;
  }

  void cancel(Request request) override {
    auto *handle = static_cast<MPI_Request>(request);
    api.MPI_Cancel(&handle);
    api.MPI_Wait(&handle, MPI_STATUS_IGNORE);
  }

  Status finish() override {
    WEIR_TRY(check(api.MPI_Comm_free(&own)));
    return ownsMpi ? check(api.MPI_Finalize()) : Status();
  }

private:
  Status check(int result) const {
    if (result == MPI_SUCCESS)
      return {};
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    api.MPI_Error_string(result, text.data(), &length);
    return makeError(ErrorCode::System, text.data());
  }

  const Api api;
  MPI_Comm parent, own = nullptr;
  const bool ownsMpi;
};

} // namespace

Result<std::unique_ptr<Transport>> openTransport(const void *communicator) {
  static const ProcessStamp origin;
  WEIR_TRY(origin.check("MPI, once it has been started,"));
  WEIR_ASSIGN(Api api, loadApi());
  int isInitialised = 0, isFinalised = 0, level = MPI_THREAD_MULTIPLE;
  api.MPI_Initialized(&isInitialised);
  api.MPI_Finalized(&isFinalised);
  if (isFinalised)
    return makeError(ErrorCode::InvalidArgument,
                     "MPI has been finalised, and cannot start again; to join "
                     "more than once, initialise it in the application");
  if (isInitialised)
    api.MPI_Query_thread(&level);
  if (level != MPI_THREAD_MULTIPLE || (communicator && !isInitialised))
    return makeError(ErrorCode::InvalidArgument,
                     "an application that uses MPI must first initialise it "
                     "with MPI_THREAD_MULTIPLE");
  MPI_Comm parent =
      communicator ? *static_cast<const MPI_Comm *>(communicator) : api.world;
  if (!parent || parent == api.noCommunicator)
    return makeError(ErrorCode::InvalidArgument,
                     "found MPI_COMM_NULL, expected a communicator");
  return std::make_unique<MpiTransport>(api, parent, !isInitialised);
}

} // namespace weir::hal::mpi
