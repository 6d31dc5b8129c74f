// The CPU's image for the HAL's tests. `HalTest.h` says what each kernel does.

#include <cstdint>

#include <sched.h>
#include <unistd.h>

static int32_t *integers(void *address) {
  return static_cast<int32_t *>(address);
}

extern "C" {

void add(void *const *bindings, void *, int64_t i) {
  integers(bindings[2])[i] =
      integers(bindings[0])[i] + integers(bindings[1])[i];
}

void increment(void *const *bindings, void *, int64_t i) {
  ++integers(bindings[0])[i];
}

void sumInScratch(void *const *bindings, void *scratch, int64_t i) {
  volatile int32_t *words = integers(scratch);
  for (int word = 0; word < 256; ++word)
    words[word] = static_cast<int32_t>(i);
  int32_t sum = 0;
  for (int word = 0; word < 256; ++word)
    sum += words[word];
  integers(bindings[0])[i] = sum;
}

// The rest are for the tests of the CPU driver alone.

/// Writes the order in which workgroups ran, using the counter in binding 0.
void takeTicket(void *const *bindings, void *, int64_t i) {
  integers(bindings[1])[i] =
      __atomic_fetch_add(integers(bindings[0]), 1, __ATOMIC_RELAXED);
}

void peekAtScratch(void *const *bindings, void *scratch, int64_t i) {
  integers(bindings[0])[i] = *integers(scratch);
  *integers(scratch) = 0;
}

void halve(void *const *bindings, void *, int64_t i) {
  static_cast<float *>(bindings[0])[i] *= 0.5F;
}

void nameThread(void *const *bindings, void *, int64_t i) {
  integers(bindings[0])[i] = ::gettid();
}

/// Binding 0 is a counter, and then the workgroup that waits until the counter
/// is at the third word. Each of the other workgroups adds one.
void awaitOthers(void *const *bindings, void *, int64_t i) {
  int32_t *words = integers(bindings[0]);
  if (i != words[1])
    __atomic_fetch_add(&words[0], 1, __ATOMIC_RELAXED);
  else
    while (__atomic_load_n(&words[0], __ATOMIC_RELAXED) < words[2])
      ::sched_yield();
}

} // extern "C"
