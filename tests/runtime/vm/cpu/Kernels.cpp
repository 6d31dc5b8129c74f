// The image of the modules that the VM's tests build. `ModuleBuilder.h` says
// what each kernel does.

#include "tests/runtime/vm/Gate.h"

#include <cstdint>

static int32_t *integers(void *address) {
  return static_cast<int32_t *>(address);
}

extern "C" {

void sum(void *const *bindings, void *, int64_t) {
  for (int i = 0; i < 2; ++i)
    integers(bindings[2])[i] =
        integers(bindings[0])[i] + integers(bindings[1])[i];
}

void isLess(void *const *bindings, void *, int64_t) {
  *static_cast<bool *>(bindings[2]) =
      *integers(bindings[0]) < *integers(bindings[1]);
}

void hold(void *const *bindings, void *, int64_t) {
  (*static_cast<weir::test::Gate **>(bindings[0]))->passThrough();
}

} // extern "C"
