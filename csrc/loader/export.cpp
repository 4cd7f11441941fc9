#include "export.h"

#include <dlfcn.h>

namespace kbuild {

void ExportSlot::bind(void* library, const KbuildDescriptor* descriptor) {
  address_ = dlsym(library, name_);
  if (!address_) raise_error("MissingExport", py::make_tuple(unit_, name_));
  hooks_ = &loader_hooks(descriptor);
  runtime_ = CudaRuntime([&](const char* name) { return dlsym(library, name); }, name_);
}

void ExportSlot::require_bound() const {
  if (!is_bound()) raise_error("MissingArtifact", py::make_tuple(unit_, operator_name()));
}

const CudaRuntime& ExportSlot::runtime() const {
  require_bound();
  return runtime_;
}

void ExportSlot::run(int (*call)(const void*), const void* context) const {
  require_bound();
  int status = 0;
  const char* error = nullptr;
  {
    const py::gil_scoped_release unlocked;
    hooks_->descriptor.take_error();  // one that a caller by address left is not this call's
    hooks_->set_quiet(true);
    status = call(context);
    hooks_->set_quiet(false);
    error = hooks_->descriptor.take_error();
  }
  if (!error && status == 0) return;
  // A unit's message names the export, as does KernelError.
  const py::object reason =
      decoded(error ? error : "it failed").attr("removeprefix")(std::string(name_) + ": ");
  raise_error("KernelError", status ? py::make_tuple(name_, reason, status)
                                    : py::tuple(py::make_tuple(name_, reason)));
}

}  // namespace kbuild
