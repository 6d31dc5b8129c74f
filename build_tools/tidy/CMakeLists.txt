# Only build_tools/lint.sh builds this. clang-tidy supplies the symbols it lacks.
add_library(weir_tidy_plugin MODULE EXCLUDE_FROM_ALL OwnCodeOnly.cpp)
target_include_directories(weir_tidy_plugin SYSTEM PRIVATE /usr/lib/llvm-22/include)
target_compile_options(weir_tidy_plugin PRIVATE -O0)
