// kbuild._native. Its Python side is kbuild.runtime, and its stub is _native.pyi.
#include "operations.h"
#include "sealed_library.h"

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

PYBIND11_MODULE(_native, module) {
  module.doc() = "Links a verified bundle, and checks tensors on their way to its exports.";
  module.def("signatures", signatures,
             "By operator and export, the C signatures that this module was compiled against.");
  module.def("is_linked", is_linked, "name"_a,
             "Whether this process has a library of this SONAME.");

  BundleClass bundle(module, "LinkedBundle");
  bundle.def(py::init<py::handle, LinkedBundle::Unserved>(), "verified"_a,
             "unserved"_a = LinkedBundle::Unserved());
  bundle.def("_symbol", &LinkedBundle::symbol, "unit"_a, "name"_a);
  bundle.def("_take_error", &LinkedBundle::take_error, "unit"_a);
  define_typed_functions(bundle);
  define_linear(bundle);
  define_classic(bundle);
  define_experts(bundle);
  define_attention(bundle);
  define_repacks(bundle);
}

}  // namespace kbuild
