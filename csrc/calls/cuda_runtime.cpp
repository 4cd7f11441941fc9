#include "cuda_runtime.h"

namespace kbuild {
namespace {

constexpr int kMultiprocessorCount = 16;
constexpr int kInsufficientDriver = 35, kNoDevice = 100;

}  // namespace

CudaRuntime::CudaRuntime(const FindSymbol& find, const char* caller) : caller_(caller) {
  const auto look_up = [&](auto*& function, const char* name) {
    function = reinterpret_cast<decltype(+function)>(find(name));
  };
  look_up(get_attribute_, "cudaDeviceGetAttribute");
  look_up(get_device_, "cudaGetDevice");
  look_up(set_device_, "cudaSetDevice");
  look_up(driver_entry_point_, "cudaGetDriverEntryPointByVersion");
  look_up(take_error_, "cudaGetLastError");
  look_up(error_name_, "cudaGetErrorName");
  look_up(error_text_, "cudaGetErrorString");
}

template <typename... Arguments>
void CudaRuntime::call(int (*function)(Arguments...), Arguments... arguments) const {
  if (!function) throw Failure{caller_, "its unit does not link libcudart"};
  const int status = function(arguments...);
  if (status == 0) return;
  take_error_();  // or the framework that shares this runtime would report it as its own
  const std::string reason = error_text_(status);
  if (status != kInsufficientDriver && status != kNoDevice) throw Failure{caller_, reason};
  throw NoGpu{{caller_, "this machine has no usable GPU and driver (" + reason + ")"}};
}

std::string CudaRuntime::name_of(int status) const {
  const std::string name = error_name_ ? error_name_(status) : "";
  return name.rfind("cuda", 0) == 0 ? name + ": " + error_text_(status) : "";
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
