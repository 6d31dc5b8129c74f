// When NCCL is used, how it fails, and which of its rules the double enforces.

#ifdef WEIR_HAS_NCCL

#include "runtime/hal/Clique.h"
#include "tests/cuda/libcuda/Control.h"
#include "tests/runtime/hal/HalTest.h"

#include <cuda.h>
#include <nccl.h>

namespace weir::hal {
namespace {

using enum ErrorCode;

Result<std::vector<Ref<Clique>>> form(const char *names) {
  return formCliques({{must(openDevices(builtInDrivers(), names))}}, nullptr);
}

class NcclTest : public ::testing::Test {
protected:
  ~NcclTest() override { weirDoubleConfigure(""); }

  /// Sums two integers over three GPUs, in place.
  Status allReduce() {
    auto quorum = std::make_shared<Quorum>(devices.size(), TimePoint());
    std::vector<TimePoint> ends;
    for (uint32_t rank = 0; rank < devices.size(); ++rank) {
      Submission submission = makeSubmission(
          {std::make_shared<Collective>(Collective{
              clique, Collective::Kind::AllReduce, Collective::Reduction::Add,
              Collective::Element::I32, rank, words(rank, 2), words(rank, 2)})},
          buffers);
      submission.quorum = quorum;
      must(queues[rank]->submit(submission));
      ends.push_back(submission.signal);
    }
    Status status;
    for (const TimePoint &end : ends)
      if (Status outcome = end.wait(kTestTimeout); status.ok())
        status = outcome;
    return status;
  }

  std::vector<Ref<Device>> devices =
      must(openDevices(builtInDrivers(), "cuda:2,cuda:0,cuda:7"));
  Ref<Clique> clique = must(formCliques({{devices}}, nullptr)).at(0);
  std::vector<Ref<Queue>> queues = {must(Queue::create(devices[0])),
                                    must(Queue::create(devices[1])),
                                    must(Queue::create(devices[2]))};
  Bindings buffers = {upload(*devices[0], Integers{1, 2}),
                      upload(*devices[1], Integers{10, 20}),
                      upload(*devices[2], Integers{100, 200})};
};

TEST_F(NcclTest, TakesOnlyDistinctGpusThatAllowIt) {
  EXPECT_EQ(must(form("cuda:0,cuda:1")).size(), 1U);
  for (const char *names :
       {"cuda:0,cuda:1,cuda:0", "cuda:0,cuda:1:nccl=0", "cuda,cpu", "cpu,cpu"})
    EXPECT_TRUE(must(form(names)).empty()) << names;
}

TEST_F(NcclTest, EachRankQueuesItsOwnPart) {
  must(allReduce());
  for (const Ref<Buffer> &buffer : buffers)
    EXPECT_THAT(download(buffer), ElementsAre(111, 222));
}

TEST_F(NcclTest, ErrorThatOnlyPollingShowsEndsAllRanksForGood) {
  weirDoubleConfigure("fail=network,device=7,error=6");
  EXPECT_THAT(allReduce(),
              FailsWith(System, "NCCL gave 'a remote or network error'"));
  EXPECT_THAT(allReduce(), FailsWith(System, "a remote or network error"));
}

TEST_F(NcclTest, FailedCallsAreNamedWithAWayOut) {
  weirDoubleConfigure("fail=ncclAllReduce,after=1,error=2");
  EXPECT_THAT(allReduce(), FailsWith(System, "ncclAllReduce gave"));
  weirDoubleConfigure("fail=ncclCommInitRank,after=1,error=2");
  EXPECT_THAT(form("cuda:4,cuda:5"), FailsWith(System, "nccl=0"));
}

TEST(NcclDeathTest, DoubleEnforcesTheRules) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  std::array<ncclComm_t, 2> comms{};
  std::array<CUstream, 2> streams{};
  std::array<void *, 2> memory{};
  auto connect = [&](std::array<int, 2> gpus) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    cuInit(0);
    ncclGroupStart();
    for (int rank : {0, 1}) {
      CUcontext context = nullptr;
      cuDevicePrimaryCtxRetain(&context, gpus[rank]);
      cuCtxPushCurrent(context);
      cuStreamCreate(&streams[rank], CU_STREAM_NON_BLOCKING);
      cuMemAlloc(reinterpret_cast<CUdeviceptr *>(&memory[rank]), 8);
      ncclCommInitRank(&comms[rank], 2, id, rank);
    }
    ncclGroupEnd();
  };
  auto sum = [&](int rank, size_t count) {
    ncclAllReduce(memory[rank], memory[rank], count, ncclInt32, ncclSum,
                  comms[rank], streams[rank]);
  };
  EXPECT_DEATH(connect({3, 3}), "two NCCL ranks are on one GPU");
  EXPECT_DEATH((connect({0, 1}), sum(0, 1), sum(1, 1)),
               "all of them in one group");
  EXPECT_DEATH((connect({0, 1}), ncclGroupStart(), sum(0, 1), sum(0, 2),
                sum(1, 2), sum(1, 1), ncclGroupEnd(),
                cuStreamDestroy(streams[1])),
               "is at ncclAllReduce.*, but rank");
}

} // namespace
} // namespace weir::hal

#endif
