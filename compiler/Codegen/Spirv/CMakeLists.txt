find_path(WEIR_SPIRV_HEADERS spirv/unified1/spirv.hpp11 REQUIRED)
weir_stage(weir_codegen_spirv DEPENDS weir_codegen_gpu)
target_include_directories(weir_codegen_spirv SYSTEM PRIVATE ${WEIR_SPIRV_HEADERS})
