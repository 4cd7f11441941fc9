// The little of Python's stable ABI that takes care to use, and what is thrown on the way out.
#pragma once

#include <Python.h>

#include <string>
#include <utility>

namespace kbuild {

// Python's error indicator is set.
struct PythonError {};

// An argument is wrong.
struct Refusal {
  PyObject* kind;  // TypeError or ValueError
  std::string argument, expected, actual;
};

// The call itself went wrong.
struct Failure {
  const char* export_name;
  std::string reason;
  int status = 0;
};

[[noreturn]] void wrong_type(std::string argument, std::string expected, std::string actual);
[[noreturn]] void wrong_value(std::string argument, std::string expected, std::string actual);

// An owned reference, or none.
class Object {
 public:
  Object() = default;
  Object(Object&& other) noexcept : object_(other.release()) {}
  Object& operator=(Object other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { Py_XDECREF(object_); }

  // From a function that gives a new reference, or null with an error.
  static Object own(PyObject* result) {
    if (!result) throw PythonError{};
    return Object(result);
  }
  static Object share(PyObject* object) { return Object(Py_NewRef(object)); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  explicit Object(PyObject* object) : object_(object) {}

  PyObject* object_ = nullptr;
};

// None of it, if the object has no such attribute.
Object attribute_if_any(PyObject* object, const char* name);
Object attribute(PyObject* object, const char* name);
Object call_method(PyObject* object, const char* name);
Object import_module(const char* name);

std::string text_of(PyObject* object);
std::string describe_type(PyObject* object);

// Clears the error and gives its first line. KeyboardInterrupt and its like are thrown on.
std::string take_python_error();

}  // namespace kbuild
