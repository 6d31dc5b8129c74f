weir_library(weir_io DEPENDS weir_base weir_schema)
# Only headers are parsed here, once, so the runtime's size matters more.
target_compile_options(weir_io PRIVATE $<$<CONFIG:Release>:-Oz>)
