# What must hold on any libcuda. ctest gives it the double; build_tools/gpu, a GPU.
weir_test(weir-cuda-test weir_drivers weir_io)
target_sources(weir-cuda-test PRIVATE
  ../../runtime/hal/DeviceTest.cpp ../../runtime/hal/QueueTest.cpp
  ../../runtime/hal/StridedCopyTest.cpp)
add_dependencies(weir-cuda-test weir_cuda_double)
set_tests_properties(weir-cuda-test PROPERTIES
  ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:weir_cuda_double>)
target_compile_definitions(weir-cuda-test PRIVATE
  WEIR_CUDA_TEST_KERNELS="${CMAKE_CURRENT_BINARY_DIR}")
configure_file(Hal.ptx Hal.ptx COPYONLY)

# The tests of kernels whose compiler is missing are skipped.
find_program(WEIR_NVCC nvcc HINTS ${WEIR_CUDA_INCLUDE_DIR}/../bin)
if(WEIR_NVCC)
  add_custom_command(OUTPUT Known.ptx DEPENDS Known.cu Formulas.h
    COMMAND ${WEIR_NVCC} --ptx -std=c++17 -arch=sm_80 -o Known.ptx
            ${CMAKE_CURRENT_SOURCE_DIR}/Known.cu)
  target_sources(weir-cuda-test PRIVATE Known.ptx)
endif()
if(WEIR_BUILD_COMPILER)
  set(llvm /usr/lib/llvm-22/bin)
  find_program(WEIR_MLIR_OPT mlir-opt REQUIRED HINTS ${llvm})
  get_filename_component(llvm ${WEIR_MLIR_OPT} DIRECTORY)
  # MLIR leaves TF32 off and saturates integer sums. Neither changes a layout.
  add_custom_command(OUTPUT Fragments.ptx DEPENDS Fragments.mlir VERBATIM
    COMMAND ${WEIR_MLIR_OPT} ${CMAKE_CURRENT_SOURCE_DIR}/Fragments.mlir
      --convert-vector-to-gpu=use-nvgpu
      | sed "s/mmaShape = .16, 8, 8./&, tf32Enabled/"
      | ${WEIR_MLIR_OPT} --convert-nvgpu-to-nvvm --lower-affine
      --convert-gpu-to-nvvm=use-bare-ptr-memref-call-conv --reconcile-unrealized-casts
      | sed -n -e s/gpu.module/module/ -e "/^  module/,/^  }/p"
      | ${llvm}/mlir-translate --mlir-to-llvmir
      | ${llvm}/llc -mtriple=nvptx64 -mcpu=sm_80
      | sed s/.satfinite// > Fragments.ptx)
  target_sources(weir-cuda-test PRIVATE Fragments.ptx)
endif()
