weir_library(weir_cpu_driver DEPENDS weir_hal ${CMAKE_DL_LIBS})
# These files run only as devices are opened and kernels loaded.
weir_optimise(-Oz CpuExecutable.cpp Machine.cpp Resources.cpp)
