find_package(Threads REQUIRED)
add_executable(weir-machine-limits MachineLimits.cpp)
target_link_libraries(weir-machine-limits PRIVATE Threads::Threads)
target_compile_options(weir-machine-limits PRIVATE -O2 -march=native -ffp-contract=fast)

if(WEIR_BUILD_MPI)
  add_executable(weir-mpi-all-reduce MpiAllReduce.cpp)
  target_link_libraries(weir-mpi-all-reduce PRIVATE weir_open_mpi)
endif()

add_subdirectory(gpu_counts)
