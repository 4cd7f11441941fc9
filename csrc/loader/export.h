// An export whose C type is known when this module is compiled.
#pragma once

#include "cuda_runtime.h"
#include "errors.h"

#include <kbuild/loader_hooks.h>

#include <type_traits>

namespace kbuild {

// All of an export but its type. It points only at what stays linked for ever.
class ExportSlot {
 public:
  ExportSlot(const char* unit, const char* operator_name, const char* name)
      : unit_(unit), operator_name_(operator_name), name_(name) {}

  const char* name() const { return name_; }
  std::string operator_name() const { return operator_name_; }
  bool is_bound() const { return address_ != nullptr; }
  void bind(void* library, const KbuildDescriptor* descriptor);

  // Raises MissingArtifact if the bundle lacks the unit.
  const CudaRuntime& runtime() const;

 protected:
  // Runs `call(context)` without the GIL, and raises KernelError if it fails.
  void run(int (*call)(const void*), const void* context) const;

  void* address_ = nullptr;

 private:
  void require_bound() const;

  const char* unit_;
  const char* operator_name_;
  const char* name_;
  const LoaderHooks* hooks_ = nullptr;
  CudaRuntime runtime_;
};

template <typename Function>
class Export;

template <typename Result, typename... Parameters>
class Export<Result(Parameters...)> : public ExportSlot {
 public:
  using ExportSlot::ExportSlot;
  using Pointer = Result (*)(Parameters...);

  void operator()(Parameters... arguments) const {
    const auto call = [&]() -> int {
      const auto function = reinterpret_cast<Pointer>(address_);
      if constexpr (std::is_void_v<Result>) {
        function(arguments...);
        return 0;
      } else {
        return function(arguments...);
      }
    };
    run([](const void* context) { return (*static_cast<decltype(&call)>(context))(); }, &call);
  }
};

}  // namespace kbuild
