# Finds MLIR 22, and defines the helpers that the compiler's stages are built with.

find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_package(MLIR REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/mlir)
find_program(WEIR_TABLEGEN mlir-tblgen REQUIRED HINTS ${LLVM_TOOLS_BINARY_DIR})

add_library(weir_mlir INTERFACE)
target_include_directories(weir_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS})
target_link_libraries(weir_mlir INTERFACE weir_headers MLIR LLVM)
target_compile_options(weir_mlir INTERFACE -fno-exceptions
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-fpch-instantiate-templates -Xclang -fno-pch-timestamp>")

# One precompiled header makes each file about eight times quicker to compile.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(weir_precompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(weir_precompiled PRIVATE weir_mlir)
target_precompile_headers(weir_precompiled PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/LLVMIR/LLVMDialect.h> <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/SCF/IR/SCF.h> <mlir/Dialect/Vector/IR/VectorOps.h>
  <mlir/IR/DialectImplementation.h> <mlir/IR/IRMapping.h> <mlir/IR/Matchers.h>
  <mlir/Pass/Pass.h> <mlir/Pass/PassManager.h> <mlir/Transforms/RegionUtils.h>
  <mlir/Transforms/GreedyPatternRewriteDriver.h> <llvm/ADT/TypeSwitch.h>
  <llvm/ADT/MapVector.h> <llvm/Support/FormatVariadic.h> <map> <numeric>)

# weir_tablegen(FILE.td STEM WHAT [FLAG...]): generates STEM.h.inc and STEM.cpp.inc
# with -gen-WHAT-decls and -gen-WHAT-defs, for this folder's stage.
function(weir_tablegen source stem what)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  set(extensions h cpp)
  set(parts decls defs)
  foreach(extension part IN ZIP_LISTS extensions parts)
    set(path ${CMAKE_CURRENT_BINARY_DIR}/${stem}.${extension}.inc)
    add_custom_command(OUTPUT ${path}
      COMMAND ${WEIR_TABLEGEN} -gen-${what}-${part} ${ARGN} ${includes}
              -I${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
              -o ${path} -d ${path}.d --write-if-changed
      DEPENDS ${source} DEPFILE ${path}.d)
    list(APPEND WEIR_GENERATED ${path})
  endforeach()
  set(WEIR_GENERATED ${WEIR_GENERATED} PARENT_SCOPE)
endfunction()

# weir_dialect(Name [COMPOUND_OPS] [ATTRIBUTES FILE.td]): the classes of the dialect
# in the folder Name, from NameOps.td, NameCompoundOps.td and that file.
macro(weir_dialect name)
  cmake_parse_arguments(ARG "COMPOUND_OPS" "ATTRIBUTES" "" ${ARGN})
  string(TOLOWER ${name} dialect)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  weir_tablegen(${name}/${name}Ops.td ${name}/${name}Dialect dialect -dialect=${dialect})
  weir_tablegen(${name}/${name}Ops.td ${name}/${name}Ops op)
  if(ARG_COMPOUND_OPS)
    weir_tablegen(${name}/${name}CompoundOps.td ${name}/${name}CompoundOps op)
  endif()
  if(ARG_ATTRIBUTES)
    weir_tablegen(${name}/${ARG_ATTRIBUTES} ${name}/${name}Enums enum)
    weir_tablegen(${name}/${ARG_ATTRIBUTES} ${name}/${name}Attrs attrdef)
  endif()
endmacro()

# weir_stage(NAME [DEPENDS lib...]): a weir_library that uses MLIR, with all that
# was generated in this folder before the call, and with the sources of those
# subfolders that have no build file of their own.
function(weir_stage name)
  weir_library(${name} NO_PRECOMPILE ${ARGN})
  target_sources(${name} PRIVATE ${WEIR_GENERATED})
  file(GLOB nested CONFIGURE_DEPENDS */*.cpp)
  foreach(source ${nested})
    cmake_path(GET source PARENT_PATH folder)
    if(NOT EXISTS ${folder}/CMakeLists.txt)
      target_sources(${name} PRIVATE ${source})
    endif()
  endforeach()
  target_link_libraries(${name} PUBLIC weir_mlir)
  target_precompile_headers(${name} REUSE_FROM weir_precompiled)
endfunction()

# weir_compiler_tool(NAME SOURCE [lib...])
function(weir_compiler_tool name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE weir_mlir ${ARGN})
  # The precompiled header was made with -fPIC, and cannot serve -fPIE.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
  target_precompile_headers(${name} REUSE_FROM weir_precompiled)
endfunction()
