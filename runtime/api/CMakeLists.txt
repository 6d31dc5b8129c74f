# For Weir's own tools and tests, which also look behind the handles. They link
# weir_drivers after it. Everyone else links the libraries of
# build_tools/cmake/Sdk.cmake.
weir_library(weir_api DEPENDS weir_vm)
target_compile_options(weir_api PRIVATE $<$<CONFIG:Release>:-Oz>)
