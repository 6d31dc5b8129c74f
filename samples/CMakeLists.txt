find_package(CLI11 REQUIRED)

add_executable(sample-gpt2 gpt2/Generate.cpp)
add_executable(sample-pipeline pipeline/Stream.cpp)
target_link_libraries(sample-gpt2 PRIVATE weir_headers Weir::weir CLI11::CLI11)
target_link_libraries(sample-pipeline PRIVATE weir_headers Weir::weir CLI11::CLI11)
add_subdirectory(embed)
add_custom_target(weir_samples DEPENDS sample-embed sample-gpt2 sample-pipeline)

if(WEIR_BUILD_MPI)
  add_executable(sample-replicas processes/Replicas.cpp)
  target_link_libraries(sample-replicas PRIVATE Weir::weir weir_open_mpi)
  add_dependencies(weir_samples sample-replicas)
endif()
