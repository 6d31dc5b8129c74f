find_package(nlohmann_json REQUIRED CONFIG)

add_executable(weir-run
  ChromeTrace.cpp Dimensions.cpp PrintProfile.cpp Profile.cpp Run.cpp Session.cpp Summary.cpp
  Values.cpp weir-run.cpp)
target_link_libraries(weir-run PRIVATE
  weir_api weir_drivers weir_tool_support nlohmann_json::nlohmann_json)
weir_precompile(weir-run)
