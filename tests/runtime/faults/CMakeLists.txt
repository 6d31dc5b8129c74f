weir_test(weir-fault-test weir_api weir_drivers)
target_sources(weir-fault-test PRIVATE ../vm/ModuleBuilder.cpp)
add_dependencies(weir-fault-test weir_vm_test_kernels)
target_compile_definitions(weir-fault-test PRIVATE
  WEIR_VM_TEST_KERNELS="$<TARGET_FILE:weir_vm_test_kernels>")
# Sends `operator new` through HostMemoryTest.cpp, which can make it fail.
target_link_options(weir-fault-test PRIVATE -Wl,--wrap=_Znwm)
# The CUDA driver finds its test double there, if that was built.
set_tests_properties(weir-fault-test PROPERTIES ENVIRONMENT_MODIFICATION
  LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/tests/cuda)
