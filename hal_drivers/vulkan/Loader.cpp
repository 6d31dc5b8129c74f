#include "hal_drivers/vulkan/Loader.h"

#include "hal_drivers/vulkan/Matrices.h"
#include "runtime/base/Exit.h"
#include "runtime/base/Fork.h"

#include <algorithm>
#include <array>

#include <dlfcn.h>

namespace weir::hal::vulkan {
namespace {

constexpr const char *kLibrary = "libvulkan.so.1";

Result<VkInstance> createInstance(PFN_vkGetInstanceProcAddr find) {
  VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                .pEngineName = "Weir",
                                .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  VkInstance instance = nullptr;
  auto create =
      reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  WEIR_TRY(check(create(&info, nullptr, &instance), "start Vulkan"));
  return instance;
}

Result<Api> findFunctions(PFN_vkGetInstanceProcAddr find, VkInstance instance) {
  Api api;
  const char *missing = nullptr;
  auto take = [&]<typename Function>(Function &function, const char *name) {
    function = reinterpret_cast<Function>(find(instance, name));
    missing = function ? missing : name;
  };
#define WEIR_FIND(name) take(api.name, #name);
  WEIR_VULKAN_FUNCTIONS(WEIR_FIND)
#undef WEIR_FIND
  if (missing)
    return makeError(ErrorCode::Unavailable, kLibrary, " lacks ", missing,
                     ", so it is older than Vulkan 1.2");
  return api;
}

void describeSubgroupControl(PhysicalDevice &device) {
  if (device.properties.apiVersion < VK_API_VERSION_1_3 &&
      !hasExtension(device, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME))
    return;
  device.subgroupSizes.sType =
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES;
  VkPhysicalDeviceProperties2 properties{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &device.subgroupSizes};
  device.api.vkGetPhysicalDeviceProperties2(device.handle, &properties);
  device.subgroupControl.sType =
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES;
  VkPhysicalDeviceFeatures2 features{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &device.subgroupControl};
  device.api.vkGetPhysicalDeviceFeatures2(device.handle, &features);
}

PhysicalDevice describe(const Api &api, VkPhysicalDevice handle) {
  PhysicalDevice device{api, handle};
  api.vkGetPhysicalDeviceProperties(handle, &device.properties);
  if (device.properties.apiVersion < VK_API_VERSION_1_2)
    return device;

  device.properties12.sType =
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES;
  device.properties11 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
      &device.properties12};
  VkPhysicalDeviceProperties2 properties{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &device.properties11};
  VkPhysicalDeviceMaintenance4Properties buffers{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
      .maxBufferSize = UINT64_MAX};
  if (device.properties.apiVersion >= VK_API_VERSION_1_3)
    device.properties12.pNext = &buffers;
  api.vkGetPhysicalDeviceProperties2(handle, &properties);
  device.properties11.pNext = device.properties12.pNext = nullptr;
  // Each allocation has one buffer over all of it, so both limits hold.
  VkDeviceSize &limit = device.properties11.maxMemoryAllocationSize;
  limit = std::min(limit, buffers.maxBufferSize);

  // Lavapipe keeps the subnormals of f16, but does not say so.
  if (device.properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE)
    device.properties12.shaderDenormPreserveFloat16 = VK_TRUE;

  device.features12 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  device.features11 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                       &device.features12};
  VkPhysicalDeviceFeatures2 features{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &device.features11};
  api.vkGetPhysicalDeviceFeatures2(handle, &features);
  device.features = features.features;
  device.features11.pNext = nullptr;
  describeSubgroupControl(device);

  api.vkGetPhysicalDeviceMemoryProperties(handle, &device.memory);
  uint32_t count = 0;
  api.vkGetPhysicalDeviceQueueFamilyProperties(handle, &count, nullptr);
  device.families.resize(count);
  api.vkGetPhysicalDeviceQueueFamilyProperties(handle, &count,
                                               device.families.data());

  // A sixth of a second, at 800 and at 100 billion operations a second.
  bool isDiscrete =
      device.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  device.operationsPerSubmission = uint64_t{1} << (isDiscrete ? 37U : 34U);
  return device;
}

ptrdiff_t rankOf(const PhysicalDevice &device) {
  static constexpr std::array kBestFirst = {
      VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
      VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
      VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER};
  return std::ranges::find(kBestFirst, device.properties.deviceType) -
         kBestFirst.begin();
}

Result<std::vector<PhysicalDevice>> findDevices() {
  void *library = ::dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      library ? ::dlsym(library, "vkGetInstanceProcAddr") : nullptr);
  if (!find)
    return makeError(
        ErrorCode::Unavailable,
        "cannot open the Vulkan loader (Debian's libvulkan1): ", ::dlerror());
  drainAtExit();
  WEIR_ASSIGN(VkInstance instance, createInstance(find));
  WEIR_ASSIGN(Api api, findFunctions(find, instance));

  // The loader fails here, rather than count zero, if no driver has a device.
  uint32_t count = 0;
  if (api.vkEnumeratePhysicalDevices(instance, &count, nullptr) < 0 || !count)
    return makeError(ErrorCode::Unavailable,
                     "no installed Vulkan driver found a device");
  std::vector<VkPhysicalDevice> handles(count);
  WEIR_TRY(
      check(api.vkEnumeratePhysicalDevices(instance, &count, handles.data()),
            "list the Vulkan devices"));
  std::vector<PhysicalDevice> devices;
  for (VkPhysicalDevice handle : std::span(handles).first(count)) {
    PhysicalDevice device = describe(api, handle);
    if (device.properties.apiVersion >= VK_API_VERSION_1_2)
      describeMatrices(device, reinterpret_cast<ListMatrices *>(
                                   find(instance, kListMatricesFunction)));
    auto place = std::ranges::upper_bound(devices, rankOf(device), {}, rankOf);
    devices.insert(place, std::move(device));
  }
  return devices;
}

} // namespace

bool hasExtension(const PhysicalDevice &device, std::string_view name) {
  uint32_t count = 0;
  auto list = [&](VkExtensionProperties *extensions) {
    return device.api.vkEnumerateDeviceExtensionProperties(
               device.handle, nullptr, &count, extensions) >= 0;
  };
  std::vector<VkExtensionProperties> extensions(list(nullptr) ? count : 0);
  return list(extensions.data()) &&
         std::ranges::any_of(extensions, [&](const auto &extension) {
           return extension.extensionName == name;
         });
}

Result<std::span<const PhysicalDevice>> physicalDevices() {
  static const ProcessStamp origin;
  WEIR_TRY(origin.check("Vulkan, once it has been started,"));
  // Never destroyed, since devices may be in use while the process exits.
  static const auto &devices = *new Result(findDevices());
  if (!devices.ok())
    return devices.status();
  return std::span(*devices);
}

Status check(VkResult result, std::string_view action) {
  auto failure = [&](ErrorCode code, std::string_view reason) {
    return makeError(code, "cannot ", action, ": ", reason);
  };
  switch (result) {
  case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    return failure(ErrorCode::OutOfMemory, "the device is out of memory");
  case VK_ERROR_OUT_OF_HOST_MEMORY:
  case VK_ERROR_MEMORY_MAP_FAILED:
    return failure(ErrorCode::OutOfMemory, "the host is out of memory");
  case VK_ERROR_TOO_MANY_OBJECTS:
    return failure(ErrorCode::OutOfMemory, "the device has too many objects");
  case VK_ERROR_DEVICE_LOST:
    return failure(ErrorCode::Unavailable,
                   "the device was lost, through a reset, a watchdog or a "
                   "fault in a kernel; open it again");
  case VK_ERROR_INCOMPATIBLE_DRIVER:
    return failure(ErrorCode::Unavailable,
                   "no Vulkan driver is installed, such as Debian's "
                   "mesa-vulkan-drivers");
  case VK_ERROR_LAYER_NOT_PRESENT:
    return failure(ErrorCode::Unavailable,
                   "a layer that the environment names is not installed");
  case VK_ERROR_INITIALIZATION_FAILED:
    return failure(ErrorCode::Unavailable, "the driver failed to initialise");
  default:
    if (result >= 0)
      return {};
    return failure(ErrorCode::System,
                   concat("VkResult ", static_cast<int>(result)));
  }
}

} // namespace weir::hal::vulkan
