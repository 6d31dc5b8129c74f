find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind REQUIRED CONFIG)

nanobind_add_module(weir_python NB_SUPPRESS_WARNINGS Capsules.cpp Files.cpp Native.cpp
  ../runtime/tools/common/Overwrites.cpp)
target_link_libraries(weir_python PRIVATE Weir::weir_static weir_io)
target_link_options(weir_python PRIVATE LINKER:--exclude-libs,ALL)
set(package ${CMAKE_CURRENT_BINARY_DIR}/weir)
set_target_properties(weir_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
if(WEIR_TOOLS)
  add_dependencies(weir_python ${WEIR_TOOLS})
endif()

if(SKBUILD)
  install(TARGETS weir_python DESTINATION weir COMPONENT python)
  install(TARGETS ${WEIR_TOOLS} DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  return()
endif()

# With this build folder on Python's path, the package is used without installing it.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/weir weir/*.py)
file(MAKE_DIRECTORY ${package})
foreach(source ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/weir/${source} ${package}/${source} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../bin ${package}/bin SYMBOLIC)
