#include "hal_drivers/cuda/StridedKernels.h"

namespace weir::hal::cuda {
namespace {

constexpr uint32_t kBlockSize = 256;

/// Each thread copies one unit. Its number, divided by each axis's count in
/// turn, gives its index along that axis.
std::string writePtx(uint32_t unitBytes, size_t axisCount) {
  std::string parameters, axes;
  for (size_t i = 0; i < axisCount; ++i) {
    parameters += concat(", .param .u64 count", i, ", .param .u64 from", i,
                         ", .param .u64 to", i);
    axes += i + 1 == axisCount
                ? "  mov.u64 %index, %rest;\n"
                : concat("  ld.param.u64 %number, [count", i, "];\n",
                         "  div.u64 %next, %rest, %number;\n"
                         "  mul.lo.u64 %index, %next, %number;\n"
                         "  sub.u64 %index, %rest, %index;\n"
                         "  mov.u64 %rest, %next;\n");
    axes += concat("  ld.param.u64 %number, [from", i, "];\n",
                   "  mad.lo.u64 %from, %index, %number, %from;\n",
                   "  ld.param.u64 %number, [to", i, "];\n",
                   "  mad.lo.u64 %to, %index, %number, %to;\n");
  }
  std::string type = unitBytes <= 4 ? concat("u", 8 * unitBytes)
                                    : concat("v", unitBytes / 4, ".u32");
  const char *value = unitBytes == 16  ? "{%a, %b, %c, %d}"
                      : unitBytes == 8 ? "{%a, %b}"
                                       : "%a";
  return concat(".version 6.3\n"
                ".target sm_75\n"
                ".address_size 64\n"
                ".visible .entry copy(.param .u64 source, "
                ".param .u64 destination, .param .u64 units",
                parameters,
                ")\n{\n"
                "  .reg .pred %done;\n"
                "  .reg .b32 %a, %b, %c, %d;\n"
                "  .reg .b64 %from, %to, %rest, %next, %index, %number;\n"
                "  mov.u32 %a, %tid.x;\n"
                "  cvt.u64.u32 %rest, %a;\n"
                "  mov.u32 %a, %ctaid.x;\n"
                "  mad.wide.u32 %rest, %a, ",
                kBlockSize,
                ", %rest;\n"
                "  ld.param.u64 %number, [units];\n"
                "  setp.ge.u64 %done, %rest, %number;\n"
                "  @%done bra end;\n"
                "  ld.param.u64 %from, [source];\n"
                "  ld.param.u64 %to, [destination];\n",
                axes, "  ld.global.", type, " ", value, ", [%from];\n",
                "  st.global.", type, " [%to], ", value,
                ";\nend:\n  ret;\n}\n");
}

} // namespace

Result<StridedKernels::Launch>
StridedKernels::prepare(const StridedCopy &copy) {
  std::vector<StridedCopy::Axis> axes = copy.getUnitAxes();
  uint32_t unitBytes = copy.unitBytes();
  uint64_t units = copy.sizeBytes() / unitBytes;
  uint64_t blocks = (units + kBlockSize - 1) / kBlockSize;
  if (blocks > INT32_MAX)
    return makeError(ErrorCode::Unsupported, "a strided copy of ", units,
                     " pieces is too large for one launch");

  std::scoped_lock lock(mutex);
  Ref<Executable> &executable = loaded[{unitBytes, axes.size()}];
  if (!executable) {
    std::string text = writePtx(unitBytes, axes.size());
    Kernel kernel{.name = "copy", .workgroupSize = kBlockSize};
    WEIR_ASSIGN(executable,
                CudaExecutable::load(context, std::as_bytes(std::span(text)),
                                     {&kernel, 1}));
  }
  Launch launch{static_cast<CudaExecutable &>(*executable).launchOf(0),
                {units}};
  launch.kernel.gridDimX = blocks;
  for (auto [count, from, to] : axes)
    launch.numbers.insert(
        launch.numbers.end(),
        {count, static_cast<CUdeviceptr>(from), static_cast<CUdeviceptr>(to)});
  return launch;
}

} // namespace weir::hal::cuda
