add_library(weir_vm_test_kernels MODULE cpu/Kernels.cpp)
target_link_libraries(weir_vm_test_kernels PRIVATE weir_headers)

weir_test(weir-vm-test weir_api weir_drivers)
add_dependencies(weir-vm-test weir_vm_test_kernels)
target_compile_definitions(weir-vm-test PRIVATE
  WEIR_VM_TEST_KERNELS="$<TARGET_FILE:weir_vm_test_kernels>")

# The public header must be plain C99.
add_library(weir_c99_check OBJECT C99.c)
set_target_properties(weir_c99_check PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(weir_c99_check PRIVATE -pedantic-errors)
target_link_libraries(weir_c99_check PRIVATE Weir::weir)
