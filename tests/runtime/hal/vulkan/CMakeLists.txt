# One SPIR-V module with all the kernels, which tests wrap into an image.
find_program(WEIR_SPIRV_LINK spirv-link REQUIRED)
set(source ${CMAKE_CURRENT_SOURCE_DIR}/Kernels.comp)
foreach(kernel add increment sumInScratch incrementCube)
  add_custom_command(OUTPUT ${kernel}.spv
    COMMAND ${WEIR_GLSLANG} --quiet --target-env vulkan1.2 -D${kernel}=main
            -e ${kernel} --source-entrypoint main -o ${kernel}.spv ${source}
    DEPENDS ${source})
  list(APPEND modules ${kernel}.spv)
endforeach()
add_custom_command(OUTPUT Kernels.spv
  COMMAND ${WEIR_SPIRV_LINK} --target-env vulkan1.2 -o Kernels.spv ${modules}
  DEPENDS ${modules})
add_custom_target(weir_vulkan_test_kernels DEPENDS Kernels.spv)

weir_test(weir-vulkan-test weir_drivers weir_io)
target_sources(weir-vulkan-test PRIVATE ../DeviceTest.cpp ../QueueTest.cpp)
add_dependencies(weir-vulkan-test weir_vulkan_test_kernels)
target_compile_definitions(weir-vulkan-test PRIVATE
  WEIR_VULKAN_TEST_KERNELS="${CMAKE_CURRENT_BINARY_DIR}/Kernels.spv")

set_tests_properties(weir-vulkan-test PROPERTIES
  ENVIRONMENT "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation;VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"
  FAIL_REGULAR_EXPRESSION "Validation (Error|Warning|Performance)")
