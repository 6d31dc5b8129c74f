// How the CUDA driver uses CUDA, and what it does when CUDA fails.

#include "tests/cuda/driver/DoubleTest.h"

#include <cuda.h>

namespace weir::hal {
namespace {

using enum ErrorCode;

class CudaTest : public ::testing::Test, public Bench {
protected:
  CudaTest() : Bench(benchOn("cuda:0")) {}
  ~CudaTest() override { weirDoubleConfigure(""); }

  /// Adds one to slot 0, and then copies it to slot 1.
  Ref<const CommandBuffer> recordGraph() const {
    return record(
        {dispatch(0, {words(0, 1)}), barrier(), copy(words(0, 1), words(1, 1))},
        {{"increment", {1, 1, 1}, 1}});
  }

  /// Sends three pieces of staging and a bit, and says if peers did the copy.
  bool sendsDirectly(const char *to) const {
    Counter peerCopies{"cuMemcpyPeerAsync"};
    Integers values = countingFrom(0, 1'600'001);
    Ref<Buffer> target = must(open(to)->allocate(4 * values.size()));
    must(submit(*queue,
                {Transfer{words(0, values.size()), words(1, values.size())}},
                {upload(values), target})
             .wait(kTestTimeout));
    EXPECT_TRUE(download(target) == values);
    return peerCopies.count() > 0;
  }
};

TEST_F(CudaTest, DescribesTheGpu) {
  weirDoubleConfigure("devices=3,arch=86,megabytes=64");
  DeviceInfo info = open("cuda:1")->info();
  EXPECT_EQ(info.model, "Weir's CUDA test double");
  EXPECT_EQ(info.memoryLimitBytes, 64U << 20U);
  EXPECT_THAT(info.capabilities,
              ElementsAre("sm_86", "multiprocessors=108", "l2Bytes=41943040"));
  EXPECT_THAT(info.peerOrdinals, ElementsAre(0, 2));
}

TEST_F(CudaTest, LeavesTheApplicationsContextCurrent) {
  CUcontext own = nullptr, current = nullptr;
  cuDevicePrimaryCtxRetain(&own, 5);
  cuCtxPushCurrent(own);
  {
    Bench other = benchOn("cuda:1");
    Ref<Buffer> there = other.upload({1});
    must(other.recordIncrement(1)->run({there}, nullptr));
    must(transfer(*upload({1}), 0, *there, 0, 4));
  }
  cuCtxPopCurrent(&current);
  EXPECT_EQ(current, own);
  cuCtxGetCurrent(&current);
  EXPECT_EQ(current, nullptr);
  cuDevicePrimaryCtxRelease(5);
}

TEST_F(CudaTest, CopiesBetweenPeersOnlyWhereBothAllowIt) {
  EXPECT_TRUE(sendsDirectly("cuda:1"));
  EXPECT_FALSE(sendsDirectly("cuda:1:peer=0"));
  EXPECT_FALSE(sendsDirectly("cuda:0"));
  EXPECT_FALSE(sendsDirectly("cpu"));
  for (const char *settings :
       {"peers=0", "peers=2", "fail=cuCtxEnablePeerAccess,error=711"}) {
    weirDoubleConfigure(settings);
    EXPECT_FALSE(sendsDirectly("cuda:1")) << settings;
  }
}

TEST_F(CudaTest, WaitsForAnotherGpuWithoutTheHost) {
  Bench other = benchOn("cuda:1");
  Ref<Buffer> here = upload({1}), there = other.upload({0});
  Counter launches{"cuLaunchKernel"}, waits{"cuStreamWaitEvent"};
  weirDoubleConfigure("hold=1");
  TimePoint gate = newPoint();
  TimePoint sent =
      submit(*queue, {recordIncrement(1), Transfer{words(0, 1), words(1, 1)}},
             {here, there}, {gate});
  TimePoint done =
      submit(*other.queue, {other.recordIncrement(1)}, {there}, {sent});
  reach(gate);
  EXPECT_TRUE(launches.reaches(2));
  EXPECT_EQ(waits.count(), 1U);
  EXPECT_FALSE(sent.poll());
  EXPECT_THAT(download(here), ElementsAre(1)); // A copy does not wait for them.
  weirDoubleConfigure("");
  must(done.wait(kTestTimeout));
  EXPECT_THAT(download(there), ElementsAre(3));
}

TEST_F(CudaTest, BuildsAGraphOnceAndPatchesOnlyWhatMoved) {
  Counter graphs{"cuGraphCreate"}, launches{"cuGraphLaunch"},
      kernelPatches{"cuGraphExecKernelNodeSetParams"},
      copyPatches{"cuGraphExecMemcpyNodeSetParams"};
  Ref<const CommandBuffer> commands = recordGraph();
  Bindings all = {upload({0}), upload({10}), upload({0}), upload({0})};
  weirDoubleConfigure("hold=1");
  TimePoint done;
  for (auto [from, to] : {std::pair(0, 2), {0, 2}, {0, 3}, {1, 3}})
    done = submit(*queue, {commands}, {all[from], all[to]});
  EXPECT_TRUE(launches.reaches(4));
  weirDoubleConfigure("");
  must(done.wait(kTestTimeout));
  EXPECT_EQ(graphs.count(), 1U);
  EXPECT_EQ(kernelPatches.count(), 1U);
  EXPECT_EQ(copyPatches.count(), 2U);
  EXPECT_THAT(download(all[0]), ElementsAre(3));
  EXPECT_THAT(download(all[2]), ElementsAre(2));
  EXPECT_THAT(download(all[3]), ElementsAre(11));
}

TEST_F(CudaTest, RebuildsAGraphThatCannotBePatched) {
  Ref<const CommandBuffer> commands = recordGraph();
  Ref<Buffer> source = upload({0}), first = upload({0}), second = upload({0});
  run(commands, {source, first});
  weirDoubleConfigure("fail=cuGraphExecMemcpyNodeSetParams,error=1");
  run(commands, {source, second});
  EXPECT_THAT(download(second), ElementsAre(2));
}

TEST_F(CudaTest, PoolReusesMemoryAndGivesItUpWhenThereIsNoOther) {
  Counter allocations{"cuMemAlloc"}, frees{"cuMemFree"};
  must(device->allocate(600 << 10));
  must(device->allocate(600 << 10));
  EXPECT_EQ(allocations.count() + frees.count(), 1U);
  weirDoubleConfigure("megabytes=1");
  Ref<Buffer> kept = must(device->allocate(700 << 10));
  EXPECT_THAT(device->allocate(700 << 10),
              FailsWith(OutOfMemory,
                        "device 'cuda:0' cannot allocate 716800 bytes: "
                        "cuMemAlloc gave CUDA_ERROR_OUT_OF_MEMORY"));
}

TEST_F(CudaTest, FaultIsNamedWhereItHappenedAndFailsAllThatWaits) {
  Bench other = benchOn("cuda:1");
  Ref<Buffer> here = upload({0}), there = other.upload({0});
  Counter launches{"cuLaunchKernel"};
  weirDoubleConfigure("hold=1");
  Ref<const CommandBuffer> commands = recordIncrement(1);
  Submission faulty = makeSubmission({commands}, {here});
  faulty.label = "partition 7";
  must(queue->submit(faulty));
  TimePoint done = submit(*other.queue, {other.recordIncrement(1)}, {there},
                          {faulty.signal});
  EXPECT_TRUE(launches.reaches(2));
  weirDoubleConfigure("fail=kernel,device=0,error=700");
  EXPECT_THAT(done.wait(kTestTimeout),
              FailsWith(System, "device 'cuda:0', partition 7: cuEvent"));
  EXPECT_THAT(submit(*queue, {commands}, {here}).wait(kTestTimeout),
              FailsWith(System, "CUDA_ERROR_ILLEGAL_ADDRESS"));
}

TEST_F(CudaTest, AnyCallMayFailWithoutAHangALeakOrAWrongAnswer) {
  // The double checks for leaks when GPUs 2 and 3 are released.
  auto attempt = [] {
    Bench one = benchOn("cuda:2:peer=0"), other = benchOn("cuda:3");
    Ref<Buffer> here = one.upload({1, 0}), there = other.upload({0});
    auto commands = one.record({dispatch(0, {words(0, 1)}), barrier(),
                                copy(words(0, 1), words(0, 1, 1))},
                               {{"increment", {1, 1, 1}, 1}});
    TimePoint made = submit(*one.queue, {commands}, {here});
    TimePoint sent = submit(*one.queue, {Transfer{words(0, 1, 1), words(1, 1)}},
                            {here, there}, {made});
    must(sent.wait(kTestTimeout));
    EXPECT_THAT(download(there), ElementsAre(2));
  };
  for (const char *function :
       {"cuDevicePrimaryCtxRetain", "cuStreamCreateWithPriority",
        "cuEventCreate", "cuMemAlloc", "cuMemHostAlloc", "cuMemcpyHtoDAsync",
        "cuMemcpyDtoHAsync", "cuEventRecord", "cuStreamWaitEvent",
        "cuModuleLoadDataEx", "cuModuleGetFunction", "cuGraphAddKernelNode",
        "cuGraphInstantiateWithFlags", "cuGraphLaunch"}) {
    weirDoubleConfigure("");
    Counter calls{function};
    attempt();
    for (uint64_t after = 0, count = calls.count(); after < count; ++after) {
      weirDoubleConfigure(concat("fail=", function, ",after=", after).c_str());
      Counter made{function};
      std::string error;
      try {
        attempt();
      } catch (const std::runtime_error &thrown) {
        error = thrown.what();
      }
      // A run that finds an event idle makes one call fewer.
      if (made.count() > after)
        EXPECT_THAT(error, ::testing::HasSubstr(concat(
                               function, " gave CUDA_ERROR_LAUNCH_FAILED")));
      else
        EXPECT_EQ(error, "");
    }
  }
}

TEST_F(CudaTest, SaysWhyKernelsDoNotLoad) {
  EXPECT_THAT(tryToLoad({{.name = "add", .workgroupSize = 0}}),
              FailsWith(Damaged, "kernel 'add' has a block of 0 threads"));
  weirDoubleConfigure("arch=75,ptx=60");
  EXPECT_THAT(open("cuda")->load({}, std::array<std::string, 1>{"sm_80"}, {}),
              FailsWith(Unsupported,
                        "need sm_80, but this GPU is sm_75; compile "
                        "with --cuda-arch sm_75"));
  EXPECT_THAT(tryToLoad({{"add"}}),
              FailsWith(Unsupported, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"));
  EXPECT_THAT(device->load(io::asBytes("?"), {}, {{"add"}}),
              FailsWith(Damaged, "found no .version"));
}

} // namespace
} // namespace weir::hal
