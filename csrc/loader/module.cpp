// kbuild._native. Its Python side is kbuild.runtime, and its stub is _native.pyi.
#include "module.h"

#include "linked_bundle.h"

namespace kbuild {

using namespace pybind11::literals;

PYBIND11_MODULE(_native, module) {
  module.doc() = "Links a verified bundle, and checks tensors on their way to its exports.";

  py::register_local_exception_translator(translate_exception);
  py::class_<LinkedBundle> bundle(module, "LinkedBundle");
  bundle.def(py::init<py::handle, LinkedBundle::Unserved>(), "verified"_a,
             "unserved"_a = LinkedBundle::Unserved());
  bundle.def("_symbol", &LinkedBundle::symbol, "unit"_a, "name"_a);
  bundle.def("_take_error", &LinkedBundle::take_error, "unit"_a);
  define_operations(module);
}

}  // namespace kbuild
