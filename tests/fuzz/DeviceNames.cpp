//===- DeviceNames.cpp - Fuzzes lists of device names ---------------------===//

#include "tests/fuzz/Fuzzer.h"
#include "tests/fuzz/IdleDevice.h"

void weir::fuzz::tryInput(std::string_view input) {
  (void)hal::openDevices({&kIdleDriver, 1}, input);
}
