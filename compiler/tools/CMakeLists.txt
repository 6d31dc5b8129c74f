weir_compiler_tool(weir-opt weir-opt.cpp weir_pipeline weir_commands)

add_library(weir_compile_options STATIC CompileOptions.cpp ForTopology.cpp)
target_link_libraries(weir_compile_options PUBLIC weir_tool_support weir_topology)
weir_compiler_tool(weir-compile weir-compile.cpp weir_compile_options
  weir_pipeline weir_codegen weir_codegen_spirv weir_codegen_ptx weir_bytecode)
set_target_properties(weir-compile PROPERTIES INSTALL_RPATH ${LLVM_LIBRARY_DIR})
