#include "linked_bundle.h"

#include "errors.h"

#include <dlfcn.h>

namespace kbuild {

LinkedBundle::LinkedBundle(py::handle verified, Unserved unserved, const Binder& bind)
    : unserved_(std::move(unserved)) {
  const py::object required =
      py::module_::import("kbuild.resolver.verified").attr("VerifiedBundle");
  if (!py::type::handle_of(verified).is(required)) {
    throw py::type_error("only what kbuild.verify() returns can be linked, not " +
                         type_name(verified));
  }
  const py::object link = py::module_::import("kbuild.runtime.sealing").attr("SealedUnit");
  py::list linked;
  try {
    for (const py::handle unit : verified) {
      const py::object manifest = unit.attr("manifest");
      const py::object sealed = link(unit.attr("name"), unit.attr("library"),
                                     manifest.attr("operator"), manifest.attr("abi_version"));
      linked.append(sealed);
      void* library = reinterpret_cast<void*>(sealed.attr("handle").cast<std::uintptr_t>());
      const auto* descriptor = reinterpret_cast<const KbuildDescriptor*>(
          sealed.attr("descriptor_address").cast<std::uintptr_t>());
      if (bind) bind(library, descriptor);
      units_.push_back({library, descriptor});
    }
  } catch (...) {
    for (const py::handle sealed : linked) sealed.attr("unlink")();
    throw;
  }
}

void LinkedBundle::require_served(int device) const {
  const auto found = unserved_.find(device);
  if (found != unserved_.end()) raise_error("UnsupportedTarget", py::cast(found->second));
}

std::uintptr_t LinkedBundle::symbol(std::size_t unit, const std::string& name) const {
  return reinterpret_cast<std::uintptr_t>(dlsym(units_.at(unit).library, name.c_str()));
}

py::object LinkedBundle::take_error(std::size_t unit) const {
  const char* error = units_.at(unit).descriptor->take_error();
  return error ? py::object(decoded(error)) : py::none();
}

}  // namespace kbuild
