#include "hal_drivers/cpu/Machine.h"

#include "runtime/base/System.h"
#include "runtime/hal/Requirements.h"

#include <array>

#include <unistd.h>

#if defined(__x86_64__)
// glibc's header uses `_Bool`, which clang lacks in standard C++.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
#define _Bool bool
#include <sys/platform/x86.h>
#include <xmmintrin.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#else
#error "The CPU driver supports x86-64 and AArch64"
#endif

namespace weir::hal::cpu {
namespace {

#if defined(__x86_64__)

constexpr std::string_view kArchitecture = "x86_64";

/// LLVM's name for a feature, and glibc's. glibc reads CPUID, and checks that
/// the operating system saves the wide registers. `__builtin_cpu_supports`
/// would not do: with GCC 12's library it sees no features on a Hygon
/// processor.
struct Feature {
  std::string_view name;
  unsigned id;
};

constexpr auto kFeatures = std::to_array<Feature>({
    {"sse3", x86_cpu_SSE3},
    {"ssse3", x86_cpu_SSSE3},
    {"sse4.1", x86_cpu_SSE4_1},
    {"sse4.2", x86_cpu_SSE4_2},
    {"popcnt", x86_cpu_POPCNT},
    {"avx", x86_cpu_AVX},
    {"avx2", x86_cpu_AVX2},
    {"fma", x86_cpu_FMA},
    {"f16c", x86_cpu_F16C},
    {"bmi", x86_cpu_BMI1},
    {"bmi2", x86_cpu_BMI2},
    {"lzcnt", x86_cpu_LZCNT},
    {"movbe", x86_cpu_MOVBE},
    {"avx512f", x86_cpu_AVX512F},
    {"avx512cd", x86_cpu_AVX512CD},
    {"avx512dq", x86_cpu_AVX512DQ},
    {"avx512bw", x86_cpu_AVX512BW},
    {"avx512vl", x86_cpu_AVX512VL},
    {"avx512vbmi", x86_cpu_AVX512_VBMI},
    {"avx512vbmi2", x86_cpu_AVX512_VBMI2},
    {"avx512vnni", x86_cpu_AVX512_VNNI},
    {"avx512bf16", x86_cpu_AVX512_BF16},
    {"avx512fp16", x86_cpu_AVX512_FP16},
    {"avx512bitalg", x86_cpu_AVX512_BITALG},
    {"avx512vpopcntdq", x86_cpu_AVX512_VPOPCNTDQ},
    {"avxvnni", x86_cpu_AVX_VNNI},
    {"gfni", x86_cpu_GFNI},
});

bool isPresent(const Feature &feature) { return x86_cpu_active(feature.id); }

/// MXCSR with flush-to-zero, denormals-are-zero, and all exceptions masked.
constexpr uint64_t kKernelFloatMode = 0x9FC0;
uint64_t readFloatMode() { return _mm_getcsr(); }
void writeFloatMode(uint64_t mode) { _mm_setcsr(mode); }

#else

constexpr std::string_view kArchitecture = "aarch64";

/// LLVM's name for a feature, and its bits in Linux's auxiliary vector.
struct Feature {
  std::string_view name;
  uint64_t vector;
  uint64_t bits;
};

constexpr auto kFeatures = std::to_array<Feature>({
    {"neon", AT_HWCAP, HWCAP_ASIMD},
    {"fullfp16", AT_HWCAP, HWCAP_FPHP | HWCAP_ASIMDHP},
    {"dotprod", AT_HWCAP, HWCAP_ASIMDDP},
    {"bf16", AT_HWCAP2, HWCAP2_BF16},
    {"i8mm", AT_HWCAP2, HWCAP2_I8MM},
});

bool isPresent(const Feature &feature) {
  return (::getauxval(feature.vector) & feature.bits) == feature.bits;
}

/// FPCR with only flush-to-zero set.
constexpr uint64_t kKernelFloatMode = uint64_t{1} << 24U;
uint64_t readFloatMode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void writeFloatMode(uint64_t mode) {
  asm volatile("msr fpcr, %0" : : "r"(mode));
}

#endif

} // namespace

std::string modelName() {
  std::string description = readSetting("/proc/cpuinfo");
  for (std::string_view line : split(description, '\n'))
    if (size_t colon = line.find(": ");
        line.starts_with("model name") && colon != std::string_view::npos)
      return std::string(line.substr(colon + 2));
  return std::string(kArchitecture);
}

/// The architecture, and then the features that this processor has.
static std::vector<std::string> listFeatures() {
  std::vector<std::string> names = {std::string(kArchitecture)};
  for (const Feature &feature : kFeatures)
    if (isPresent(feature))
      names.emplace_back(feature.name);
  return names;
}

std::vector<std::string> listCapabilities(uint32_t coreCount) {
  std::vector<std::string> names = listFeatures();
  names.push_back(concat("cores=", coreCount));
  if (long sizeBytes = ::sysconf(_SC_LEVEL2_CACHE_SIZE); sizeBytes > 0)
    names.push_back(concat("l2Bytes=", sizeBytes));
  return names;
}

Status checkRequirements(std::span<const std::string> requirements) {
  std::vector<std::string> features = listFeatures();
  std::string unmet = listUnmet(requirements, features), present;
  if (unmet.empty())
    return {};
  for (const std::string &name : features)
    present += concat(present.empty() ? "" : ", ", name);
  return makeError(
      ErrorCode::Unsupported, "the kernels need ", unmet,
      ", but this CPU has only ", present,
      "; compile the module on this machine, or with another --cpu");
}

KernelFloatMode::KernelFloatMode() : saved(readFloatMode()) {
  writeFloatMode(kKernelFloatMode);
}

KernelFloatMode::~KernelFloatMode() { writeFloatMode(saved); }

} // namespace weir::hal::cpu
