// Kernels whose answers are known without Weir. KnownTest.cpp says what they are.

#include "Formulas.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

using namespace weir::known;

#define KERNEL extern "C" __global__ __launch_bounds__(128) void

static __device__ int self() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL integers(const ulonglong2 *in, uint64_t *out) {
  mixIntegers(in[self()].x, in[self()].y, out + self() * kIntegerResults);
}

KERNEL floats(const double2 *in, double *out) {
  mixFloats(in[self()].x, in[self()].y, out + self() * kFloatResults);
}

KERNEL library(const float *in, double *out) {
  callLibrary(in[self()], out + self() * kLibraryResults);
}

KERNEL narrow(const float2 *in, float4 *out) {
  float2 x = in[self()];
  __half2 halves = __float22half2_rn(x);
  __nv_bfloat162 bfloats = __float22bfloat162_rn(x);
  out[self()] = {__high2float(halves), __low2float(bfloats),
                 __low2float(__hmul2(halves, __lowhigh2highlow(halves))),
                 __bfloat162float(__hadd(bfloats.x, bfloats.y))};
}

KERNEL byteProducts(const int2 *in, int *out) {
  int2 x = in[self()];
  asm("dp4a.u32.s32 %0, %1, %2, 7;" : "=r"(out[self()]) : "r"(x.x), "r"(x.y));
}

KERNEL tf32(const float *in, float *out) {
  out[self()] = nvcuda::wmma::__float_to_tf32(in[self()]);
}

// Each warp multiplies an 8x16 matrix by the transpose of another, twice.
KERNEL byteMatrices(const int *a, const int *b, int2 *out) {
  int2 sums = {0, 0};
  asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
      "mma.sync.aligned.m8n8k16.row.col.s32.u8.u8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+r"(sums.x), "+r"(sums.y) : "r"(a[self()]), "r"(b[self()]));
  out[self()] = sums;
}

/// As the PTX manual says, the table is the formula of 0xF0, 0xCC and 0xAA.
KERNEL logicTables(const int4 *in, int *out) {
  int4 x = in[self()];
  asm("lop3.b32 %0, %1, %2, %3, %4;"
      : "=r"(out[self()])
      : "r"(x.x), "r"(x.y), "r"(x.z), "n"((0xF0 & ~0xCC) ^ 0xAA));
}

KERNEL shuffles(int4 *out) {
  int x = self();
  out[x] = {__shfl_up_sync(~0U, x, 3, 16), __shfl_down_sync(~0U, x, 5),
            __shfl_xor_sync(~0U, x, 6), __shfl_sync(~0U, x, 11, 8)};
}

KERNEL prefixSums(const int *in, int *out) {
  __shared__ int sums[128];
  sums[threadIdx.x] = in[self()];
  for (int step = 1; step < 128; step *= 2) {
    __syncthreads();
    int earlier = threadIdx.x >= step ? sums[threadIdx.x - step] : 0;
    __syncthreads();
    sums[threadIdx.x] += earlier;
  }
  out[self()] = sums[threadIdx.x];
}

// Eight results that start as the first input, a count, and a 7 for each thread.
KERNEL atomics(const int *in, int *out) {
  __shared__ int all[8];
  int x = in[self()];
  if (threadIdx.x < 8)
    all[threadIdx.x] = in[0];
  out[8] = 0;
  __syncthreads();
  atomicAdd(&all[0], x);
  atomicMin(&all[1], x);
  atomicMax(&all[2], x);
  atomicMin(reinterpret_cast<unsigned *>(&all[3]), x);
  atomicMax(reinterpret_cast<unsigned *>(&all[4]), x);
  atomicAnd(&all[5], x | 0x55);
  atomicOr(&all[6], x & 0x55);
  atomicXor(&all[7], x);
  out[9 + atomicAdd(&out[8], 1)] = 7;
  __syncthreads();
  if (threadIdx.x < 8)
    out[threadIdx.x] = all[threadIdx.x];
}

// Reverses 256 quadruples, of which the later half lose their last element.
KERNEL pipeline(const int4 *in, int4 *out) {
  __shared__ int4 staged[256];
  __pipeline_memcpy_async(&staged[self()], &in[self()], 16);
  __pipeline_commit();
  __pipeline_memcpy_async(&staged[128 + self()], &in[128 + self()], 16, 4);
  __pipeline_commit();
  __pipeline_wait_prior(1);
  __syncthreads();
  out[128 + self()] = staged[127 - self()];
  __pipeline_wait_prior(0);
  __syncthreads();
  out[self()] = staged[255 - self()];
}
