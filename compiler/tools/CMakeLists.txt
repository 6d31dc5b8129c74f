weir_compiler_tool(weir-opt weir-opt.cpp weir_compiler)

# CLI11 needs exceptions, so this tool is built without MLIR's options.
add_executable(weir-compile weir-compile.cpp)
target_include_directories(weir-compile SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(weir-compile PRIVATE weir_tool_support $<LINK_ONLY:weir_compiler>)
set_target_properties(weir-compile PROPERTIES INSTALL_RPATH ${LLVM_LIBRARY_DIR})
