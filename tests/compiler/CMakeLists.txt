find_program(WEIR_LIT NAMES lit-22 lit REQUIRED)
find_program(WEIR_FILECHECK FileCheck REQUIRED HINTS /usr/lib/llvm-22/bin)
cmake_path(GET WEIR_FILECHECK PARENT_PATH WEIR_LLVM_TOOLS)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# One file runs with `lit-22 -v build/tests/compiler/STAGE/NAME.mlir`.
add_test(NAME lit COMMAND ${WEIR_LIT} -sv ${CMAKE_CURRENT_BINARY_DIR})

add_subdirectory(Analysis)
add_subdirectory(Bytecode)
