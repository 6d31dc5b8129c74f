weir_library(weir_base)
weir_optimise(-Oz Spelling.cpp Status.cpp WriteFile.cpp)
