//===- CpuDriver.h - Logical devices on this machine's cores --------------===//

#pragma once

#include "runtime/hal/Driver.h"

namespace weir::hal::cpu {

Driver driver();

} // namespace weir::hal::cpu
