weir_library(weir_vm DEPENDS weir_collectives weir_hal weir_io weir_schema weir_topology)
# These run only as a module is loaded, so the runtime's size matters more.
set_source_files_properties(
  Cliques.cpp DeviceSet.cpp Globals.cpp Kernels.cpp Migration.cpp Phases.cpp Verifier.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Oz> SKIP_PRECOMPILE_HEADERS ON)
# These are most of the cost of a tiny call, so their speed matters more.
set_source_files_properties(Call.cpp CallSetup.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> SKIP_PRECOMPILE_HEADERS ON)
