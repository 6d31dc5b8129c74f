find_package(nlohmann_json REQUIRED CONFIG)

add_executable(weir-inspect
  Disassemble.cpp Dot.cpp Extract.cpp Json.cpp Plan.cpp Summary.cpp Text.cpp weir-inspect.cpp)
target_link_libraries(weir-inspect PRIVATE
  weir_vm_module weir_tool_support nlohmann_json::nlohmann_json)
weir_precompile(weir-inspect)
