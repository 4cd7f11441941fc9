#include "scalar.h"

#include <cmath>
#include <cstring>
#include <stdexcept>

namespace kbuild {
namespace {

constexpr ScalarType kScalarTypes[] = {
    {"f32", 32, 0, 0},
    {"f64", 64, 0, 0},
    {"i32", 0, INT32_MIN, INT32_MAX},
    {"i64", 0, INT64_MIN, INT64_MAX},
    {"u32", 0, 0, UINT32_MAX},
    {"u64", 0, 0, UINT64_MAX},
    {"bool", 0, 0, 1},
};

template <typename Bits, typename Float>
Bits bits_of(Float number) {
  Bits bits;
  std::memcpy(&bits, &number, sizeof(bits));
  return bits;
}

// To read a number out of a tensor would wait for its device, and break a graph capture.
void expect_no_tensor(const std::string& argument, PyObject* object, const char* expected) {
  if (!PyLong_Check(object) && !PyFloat_Check(object) && attribute_if_any(object, "__dlpack__")) {
    wrong_type(argument, expected, describe_type(object));
  }
}

[[noreturn]] void does_not_fit(const std::string& argument, const ScalarType& type,
                               PyObject* object) {
  std::string actual;
  try {
    actual = text_of(object);
  } catch (const PythonError&) {  // Python prints no more than some thousand digits
    take_python_error();
    actual = "a far larger one";
  }
  wrong_value(argument, type.spell_range(), actual);
}

Value read_float(const std::string& argument, const ScalarType& type, PyObject* object) {
  expect_no_tensor(argument, object, "a number");
  const double number = PyFloat_AsDouble(object);
  if (number == -1 && PyErr_Occurred()) {
    const bool too_large = PyErr_ExceptionMatches(PyExc_OverflowError);
    take_python_error();
    if (too_large) does_not_fit(argument, type, object);
    wrong_type(argument, "a number", describe_type(object));
  }
  if (type.float_bits == 64) return bits_of<std::uint64_t>(number);
  const auto narrow = static_cast<float>(number);
  if (std::isinf(narrow) && !std::isinf(number)) does_not_fit(argument, type, object);
  return bits_of<std::uint32_t>(narrow);
}

Object as_integer(const std::string& argument, const ScalarType& type, PyObject* object) {
  const bool is_bool = type.highest == 1;
  const char* expected = is_bool ? "True or False" : "an integer";
  expect_no_tensor(argument, object, expected);
  if (PyObject* integer = PyNumber_Index(object)) return Object::own(integer);
  take_python_error();
  // NumPy's truth values are no integers.
  if (is_bool && describe_type(object).find("numpy.bool") != std::string::npos) {
    return Object::own(PyLong_FromLong(PyObject_IsTrue(object)));
  }
  wrong_type(argument, expected, describe_type(object));
}

Value read_integer(const std::string& argument, const ScalarType& type, PyObject* object) {
  const Object integer = as_integer(argument, type, object);
  int overflow = 0;
  Value value = PyLong_AsLongLongAndOverflow(integer.get(), &overflow);
  if (overflow) {
    value = PyLong_AsUnsignedLongLong(integer.get());
    overflow = PyErr_Occurred() != nullptr;
    PyErr_Clear();
  }
  if (overflow || !type.holds(value)) does_not_fit(argument, type, integer.get());
  return value;
}

}  // namespace

const ScalarType& ScalarType::named(const std::string& name) {
  for (const ScalarType& type : kScalarTypes) {
    if (name == type.name) return type;
  }
  throw std::invalid_argument("no scalar type " + name);
}

Value ScalarType::read(const std::string& argument, PyObject* object) const {
  return float_bits ? read_float(argument, *this, object) : read_integer(argument, *this, object);
}

std::string ScalarType::spell_range() const {
  const std::string fits = std::string("a number that fits ") + name;
  return float_bits ? fits : fits + ", from " + spell(lowest) + " to " + spell(highest);
}

}  // namespace kbuild
