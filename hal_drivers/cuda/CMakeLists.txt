# libcuda is opened at run time, so only the toolkit's headers are needed here.
find_path(WEIR_CUDA_INCLUDE_DIR cudaTypedefs.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
if(NOT WEIR_CUDA_INCLUDE_DIR)
  message(STATUS "Leaving out the CUDA driver, since the toolkit's headers were not found")
  return()
endif()

weir_library(weir_cuda_driver DEPENDS weir_hal ${CMAKE_DL_LIBS})
target_include_directories(weir_cuda_driver SYSTEM PUBLIC ${WEIR_CUDA_INCLUDE_DIR})
target_compile_definitions(weir_cuda_driver INTERFACE WEIR_HAS_CUDA)

# libnccl is opened at run time too. Its header must have nonblocking communicators.
function(weir_check_nccl is_usable folder)
  file(STRINGS ${folder}/nccl.h found REGEX ncclCommInitRankConfig)
  if(NOT found)
    set(${is_usable} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_path(WEIR_NCCL_INCLUDE_DIR nccl.h HINTS ${WEIR_CUDA_INCLUDE_DIR} VALIDATOR weir_check_nccl)
if(WEIR_NCCL_INCLUDE_DIR)
  target_include_directories(weir_cuda_driver SYSTEM PUBLIC ${WEIR_NCCL_INCLUDE_DIR})
  target_compile_definitions(weir_cuda_driver PUBLIC WEIR_HAS_NCCL)
else()
  set_source_files_properties(Nccl.cpp NcclApi.cpp NcclRanks.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()

# So is libcublasLt. Its header needs those of the runtime API.
target_sources(weir_cuda_driver PRIVATE
  cublas/CaptureGate.cpp cublas/Cublas.cpp cublas/LibraryCall.cpp cublas/Products.cpp)
find_path(WEIR_CUBLAS_INCLUDE_DIR cublasLt.h HINTS ${WEIR_CUDA_INCLUDE_DIR})
if(WEIR_CUBLAS_INCLUDE_DIR)
  target_sources(weir_cuda_driver PRIVATE cublas/Capture.cpp cublas/CublasApi.cpp cublas/CublasCall.cpp)
  target_include_directories(weir_cuda_driver SYSTEM PUBLIC ${WEIR_CUBLAS_INCLUDE_DIR})
  target_compile_definitions(weir_cuda_driver PRIVATE WEIR_HAS_CUBLAS)
endif()
target_link_libraries(weir_drivers PUBLIC weir_cuda_driver)
