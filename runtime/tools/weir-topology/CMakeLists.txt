add_executable(weir-topology weir-topology.cpp)
target_link_libraries(weir-topology PRIVATE weir_api weir_drivers weir_tool_support)
