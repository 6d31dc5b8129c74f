include(${PROJECT_SOURCE_DIR}/build_tools/cmake/Mlir.cmake)

# Each stage uses only those above it.
add_subdirectory(Import)
add_subdirectory(Spmd)
add_subdirectory(Fusion)
add_subdirectory(Stream)
add_subdirectory(Codegen)
add_subdirectory(Commands)
add_subdirectory(Bytecode)
weir_stage(weir_pipeline DEPENDS weir_spmd weir_stream)
add_subdirectory(tools)
