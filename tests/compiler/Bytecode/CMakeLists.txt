find_package(GTest REQUIRED)
weir_test(weir_bytecode_test weir_bytecode)
