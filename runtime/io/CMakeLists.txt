weir_library(weir_io DEPENDS weir_base weir_schema)
# This code only parses headers, once, so its size matters most.
target_compile_options(weir_io PRIVATE $<$<CONFIG:Release>:-Oz>)
