find_package(Threads REQUIRED)
weir_library(weir_hal DEPENDS weir_base Threads::Threads)
# These files run only as devices and kernels are loaded, so their size matters most.
set_source_files_properties(Driver.cpp Requirements.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Oz> SKIP_PRECOMPILE_HEADERS ON)
# This file checks the bindings of every submission, so its speed matters most.
set_source_files_properties(Device.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ON)
