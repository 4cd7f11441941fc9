#include "linked_bundle.h"

#include "sealed_library.h"

#include <dlfcn.h>

#include <deque>

namespace kbuild {
namespace {

// The running unit must agree with the note that the resolver read from its bytes.
const KbuildDescriptor* descriptor_of(void* library, const std::string& unit, py::handle manifest) {
  const std::string symbol = "kbuild_" + unit + "_descriptor";
  const auto describe =
      reinterpret_cast<const KbuildDescriptor* (*)()>(dlsym(library, symbol.c_str()));
  if (!describe) raise_error("MissingExport", py::make_tuple(unit, symbol));
  const KbuildDescriptor* descriptor = describe();
  if (!descriptor || descriptor->struct_size < sizeof(KbuildDescriptor) ||
      !descriptor->operator_name || !descriptor->take_error ||
      descriptor->abi_version != manifest.attr("abi_version").cast<std::uint32_t>()) {
    raise_error("ArtifactMismatch",
                py::make_tuple("lib" + unit + ".so",
                               "its descriptor is not of its manifest's ABI version"));
  }
  if (descriptor->operator_name != manifest.attr("operator").cast<std::string>()) {
    raise_error("FragmentMismatch", py::make_tuple(unit, decoded(descriptor->operator_name)));
  }
  return descriptor;
}

}  // namespace

LinkedBundle::LinkedBundle(py::handle verified, Unserved unserved, const Binder& bind)
    : unserved_(std::move(unserved)) {
  const py::object required =
      py::module_::import("kbuild.resolver.verified").attr("VerifiedBundle");
  if (!py::type::handle_of(verified).is(required)) {
    throw py::type_error("only what kbuild.verify() returns can be linked, not " +
                         type_name(verified));
  }
  std::deque<SealedLibrary> libraries;
  for (const py::handle unit : verified) {
    const auto name = unit.attr("name").cast<std::string>();
    const py::bytes bytes = unit.attr("library");
    void* library = libraries.emplace_back("lib" + name + ".so", bytes).handle();
    const KbuildDescriptor* descriptor = descriptor_of(library, name, unit.attr("manifest"));
    if (bind) bind(library, descriptor);
    units_.push_back({library, descriptor});
  }
  for (SealedLibrary& library : libraries) library.keep_for_ever();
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
