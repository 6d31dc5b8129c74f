weir_library(weir_base)
