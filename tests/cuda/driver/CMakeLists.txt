# What only the double can show: how the driver uses CUDA, and how it fails.
weir_test(weir-cuda-double-test weir_drivers weir_io weir_cuda_double)
target_compile_definitions(weir-cuda-double-test PRIVATE
  WEIR_CUDA_HAL_KERNELS="${CMAKE_CURRENT_SOURCE_DIR}/../device/Hal.ptx")
if(NOT WEIR_CUBLAS_INCLUDE_DIR)
  set_source_files_properties(CublasTest.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
