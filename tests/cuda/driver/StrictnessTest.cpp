// The double must catch each of these mistakes.

#include "hal_drivers/cuda/Api.h"
#include "tests/runtime/hal/HalTest.h"

#include <cuda.h>

namespace weir::hal {
namespace {

class StrictnessDeathTest : public ::testing::Test {
protected:
  StrictnessDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

/// Runs `body` on 64 threads. `%global` and `%shared` point at 256 bytes each,
/// `%own` at the thread's word of `%shared`, and `%other` at its neighbour's.
Integers runPtx(std::string_view body) {
  std::string text = concat(R"(
    .version 7.0 .target sm_80 .address_size 64
    .visible .entry test(.param .u64 data) {
      .shared .align 16 .b8 words[256];
      .reg .b32 %thread, %shared, %own, %other, %x; .reg .b64 %global; .reg .pred %odd;
      ld.param.u64 %global, [data];
      mov.u32 %thread, %tid.x;
      mov.u32 %shared, words;
      mad.lo.u32 %own, %thread, 4, %shared;
      xor.b32 %other, %own, 4;
      and.b32 %x, %thread, 1;
      setp.eq.u32 %odd, %x, 1;)",
                            body, "}");
  Ref<Device> device = open("cuda");
  Ref<Buffer> data = upload(*device, Integers(64));
  auto executable = must(
      device->load(io::asBytes(text), {},
                   {{.name = "test", .bindingCount = 1, .workgroupSize = 64}}));
  must(must(device->record(executable, std::array{dispatch(0, {words(0, 64)})}))
           ->run({data}, nullptr));
  return download(data);
}

TEST_F(StrictnessDeathTest, CatchesFaultyKernels) {
  for (auto [body, complaint] : {
           std::pair("frob.b32 %x, %x;", "unknown instruction: frob"),
           {"call.uni cudaGraphSetConditional, (%global, %x);",
            "unknown instruction: call"},
           {"add.sat.s32 %x, %x, 1;", "unknown instruction: add.sat"},
           {"ld.global.u32 %x, [%global+256];", "out-of-bounds.*offset 256"},
           {"st.global.u8 [%global+-1], %x;", "out-of-bounds.*offset -1"},
           {"ld.global.v2.u32 {%x, %own}, [%global+4];", "misaligned"},
           {"st.shared.u32 [%own+-4], %x;", "out-of-bounds.*shared"},
           {"st.shared.u32 [%own], %x; ld.shared.u32 %x, [%other];", "race"},
           {"ld.shared.u32 %x, [%other]; st.shared.u32 [%own], %x;", "race"},
           {"st.shared.u32 [%shared], %thread;", "race"},
           {"red.shared.add.u32 [%own], 1; ld.shared.u32 %x, [%other];",
            "race"},
           {"ld.shared.u32 %x, [%other]; red.shared.add.u32 [%own], 1;",
            "race"},
           {"st.shared.u32 [%own], 0; red.shared.add.u32 [%other], 1;", "race"},
           {"red.global.add.u32 [%global+2], 1;", "misaligned"},
           {"red.cta.global.add.u32 [%global], 1;", "unknown instruction"},
           {"@%odd bra over; bar.sync 0; ret; over: bar.sync 0;",
            "never reach"},
       })
    EXPECT_DEATH(runPtx(body), complaint);
}

TEST(DoubleTest, AsynchronousCopyIsPoisonUntilItIsAwaited) {
  EXPECT_THAT(runPtx(R"(
    cp.async.ca.shared.global [%own], [%global+8], 4;
    cp.async.commit_group;
    ld.shared.u32 %x, [%own];
    st.global.u32 [%global], %x;
    cp.async.wait_group 0;
    ld.shared.u32 %x, [%own];
    add.u32 %x, %x, 5;
    st.global.u32 [%global+4], %x;)"),
              ::testing::IsSupersetOf({-1, 5}));
}

TEST(DoubleTest, FreshMemoryIsPoisoned) {
  EXPECT_THAT(download(must(open("cuda")->allocate(12))), Each(-1));
}

TEST_F(StrictnessDeathTest, CatchesMisuseOfTheApi) {
  std::array<CUcontext, 2> contexts{};
  std::array<CUdeviceptr, 2> memory{};
  CUstream stream = nullptr;
  CUevent event = nullptr;
  // The set-up ends with GPU 1 current, whose stream and event these are.
  auto prepare = [&] {
    cuInit(0);
    for (int gpu : {0, 1}) {
      cuDevicePrimaryCtxRetain(&contexts[gpu], gpu);
      cuCtxPushCurrent(contexts[gpu]);
      cuMemAlloc(&memory[gpu], 4);
    }
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    cuEventCreate(&event, 0);
  };
  EXPECT_DEATH((cuInit(0), cuMemAlloc(memory.data(), 4)),
               "no context is current");
  EXPECT_DEATH(
      (prepare(), cuCtxPushCurrent(contexts[0]), cuEventRecord(event, stream)),
      "wrong context");
  EXPECT_DEATH((prepare(), cuMemcpyPeerAsync(memory[0], contexts[0], memory[1],
                                             contexts[1], 4, stream)),
               "peer access is not enabled");
  EXPECT_DEATH((prepare(), cuMemcpyDtoDAsync(memory[0], memory[1], 4, stream),
                cuStreamDestroy(stream)),
               "device 0 without peer access");
  EXPECT_DEATH((prepare(), cuStreamWaitEvent(stream, event, 0)),
               "never recorded");
  EXPECT_DEATH(
      (prepare(), cuMemcpyDtoHAsync(memory.data(), memory[1], 4, stream)),
      "not pinned");
  EXPECT_DEATH((prepare(), cuDevicePrimaryCtxRelease(0)), "leaked");
}

TEST_F(StrictnessDeathTest, CatchesMisuseOfConditionalNodes) {
  CUcontext context = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec instance = nullptr;
  CUstream stream = nullptr;
  CUgraphNodeParams node{};
  auto prepare = [&] {
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxPushCurrent(context);
    cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0);
    cuGraphCreate(&graph, 0);
    node.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    node.conditional.size = 1;
    node.conditional.ctx = context;
    cuGraphConditionalHandleCreate(&node.conditional.handle, graph, context, 0,
                                   0);
  };
  // `cuda.h` declares only a later version of this function.
  auto add = [&] {
    PFN_cuGraphAddNode_v12020 addNode = nullptr;
    cuda::resolve(RTLD_DEFAULT, "cuGraphAddNode", addNode);
    CUgraphNode made = nullptr;
    node.conditional.phGraph_out = nullptr;
    addNode(&made, graph, nullptr, 0, &node);
  };
  auto instantiate = [&] { cuGraphInstantiateWithFlags(&instance, graph, 0); };
  EXPECT_DEATH((prepare(), node.reserved2 = 1, add()), "other bytes zero");
  EXPECT_DEATH((prepare(), add(), add()), "has a node already");
  EXPECT_DEATH((prepare(), instantiate()), "a condition has no node");
  EXPECT_DEATH((prepare(), add(), instantiate(), instantiate()),
               "has an instance");
  EXPECT_DEATH(
      (prepare(), add(), cuGraphDestroy(node.conditional.phGraph_out[0])),
      "body of a node");
  EXPECT_DEATH((prepare(), add(), instantiate(),
                cuGraphLaunch(instance, stream), cuStreamDestroy(stream)),
               "before its condition is set");
}

} // namespace
} // namespace weir::hal
