//===- Replicas.cpp - Weir inside an application that uses MPI itself -----===//
// The processes pair up, and each pair runs its own copy of a module for two
// devices, whose one input and one output are matrices of f32.

#include "weir/weir.hpp"

#include <cstdio>
#include <numeric>

#define OMPI_SKIP_MPICXX
#include <mpi.h>

static void check(weir_error *error) {
  if (!error)
    return;
  std::fprintf(stderr, "error: %s\n", weir_error_get_message(error));
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void printTopology(const weir_topology &topology, int replica) {
  for (size_t id = 0; id < topology.device_count; ++id) {
    const weir_device_info &device = *topology.devices[id];
    std::printf("replica %d: device %zu is %s on %s, %s\n", replica, id,
                device.name, topology.processes[device.process]->host,
                device.process == topology.this_process ? "local" : "remote");
  }
}

static void runReplica(const char *path, MPI_Comm pair, int replica) {
  weir::ModulePtr module;
  weir::DevicesPtr devices;
  weir::InstancePtr instance;
  const weir_function *function = nullptr;
  weir_join_options options = {sizeof(options), static_cast<void *>(&pair)};
  check(weir_module_load(path, weir::out(module)));
  check(weir_module_find_function(module.get(), nullptr, &function));
  check(weir_devices_join("cpu", module.get(), &options, weir::out(devices)));
  check(weir_instance_create(module.get(), devices.get(), nullptr,
                             weir::out(instance)));

  // Both processes make the same calls. Only the input's owner uses its data.
  const weir_port &port = *function->inputs[0];
  std::vector<float> x(weir_type_get_size_bytes(&port.type) / sizeof(float));
  std::iota(x.begin(), x.end(), replica + 1);
  weir::TensorPtr input;
  check(weir_tensor_create(devices.get(), port.device, &port.type, x.data(),
                           x.size() * sizeof(float), weir::out(input)));
  std::vector<weir::TensorPtr> outputs;
  check(weir::call(instance.get(), function, {input.get()}, outputs).release());

  std::vector<float> y(weir_type_get_size_bytes(&function->outputs[0]->type) /
                       sizeof(float));
  check(weir_tensor_gather(devices.get(), outputs[0].get(), WEIR_EVERY_PROCESS,
                           y.size() * sizeof(float), y.data()));
  check(weir_devices_leave(devices.get()));

  const weir_topology &topology = *weir_devices_get_topology(devices.get());
  if (topology.this_process != 1)
    return;
  printTopology(topology, replica);
  std::printf("replica %d: the sum of the result is %g\n", replica,
              std::accumulate(y.begin(), y.end(), 0.0));
}

int main(int argc, char **argv) {
  if (argc != 2) {
    std::fputs("usage: mpirun -n 4 sample-replicas MODULE\n", stderr);
    return 2;
  }
  int level = 0, rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm pair = nullptr;
  MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &pair);
  runReplica(argv[1], pair, rank / 2);
  MPI_Comm_free(&pair);
  MPI_Finalize();
}
