weir_library(weir_collectives DEPENDS weir_hal weir_io weir_schema)
# Plans are made once, at load, so this code's size matters most.
target_compile_options(weir_collectives PRIVATE $<$<CONFIG:Release>:-Oz>)
