find_package(GTest REQUIRED GLOBAL)

# weir_test(NAME [lib...]): a GoogleTest program of this folder's sources.
function(weir_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${name} PRIVATE
    weir_headers GTest::gmock GTest::gtest_main ${ARGN})
  # Optimising the tests themselves takes far longer than it saves. They derive
  # from the runtime's classes, which have no RTTI.
  target_compile_options(${name} PRIVATE -O0 -fno-rtti)
  weir_precompile(${name} <gmock/gmock.h>)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_subdirectory(hal)
add_subdirectory(io)
add_subdirectory(collectives)
add_subdirectory(vm)
add_subdirectory(faults)
add_subdirectory(topology)
