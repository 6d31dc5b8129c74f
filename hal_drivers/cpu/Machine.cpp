#include "hal_drivers/cpu/Machine.h"

#include "runtime/base/System.h"

#include <algorithm>
#include <array>

#if defined(__x86_64__)
#include <cpuid.h>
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

enum Register : uint8_t { Eax, Ebx, Ecx, Edx };
/// Bits of XCR0: the registers that the operating system saves.
enum SavedState : uint8_t { None = 0, Ymm = 0x06, Zmm = 0xE6 };

/// Where CPUID reports a feature.
struct Feature {
  std::string_view name;
  uint32_t leaf;
  uint8_t subleaf;
  Register where;
  uint8_t bit;
  SavedState state;
};

constexpr auto kFeatures = std::to_array<Feature>({
    {"sse3", 1, 0, Ecx, 0, None},
    {"ssse3", 1, 0, Ecx, 9, None},
    {"sse4.1", 1, 0, Ecx, 19, None},
    {"sse4.2", 1, 0, Ecx, 20, None},
    {"popcnt", 1, 0, Ecx, 23, None},
    {"avx", 1, 0, Ecx, 28, Ymm},
    {"avx2", 7, 0, Ebx, 5, Ymm},
    {"fma", 1, 0, Ecx, 12, Ymm},
    {"f16c", 1, 0, Ecx, 29, Ymm},
    {"bmi", 7, 0, Ebx, 3, None},
    {"bmi2", 7, 0, Ebx, 8, None},
    {"lzcnt", 0x80000001, 0, Ecx, 5, None},
    {"movbe", 1, 0, Ecx, 22, None},
    {"avx512f", 7, 0, Ebx, 16, Zmm},
    {"avx512cd", 7, 0, Ebx, 28, Zmm},
    {"avx512dq", 7, 0, Ebx, 17, Zmm},
    {"avx512bw", 7, 0, Ebx, 30, Zmm},
    {"avx512vl", 7, 0, Ebx, 31, Zmm},
    {"avx512vbmi", 7, 0, Ecx, 1, Zmm},
    {"avx512vbmi2", 7, 0, Ecx, 6, Zmm},
    {"avx512vnni", 7, 0, Ecx, 11, Zmm},
    {"avx512bf16", 7, 1, Eax, 5, Zmm},
    {"avx512fp16", 7, 0, Edx, 23, Zmm},
    {"avx512bitalg", 7, 0, Ecx, 12, Zmm},
    {"avx512vpopcntdq", 7, 0, Ecx, 14, Zmm},
    {"avxvnni", 7, 1, Eax, 4, Ymm},
    {"gfni", 7, 0, Ecx, 8, None},
});

bool hasCpuidBit(uint32_t leaf, uint32_t subleaf, Register where,
                 unsigned bit) {
  std::array<unsigned, 4> words{};
  return __get_cpuid_count(leaf, subleaf, &words[Eax], &words[Ebx], &words[Ecx],
                           &words[Edx]) &&
         (words[where] >> bit & 1U);
}

uint32_t readSavedState() {
  constexpr unsigned kOsXsaveBit = 27;
  uint32_t low = 0, high = 0;
  if (hasCpuidBit(1, 0, Ecx, kOsXsaveBit))
    asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool isPresent(const Feature &feature) {
  static const uint32_t savedState = readSavedState();
  return (savedState & feature.state) == feature.state &&
         hasCpuidBit(feature.leaf, feature.subleaf, feature.where, feature.bit);
}

/// MXCSR with flush-to-zero, denormals-are-zero, and all exceptions masked.
constexpr uint64_t kKernelFloatMode = 0x9FC0;
uint64_t readFloatMode() { return _mm_getcsr(); }
void writeFloatMode(uint64_t mode) { _mm_setcsr(mode); }

#else

constexpr std::string_view kArchitecture = "aarch64";

/// Where Linux reports a feature.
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

std::vector<std::string> listCapabilities() {
  std::vector<std::string> names = {std::string(kArchitecture)};
  for (const Feature &feature : kFeatures)
    if (isPresent(feature))
      names.emplace_back(feature.name);
  return names;
}

Status checkRequirements(std::span<const std::string> requirements) {
  if (requirements.empty())
    return {};
  constexpr std::string_view kAdvice =
      "; compile the module on this machine, or with another --cpu";
  if (requirements[0] != kArchitecture)
    return makeError(ErrorCode::Unsupported, "the kernels are for ",
                     requirements[0], ", but this CPU is ", kArchitecture,
                     kAdvice);
  std::string missing;
  for (const std::string &name : requirements.subspan(1)) {
    const auto *feature = std::ranges::find(kFeatures, name, &Feature::name);
    if (feature == kFeatures.end())
      missing += concat(" ", name, " (unknown to this runtime)");
    else if (!isPresent(*feature))
      missing += concat(" ", name);
  }
  if (missing.empty())
    return {};
  std::string present;
  for (const Feature &feature : kFeatures)
    if (isPresent(feature))
      present += concat(" ", feature.name);
  return makeError(ErrorCode::Unsupported, "the kernels need the CPU features",
                   missing, ", but this CPU has only", present, kAdvice);
}

KernelFloatMode::KernelFloatMode() : saved(readFloatMode()) {
  writeFloatMode(kKernelFloatMode);
}

KernelFloatMode::~KernelFloatMode() { writeFloatMode(saved); }

} // namespace weir::hal::cpu
