# Settings and helpers that every part of Weir uses.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -Wno-missing-field-initializers)

find_program(WEIR_CCACHE ccache)
if(WEIR_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # ccache skips users of a precompiled header without this sloppiness.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
      CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${WEIR_CCACHE})
endif()

# Headers are named from the top of the tree; generated ones are not linted.
add_library(weir_headers INTERFACE)
target_include_directories(weir_headers INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(weir_headers SYSTEM INTERFACE ${PROJECT_BINARY_DIR})

# For a folder of the runtime: exports only the C API, and lets the linker drop
# each function that is not used. Kernels do the work, so size comes first.
# Frame pointers shrink the unwind tables by more than they add to the code, and
# let profilers do without tables for the functions that cannot throw.
macro(weir_keep_runtime_small)
  add_compile_options(-fvisibility=hidden -ffunction-sections -fdata-sections
                      -fno-omit-frame-pointer -fno-asynchronous-unwind-tables -fno-rtti
                      $<$<CONFIG:Release>:-Os>)
  # FlatBuffers' checks stay, without the text of a template's name for each.
  add_compile_options("-DFLATBUFFERS_ASSERT(x)=((x) ? void() : __builtin_trap())")
endmacro()

# weir_precompile(TARGET [HEADER...]): parses the standard library, and those
# headers, once for the target. That halves the time to build and lint a file.
function(weir_precompile name)
  get_target_property(sources ${name} SOURCES)
  list(LENGTH sources count)
  if(count LESS 3)
    return()
  endif()
  target_precompile_headers(${name} PRIVATE <algorithm> <chrono>
    <condition_variable> <deque> <functional> <map> <memory> <mutex> <optional>
    <span> <sstream> <thread> <variant> <vector> ${ARGN})
  target_compile_options(${name} PRIVATE
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()

# weir_library(NAME [NO_PRECOMPILE] [DEPENDS lib...]): a static library of this
# folder's sources.
function(weir_library name)
  cmake_parse_arguments(ARG "NO_PRECOMPILE" "" "DEPENDS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC weir_headers ${ARG_DEPENDS})
  if(NOT ARG_NO_PRECOMPILE)
    weir_precompile(${name})
  endif()
endfunction()

# weir_optimise(LEVEL FILE...): compiles those files of the runtime with -Oz if
# they are cold, or -O2 if they are hot.
function(weir_optimise level)
  set_source_files_properties(${ARGN} PROPERTIES
    COMPILE_OPTIONS $<$<CONFIG:Release>:${level}> SKIP_PRECOMPILE_HEADERS ON)
endfunction()
