// The CUDA runtime's calls, checked.
//
// The runtime's last error is shared with the caller. So a call is judged by what it returns: an
// error that the caller left there is neither taken for ours nor cleared by a call that succeeds.
#pragma once

#include <cuda_runtime_api.h>
#include <kbuild/borrowed_context.h>

#include <optional>

#include "common/failure.h"

// The units also link against a substitute for the runtime that offers no driver.
#pragma weak cudaGetDriverEntryPointByVersion

namespace kbuild::units {

inline std::string advice_for(cudaError_t error) {
  switch (error) {
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
      return text(". This machine has no NVIDIA driver, or one too old for CUDA ",
                  CUDART_VERSION / 1000);
    case cudaErrorNoDevice:
      return ". No GPU is visible to this process";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return ". Rebuild with this GPU in --arch; `kbuild inspect` shows what the library runs on";
    default:
      return "";
  }
}

inline void check_cuda(cudaError_t error, Fault fault, const char* action) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // or the caller's next check would find our error
  fail({fault, error}, "cannot ", action, ": ", cudaGetErrorString(error), " (",
       cudaGetErrorName(error), ")", advice_for(error));
}

inline int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), Fault::kDevice, "reach a GPU");
  return device;
}

// Makes a device current for its lifetime, and touches no other.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) {
    require(device >= 0, "the device is ", device, "; it must be at least 0");
    const int callers = current_device();
    if (device == callers || context_.borrow(cudaGetDriverEntryPointByVersion, device)) return;
    check_cuda(cudaSetDevice(device), Fault::kDevice, "select the device");
    return_to_ = callers;
  }
  ~DeviceGuard() {
    if (return_to_) cudaSetDevice(*return_to_);
  }
  DeviceGuard(const DeviceGuard&) = delete;

 private:
  BorrowedContext context_;
  std::optional<int> return_to_;
};

inline int multiprocessor_count(int device) {
  int count = 0;
  check_cuda(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device), Fault::kDevice,
             "count the multiprocessors");
  return count;
}

// The most that one block can have, static and dynamic together.
inline int shared_memory_limit(int device) {
  int bytes = 0;
  check_cuda(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
             Fault::kSharedMemoryQuery, "ask for the size of shared memory");
  return bytes;
}

template <typename Kernel>
void read_attributes(cudaFuncAttributes* attributes, Kernel* kernel) {
  check_cuda(cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel)),
             Fault::kFunctionQuery, "read the kernel's attributes");
}

// The limit belongs to the kernel, not to one launch. It is raised all the way, so that no thread
// lowers it between another's request and launch.
template <typename Kernel>
void allow_shared_memory(Kernel* kernel, int device, int dynamic_bytes, int static_bytes = 0) {
  const int most = shared_memory_limit(device) - static_bytes;
  if (dynamic_bytes > most) {
    fail({Fault::kNoKernel}, "the kernel needs ", dynamic_bytes,
         " bytes of shared memory, and this GPU gives it ", most);
  }
  check_cuda(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                                  cudaFuncAttributeMaxDynamicSharedMemorySize, most),
             Fault::kFunctionAttribute, "raise the kernel's limit of shared memory");
}

// What stands between <<< and >>>.
struct Grid {
  dim3 blocks;
  int threads;
  int shared_bytes;
  cudaStream_t stream;
};

// The arguments are converted to the kernel's own parameter types, as in a call.
template <typename... Parameters>
void launch(void (*kernel)(Parameters...), const Grid& grid,
            std::common_type_t<Parameters>... arguments) {
  void* addresses[] = {&arguments...};
  check_cuda(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid.blocks,
                              dim3(grid.threads), addresses, grid.shared_bytes, grid.stream),
             Fault::kLaunch, "launch the kernel");
}

}  // namespace kbuild::units
