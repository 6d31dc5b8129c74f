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

# weir_tablegen(FILE.td OUTPUT FLAG...): generates OUTPUT for this folder's stage.
function(weir_tablegen source output)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND ${WEIR_TABLEGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${path} -d ${path}.d
            --write-if-changed
    DEPENDS ${source} DEPFILE ${path}.d)
  set(WEIR_GENERATED ${WEIR_GENERATED} ${path} PARENT_SCOPE)
endfunction()

# weir_dialect(Name dialect): the dialect and op classes of NameOps.td.
macro(weir_dialect name dialect)
  weir_tablegen(${name}Ops.td ${name}Dialect.h.inc -gen-dialect-decls -dialect=${dialect})
  weir_tablegen(${name}Ops.td ${name}Dialect.cpp.inc -gen-dialect-defs -dialect=${dialect})
  weir_tablegen(${name}Ops.td ${name}Ops.h.inc -gen-op-decls)
  weir_tablegen(${name}Ops.td ${name}Ops.cpp.inc -gen-op-defs)
endmacro()

# weir_stage(NAME [DEPENDS lib...]): a weir_library that uses MLIR, with all that
# was generated in this folder before the call.
function(weir_stage name)
  weir_library(${name} NO_PRECOMPILE ${ARGN})
  target_sources(${name} PRIVATE ${WEIR_GENERATED})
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
