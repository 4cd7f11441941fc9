#include "cuda_runtime.h"

#include "errors.h"

#include <dlfcn.h>

namespace kbuild {
namespace {

constexpr int kMultiprocessorCount = 16;
constexpr int kInsufficientDriver = 35, kNoDevice = 100;

template <typename Function>
void look_up(Function*& function, void* library, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

CudaRuntime::CudaRuntime(void* library, const char* caller) : caller_(caller) {
  look_up(get_attribute_, library, "cudaDeviceGetAttribute");
  look_up(get_device_, library, "cudaGetDevice");
  look_up(set_device_, library, "cudaSetDevice");
  look_up(driver_entry_point_, library, "cudaGetDriverEntryPointByVersion");
  look_up(take_error_, library, "cudaGetLastError");
  look_up(error_text_, library, "cudaGetErrorString");
}

template <typename... Arguments>
void CudaRuntime::call(int (*function)(Arguments...), Arguments... arguments) const {
  if (!function) {
    raise_error("KernelError", py::make_tuple(caller_, "its unit does not link libcudart"));
  }
  const int status = function(arguments...);
  if (status == 0) return;
  take_error_();  // or the framework that shares this runtime would report it as its own
  std::string reason = error_text_(status);
  if (status == kInsufficientDriver || status == kNoDevice) {
    reason = "this machine has no usable GPU and driver (" + reason + ")";
  }
  raise_error("KernelError", py::make_tuple(caller_, reason));
}

int CudaRuntime::multiprocessors(int device) const {
  int count = 0;
  call(get_attribute_, &count, kMultiprocessorCount, device);
  return count;
}

int CudaRuntime::current_device() const {
  int device = 0;
  call(get_device_, &device);
  return device;
}

void CudaRuntime::set_device(int device) const { call(set_device_, device); }

OnDevice::OnDevice(const CudaRuntime& runtime, int device) : runtime_(runtime) {
  const int callers = runtime_.current_device();
  if (device == callers || context_.borrow(runtime_.driver_entry_point_, device)) return;
  runtime_.set_device(device);
  return_to_ = callers;
}

OnDevice::~OnDevice() {
  if (return_to_) runtime_.set_device_(*return_to_);
}

}  // namespace kbuild
