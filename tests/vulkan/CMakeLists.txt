# The test double for libvulkan, which stands in front of the real loader.
find_library(WEIR_VULKAN_LOADER libvulkan.so.1 REQUIRED)
find_path(WEIR_SPIRV_HEADERS spirv/unified1/spirv.hpp11 REQUIRED)
add_library(weir_vulkan_double SHARED InexactLoader.cpp)
set_target_properties(weir_vulkan_double PROPERTIES OUTPUT_NAME vulkan SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(weir_vulkan_double SYSTEM PRIVATE
  ${WEIR_VULKAN_INCLUDE_DIR} ${WEIR_SPIRV_HEADERS})
target_link_libraries(weir_vulkan_double PRIVATE weir_cpu_driver ${CMAKE_DL_LIBS})
target_compile_definitions(weir_vulkan_double PRIVATE
  WEIR_VULKAN_LOADER="${WEIR_VULKAN_LOADER}")

# Another, which counts calls and can hold kernels back.
add_library(weir_vulkan_counter SHARED CountingLoader.cpp)
set_target_properties(weir_vulkan_counter PROPERTIES OUTPUT_NAME vulkan SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/counting)
target_include_directories(weir_vulkan_counter SYSTEM PRIVATE ${WEIR_VULKAN_INCLUDE_DIR})
target_link_libraries(weir_vulkan_counter PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(weir_vulkan_counter PRIVATE
  WEIR_VULKAN_LOADER="${WEIR_VULKAN_LOADER}")

# A third, which lets lavapipe take every variant of a kernel.
add_library(weir_vulkan_matrices SHARED MatrixLoader.cpp)
set_target_properties(weir_vulkan_matrices PROPERTIES OUTPUT_NAME vulkan SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/matrices)
target_include_directories(weir_vulkan_matrices SYSTEM PRIVATE
  ${WEIR_VULKAN_INCLUDE_DIR} ${WEIR_SPIRV_HEADERS})
target_link_libraries(weir_vulkan_matrices PRIVATE weir_base ${CMAKE_DL_LIBS})
target_compile_definitions(weir_vulkan_matrices PRIVATE
  WEIR_VULKAN_LOADER="${WEIR_VULKAN_LOADER}")
