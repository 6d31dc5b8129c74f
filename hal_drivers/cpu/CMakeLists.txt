weir_library(weir_cpu_driver DEPENDS weir_hal ${CMAKE_DL_LIBS})
