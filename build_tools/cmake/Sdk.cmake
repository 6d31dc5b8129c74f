# The public libraries, what is installed, and the packages.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The shared library is optimised as a whole. Its objects hold machine code too,
# so that everything else links as quickly as ever, and with any linker.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER 18
   AND CMAKE_SHARED_LINKER_FLAGS MATCHES "lld" AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize")
  set(lto -flto -ffat-lto-objects)
endif()

# Both libraries are made of the objects of the C API, the drivers, and all that those link.
set(objects "")
set(pending weir_api weir_drivers)
while(pending)
  list(POP_FRONT pending library)
  if(NOT TARGET ${library} OR "$<TARGET_OBJECTS:${library}>" IN_LIST objects)
    continue()
  endif()
  get_target_property(type ${library} TYPE)
  if(type STREQUAL "STATIC_LIBRARY")
    list(APPEND objects $<TARGET_OBJECTS:${library}>)
    target_compile_options(${library} PRIVATE ${lto})
    get_target_property(dependencies ${library} LINK_LIBRARIES)
    list(APPEND pending ${dependencies})
  endif()
endwhile()
add_library(weir SHARED ${objects})
add_library(weir_static STATIC ${objects})
foreach(library weir weir_static)
  add_library(Weir::${library} ALIAS ${library})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME weir LINKER_LANGUAGE CXX
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE pthread ${CMAKE_DL_LIBS})
endforeach()
# So that a project in plain C can link it.
target_link_libraries(weir_static PRIVATE stdc++ m)

# Until 1.0, each minor version has its own soname.
set_target_properties(weir PROPERTIES VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set(exports ${PROJECT_BINARY_DIR}/Exports.map)
file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: weir_*; local: *; };\n")
# Its threads may outlive the last handle by a moment, so it is never unloaded.
target_link_options(weir PRIVATE
  LINKER:--version-script=${exports},--gc-sections,-z,nodelete)
if(lto)
  # A call is inlined only where that makes the code smaller.
  target_link_options(weir PRIVATE LINKER:--fat-lto-objects,--icf=all,-O2
    LINKER:-mllvm=-inline-threshold=0,-mllvm=-inlinehint-threshold=0,-mllvm=-inline-call-penalty=5)
  include(CheckSymbolExists)
  check_symbol_exists(DT_RELR elf.h WEIR_LIBC_READS_PACKED_RELOCATIONS)
  if(WEIR_LIBC_READS_PACKED_RELOCATIONS)
    target_link_options(weir PRIVATE LINKER:-z,pack-relative-relocs)
  endif()
endif()

# Those that users get, of the tools in this build.
foreach(tool weir-compile weir-run weir-inspect weir-topology)
  if(TARGET ${tool})
    list(APPEND WEIR_TOOLS ${tool})
  endif()
endforeach()

if(SKBUILD OR NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

foreach(tool ${WEIR_TOOLS})
  if(tool STREQUAL "weir-compile")
    install(TARGETS ${tool} COMPONENT compiler)
  else()
    install(TARGETS ${tool} COMPONENT runtime)
  endif()
endforeach()

set(config ${CMAKE_INSTALL_LIBDIR}/cmake/Weir)
install(TARGETS weir weir_static EXPORT Weir COMPONENT runtime)
install(DIRECTORY runtime/include/ TYPE INCLUDE COMPONENT runtime)
install(EXPORT Weir FILE WeirConfig.cmake NAMESPACE Weir:: DESTINATION ${config}
  COMPONENT runtime)
write_basic_package_version_file(WeirConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/WeirConfigVersion.cmake DESTINATION ${config}
  COMPONENT runtime)

# Paths start from the file's own place, so an unpacked archive works anywhere.
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT weir.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@to_headers@

Name: Weir
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -lweir
Libs.private: -lstdc++ -lm -lpthread -ldl
]])
install(FILES ${PROJECT_BINARY_DIR}/weir.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
  COMPONENT runtime)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/weir-runtime COMPONENT runtime)
foreach(component runtime compiler)
  if(component STREQUAL "runtime" OR TARGET weir-compile)
    install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/weir-${component}
      COMPONENT ${component})
    list(APPEND CPACK_COMPONENTS_ALL ${component})
    string(TOUPPER ${component} upper)
    set(CPACK_ARCHIVE_${upper}_FILE_NAME
      weir-${component}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  endif()
endforeach()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME weir)
set(CPACK_PACKAGE_CONTACT "The Weir project")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SUGGESTS "libvulkan1, openmpi-bin")
set(CPACK_DEBIAN_COMPILER_PACKAGE_RECOMMENDS weir-runtime)
set(CPACK_COMPONENT_RUNTIME_DESCRIPTION "The library, its headers, and the tools that run modules.")
set(CPACK_COMPONENT_COMPILER_DESCRIPTION "weir-compile, which turns programs into modules.")
include(CPack)
