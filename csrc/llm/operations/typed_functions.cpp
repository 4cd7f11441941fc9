// Each built-in export as a Python function of its C arguments, with addresses for pointers.
#include "operations.h"

#include <utility>

namespace kbuild {
namespace {

template <typename T>
T from_python(py::handle object, std::size_t index) {
  const auto name = [&] { return "argument " + std::to_string(index + 1); };
  if constexpr (std::is_same_v<T, const char*>) {
    if (object.is_none()) return nullptr;
    if (!PyUnicode_Check(object.ptr())) refuse(name(), "a str or None", type_name(object));
    const char* text = PyUnicode_AsUTF8(object.ptr());
    if (!text) throw py::error_already_set();
    return text;
  } else if constexpr (std::is_pointer_v<T>) {
    return object.is_none() ? nullptr
                            : reinterpret_cast<T>(from_python<std::uintptr_t>(object, index));
  } else {
    try {
      return object.cast<T>();
    } catch (const py::cast_error&) {
      const char* expected = std::is_same_v<T, bool>    ? "a bool"
                             : std::is_same_v<T, float> ? "a float"
                             : std::is_same_v<T, int>   ? "an int of 32 bits"
                             : std::is_signed_v<T>      ? "an int of 64 bits"
                                                        : "an address as an int, or None";
      refuse(name(), expected, py::repr(object).cast<std::string>());
    }
  }
}

template <typename Result, typename... Parameters, std::size_t... kIndex>
void call_with(const Export<Result(Parameters...)>& function,
               [[maybe_unused]] const py::args& arguments, std::index_sequence<kIndex...>) {
  // Braces, so that the first bad argument is the one reported.
  std::apply(function,
             std::tuple<Parameters...>{from_python<Parameters>(arguments[kIndex], kIndex)...});
}

template <typename Result, typename... Parameters>
py::object typed_function(const Export<Result(Parameters...)>& function) {
  const auto call = [function](const py::args& arguments) {
    if (arguments.size() != sizeof...(Parameters)) {
      refuse(function.name(), std::to_string(sizeof...(Parameters)) + " arguments",
             std::to_string(arguments.size()));
    }
    call_with(function, arguments, std::index_sequence_for<Parameters...>{});
  };
  return py::cpp_function(call, py::name(function.name()));
}

py::dict typed_functions(BuiltInBundle& bundle) {
  py::dict functions;
  bundle.exports.for_each([&](const auto& function) {
    if (function.is_bound()) functions[function.name()] = typed_function(function);
  });
  return functions;
}

}  // namespace

void define_typed_functions(BundleClass& bundle) {
  bundle.def("_typed_functions", typed_functions);
}

}  // namespace kbuild
