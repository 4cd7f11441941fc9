// The few CUDA runtime calls that are made around an export, through the copy that its unit uses.
#pragma once

#include "objects.h"

#include <kbuild/borrowed_context.h>

#include <functional>
#include <optional>
#include <string>

namespace kbuild {

// As dlsym on a unit.
using FindSymbol = std::function<void*(const char* name)>;

struct NoGpu : Failure {};

class CudaRuntime {
 public:
  CudaRuntime() = default;
  CudaRuntime(const FindSymbol& find, const char* caller);

  bool is_linked() const { return get_device_ != nullptr; }
  // Empty for a number that is no cudaError_t.
  std::string name_of(int status) const;

  // These throw Failure.
  int multiprocessors(int device) const;
  int current_device() const;
  void set_device(int device) const;

 private:
  friend class OnDevice;
  template <typename... Arguments>
  void call(int (*function)(Arguments...), Arguments... arguments) const;

  const char* caller_ = nullptr;
  int (*get_attribute_)(int*, int, int) = nullptr;
  int (*get_device_)(int*) = nullptr;
  int (*set_device_)(int) = nullptr;
  int (*driver_entry_point_)(const char*, void**, unsigned, unsigned long long, int*) = nullptr;
  int (*take_error_)() = nullptr;
  const char* (*error_name_)(int) = nullptr;
  const char* (*error_text_)(int) = nullptr;
};

// Makes a device current for a scope, for the exports that take none.
class OnDevice {
 public:
  OnDevice(const CudaRuntime& runtime, int device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  const CudaRuntime& runtime_;
  BorrowedContext context_;
  std::optional<int> return_to_;
};

}  // namespace kbuild
