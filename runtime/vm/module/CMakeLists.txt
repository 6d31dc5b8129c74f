weir_library(weir_vm_module DEPENDS weir_collectives weir_io weir_schema)
# This code runs only as a module is loaded, so its size matters most.
target_compile_options(weir_vm_module PRIVATE $<$<CONFIG:Release>:-Oz>)
