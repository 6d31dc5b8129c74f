include(${PROJECT_SOURCE_DIR}/build_tools/cmake/Mlir.cmake)

foreach(folder Dialects Analysis Cost Simplify Import Spmd Placement Extents
               Fusion Stream Codegen Commands Bytecode tools)
  add_subdirectory(${folder})
endforeach()
weir_stage(weir_compiler DEPENDS weir_import weir_spmd weir_placement weir_fusion
  weir_codegen weir_codegen_spirv weir_codegen_ptx weir_bytecode weir_topology
  weir_extents weir_stream weir_tool_support)
