#include "errors.h"

#include "objects.h"

namespace kbuild {

namespace {

void set_error(const char* kind, const py::tuple& facts) {
  const py::object error_class = py::module_::import("kbuild.errors").attr(kind);
  py::set_error(error_class, error_class(*facts));
}

}  // namespace

void raise_error(const char* kind, const py::tuple& facts) {
  set_error(kind, facts);
  throw py::error_already_set();
}

void refuse(std::string_view argument, std::string_view expected, std::string_view actual) {
  raise_error("BoundaryMismatch", py::make_tuple(argument, expected, actual));
}

py::str decoded(const char* text) { return py::bytes(text).attr("decode")("utf-8", "replace"); }

std::string type_name(py::handle object) { return describe_type(object.ptr()); }

void translate_exception(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const PythonError&) {
  } catch (const Refusal& wrong) {
    set_error("BoundaryMismatch", py::make_tuple(wrong.argument, wrong.expected, wrong.actual));
  } catch (const Failure& failure) {
    set_error("KernelError", py::make_tuple(failure.export_name, failure.reason));
  }
}

std::int64_t whole_number(std::string_view argument, py::handle object) {
  const std::int64_t value = PyLong_AsLongLong(object.ptr());
  if (value == -1 && PyErr_Occurred()) {
    PyErr_Clear();
    refuse(argument, "an integer that fits 32 bits", py::repr(object).cast<std::string>());
  }
  return value;
}

int in_range(std::string_view argument, std::int64_t value, std::int64_t lowest,
             std::int64_t highest) {
  if (value < lowest || value > highest) {
    refuse(argument, "from " + std::to_string(lowest) + " to " + std::to_string(highest),
           std::to_string(value));
  }
  return static_cast<int>(value);
}

}  // namespace kbuild
