//===- I915Double.cpp - An Intel GPU that is only good for compiling ------===//
// Preloaded, this answers what Mesa's Intel driver asks of libdrm and of the
// i915 kernel driver as it opens a device. The device's file is /dev/null, its
// memory is anonymous, and no request of DRM's leaves the process. The GPU is
// an Arc A770, unless WEIR_I915_DEVICE gives another PCI device ID.

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include <i915_drm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

namespace {

constexpr uint16_t kIntel = 0x8086, kArcA770 = 0x56A0;
constexpr uint16_t kSubslices = 32, kUnitsInSubslice = 16;

template <typename T>
void append(std::vector<uint8_t> &bytes, const T &value) {
  const auto *first = reinterpret_cast<const uint8_t *>(&value);
  bytes.insert(bytes.end(), first, first + sizeof(value));
}

/// Empty for a query that is not known.
std::vector<uint8_t> answer(uint64_t query) {
  std::vector<uint8_t> bytes;
  if (query == DRM_I915_QUERY_TOPOLOGY_INFO ||
      query == DRM_I915_QUERY_GEOMETRY_SUBSLICES) {
    // Masks follow: of the one slice, of its subslices, and of their units.
    append(bytes, drm_i915_query_topology_info{
                      .max_slices = 1,
                      .max_subslices = kSubslices,
                      .max_eus_per_subslice = kUnitsInSubslice,
                      .subslice_offset = 1,
                      .subslice_stride = kSubslices / 8,
                      .eu_offset = 1 + kSubslices / 8,
                      .eu_stride = kUnitsInSubslice / 8});
    bytes.push_back(1);
    bytes.insert(bytes.end(), kSubslices * (1 + kUnitsInSubslice) / 8, 0xFF);
  } else if (query == DRM_I915_QUERY_ENGINE_INFO) {
    append(bytes, drm_i915_query_engine_info{.num_engines = 1});
    append(bytes, drm_i915_engine_info{.engine = {I915_ENGINE_CLASS_RENDER}});
  } else if (query == DRM_I915_QUERY_MEMORY_REGIONS) {
    append(bytes, drm_i915_query_memory_regions{.num_regions = 2});
    for (uint16_t kind : {I915_MEMORY_CLASS_SYSTEM, I915_MEMORY_CLASS_DEVICE}) {
      drm_i915_memory_region_info region{.region = {kind}};
      region.probed_size = region.unallocated_size =
          region.probed_cpu_visible_size = region.unallocated_cpu_visible_size =
              uint64_t{8} << 30U;
      append(bytes, region);
    }
  }
  return bytes;
}

// NOLINTBEGIN(performance-no-int-to-ptr): the kernel takes addresses as
// numbers.
void answerAll(const drm_i915_query &query) {
  auto *items = reinterpret_cast<drm_i915_query_item *>(query.items_ptr);
  for (auto *item = items; item != items + query.num_items; ++item) {
    std::vector<uint8_t> bytes = answer(item->query_id);
    if (item->length > 0 && !bytes.empty())
      std::memcpy(reinterpret_cast<void *>(item->data_ptr), bytes.data(),
                  bytes.size());
    item->length = bytes.empty() ? -EINVAL : static_cast<int>(bytes.size());
  }
}
// NOLINTEND(performance-no-int-to-ptr)

/// Any other request succeeds, and does nothing.
void serve(uint32_t request, void *argument) {
  static std::atomic<uint32_t> lastHandle = 0;
  switch (_IOC_NR(request)) {
  case _IOC_NR(DRM_IOCTL_GET_CAP):
    static_cast<drm_get_cap *>(argument)->value = 1;
    break;
  case _IOC_NR(DRM_IOCTL_SYNCOBJ_CREATE):
  case _IOC_NR(DRM_IOCTL_I915_GEM_CONTEXT_CREATE):
    *static_cast<uint32_t *>(argument) = ++lastHandle;
    break;
  case _IOC_NR(DRM_IOCTL_I915_GEM_CREATE):
  case _IOC_NR(DRM_IOCTL_I915_GEM_CREATE_EXT):
    static_cast<drm_i915_gem_create *>(argument)->handle = ++lastHandle;
    break;
  case _IOC_NR(DRM_IOCTL_I915_GEM_USERPTR):
    static_cast<drm_i915_gem_userptr *>(argument)->handle = ++lastHandle;
    break;
  case _IOC_NR(DRM_IOCTL_I915_GETPARAM): {
    auto &parameter = *static_cast<drm_i915_getparam *>(argument);
    *parameter.value = parameter.param == I915_PARAM_MMAP_GTT_VERSION ? 4 : 1;
    break;
  }
  case _IOC_NR(DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM): // The address space.
    static_cast<drm_i915_gem_context_param *>(argument)->value = 1ULL << 48U;
    break;
  case _IOC_NR(DRM_IOCTL_I915_QUERY):
    answerAll(*static_cast<drm_i915_query *>(argument));
    break;
  default:
    break;
  }
}

} // namespace

int drmGetDevices2(uint32_t, drmDevicePtr *devices, int) {
  static std::string path = "/dev/null";
  static std::array<char *, DRM_NODE_MAX> nodes;
  static drmPciBusInfo bus;
  static drmPciDeviceInfo pci{kIntel, kArcA770};
  static drmDevice device{
      nodes.data(), 1U << DRM_NODE_RENDER, DRM_BUS_PCI, {&bus}, {&pci}};
  if (const char *id = std::getenv("WEIR_I915_DEVICE"))
    pci.device_id = std::strtoul(id, nullptr, 0);
  nodes.fill(path.data());
  if (devices)
    *devices = &device;
  return 1;
}

int drmGetDevice2(int, uint32_t flags, drmDevicePtr *device) {
  drmGetDevices2(flags, device, 1);
  return 0;
}

drmVersionPtr drmGetVersion(int) {
  static std::string name = "i915";
  static drmVersion version{1, 6, 0, static_cast<int>(name.size()),
                            name.data()};
  return &version;
}

void drmFreeVersion(drmVersionPtr) {}
void drmFreeDevice(drmDevicePtr *) {}
void drmFreeDevices(drmDevicePtr *, int) {}

void *mmap64(void *address, size_t sizeBytes, int protection, int flags,
             int file, off64_t offset) noexcept {
  if (struct stat about;
      file >= 0 && fstat(file, &about) == 0 && S_ISCHR(about.st_mode))
    return mmap(address, sizeBytes, protection,
                (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return mmap(address, sizeBytes, protection, flags, file, offset);
}

int ioctl(int file, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void *argument = va_arg(rest, void *);
  va_end(rest);
  if (_IOC_TYPE(request) != DRM_IOCTL_BASE)
    return syscall(SYS_ioctl, file, request, argument);
  serve(request, argument);
  return 0;
}
