#include "objects.h"

namespace kbuild {

void wrong_type(std::string argument, std::string expected, std::string actual) {
  throw Refusal{PyExc_TypeError, std::move(argument), std::move(expected), std::move(actual)};
}

void wrong_value(std::string argument, std::string expected, std::string actual) {
  throw Refusal{PyExc_ValueError, std::move(argument), std::move(expected), std::move(actual)};
}

Object attribute_if_any(PyObject* object, const char* name) {
  if (PyObject* found = PyObject_GetAttrString(object, name)) return Object::own(found);
  if (!PyErr_ExceptionMatches(PyExc_Exception)) throw PythonError{};
  PyErr_Clear();
  return {};
}

Object attribute(PyObject* object, const char* name) {
  return Object::own(PyObject_GetAttrString(object, name));
}

Object call_method(PyObject* object, const char* name) {
  return Object::own(PyObject_CallNoArgs(attribute(object, name).get()));
}

Object import_module(const char* name) { return Object::own(PyImport_ImportModule(name)); }

std::string text_of(PyObject* object) {
  const Object text = Object::own(PyObject_Str(object));
  const Object bytes = Object::own(PyUnicode_AsEncodedString(text.get(), "utf-8", "replace"));
  return PyBytes_AsString(bytes.get());
}

std::string describe_type(PyObject* object) {
  if (object == Py_None) return "None";
  PyTypeObject* type = Py_TYPE(object);
  std::string name = text_of(Object::own(PyType_GetName(type)).get());
  if (!(PyType_GetFlags(type) & Py_TPFLAGS_HEAPTYPE)) {
    const std::string module =
        text_of(attribute(reinterpret_cast<PyObject*>(type), "__module__").get());
    if (module != "builtins") name = module + "." + name;
  }
  return "an object of type " + name;
}

std::string take_python_error() {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) throw PythonError{};
  PyObject *kind, *error, *traceback;
  PyErr_Fetch(&kind, &error, &traceback);
  PyErr_NormalizeException(&kind, &error, &traceback);
  Py_XDECREF(kind);
  Py_XDECREF(traceback);
  const std::string text = text_of(Object::own(error).get());
  return text.substr(0, text.find('\n'));  // torch follows its reason with a C++ backtrace
}

}  // namespace kbuild
