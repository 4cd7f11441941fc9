#include "operations.h"

#include "module.h"

#include <kbuild/signature.h>

namespace kbuild {
namespace {

py::dict signatures() {
  py::dict by_operator;
  Exports().for_each([&](const auto& function) {
    constexpr Text text = signature_of(typename std::decay_t<decltype(function)>::Pointer{});
    by_operator.attr("setdefault")(function.operator_name(), py::dict())[function.name()] =
        +text.chars;
  });
  return by_operator;
}

}  // namespace

BuiltInBundle::BuiltInBundle(py::handle verified, Unserved unserved, Exports&& found)
    : LinkedBundle(verified, std::move(unserved),
                   [&](void* library, const KbuildDescriptor* descriptor) {
                     found.for_each([&](ExportSlot& slot) {
                       if (slot.operator_name() == descriptor->operator_name)
                         slot.bind(library, descriptor);
                     });
                   }),
      exports(found) {
  for (const py::handle unit : verified) {
    const py::object manifest = unit.attr("manifest");
    auto& names = variants_[manifest.attr("operator").cast<std::string>()];
    for (const py::handle variant : manifest.attr("variants")) {
      names.insert(variant.attr("name").cast<std::string>());
    }
  }
}

bool BuiltInBundle::has_variant(const ExportSlot& slot, const std::string& variant) const {
  return slot.is_bound() && variants_.at(slot.operator_name()).count(variant);
}

void PackingClass::expect_instance(const char* argument, py::handle object) {
  if (!type_) type_ = py::object(py::module_::import("kbuild.packing").attr(name_)).release().ptr();
  if (!py::isinstance(object, type_)) {
    refuse(argument, std::string("a kbuild.packing.") + name_, type_name(object));
  }
}

void define_operations(py::module_& module) {
  module.def("signatures", signatures,
             "By operator and export, the C signatures that this module was compiled against.");

  BundleClass bundle(module, "BuiltInBundle");
  bundle.def(py::init<py::handle, LinkedBundle::Unserved>(), "verified"_a,
             "unserved"_a = LinkedBundle::Unserved());
  define_typed_functions(bundle);
  define_linear(bundle);
  define_classic(bundle);
  define_experts(bundle);
  define_attention(bundle);
}

}  // namespace kbuild
