# The loader is opened at run time, so only the headers are needed here.
find_path(WEIR_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h)
find_program(WEIR_GLSLANG glslangValidator)
if(NOT WEIR_VULKAN_INCLUDE_DIR OR NOT WEIR_GLSLANG)
  message(STATUS "Leaving out the Vulkan driver, since its headers or glslang were not found")
  return()
endif()

weir_library(weir_vulkan_driver DEPENDS weir_hal ${CMAKE_DL_LIBS})
target_include_directories(weir_vulkan_driver SYSTEM PUBLIC ${WEIR_VULKAN_INCLUDE_DIR})
target_compile_definitions(weir_vulkan_driver INTERFACE WEIR_HAS_VULKAN)
target_link_libraries(weir_drivers PUBLIC weir_vulkan_driver)

foreach(shader Copy Guard StridedCopy)
  string(TOLOWER ${shader} entry)
  add_custom_command(OUTPUT ${shader}.inc
    COMMAND ${WEIR_GLSLANG} --quiet --target-env vulkan1.2 -g0 -x -e ${entry}
            --source-entrypoint main -o ${shader}.inc ${CMAKE_CURRENT_SOURCE_DIR}/${shader}.comp
    DEPENDS ${shader}.comp)
  target_sources(weir_vulkan_driver PRIVATE ${shader}.inc)
endforeach()
