add_subdirectory(module)

weir_library(weir_vm DEPENDS weir_hal weir_topology weir_vm_module)
# These files run mostly as an instance is created, so their size matters most.
weir_optimise(-Oz Arena.cpp Batches.cpp Cliques.cpp DeviceSet.cpp Distributed.cpp Globals.cpp
  Instance.cpp Kernels.cpp Phases.cpp Program.cpp)
# The parts of a tensor that every call runs are in CallSetup.cpp.
weir_optimise(-Oz Tensor.cpp)
# These files are most of the cost of a tiny call, so their speed matters most.
weir_optimise(-O2 Call.cpp CallSetup.cpp)
