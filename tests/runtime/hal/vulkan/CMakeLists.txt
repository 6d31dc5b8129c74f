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
add_custom_command(OUTPUT Subgroups.spv
  COMMAND ${WEIR_GLSLANG} --quiet --target-env vulkan1.2 -e countLanes --source-entrypoint main
          -o Subgroups.spv ${CMAKE_CURRENT_SOURCE_DIR}/Subgroups.comp
  DEPENDS Subgroups.comp)
add_custom_target(weir_vulkan_test_kernels DEPENDS Kernels.spv Subgroups.spv)

weir_test(weir-vulkan-test weir_drivers weir_io)
target_sources(weir-vulkan-test PRIVATE ../DeviceTest.cpp ../QueueTest.cpp ../StridedCopyTest.cpp)
add_dependencies(weir-vulkan-test weir_vulkan_test_kernels)
target_compile_definitions(weir-vulkan-test PRIVATE
  WEIR_VULKAN_TEST_KERNELS="${CMAKE_CURRENT_BINARY_DIR}/Kernels.spv"
  WEIR_VULKAN_SUBGROUP_KERNEL="${CMAKE_CURRENT_BINARY_DIR}/Subgroups.spv")

# Synchronization validation can stall itself when a wait is submitted before its signal. So it has
# a run of its own, of the suites that add no gates.
add_test(NAME weir-vulkan-hazard-test
  COMMAND weir-vulkan-test --gtest_filter=VulkanTest.*:VulkanStreamTest.*)
set_tests_properties(weir-vulkan-test weir-vulkan-hazard-test PROPERTIES
  ENVIRONMENT VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
  FAIL_REGULAR_EXPRESSION "Validation (Error|Warning|Performance)")
set_property(TEST weir-vulkan-hazard-test APPEND PROPERTY
  ENVIRONMENT VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT)
