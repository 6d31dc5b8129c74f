// What the CUDA driver's streams do without the host.

#include "tests/cuda/driver/DoubleTest.h"

namespace weir::hal {
namespace {

constexpr QueueKind kCompute = QueueKind::Compute,
                    kTransfer = QueueKind::Transfer;

class StreamTest : public ::testing::Test, public Bench {
protected:
  StreamTest() : Bench(benchOn("cuda:0")) {}
  ~StreamTest() override { weirDoubleConfigure(""); }
};

TEST_F(StreamTest, TransferQueueDoesNotWaitBehindKernels) {
  Ref<Buffer> busy = upload({0}), from = upload({7}), to = upload({0});
  Ref<const CommandBuffer> kernel = recordIncrement(1),
                           move = record({copy(words(0, 1), words(1, 1))});
  weirDoubleConfigure("hold=1");
  must(streamOf(*this).start(*kernel, {busy}));
  must(streamOf(*this, kTransfer).start(*move, {from, to}));
  must(finish(streamOf(*this, kTransfer)));
  must(move->run({to, from}, nullptr)); // Nor does a run.
  EXPECT_THAT(download(to), ElementsAre(7));
  EXPECT_THAT(download(busy), ElementsAre(0));
  weirDoubleConfigure("");
  must(finish(streamOf(*this)));
}

TEST_F(StreamTest, OneGraphMayRunOnBothQueues) {
  Ref<Buffer> sum = upload({0});
  auto twice = record(
      {dispatch(0, {words(0, 1)}), barrier(), dispatch(0, {words(0, 1)})},
      {{"increment", {1, 1, 1}, 1}});
  for (int i = 0; i < 20; ++i)
    must(streamOf(*this, i % 2 ? kTransfer : kCompute).start(*twice, {sum}));
  must(finish(streamOf(*this, kTransfer)));
  EXPECT_THAT(download(sum), ElementsAre(40));
}

TEST_F(StreamTest, AnyGpuCopiesToAndFromAStagingBuffer) {
  Bench other = benchOn("cuda:1:peer=0");
  Ref<Buffer> staging = must(device->allocateStaging(12));
  Ref<Buffer> here = upload({1, 2}), there = other.upload({0, 0, 0});
  ASSERT_TRUE(streamOf(*this).canCopy(*here, *staging));
  ASSERT_TRUE(streamOf(other).canCopy(*staging, *there));
  EXPECT_FALSE(streamOf(other).canCopy(*staging, *here));
  must(streamOf(*this).copy(*here, 0, *staging, 4, 8));
  must(streamOf(other).await(*must(streamOf(*this).makeFence())));
  must(streamOf(other).copy(*staging, 8, *there, 4, 4));
  must(finish(streamOf(other)));
  EXPECT_THAT(download(there), ElementsAre(0, 2, 0));
  EXPECT_EQ(reinterpret_cast<int32_t *>(staging->hostAddress())[1], 1);
}

TEST_F(StreamTest, KernelsReadTheMemoryOfLinkedGpusOnly) {
  Bench other = benchOn("cuda:1");
  ASSERT_TRUE(device->canRead(*other.device));
  Ref<Buffer> sum = upload({0});
  Command add = dispatch(0, {words(0, 1), words(1, 1), words(2, 1)});
  add.readsPeers = true;
  run(record({add}, {{"add", {1, 1, 1}, 3}}),
      {upload({1}), other.upload({20}), sum});
  EXPECT_THAT(download(sum), ElementsAre(21));
  EXPECT_FALSE(device->canRead(*open("cuda:1:peer=0")));
  EXPECT_FALSE(device->canRead(*open("cpu")));
}

TEST_F(StreamTest, CopyBetweenUnlinkedGpusIsQueuedInOrderByEitherEnd) {
  Bench other = benchOn("cuda:1:peer=0");
  Integers values = countingFrom(0, 1'600'001); // Three pieces and a bit.
  Ref<Buffer> here = upload(values), back = upload(Integers(values.size())),
              there = other.upload(Integers(values.size()));
  Ref<const CommandBuffer> increment = recordIncrement(1);
  NativeQueue &stream = streamOf(*this, kTransfer);
  weirDoubleConfigure("hold=1");
  must(stream.start(*increment, {here}));
  ASSERT_TRUE(stream.canCopy(*here, *there) && stream.canCopy(*there, *back));
  must(stream.copy(*here, 0, *there, 0, here->sizeBytes()));
  must(stream.copy(*there, 0, *back, 0, here->sizeBytes()));
  must(stream.start(*increment, {back}));
  weirDoubleConfigure("");
  must(finish(stream));
  values[0] = 2;
  EXPECT_TRUE(download(back) == values);
}

TEST_F(StreamTest, CopyFromAnUnlinkedGpuFailsIfThatGpuHasFaulted) {
  Bench other = benchOn("cuda:1:peer=0");
  Ref<Buffer> here = upload({0}), there = other.upload({1});
  Ref<const CommandBuffer> faulty = other.recordIncrement(1);
  weirDoubleConfigure("hold=1");
  must(streamOf(other).start(*faulty, {there}));
  must(streamOf(*this).await(*must(streamOf(other).makeFence())));
  must(streamOf(*this).copy(*there, 0, *here, 0, 4));
  weirDoubleConfigure("fail=kernel,device=1,error=700");
  EXPECT_THAT(finish(streamOf(*this)),
              FailsWith(ErrorCode::System, "CUDA_ERROR_ILLEGAL_ADDRESS"));
}

} // namespace
} // namespace weir::hal
