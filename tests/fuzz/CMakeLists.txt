# build_tools/fuzz.py links and runs these, from the `fuzz` preset. Other builds
# only compile them, so that they keep up with the code.
function(weir_fuzzer name)
  if(WEIR_BUILD_FUZZERS)
    add_executable(fuzz-${name} ${name}.cpp)
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz-${name} OBJECT ${name}.cpp)
    target_compile_options(fuzz-${name} PRIVATE -O0)
  endif()
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  if(NOT ARGN STREQUAL weir_compiler) # The runtime's classes have no RTTI.
    target_compile_options(fuzz-${name} PRIVATE -fno-rtti)
  endif()
endfunction()

weir_fuzzer(DeviceNames weir_hal)
weir_fuzzer(Module weir_vm)
weir_fuzzer(Npy weir_io)
weir_fuzzer(Safetensors weir_io)
weir_fuzzer(Topology weir_topology)
if(WEIR_BUILD_COMPILER)
  weir_fuzzer(Program weir_compiler)
endif()
