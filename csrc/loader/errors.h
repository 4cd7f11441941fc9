// Raising the classes of kbuild.errors, and the checks on plain numbers.
#pragma once

#include <pybind11/pybind11.h>

#include <climits>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

namespace kbuild {

namespace py = pybind11;

[[noreturn]] void raise_error(const char* kind, const py::tuple& facts);

// For what the code that is shared with declared calls throws.
void translate_exception(std::exception_ptr thrown);

// Raises BoundaryMismatch.
[[noreturn]] void refuse(std::string_view argument, std::string_view expected,
                         std::string_view actual);

// Text from C, such as a path or a message that was cut short, need not be valid UTF-8.
py::str decoded(const char* text);

std::string type_name(py::handle object);

// A field of a record, which nothing has checked to be an int.
std::int64_t whole_number(std::string_view argument, py::handle object);

// The value as a 32-bit argument.
int in_range(std::string_view argument, std::int64_t value, std::int64_t lowest,
             std::int64_t highest = INT_MAX);

}  // namespace kbuild
