// The one device, and its contexts. They are all names for the same state.
#include <cstdio>
#include <utility>

#include "api/entry.h"
#include "base/settings.h"
#include "host/properties.h"
#include "memory/heap.h"

namespace kbuild::gpu {
namespace {

constexpr int kPerThreadFlag = 2, kLeastPriority = 0, kGreatestPriority = -5;

// Of the stack, printf's buffer, the heap and so on. They are remembered, and bind nothing.
size_t limits[] = {1024, 1 << 20, 8 << 20, 2, 2048, 64, 0};

size_t& limit_numbered(u32 number) {
  require(number < std::size(limits));
  return limits[number];
}

std::vector<void*>& pushed_contexts() {
  static thread_local std::vector<void*> contexts;
  return contexts;
}

void push_context(void* context) {
  pushed_contexts().push_back(std::exchange(current_context, context));
}

void* pop_context() {
  require(current_context, kInvalidContext);
  if (pushed_contexts().empty()) return std::exchange(current_context, nullptr);
  void* popped = std::exchange(current_context, pushed_contexts().back());
  pushed_contexts().pop_back();
  return popped;
}

void create_context(void** context, int device) {
  require_device(device);
  push_context(out(context) = new char);
}

void reset_device() {
  sticky_error() = last_error = kSuccess;
  timeline().host_reaches_everything();
  heap().free_all_but_variables();
}

void find_entry_point(const char* name, void** function, int version, u64 flags, int* result) {
  require(name);
  out(function) = driver_function(
      name, version, flags == kPerThreadFlag || (!flags && default_stream_is_per_thread));
  if (result) *result = !*function;
}

void tell_memory(size_t* free, size_t* total) {
  out(total) = settings().memory;
  out(free) = settings().memory - heap().device_bytes();
}

void tell_priorities(int* least, int* greatest) {
  if (least) *least = kLeastPriority;
  if (greatest) *greatest = kGreatestPriority;
}

}  // namespace

EXPORT int cudaDriverGetVersion(int* version) {
  return locked_call([&] { out(version) = kCudaVersion; });
}

EXPORT int cudaRuntimeGetVersion(int* version) {
  return locked_call([&] { out(version) = kCudaVersion; });
}

EXPORT int cudaGetDeviceCount(int* count) {
  return runtime_query([&] { out(count) = 1; });
}

EXPORT int cudaGetDevice(int* device) {
  return runtime_query([&] { out(device) = 0; });
}

EXPORT int cudaSetDevice(int device) {
  return runtime_query([&] {
    require_device(device);
    current_context = primary_context();
  });
}

EXPORT int cudaInitDevice(int device, u32, u32) {
  return runtime_query([&] { require_device(device); });
}

EXPORT int cudaChooseDevice(int* device, const void*) {
  return runtime_query([&] { out(device) = 0; });
}

EXPORT int cudaSetDeviceFlags(u32) {
  return runtime_query([&] {});
}

EXPORT int cudaGetDeviceFlags(u32* flags) {
  return runtime_query([&] { out(flags) = 0; });
}

EXPORT int cudaGetDeviceProperties(char* properties, int device) {
  return runtime_query([&] {
    require_device(device);
    fill_properties(&out(properties));
  });
}

EXPORT int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return runtime_query([&] {
    require_device(device);
    out(value) = device_attribute(attribute);
  });
}

EXPORT int cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return runtime_query([&] {
    require_device(device | peer);
    out(can) = 0;
  });
}

EXPORT int cudaDeviceReset() {
  return runtime_query([&] { reset_device(); });
}

EXPORT int cudaGetDriverEntryPointByVersion(const char* name, void** function, u32 version,
                                            u64 flags, int* result) {
  return runtime_query([&] { find_entry_point(name, function, version, flags, result); });
}

EXPORT int cudaGetDriverEntryPoint(const char* name, void** function, u64 flags, int* result) {
  return runtime_query([&] { find_entry_point(name, function, kCudaVersion, flags, result); });
}

EXPORT int cudaDeviceSynchronize() {
  return runtime_call([&] { synchronise_device(); });
}

EXPORT int cudaDeviceSetLimit(u32 limit, size_t value) {
  return runtime_call([&] { limit_numbered(limit) = value; });
}

EXPORT int cudaDeviceGetLimit(size_t* value, u32 limit) {
  return runtime_call([&] { out(value) = limit_numbered(limit); });
}

EXPORT int cudaDeviceSetCacheConfig(int) {
  return runtime_call([&] {});
}

EXPORT int cudaDeviceGetCacheConfig(int* preference) {
  return runtime_call([&] { out(preference) = 0; });
}

EXPORT int cudaDeviceSetSharedMemConfig(int) {
  return runtime_call([&] {});
}

EXPORT int cudaDeviceGetPCIBusId(char* name, int size, int device) {
  return runtime_call([&] {
    require_device(device), require(name && size > 0);
    std::snprintf(name, size, "0000:00:00.0");
  });
}

EXPORT int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return runtime_call([&] { tell_priorities(least, greatest); });
}

EXPORT int cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call([&] { tell_memory(free, total); });
}

EXPORT int cudaProfilerStart() {
  return runtime_call([&] {});
}

EXPORT int cudaProfilerStop() {
  return runtime_call([&] {});
}

PER_THREAD(cudaGetDriverEntryPoint, _ptsz)
PER_THREAD(cudaGetDriverEntryPointByVersion, _ptsz)

EXPORT int cuDriverGetVersion(int* version) {
  return locked_call([&] { out(version) = kCudaVersion; });
}

EXPORT int cuGetProcAddress_v2(const char* name, void** function, int version, u64 flags,
                               int* result) {
  return locked_call([&] { find_entry_point(name, function, version, flags, result); });
}

EXPORT int cuGetProcAddress(const char* name, void** function, int version, u64 flags) {
  return locked_call([&] {
    find_entry_point(name, function, version, flags, nullptr);
    require(*function, kNotFound);
  });
}

EXPORT int cuInit(u32 flags) {
  return locked_call([&] {
    require(!flags);
    require(settings().capability, kNoDevice);
  });
}

EXPORT int cuDeviceGetCount(int* count) {
  return locked_call([&] { out(count) = settings().capability != 0; });
}

EXPORT int cuDeviceGet(int* device, int ordinal) {
  return locked_call([&] {
    require_device(ordinal);
    out(device) = 0;
  });
}

EXPORT int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return locked_call([&] {
    require_device(device);
    out(value) = device_attribute(attribute);
  });
}

EXPORT int cuDeviceGetName(char* name, int size, int device) {
  return locked_call([&] {
    require_device(device);
    require(name && size > 0);
    name[settings().name.copy(name, size - 1)] = 0;
  });
}

EXPORT int cuDeviceGetUuid_v2(char* uuid, int device) {
  return locked_call([&] {
    require_device(device);
    std::memcpy(&out(uuid), kUuid, sizeof kUuid);
  });
}

EXPORT int cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return locked_call([&] {
    require_device(device);
    out(bytes) = settings().memory;
  });
}

EXPORT int cuDeviceComputeCapability(int* major, int* minor, int device) {
  return locked_call([&] {
    require_device(device);
    out(major) = settings().capability / 10;
    out(minor) = settings().capability % 10;
  });
}

EXPORT int cuDevicePrimaryCtxRetain(void** context, int device) {
  return locked_call([&] {
    require_device(device);
    out(context) = primary_context();
  });
}

EXPORT int cuDevicePrimaryCtxRelease_v2(int device) {
  return locked_call([&] { require_device(device); });
}

EXPORT int cuDevicePrimaryCtxRelease(int device) {
  return locked_call([&] { require_device(device); });
}

EXPORT int cuDevicePrimaryCtxReset_v2(int device) {
  return locked_call([&] {
    require_device(device);
    reset_device();
  });
}

EXPORT int cuDevicePrimaryCtxSetFlags_v2(int device, u32) {
  return locked_call([&] { require_device(device); });
}

EXPORT int cuDevicePrimaryCtxGetState(int device, u32* flags, int* active) {
  return locked_call([&] {
    require_device(device);
    out(flags) = 0;
    out(active) = 1;
  });
}

EXPORT int cuCtxCreate_v2(void** context, u32, int device) {
  return locked_call([&] { create_context(context, device); });
}

EXPORT int cuCtxCreate_v4(void** context, void*, u32, int device) {
  return locked_call([&] { create_context(context, device); });
}

EXPORT int cuCtxDestroy_v2(void* context) {
  return locked_call([&] {
    require(context);
    if (context == current_context) pop_context();
  });
}

EXPORT int cuCtxGetCurrent(void** context) {
  return locked_call([&] { out(context) = current_context; });
}

EXPORT int cuCtxSetCurrent(void* context) {
  return locked_call([&] { current_context = context; });
}

EXPORT int cuCtxPushCurrent_v2(void* context) {
  return locked_call([&] {
    require(context);
    push_context(context);
  });
}

EXPORT int cuCtxPopCurrent_v2(void** context) {
  return locked_call([&] {
    void* popped = pop_context();
    if (context) *context = popped;
  });
}

EXPORT int cuCtxGetDevice(int* device) {
  return locked_call([&] {
    require(current_context, kInvalidContext);
    out(device) = 0;
  });
}

EXPORT int cuCtxGetDevice_v2(int* device, void* context) {
  return locked_call([&] {
    require(context || current_context, kInvalidContext);
    out(device) = 0;
  });
}

EXPORT int cuCtxGetApiVersion(void*, u32* version) {
  return locked_call([&] { out(version) = 3020; });
}

EXPORT int cuCtxGetFlags(u32* flags) {
  return locked_call([&] { out(flags) = 0; });
}

EXPORT int cuCtxSynchronize() {
  return driver_call([&] { synchronise_device(); });
}

EXPORT int cuCtxSynchronize_v2(void*) {
  return driver_call([&] { synchronise_device(); });
}

EXPORT int cuCtxSetLimit(u32 limit, size_t value) {
  return driver_call([&] { limit_numbered(limit) = value; });
}

EXPORT int cuCtxGetLimit(size_t* value, u32 limit) {
  return driver_call([&] { out(value) = limit_numbered(limit); });
}

EXPORT int cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return driver_call([&] { tell_priorities(least, greatest); });
}

EXPORT int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return driver_call([&] { tell_memory(free, total); });
}

// NVIDIA's own runtime starts by asking for these, and they are private to NVIDIA's driver.
EXPORT int cuGetExportTable(const void**, const void*) {
  return locked_call([] {
    throw Fault{{Kind::kUnsupported,
                 "this program, or a library that it uses, has its own copy of the CUDA runtime, "
                 "which works only with NVIDIA's driver; relink it with `-cudart shared`"},
                kNotSupported};
  });
}

}  // namespace kbuild::gpu
