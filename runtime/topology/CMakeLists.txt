weir_library(weir_topology DEPENDS weir_hal weir_io)
target_compile_options(weir_topology PRIVATE $<$<CONFIG:Release>:-Oz>)
