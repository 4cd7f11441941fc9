// Modules, kernels and launches, through the runtime and the driver.
#include <algorithm>
#include <cstdio>

#include "api/entry.h"
#include "api/symbols.h"
#include "base/settings.h"
#include "host/fatbins.h"
#include "host/launches.h"
#include "host/properties.h"

namespace kbuild::gpu {
namespace {

// The driver's numbers for a kernel's attributes. The runtime's structure has them in this order,
// but for the first.
enum {
  kThreads,
  kStaticShared,
  kConstantBytes,
  kLocalBytes,
  kRegisters,
  kPtxVersion,
  kBinaryVersion,
  kCacheMode,
  kDynamicShared,
  kCarveOut,
  kAttributeCount = 16
};

struct KernelAttributes {
  size_t bytes[3];
  int threads, others[kAttributeCount - kRegisters], reserved[16];
};

struct RuntimeLaunch {
  Dim3 grid, block;
  size_t dynamic_shared;
  void* stream;
  const LaunchAttribute* attributes;
  u32 attribute_count;
};

struct DriverLaunch {
  Dim3 grid, block;
  u32 dynamic_shared;
  void* stream;
  const LaunchAttribute* attributes;
  u32 attribute_count;
};

int kernel_attribute(Kernel& kernel, int attribute) {
  const Program& program = kernel.program();
  const auto& locals = program.routines.front().locals;
  switch (attribute) {
    case kThreads: return kernel.most_threads();
    case kStaticShared: return program.static_shared;
    case kLocalBytes: return locals.size() > 1 ? locals[1].size : 0;
    case kRegisters: return kernel.registers();
    case kPtxVersion: return number_of_target(program.module->syntax.target);
    case kBinaryVersion: return settings().capability;
    case kDynamicShared: return kernel.dynamic_shared_limit();
    case kCarveOut: return -1;
    default: require(attribute >= 0 && attribute < kAttributeCount); return 0;
  }
}

KernelAttributes kernel_attributes(Kernel& kernel) {
  KernelAttributes all = {};
  all.threads = kernel_attribute(kernel, kThreads);
  for (int i = kStaticShared; i < kRegisters; ++i)
    all.bytes[i - kStaticShared] = kernel_attribute(kernel, i);
  for (int i = kRegisters; i < kAttributeCount; ++i)
    all.others[i - kRegisters] = kernel_attribute(kernel, i);
  return all;
}

void set_kernel_attribute(Kernel& kernel, int attribute, int value) {
  require(attribute >= kDynamicShared && attribute < kAttributeCount);
  if (attribute == kDynamicShared) kernel.raise_dynamic_shared_limit(value);
}

void tell_occupancy(int* blocks, Kernel& kernel, int threads, size_t shared) {
  require(threads > 0);
  out(blocks) = kernel.blocks_per_multiprocessor(threads, shared);
}

void suggest_block(int* grid, int* block, Kernel& kernel, size_t (*shared_for)(int), size_t shared,
                   int limit) {
  out(grid) = out(block) = 0;
  int best = 0;
  for (int threads = limit > 0 ? std::min<int>(limit, kernel.most_threads())
                               : kernel.most_threads();
       threads > 0; threads = round_up(threads, kLanes) - kLanes) {
    const int blocks =
        kernel.blocks_per_multiprocessor(threads, shared_for ? shared_for(threads) : shared);
    if (blocks * threads > best)
      best = blocks * threads, *block = threads, *grid = blocks * settings().multiprocessors;
  }
}

template <typename Configuration>
LaunchRequest request_of(const Configuration* given, void** arguments, void** extra) {
  require(given);
  LaunchRequest request{given->grid,   given->block, given->dynamic_shared,
                        given->stream, arguments,    extra};
  request.apply(given->attributes, given->attribute_count);
  return request;
}

Kernel& driver_kernel(const void* handle) {
  require(kernel_at(handle), kInvalidHandle);
  return *kernel_at(handle);
}

void launch_by_driver(const void* handle, const LaunchRequest& request) {
  try {
    launch_kernel(driver_kernel(handle), request);
  } catch (const Status status) {
    throw status == kInvalidConfiguration ? kInvalidValue : status;
  }
}

struct LoadedLibrary {
  Library& library;
};

Library& library_at(const void* handle) { return Handles<LoadedLibrary>::at(handle).library; }

void load_library(void** handle, const void* image) {
  out(handle) = &Handles<LoadedLibrary>::add({Library::load(image)});
}

// The driver's compiler writes why it refuses into a buffer that the options name.
void load_with_options(void** handle, const void* image, u32 count, const int* options,
                       void** values) {
  constexpr int kErrorLog = 5, kErrorLogSize = 6;
  try {
    load_library(handle, image);
  } catch (const Fault& fault) {
    const int *log = std::find(options, options + count, kErrorLog),
              *size = std::find(options, options + count, kErrorLogSize);
    if (log < options + count && size < options + count) {
      std::snprintf(static_cast<char*>(values[log - options]),
                    u32(reinterpret_cast<uintptr_t>(values[size - options])), "%s",
                    fault.finding.message.c_str());
    }
    throw;
  }
}

void load_file(void** handle, const char* path) {
  require(path);
  std::FILE* file = std::fopen(path, "rbe");
  require(file, kFileNotFound);
  std::string bytes;
  char buffer[4096];
  while (const size_t count = std::fread(buffer, 1, sizeof buffer, file))
    bytes.append(buffer, count);
  std::fclose(file);
  require(!is_cut_short(bytes), kInvalidImage);
  load_library(handle, bytes.c_str());
}

void find_kernel(Kernel** kernel, const void* library, const char* name) {
  require(name);
  require(library_at(library).has_kernel(name), kNotFound);
  out(kernel) = &library_at(library).kernel(name);
}

void find_variable(u64* address, size_t* size, const void* library, const char* name) {
  require(name);
  const Region* variable = library_at(library).variable(name);
  require(variable, kNotFound);
  if (address) *address = variable->address;
  if (size) *size = variable->size;
}

void tell_parameter(Kernel& kernel, size_t index, size_t* offset, size_t* size) {
  require(index < kernel.program().parameters.size());
  out(offset) = kernel.program().parameters[index].offset;
  if (size) *size = kernel.program().parameters[index].size;
}

// `<<<...>>>` pushes its configuration, evaluates the arguments, and calls a stub that pops it.
std::vector<LaunchRequest>& pushed_launches() {
  static thread_local std::vector<LaunchRequest> launches;
  return launches;
}

}  // namespace

EXPORT u32 __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared, void* stream) {
  pushed_launches().push_back({grid, block, shared, stream});
  return kSuccess;
}

EXPORT int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared,
                                      const void** stream) {
  if (pushed_launches().empty()) return last_error = kInvalidConfiguration;
  const LaunchRequest& pushed = pushed_launches().back();
  *grid = pushed.grid, *block = pushed.block, *shared = pushed.dynamic_shared,
  *stream = pushed.stream;
  pushed_launches().pop_back();
  return kSuccess;
}

// Asked only once for each kernel, so it must not fail for a reason that may pass.
EXPORT int __cudaGetKernel(Kernel** kernel, const void* function) {
  return locked_call([&] { *kernel = &kernel_of(function); });
}

EXPORT int cudaGetKernel(Kernel** kernel, const void* function) {
  return runtime_call([&] { out(kernel) = &kernel_of(function); });
}

EXPORT int cudaGetFuncBySymbol(Kernel** kernel, const void* function) {
  return runtime_call([&] { out(kernel) = &kernel_of(function); });
}

EXPORT int cudaLaunchKernel(const void* function, Dim3 grid, Dim3 block, void** arguments,
                            size_t shared, void* stream) {
  return runtime_call(
      [&] { launch_kernel(kernel_of(function), {grid, block, shared, stream, arguments}); });
}

EXPORT int __cudaLaunchKernel(const void* function, Dim3 grid, Dim3 block, void** arguments,
                              size_t shared, void* stream) {
  return runtime_call(
      [&] { launch_kernel(kernel_of(function), {grid, block, shared, stream, arguments}); });
}

EXPORT int cudaLaunchCooperativeKernel(const void* function, Dim3 grid, Dim3 block,
                                       void** arguments, size_t shared, void* stream) {
  return runtime_call([&] {
    launch_kernel(kernel_of(function), {grid, block, shared, stream, arguments, nullptr, true});
  });
}

EXPORT int cudaLaunchKernelExC(const RuntimeLaunch* launch, const void* function,
                               void** arguments) {
  return runtime_call(
      [&] { launch_kernel(kernel_of(function), request_of(launch, arguments, nullptr)); });
}

EXPORT int cudaFuncGetAttributes(KernelAttributes* attributes, const void* function) {
  return runtime_call([&] { out(attributes) = kernel_attributes(kernel_of(function)); });
}

EXPORT int cudaFuncSetAttribute(const void* function, int attribute, int value) {
  return runtime_call([&] { set_kernel_attribute(kernel_of(function), attribute, value); });
}

EXPORT int cudaFuncSetCacheConfig(const void* function, int) {
  return runtime_call([&] { kernel_of(function); });
}

EXPORT int cudaFuncSetSharedMemConfig(const void* function, int) {
  return runtime_call([&] { kernel_of(function); });
}

EXPORT int cudaFuncGetName(const char** name, const void* function) {
  return runtime_call([&] { out(name) = kernel_of(function).symbol.c_str(); });
}

EXPORT int cudaFuncGetParamInfo(const void* function, size_t index, size_t* offset, size_t* size) {
  return runtime_call([&] { tell_parameter(kernel_of(function), index, offset, size); });
}

EXPORT int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                         int threads, size_t shared) {
  return runtime_call([&] { tell_occupancy(blocks, kernel_of(function), threads, shared); });
}

EXPORT int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function,
                                                                  int threads, size_t shared, u32) {
  return runtime_call([&] { tell_occupancy(blocks, kernel_of(function), threads, shared); });
}

EXPORT int cudaLibraryLoadData(void** library, const void* image, int* options, void** values,
                               u32 count) {
  return runtime_call([&] { load_with_options(library, image, count, options, values); });
}

EXPORT int cudaLibraryLoadFromFile(void** library, const char* path) {
  return runtime_call([&] { load_file(library, path); });
}

EXPORT int cudaLibraryGetKernel(Kernel** kernel, void* library, const char* name) {
  return runtime_call([&] { find_kernel(kernel, library, name); });
}

EXPORT int cudaLibraryGetGlobal(u64* address, size_t* size, void* library, const char* name) {
  return runtime_call([&] { find_variable(address, size, library, name); });
}

EXPORT int cudaLibraryUnload(void* library) {
  return runtime_call([&] { Handles<LoadedLibrary>::remove(library); });
}

EXPORT int cuModuleLoad(void** module, const char* path) {
  return driver_call([&] {
    require(current_context, kInvalidContext);
    load_file(module, path);
  });
}

EXPORT int cuModuleLoadData(void** module, const void* image) {
  return driver_call([&] {
    require(current_context, kInvalidContext);
    load_library(module, image);
  });
}

EXPORT int cuModuleLoadFatBinary(void** module, const void* image) {
  return driver_call([&] {
    require(current_context, kInvalidContext);
    load_library(module, image);
  });
}

EXPORT int cuModuleLoadDataEx(void** module, const void* image, u32 count, int* options,
                              void** values) {
  return driver_call([&] {
    require(current_context, kInvalidContext);
    load_with_options(module, image, count, options, values);
  });
}

EXPORT int cuModuleUnload(void* module) {
  return driver_call([&] { Handles<LoadedLibrary>::remove(module); });
}

EXPORT int cuModuleGetFunction(Kernel** kernel, void* module, const char* name) {
  return driver_call([&] { find_kernel(kernel, module, name); });
}

EXPORT int cuModuleGetGlobal_v2(u64* address, size_t* size, void* module, const char* name) {
  return driver_call([&] { find_variable(address, size, module, name); });
}

EXPORT int cuModuleGetLoadingMode(int* mode) {
  return driver_call([&] { out(mode) = 2 /* lazy */; });
}

EXPORT int cuLibraryLoadData(void** library, const void* image, int* options, void** values,
                             u32 count) {
  return driver_call([&] { load_with_options(library, image, count, options, values); });
}

EXPORT int cuLibraryLoadFromFile(void** library, const char* path) {
  return driver_call([&] { load_file(library, path); });
}

EXPORT int cuLibraryUnload(void* library) {
  return driver_call([&] { Handles<LoadedLibrary>::remove(library); });
}

EXPORT int cuLibraryGetKernel(Kernel** kernel, void* library, const char* name) {
  return driver_call([&] { find_kernel(kernel, library, name); });
}

EXPORT int cuLibraryGetGlobal(u64* address, size_t* size, void* library, const char* name) {
  return driver_call([&] { find_variable(address, size, library, name); });
}

EXPORT int cuLibraryGetModule(void** module, void* library) {
  return driver_call([&] {
    library_at(library);
    out(module) = library;
  });
}

EXPORT int cuKernelGetFunction(Kernel** function, void* kernel) {
  return driver_call([&] { out(function) = &driver_kernel(kernel); });
}

EXPORT int cuKernelGetAttribute(int* value, int attribute, void* kernel, int) {
  return driver_call([&] { out(value) = kernel_attribute(driver_kernel(kernel), attribute); });
}

EXPORT int cuKernelSetAttribute(int attribute, int value, void* kernel, int) {
  return driver_call([&] { set_kernel_attribute(driver_kernel(kernel), attribute, value); });
}

EXPORT int cuFuncGetAttribute(int* value, int attribute, void* kernel) {
  return driver_call([&] { out(value) = kernel_attribute(driver_kernel(kernel), attribute); });
}

EXPORT int cuFuncSetAttribute(void* kernel, int attribute, int value) {
  return driver_call([&] { set_kernel_attribute(driver_kernel(kernel), attribute, value); });
}

EXPORT int cuFuncSetCacheConfig(void* kernel, int) {
  return driver_call([&] { driver_kernel(kernel); });
}

EXPORT int cuFuncGetName(const char** name, void* kernel) {
  return driver_call([&] { out(name) = driver_kernel(kernel).symbol.c_str(); });
}

EXPORT int cuFuncGetParamInfo(void* kernel, size_t index, size_t* offset, size_t* size) {
  return driver_call([&] { tell_parameter(driver_kernel(kernel), index, offset, size); });
}

EXPORT int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void* kernel, int threads,
                                                       size_t shared) {
  return driver_call([&] { tell_occupancy(blocks, driver_kernel(kernel), threads, shared); });
}

EXPORT int cuOccupancyMaxPotentialBlockSize(int* grid, int* block, void* kernel,
                                            size_t (*shared_for)(int), size_t shared, int limit) {
  return driver_call(
      [&] { suggest_block(grid, block, driver_kernel(kernel), shared_for, shared, limit); });
}

EXPORT int cuLaunchKernel(void* kernel, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz, u32 shared,
                          void* stream, void** arguments, void** extra) {
  return driver_call([&] {
    launch_by_driver(kernel, {{gx, gy, gz}, {bx, by, bz}, shared, stream, arguments, extra});
  });
}

EXPORT int cuLaunchCooperativeKernel(void* kernel, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz,
                                     u32 shared, void* stream, void** arguments) {
  return driver_call([&] {
    launch_by_driver(kernel,
                     {{gx, gy, gz}, {bx, by, bz}, shared, stream, arguments, nullptr, true});
  });
}

EXPORT int cuLaunchKernelEx(const DriverLaunch* launch, void* kernel, void** arguments,
                            void** extra) {
  return driver_call([&] { launch_by_driver(kernel, request_of(launch, arguments, extra)); });
}

PER_THREAD(cudaLaunchKernel, _ptsz)
PER_THREAD(__cudaLaunchKernel, _ptsz)
PER_THREAD(cudaLaunchCooperativeKernel, _ptsz)
PER_THREAD(cudaLaunchKernelExC, _ptsz)
PER_THREAD(cuLaunchKernel, _ptsz)
PER_THREAD(cuLaunchKernelEx, _ptsz)
PER_THREAD(cuLaunchCooperativeKernel, _ptsz)

}  // namespace kbuild::gpu
