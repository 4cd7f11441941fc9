#include "table.h"

#include <stdexcept>

namespace kbuild {
namespace {

// The fields of a tuple, in order. A braced list is evaluated from left to right.
class Fields {
 public:
  explicit Fields(PyObject* row) : row_(row) {}

  PyObject* next() {
    PyObject* field = PyTuple_GetItem(row_, place_++);
    if (!field) throw PythonError{};
    return field;
  }
  std::string text() { return text_of(next()); }
  bool flag() { return next() == Py_True; }
  int number() { return static_cast<int>(PyLong_AsLong(next())); }

  template <typename Read>
  auto list(Read read) {
    PyObject* rows = next();
    std::vector<decltype(read(rows))> items;
    for (Py_ssize_t index = 0; index < PyList_Size(rows); ++index) {
      items.push_back(read(PyList_GetItem(rows, index)));
    }
    return items;
  }

 private:
  PyObject* row_;
  Py_ssize_t place_ = 0;
};

Node node_of(PyObject* row) {
  Fields is(row);
  return {Node::kind_of(is.text()), PyLong_AsUnsignedLongLong(is.next()), is.list(node_of)};
}

Formula::Variable variable_of(PyObject* row) {
  Fields is(row);
  return {is.text(), is.number()};
}

Formula formula_of(PyObject* row) {
  Fields is(row);
  return {is.text(), node_of(is.next()), is.list(variable_of)};
}

ScalarRule scalar_of(PyObject* row) {
  Fields is(row);
  return {is.text(), &ScalarType::named(is.text()), is.number(), is.number()};
}

DLDataType element_of(PyObject* row) {
  Fields is(row);
  return {static_cast<std::uint8_t>(is.number()), static_cast<std::uint8_t>(is.number()), 1};
}

AxisRule axis_of(PyObject* row) {
  Fields is(row);
  return {formula_of(is.next()), is.number(), is.number(), is.flag()};
}

TensorRule tensor_of(PyObject* row) {
  Fields is(row);
  return {is.text(), is.text(), is.number(), is.number(), is.number(),         is.number(),
          is.flag(), is.flag(), is.flag(),   is.flag(),   is.list(element_of), is.list(axis_of)};
}

Step step_of(PyObject* row) {
  Fields is(row);
  return {formula_of(is.next()), is.text(), &ScalarType::named(is.text()), is.number()};
}

}  // namespace

Table::Table(PyObject* row) {
  Fields is(row);
  heeds_autograd = is.flag();
  on_gpu = is.flag();
  returns_status = is.flag();
  slot_count = is.number();
  stream_slot = is.number();
  device_slot = is.number();
  is_float = is.list([](PyObject* flag) { return flag == Py_True; });
  scalars = is.list(scalar_of);
  tensors = is.list(tensor_of);
  steps = is.list(step_of);
  if (PyErr_Occurred()) throw PythonError{};
  if (is_float.size() > kMaxParameters || slot_count > kMaxSlots) {
    throw std::invalid_argument("the table is too large");
  }
}

}  // namespace kbuild
