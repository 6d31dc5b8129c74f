//===- MpiAllReduce.cpp - Times a plain MPI_Allreduce of f32 --------------===//
// Usage: mpirun -n 2 weir-mpi-all-reduce ELEMENTS SECONDS
// Prints the median time in milliseconds.

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#define OMPI_SKIP_MPICXX
#include <mpi.h>

int main(int argc, char **argv) {
  if (argc != 3)
    return 2;
  int count = std::stoi(argv[1]), rank = 0;
  double seconds = std::stod(argv[2]);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  std::vector<float> part(count, 1), sum(count);
  auto timeOne = [&] {
    double begin = MPI_Wtime();
    MPI_Allreduce(part.data(), sum.data(), count, MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
    return MPI_Wtime() - begin;
  };
  timeOne();
  std::vector<double> times;
  double end = MPI_Wtime() + seconds;
  for (int hasTimeLeft = 1; hasTimeLeft;) {
    times.push_back(timeOne());
    hasTimeLeft = MPI_Wtime() < end;
    MPI_Bcast(&hasTimeLeft, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  std::ranges::sort(times);
  if (rank == 0)
    std::printf("%f\n", 1e3 * times[times.size() / 2]);
  MPI_Finalize();
}
