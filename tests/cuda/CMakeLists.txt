# The test double for libcuda. It never leaves this machine, so it may use all
# of its instructions.
file(GLOB sources CONFIGURE_DEPENDS ptx/*.cpp libcuda/*.cpp)
add_library(weir_cuda_double SHARED ${sources})
set_target_properties(weir_cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} CXX_VISIBILITY_PRESET hidden)
target_include_directories(weir_cuda_double SYSTEM PUBLIC ${WEIR_CUDA_INCLUDE_DIR})
target_link_libraries(weir_cuda_double PRIVATE weir_headers)
target_compile_options(weir_cuda_double PRIVATE -march=native -fwrapv
  -ffp-contract=off -fno-math-errno -fno-strict-aliasing)
weir_precompile(weir_cuda_double <random>)

# The same library plays NCCL.
if(WEIR_NCCL_INCLUDE_DIR)
  target_include_directories(weir_cuda_double SYSTEM PUBLIC ${WEIR_NCCL_INCLUDE_DIR})
  file(CREATE_LINK libcuda.so.1 ${CMAKE_CURRENT_BINARY_DIR}/libnccl.so.2 SYMBOLIC)
else()
  set_source_files_properties(libcuda/NcclCollectives.cpp libcuda/NcclCommunicators.cpp
    PROPERTIES HEADER_FILE_ONLY ON)
endif()

# And cuBLASLt, under each name that the driver tries, so that it never finds the real one.
if(WEIR_CUBLAS_INCLUDE_DIR)
  target_include_directories(weir_cuda_double SYSTEM PUBLIC ${WEIR_CUBLAS_INCLUDE_DIR})
  foreach(version 11 12 13)
    file(CREATE_LINK libcuda.so.1 ${CMAKE_CURRENT_BINARY_DIR}/libcublasLt.so.${version} SYMBOLIC)
  endforeach()
  add_subdirectory(oracle)
else()
  set_source_files_properties(libcuda/Cublas.cpp libcuda/CublasProduct.cpp
    PROPERTIES HEADER_FILE_ONLY ON)
endif()

add_subdirectory(device)
add_subdirectory(driver)
