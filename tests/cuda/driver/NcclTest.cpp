// When NCCL is used, how it fails, and which of its rules the double enforces.

#ifdef WEIR_HAS_NCCL

#include "runtime/hal/Clique.h"
#include "tests/cuda/driver/DoubleTest.h"

#include <future>

#include <cuda.h>
#include <nccl.h>
#include <sys/resource.h>

namespace weir::hal {
namespace {

using enum ErrorCode;

Result<std::vector<Ref<Clique>>> form(const char *names) {
  return formCliques({{must(openDevices(builtInDrivers(), names))}}, nullptr);
}

/// Three GPUs, whose ranks the tests start as queues would.
class NcclTest : public ::testing::Test {
protected:
  ~NcclTest() override { weirDoubleConfigure(""); }

  Ref<Clique> formAnother() const {
    return must(formCliques({{devices}}, nullptr)).at(0);
  }
  NativeQueue &stream(uint32_t rank, QueueKind kind = QueueKind::Compute) {
    return *devices[rank]->nativeQueue(kind);
  }
  /// Starts one rank's part in summing its buffer, in place.
  Status start(const Ref<Clique> &group, uint32_t rank,
               QueueKind kind = QueueKind::Compute) {
    Range range{rank, 0, buffers[rank]->sizeBytes()};
    return group->start({group, Collective::Kind::AllReduce,
                         Collective::Reduction::Add, Collective::Element::I32,
                         rank, range, range},
                        buffers, stream(rank, kind));
  }
  /// Calls `body` for each rank, on a thread of its own. Gives the first error.
  template <typename Body>
  static Status onAllRanks(Body body) {
    std::array<std::future<Status>, 3> outcomes;
    for (uint32_t rank = 0; rank < outcomes.size(); ++rank)
      outcomes[rank] = std::async(std::launch::async, body, rank);
    for (std::future<Status> &outcome : outcomes)
      WEIR_TRY(outcome.get());
    return {};
  }
  Status allReduce() {
    return onAllRanks([&](uint32_t rank) {
      Status started = start(clique, rank), ended = finish(stream(rank));
      WEIR_TRY(started);
      WEIR_TRY(ended);
      return clique->status();
    });
  }

  std::vector<Ref<Device>> devices =
      must(openDevices(builtInDrivers(), "cuda:2,cuda:0,cuda:7"));
  Ref<Clique> clique = formAnother();
  Bindings buffers = {upload(*devices[0], Integers{1, 2}),
                      upload(*devices[1], Integers{10, 20}),
                      upload(*devices[2], Integers{100, 200})};
  Counter aborts{"ncclCommAbort"};
  const Status reason{System, "a reason"};
};

TEST_F(NcclTest, TakesOnlyDistinctGpusThatAllowIt) {
  EXPECT_EQ(must(form("cuda:0,cuda:1")).size(), 1U);
  for (const char *names :
       {"cuda:0,cuda:1,cuda:0", "cuda:0,cuda:1:nccl=0", "cuda,cpu", "cpu,cpu"})
    EXPECT_TRUE(must(form(names)).empty()) << names;
}

TEST_F(NcclTest, EachRankQueuesItsOwnPart) {
  auto quorum = std::make_shared<Quorum>(devices.size(), TimePoint());
  std::vector<Ref<Queue>> queues;
  std::vector<TimePoint> ends;
  for (uint32_t rank = 0; rank < devices.size(); ++rank) {
    Submission submission = makeSubmission(
        {std::make_shared<Collective>(Collective{
            clique, Collective::Kind::AllReduce, Collective::Reduction::Add,
            Collective::Element::I32, rank, words(rank, 2), words(rank, 2)})},
        buffers);
    submission.quorum = quorum;
    queues.push_back(must(Queue::create(devices[rank])));
    must(queues.back()->submit(submission));
    ends.push_back(submission.signal);
  }
  for (uint32_t rank = 0; rank < devices.size(); ++rank) {
    must(ends[rank].wait(kTestTimeout));
    EXPECT_THAT(download(buffers[rank]), ElementsAre(111, 222));
  }
}

TEST_F(NcclTest, NormalEndFinalizesAndDestroys) {
  Counter finalized{"ncclCommFinalize"}, destroyed{"ncclCommDestroy"};
  must(allReduce());
  clique = nullptr;
  EXPECT_TRUE(destroyed.reaches(3));
  EXPECT_EQ(finalized.count(), 3U);
  EXPECT_EQ(aborts.count(), 0U);
}

TEST_F(NcclTest, WatcherPollsOnlyWhileKernelsAreInFlight) {
  auto pollsGoOn = [] {
    Counter polls{"ncclCommGetAsyncError"};
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return polls.count() > 0;
  };
  auto eventually = [&](bool wanted) {
    for (int i = 0; i < 1000; ++i)
      if (pollsGoOn() == wanted)
        return true;
    return false;
  };
  weirDoubleConfigure("hold=1");
  must(onAllRanks([&](uint32_t rank) { return start(clique, rank); }));
  EXPECT_TRUE(eventually(true));
  weirDoubleConfigure("");
  must(allReduce());
  EXPECT_TRUE(eventually(false));
}

TEST_F(NcclTest, KernelsOfOneGpuTakeTurnsAcrossStreamsAndCommunicators) {
  Ref<Clique> second = formAnother();
  Counter kernels{"ncclKernel"};
  weirDoubleConfigure("hold=1");
  must(onAllRanks([&](uint32_t rank) {
    WEIR_TRY(start(clique, rank));
    WEIR_TRY(start(clique, rank, QueueKind::Transfer));
    return start(second, rank);
  }));
  EXPECT_EQ(kernels.count(), 0U);
  weirDoubleConfigure("");
  must(onAllRanks([&](uint32_t rank) { return finish(stream(rank)); }));
  EXPECT_THAT(download(buffers[1]), ElementsAre(999, 1998));
}

TEST_F(NcclTest, EachThreadCompletesItsJobsInAnOlderNccl) {
  weirDoubleConfigure("nccl=22105");
  Ref<Clique> first = formAnother(), second = formAnother();
  must(onAllRanks([&](uint32_t rank) {
    WEIR_TRY(start(first, rank));
    WEIR_TRY(start(second, rank));
    WEIR_TRY(start(first, rank));
    return finish(stream(rank));
  }));
  EXPECT_THAT(download(buffers[1]), ElementsAre(999, 1998));
}

TEST_F(NcclTest, CallThatIsBrieflyInProgressIsAwaitedWithoutSleep) {
  constexpr int kCalls = 100;
  auto startMany = [&](uint32_t rank) {
    for (int i = 0; i < kCalls; ++i)
      must(start(clique, rank));
  };
  auto countSleeps = [] {
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
  };
  must(allReduce());
  weirDoubleConfigure("hold=1"); // No other thread contends for the double.
  Counter polls{"ncclCommGetAsyncError"};
  auto before = countSleeps();
  startMany(0);
  EXPECT_LT(countSleeps() - before, kCalls);
  EXPECT_GE(polls.count(), 8U * kCalls);
  weirDoubleConfigure("");
  must(onAllRanks([&](uint32_t rank) {
    if (rank != 0)
      startMany(rank);
    return finish(stream(rank));
  }));
}

TEST_F(NcclTest, AbortEndsAKernelWhosePeersNeverStart) {
  must(allReduce());
  must(start(clique, 0));
  clique->abort(reason);
  must(finish(stream(0)));
  EXPECT_THAT(clique->status(), FailsWith(System, "a reason"));
  EXPECT_THAT(start(clique, 1), FailsWith(System, "a reason"));
  EXPECT_TRUE(aborts.reaches(3));
}

TEST_F(NcclTest, AbortEndsAFirstCallThatIsStillConnecting) {
  Counter calls{"ncclLaunch"};
  auto first = std::async(std::launch::async, [&] { return start(clique, 0); });
  ASSERT_TRUE(calls.reaches(1));
  clique->abort(reason);
  EXPECT_THAT(first.get(), FailsWith(System, "a reason"));
}

TEST_F(NcclTest, AbortEndsACallThatIsStuckInsideNccl) {
  must(allReduce());
  Counter stalls{"stall"};
  weirDoubleConfigure("fail=stall");
  auto stuck = std::async(std::launch::async, [&] { return start(clique, 0); });
  ASSERT_TRUE(stalls.reaches(1));
  clique->abort(reason);
  EXPECT_THAT(stuck.get(), FailsWith(System, "a reason"));
}

TEST_F(NcclTest, ErrorThatOnlyPollingShowsEndsAllRanksForGood) {
  weirDoubleConfigure("fail=network,device=7,error=6");
  EXPECT_THAT(allReduce(),
              FailsWith(System, "NCCL gave 'a remote or network error'"));
  EXPECT_THAT(allReduce(), FailsWith(System, "a remote or network error"));
}

TEST_F(NcclTest, FaultOnOneGpuEndsTheKernelsOfTheOthers) {
  must(allReduce());
  weirDoubleConfigure("hold=1");
  must(onAllRanks([&](uint32_t rank) { return start(clique, rank); }));
  weirDoubleConfigure("fail=ncclKernel,device=7,error=700");
  must(finish(stream(0)));
  EXPECT_THAT(clique->status(),
              FailsWith(System, "GPU 7: cuEventQuery gave "
                                "CUDA_ERROR_ILLEGAL_ADDRESS"));
  must(finish(stream(1)));
}

TEST_F(NcclTest, FailedCallsAreNamedWithAWayOut) {
  weirDoubleConfigure("fail=ncclAllReduce,after=1,error=2");
  EXPECT_THAT(allReduce(), FailsWith(System, "ncclAllReduce gave"));
  weirDoubleConfigure("fail=ncclCommInitRankConfig,after=1,error=2");
  EXPECT_THAT(form("cuda:4,cuda:5"), FailsWith(System, "nccl=0"));
}

TEST_F(NcclTest, FailedFinalizeFallsBackOnAnAbort) {
  weirDoubleConfigure("fail=ncclCommFinalize,after=1,error=2");
  clique = nullptr;
  EXPECT_TRUE(aborts.reaches(3));
}

TEST_F(NcclTest, OnTheClockARingTakesItsHopsItsBytesAndPartOfTheGpu) {
  weirDoubleConfigure("dry=1");
  for (size_t rank = 0; rank < buffers.size(); ++rank)
    buffers[rank] = must(devices[rank]->allocate(18'000'000));
  Bench bench = benchOn("cuda:2");
  Ref<const CommandBuffer> kernel = bench.recordIncrement(1);
  Ref<Buffer> scratch = bench.upload({0});
  weirDoubleSetWork("increment", 0, 1555e9 * 500e-6, false);
  must(allReduce());
  weirDoubleConfigure("dry=1,clock=1");
  must(finish(streamOf(bench))); // All threads now have one time.
  double begin = weirDoubleSeconds("now"),
         communicated = weirDoubleSeconds("communicating");
  must(streamOf(bench).start(*kernel, {scratch}));
  must(allReduce());
  must(finish(streamOf(bench)));
  // Four hops, each with a third of the bytes at 240 GB/s.
  constexpr double kRing = 6.6 + 4 * (0.6 + 25);
  EXPECT_NEAR(1e6 * (weirDoubleSeconds("communicating") - communicated),
              3 * kRing, 1e-3);
  // The kernel has a call, a submission, a fixed cost and a wake-up.
  EXPECT_NEAR(1e6 * (weirDoubleSeconds("now") - begin),
              3 + 3 + 2.7 + 500 + kRing * 24 / 108 + 10, 1e-3);
}

/// Calls NCCL directly, for two ranks.
class NcclDeathTest : public ::testing::Test {
protected:
  NcclDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  struct Pair {
    std::array<ncclComm_t, 2> comms{};
    std::array<CUstream, 2> streams{};
    std::array<void *, 2> memory{};

    /// GPU `gpus[1]` is then current.
    explicit Pair(int blocking = 0, std::array<int, 2> gpus = {0, 1}) {
      ncclUniqueId id;
      ncclGetUniqueId(&id);
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = blocking;
      cuInit(0);
      ncclGroupStart();
      for (int rank : {0, 1}) {
        CUcontext context = nullptr;
        cuDevicePrimaryCtxRetain(&context, gpus[rank]);
        cuCtxPushCurrent(context);
        cuStreamCreate(&streams[rank], CU_STREAM_NON_BLOCKING);
        cuMemAlloc(reinterpret_cast<CUdeviceptr *>(&memory[rank]), 8);
        ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config);
      }
      ncclGroupEnd();
      settle();
    }
    void settle() const {
      for (ncclComm_t comm : comms)
        for (ncclResult_t state = ncclInProgress; state == ncclInProgress;
             std::this_thread::yield())
          ncclCommGetAsyncError(comm, &state);
    }
    void sum(int rank, size_t count = 1) const {
      ncclAllReduce(memory[rank], memory[rank], count, ncclInt32, ncclSum,
                    comms[rank], streams[rank]);
    }
    void sumBoth() const {
      ncclGroupStart(), sum(0), sum(1), ncclGroupEnd(), settle();
    }
  };
};

TEST_F(NcclDeathTest, DoubleEnforcesTheRulesOfCommunicators) {
  EXPECT_DEATH(Pair(0, {3, 3}), "two NCCL ranks are on one GPU");
  EXPECT_DEATH(ncclCommAbort(Pair(/*blocking=*/1).comms[1]),
               "only a nonblocking communicator is safe to abort");
  EXPECT_DEATH(ncclCommAbort(Pair().comms[1]), "nothing has failed");
  EXPECT_DEATH(ncclCommDestroy(Pair().comms[1]), "has not been finalized");
  auto abortDuringACall = [] {
    Pair pair;
    std::thread([&] { ncclGroupStart(), pair.sum(1); }).join();
    ncclCommAbort(pair.comms[1]);
  };
  EXPECT_DEATH(abortDuringACall(), "a thread is using the communicator");
  auto leak = [] {
    Pair pair;
    cuStreamDestroy(pair.streams[1]);
    cuMemFree(reinterpret_cast<CUdeviceptr>(pair.memory[1]));
    cuDevicePrimaryCtxRelease(1);
  };
  EXPECT_DEATH(leak(), "a handle has leaked");
}

TEST_F(NcclDeathTest, DoubleHasAnOlderNcclKeepAJobInItsThread) {
  auto joinTwice = [] {
    weirDoubleConfigure("nccl=22105");
    Pair first, second;
  };
  EXPECT_DEATH(joinTwice(), "this thread has not completed its last job");
  auto handOver = [] {
    weirDoubleConfigure("nccl=22105");
    Pair pair;
    std::thread([&] { pair.sum(0); }).join();
  };
  EXPECT_DEATH(handOver(), "another thread has not completed its job");
}

TEST_F(NcclDeathTest, DoubleEnforcesTheRulesOfCalls) {
  auto on = [](auto body) { body(Pair()); };
  EXPECT_DEATH((weirDoubleConfigure("patience=1"), Pair(1).sum(0)),
               "waits in vain for rank 1 at 'accept'");
  EXPECT_DEATH(on([](const Pair &pair) { pair.sum(0), pair.sum(0); }),
               "still in progress");
  EXPECT_DEATH(on([](const Pair &pair) { pair.sum(0), pair.sum(1); }),
               "all of them in one group");
  auto disagree = [](const Pair &pair) {
    ncclGroupStart(), pair.sum(0, 1), pair.sum(1, 2), ncclGroupEnd();
    pair.settle();
    cuStreamDestroy(pair.streams[1]);
  };
  EXPECT_DEATH(on(disagree), "is at ncclAllReduce.*, but rank");
  auto runSideBySide = [](const Pair &pair) {
    weirDoubleConfigure("hold=1");
    pair.sumBoth(), Pair().sumBoth();
  };
  EXPECT_DEATH(on(runSideBySide), "side by side on GPU");
  auto cross = [](const Pair &pair) {
    Pair other;
    other.streams = pair.streams;
    pair.sumBoth(), other.sumBoth();
    std::thread([&] { pair.sum(0), other.sum(0); }).join();
    other.sum(1);
  };
  EXPECT_DEATH(on(cross), "called in different orders");
}

} // namespace
} // namespace weir::hal

#endif
