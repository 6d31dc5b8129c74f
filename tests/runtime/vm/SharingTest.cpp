//===- SharingTest.cpp - Host memory, DLPack and callbacks ----------------===//

#include "runtime/io/Dlpack.h"
#include "tests/runtime/vm/ApiTest.h"

#include <cstring>
#include <future>

namespace weir::test {
namespace {

struct ViewDeleter {
  void operator()(DLManagedTensor *view) const { view->deleter(view); }
};
using View = std::unique_ptr<DLManagedTensor, ViewDeleter>;

View viewOf(const TensorPtr &tensor) {
  DLManagedTensor *view = nullptr;
  must(take(weir_tensor_to_dlpack(tensor.get(), &view)));
  return View(view);
}

Pair pairIn(const View &view) {
  return *static_cast<const Pair *>(view->dl_tensor.data);
}

class SharingTest : public ApiTest {
protected:
  SharingTest() {
    ModuleBuilder builder;
    addAdd(builder);
    addAccumulate(builder);
    addDelay(builder);
    load(builder);
  }

  static void setFlag(void *flag) {
    static_cast<std::promise<void> *>(flag)->set_value();
  }
  bool isReleased() const {
    return released.wait_for(std::chrono::seconds(0)) ==
           std::future_status::ready;
  }

  Status tryToWrap(const void *data, size_t sizeBytes, TensorPtr &made) {
    return take(weir_tensor_wrap(devices.get(), 0, &kPairType, data, sizeBytes,
                                 setFlag, &release, out(made)));
  }
  TensorPtr wrap(const void *data) {
    TensorPtr made;
    must(tryToWrap(data, sizeof(Pair), made));
    return made;
  }

  Status tryToImport(const DLTensor &array, TensorPtr &made) {
    source = {array, &release, [](DLManagedTensor *self) {
                std::fill_n(self->dl_tensor.shape, self->dl_tensor.ndim,
                            -1); // As if freed.
                setFlag(self->manager_ctx);
              }};
    return take(weir_tensor_from_dlpack(devices.get(), 0, &source, out(made)));
  }

  std::promise<void> release;
  std::future<void> released = release.get_future();
  DLManagedTensor source{.dl_tensor = {.device = {kDLCPU, 0}}};
};

TEST_F(SharingTest, UsesHostMemoryInPlaceUntilItsLastCallEnds) {
  Pair host = {3, 4};
  TensorPtr wrapped = wrap(&host);
  EXPECT_EQ(viewOf(wrapped)->dl_tensor.data, &host);
  TensorPtr result = call("delay", wrapped, addressOf(gate));
  wrapped.reset();
  EXPECT_FALSE(isReleased());
  gate.isOpen = true;
  EXPECT_EQ(valueOf(result), (Pair{3, 4}));
  released.wait();
}

TEST_F(SharingTest, CopiesHostMemoryThatIsNotAligned) {
  alignas(Pair) std::array<std::byte, sizeof(Pair) + 1> bytes{};
  Pair value = {3, 4};
  std::memcpy(&bytes[1], &value, sizeof value);
  TensorPtr wrapped = wrap(&bytes[1]);
  EXPECT_TRUE(isReleased());
  EXPECT_EQ(valueOf(wrapped), value);
}

TEST_F(SharingTest, ReleasesHostMemoryOnFailure) {
  Pair host{};
  TensorPtr made;
  EXPECT_THAT(tryToWrap(&host, 3, made), isInvalid("found 3 bytes"));
  EXPECT_TRUE(isReleased());
}

TEST_F(SharingTest, DonationLeavesHostMemoryAlone) {
  Pair host = {3, 4};
  TensorPtr total = call("accumulate", wrap(&host), tensor({10, 20}));
  EXPECT_EQ(valueOf(total), (Pair{13, 24}));
  EXPECT_EQ(host, (Pair{3, 4}));
  released.wait();
}

TEST_F(SharingTest, ViewOutlivesDonationAndEveryHandle) {
  TensorPtr sum = call("add", tensor({1, 2}), tensor({3, 4}));
  View view = viewOf(sum);
  EXPECT_EQ(view->dl_tensor.ndim, 1);
  EXPECT_EQ(view->dl_tensor.shape[0], 2);
  EXPECT_EQ(view->dl_tensor.dtype.code, kDLInt);
  EXPECT_EQ(view->dl_tensor.dtype.bits, 32);
  EXPECT_EQ(valueOf(call("accumulate", sum, tensor({5, 5}))), (Pair{9, 11}));
  sum.reset();
  instance.reset();
  devices.reset();
  EXPECT_EQ(pairIn(view), (Pair{4, 6}));
}

TEST_F(SharingTest, ImportsDenseDlpackWithoutACopy) {
  std::array<int32_t, 3> host = {1, 2, 3};
  int64_t extent = 2;
  TensorPtr made;
  must(tryToImport(
      {host.data(), {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &extent, nullptr, 4},
      made));
  EXPECT_EQ(viewOf(made)->dl_tensor.data, &host[1]);
  EXPECT_FALSE(isReleased());
  made.reset();
  EXPECT_TRUE(isReleased());
}

TEST_F(SharingTest, GathersStridedDlpack) {
  std::array<int16_t, 6> host = {0, 1, 2, 3, 4, 5}, found{};
  std::array<int64_t, 2> shape = {3, 2}, strides = {-1, 3};
  TensorPtr made;
  must(tryToImport(
      {&host[2], {kDLCPU, 0}, 2, {kDLInt, 16, 1}, shape.data(), strides.data()},
      made));
  EXPECT_TRUE(isReleased());
  must(take(weir_tensor_read(made.get(), sizeof found, found.data())));
  EXPECT_THAT(found, testing::ElementsAre(2, 5, 1, 4, 0, 3));
}

TEST_F(SharingTest, RefusesDlpackInAnUnknownKindOfMemory) {
  TensorPtr made;
  EXPECT_THAT(tryToImport({nullptr, {kDLROCM, 0}, 0, {kDLInt, 32, 1}}, made),
              FailsWith(ErrorCode::Unsupported, "expected host memory"));
  EXPECT_TRUE(isReleased());
}

TEST_F(SharingTest, VersionedViewSaysWhetherItIsACopy) {
  TensorPtr made = tensor({3, 4});
  const void *own = viewOf(made)->dl_tensor.data;
  for (weir_copy copy :
       {WEIR_COPY_IF_NEEDED, WEIR_COPY_ALWAYS, WEIR_COPY_NEVER}) {
    weir_dlpack_options options{.struct_size = sizeof options, .copy = copy};
    DLManagedTensorVersioned *view = nullptr;
    must(take(weir_tensor_export_dlpack(made.get(), WEIR_WHOLE_TENSOR, &options,
                                        &view)));
    bool isCopy = copy == WEIR_COPY_ALWAYS;
    EXPECT_EQ(view->version.major, 1U);
    EXPECT_EQ(view->flags, isCopy ? 2U : 1U);
    EXPECT_EQ(view->dl_tensor.data != own, isCopy);

    // The producer's copy is not copied again.
    const void *exported = view->dl_tensor.data;
    TensorPtr back;
    must(take(weir_tensor_import_dlpack(devices.get(), 0, view, &options,
                                        out(back))));
    EXPECT_EQ(viewOf(back)->dl_tensor.data, exported);
    EXPECT_EQ(valueOf(back), (Pair{3, 4}));
  }
}

TEST_F(SharingTest, ExportTimesOutAndChecksItsOptions) {
  TensorPtr pending = call("delay", tensor({7, 8}), addressOf(gate));
  auto tryToExport = [&](weir_dlpack_options options,
                         size_t shard = WEIR_WHOLE_TENSOR) {
    DLManagedTensorVersioned *view = nullptr;
    return take(
        weir_tensor_export_dlpack(pending.get(), shard, &options, &view));
  };
  size_t size = sizeof(weir_dlpack_options);
  EXPECT_THAT(tryToExport({.struct_size = size, .timeout_ns = 1}),
              FailsWith(ErrorCode::Timeout, "timed out"));
  EXPECT_THAT(tryToExport({8}), isInvalid("found struct_size 8"));
  EXPECT_THAT(tryToExport({size, -2}), isInvalid("expected a stream"));
  EXPECT_THAT(tryToExport({size, 0, 0, static_cast<weir_copy>(3)}),
              isInvalid("unknown copy mode 3"));
  EXPECT_THAT(tryToExport({size}, 0), isInvalid("is not sharded"));
  weir_stream stream = 0;
  EXPECT_THAT(take(weir_devices_get_import_stream(devices.get(), 0, &stream)),
              isInvalid("is not a CUDA device"));
}

TEST_F(SharingTest, RefusesAStrideThatNoArrayCouldHave) {
  int64_t extent = 3, stride = INT64_MIN;
  TensorPtr made;
  EXPECT_THAT(
      tryToImport({&stride, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &extent, &stride},
                  made),
      isInvalid("the stride of dimension 0 is too large"));
  EXPECT_TRUE(isReleased());
}

TEST_F(SharingTest, CallbackCanReadItsTensor) {
  struct Context {
    TensorPtr tensor;
    std::promise<Pair> value;
  } context{call("delay", tensor({7, 8}), addressOf(gate))};
  std::future<Pair> value = context.value.get_future();
  auto done = [](void *pointer, const weir_error *error) {
    auto &[tensor, promise] = *static_cast<Context *>(pointer);
    promise.set_value(error ? Pair{} : valueOf(tensor));
  };
  must(take(weir_tensor_notify(context.tensor.get(), done, &context)));
  EXPECT_EQ(value.wait_for(std::chrono::seconds(0)),
            std::future_status::timeout);
  gate.isOpen = true;
  EXPECT_EQ(value.get(), (Pair{7, 8}));
}

TEST_F(SharingTest, CallbackOutlivesItsTensor) {
  std::promise<bool> succeeded;
  auto done = [](void *promise, const weir_error *error) {
    static_cast<std::promise<bool> *>(promise)->set_value(!error);
  };
  must(take(weir_tensor_notify(
      call("delay", tensor({7, 8}), addressOf(gate)).get(), done, &succeeded)));
  gate.isOpen = true;
  EXPECT_TRUE(succeeded.get_future().get());
}

} // namespace
} // namespace weir::test
