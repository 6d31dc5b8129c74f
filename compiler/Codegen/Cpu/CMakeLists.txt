find_library(WEIR_LLD_ELF lldELF REQUIRED HINTS ${LLVM_LIBRARY_DIR})
find_library(WEIR_LLD_COMMON lldCommon REQUIRED HINTS ${LLVM_LIBRARY_DIR})
weir_stage(weir_codegen
  DEPENDS weir_codegen_common ${WEIR_LLD_ELF} ${WEIR_LLD_COMMON} z zstd)
