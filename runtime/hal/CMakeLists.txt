find_package(Threads REQUIRED)
weir_library(weir_hal DEPENDS weir_base Threads::Threads)
# This runs only as devices are opened, so the runtime's size matters more.
set_source_files_properties(Driver.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Oz> SKIP_PRECOMPILE_HEADERS ON)
# This checks the bindings of every submission, so its speed matters more.
set_source_files_properties(Device.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ON)
