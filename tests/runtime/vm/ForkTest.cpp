// What the child of a fork can do with the handles that it inherits.

#include "tests/runtime/vm/ApiTest.h"

#include <sys/wait.h>
#include <unistd.h>

namespace weir::test {
namespace {

using ForkTest = ApiTest;

auto isRefused() { return FailsWith(ErrorCode::Unavailable, "forked child"); }

TEST_F(ForkTest, ChildReadsWhatWasReadyIsRefusedTheRestAndReleasesAll) {
  ModuleBuilder builder;
  addDelay(builder);
  load(builder, "cpu:threads=2:stress=1");
  TensorPtr ready = tensor({1, 2}), address = addressOf(gate);
  TensorPtr pending = call("delay", ready, address);
  gate.awaitArrivals(1);

  pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60); // Ends a hang.
    EXPECT_EQ(valueOf(ready), Pair({1, 2}));
    EXPECT_THAT(waitFor(pending), isRefused());
    EXPECT_THAT(tryToCall("delay", ready, address), isRefused());
    EXPECT_THAT(take(weir_instance_create(module.get(), devices.get(), nullptr,
                                          out(instance))),
                isRefused());
    for (TensorPtr *each : {&ready, &address, &pending})
      each->reset();
    devices = nullptr;
    std::fflush(stdout);
    std::_Exit(HasFailure());
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  gate.isOpen = true;
  EXPECT_EQ(valueOf(pending), Pair({1, 2}));
}

} // namespace
} // namespace weir::test
