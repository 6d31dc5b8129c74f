add_subdirectory(module)

weir_library(weir_vm DEPENDS weir_hal weir_topology weir_vm_module)
# These files run only as an instance is created, so their size matters most.
set_source_files_properties(Batches.cpp Cliques.cpp DeviceSet.cpp Globals.cpp Kernels.cpp Phases.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Oz> SKIP_PRECOMPILE_HEADERS ON)
# These files are most of the cost of a tiny call, so their speed matters most.
set_source_files_properties(Call.cpp CallSetup.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ON)
