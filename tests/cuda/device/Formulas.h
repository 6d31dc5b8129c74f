//===- Formulas.h - Code that nvcc compiles for the GPU, and C++ for the host //

#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define WEIR_BOTH __host__ __device__ inline
#else
#define WEIR_BOTH inline
#endif

namespace weir::known {

inline constexpr int kIntegerResults = 24, kFloatResults = 16;

WEIR_BOTH void mixIntegers(uint64_t a, uint64_t b, uint64_t *out) {
  auto sa = static_cast<int64_t>(a), sb = static_cast<int64_t>(b);
  auto x = static_cast<uint32_t>(a), y = static_cast<uint32_t>(b);
  auto sx = static_cast<int32_t>(x), sy = static_cast<int32_t>(y);
  auto hx = static_cast<int16_t>(x), hy = static_cast<int16_t>(y);
  *out++ = a * b + (a ^ ~b);
  *out++ = a / (b >> 20U | 1U) + a % (b | 3U);
  *out++ = sa / (sb >> 33U | 1) - sa % (sb >> 9U | 1);
  *out++ = x / (y >> 7U | 1U) + x % (y | 1U);
  *out++ = sx / (sy >> 13U | 1) + sx % (sy >> 3U | 1);
  *out++ = sx / 7 + x / 13U + sa / 1000 + a % 10U;
  *out++ = static_cast<int64_t>(sx) * sy;
  *out++ = static_cast<uint64_t>(x) * y;
  *out++ = a << (y & 63U) ^ a >> (x & 63U) ^ sa >> (y >> 26U);
  *out++ = x << (y & 31U) | x >> (-y & 31U);
  *out++ = (sx >> (y & 31U)) + (x >> 5U & 0x3FFU);
  *out++ = (sx < sy ? sx : sy) + (a > b ? a : b);
  *out++ = (sa < 0 ? -sa : sa) ^ (sx < 0 ? -x : x);
  *out++ = static_cast<int8_t>(x >> 8U) * static_cast<uint8_t>(y);
  *out++ = static_cast<int16_t>(hx * hy + (hx >> 3U));
  *out++ = static_cast<uint16_t>(hx) / static_cast<uint16_t>(hy | 1) + hx / 5;
  *out++ = (hx < hy) + 2 * (x <= y) + 4 * (sa >= sb && x != y);
  *out++ = x >> 24U | (x >> 8U & 0xFF00U) | (x & 0xFF00U) << 8U | x << 24U;
  *out++ = (x & ~0xFF0U) | (y << 4U & 0xFF0U);
  *out++ = static_cast<__uint128_t>(a) * b >> 64U;
  *out++ = (static_cast<__int128_t>(sa) * sb + a - b) >> 64U;
  // Lanes leave this loop at different times.
  uint32_t steps = 0;
  for (uint32_t n = x % 200 + 1; n != 1; ++steps)
    n = n % 2 ? 3 * n + 1 : n / 2;
  *out++ = steps;
  // An index from data puts the array in local memory.
  int16_t table[16];
  for (int i = 0; i < 16; ++i)
    table[(i + x) % 16] = static_cast<int16_t>(b >> (3 * i));
  *out++ = table[y % 16];
  *out++ = table[x % 16];
}

/// Each formula has one right answer. `a` and `b` are less than 2^15 in size.
WEIR_BOTH void mixFloats(double a, double b, double *out) {
  auto x = static_cast<float>(a), y = static_cast<float>(b);
  *out++ = x / y;
  *out++ = a / b;
  *out++ = std::fma(x, y, -x);
  *out++ = std::fma(a, b, 1.0);
  *out++ = std::sqrt(std::abs(x));
  *out++ = std::sqrt(a);
  *out++ = std::floor(x) - std::ceil(b);
  *out++ = std::rint(x) + std::trunc(b);
  *out++ = std::fmin(x, std::sqrt(y)) + std::fmax(a, b);
  *out++ = std::copysign(x, y);
  *out++ = static_cast<int32_t>(x) + static_cast<int64_t>(b);
  *out++ = static_cast<float>(static_cast<int64_t>(a * 1e12));
  *out++ = static_cast<float>(static_cast<uint32_t>(std::abs(a) * 1e5));
  *out++ = static_cast<int16_t>(y);
  *out++ = !(std::sqrt(x) < y) + 2 * (a >= b) + 4 * std::isnan(std::sqrt(b));
  *out++ = std::fmod(x, y);
}

inline constexpr int kLibraryResults = 8;

/// On the GPU these are long stretches of NVIDIA's code, good to a few ULP.
WEIR_BOTH void callLibrary(float x, double *out) {
  *out++ = std::exp(x / 512);
  *out++ = std::log(std::abs(x));
  *out++ = std::sin(x * 1e6F);
  *out++ = std::tanh(x / 8192);
  *out++ = std::erf(x / 8192);
  *out++ = std::pow(std::abs(x), 1.5F);
  *out++ = std::exp(x / 512.0);
  *out++ = std::log(std::abs(static_cast<double>(x)));
}

} // namespace weir::known
