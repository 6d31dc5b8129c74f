add_library(weir_test_kernels MODULE cpu/Kernels.cpp)
target_link_libraries(weir_test_kernels PRIVATE weir_headers)

weir_test(weir-hal-test weir_drivers weir_io)
add_dependencies(weir-hal-test weir_test_kernels)
target_compile_definitions(weir-hal-test PRIVATE
  WEIR_CPU_TEST_KERNELS="$<TARGET_FILE:weir_test_kernels>")

if(TARGET weir_vulkan_driver)
  add_subdirectory(vulkan)
endif()
