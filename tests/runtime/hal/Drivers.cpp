// The devices that are put through the HAL's suite.

#include "tests/runtime/hal/HalTest.h"

namespace weir::hal {

INSTANTIATE_TEST_SUITE_P(
    Cpu, HalTest,
    ::testing::Values(DriverUnderTest{"cpu", WEIR_CPU_TEST_KERNELS},
                      DriverUnderTest{"cpu:threads=1", WEIR_CPU_TEST_KERNELS},
                      DriverUnderTest{"cpu:threads=5", WEIR_CPU_TEST_KERNELS},
                      DriverUnderTest{"cpu:threads=3:stress=1",
                                      WEIR_CPU_TEST_KERNELS}));

} // namespace weir::hal
