# The only test with the real cuBLASLt. It never meets the double.
find_library(WEIR_CUBLAS_LIBRARY cublasLt HINTS ${WEIR_CUBLAS_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)
if(WEIR_CUBLAS_LIBRARY)
  weir_test(weir-cublas-oracle-test weir_hal ${WEIR_CUBLAS_LIBRARY})
  target_sources(weir-cublas-oracle-test PRIVATE
    ${PROJECT_SOURCE_DIR}/hal_drivers/cuda/cublas/CublasCall.cpp)
  target_include_directories(weir-cublas-oracle-test SYSTEM PRIVATE
    ${WEIR_CUBLAS_INCLUDE_DIR} ${WEIR_CUDA_INCLUDE_DIR})
endif()
