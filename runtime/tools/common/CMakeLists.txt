find_package(CLI11 REQUIRED CONFIG GLOBAL)

weir_library(weir_tool_support DEPENDS weir_io CLI11::CLI11)
target_compile_definitions(weir_tool_support
  INTERFACE WEIR_TOOL_VERSION="${PROJECT_VERSION}")
