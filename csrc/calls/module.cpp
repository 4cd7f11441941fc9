// kbuild.calls._checked. Its Python side is binding.py, and its stub is _checked.pyi.
#include "arguments.h"
#include "invocation.h"

#include <memory>
#include <new>
#include <stdexcept>

namespace kbuild {
namespace {

class CheckedCall {
 public:
  CheckedCall(const char* name, const char* descriptor, const FindSymbol& find, PyObject* row,
              PyObject* refusal, PyObject* failure, PyObject* check_gpu, PyObject* missing)
      : name_(name),
        table_(row),
        invocation_(table_, find, name_.c_str(), descriptor),
        refusal_(Object::share(refusal)),
        failure_(Object::share(failure)),
        check_gpu_(Object::share(check_gpu)),
        missing_(Object::share(missing)) {}

  void operator()(PyObject* const* objects, std::size_t count) {
    if (count != table_.scalars.size() + table_.tensors.size() + (table_.stream_slot != kNoSlot)) {
      throw std::invalid_argument("the wrong number of arguments");
    }
    try {
      Arguments arguments(table_);
      arguments.read(objects, missing_.get());
      if (arguments.gpu()) require_served(*arguments.gpu());
      invocation_.run(arguments.slots(), arguments.gpu());
    } catch (const Refusal& refusal) {
      raise(refusal);
    } catch (const Failure& failure) {
      raise(failure);
    }
  }

 private:
  void require_served(int gpu) {
    const std::uint64_t bit = gpu >= 0 && gpu < 64 ? std::uint64_t{1} << gpu : 0;
    if (served_ & bit || check_gpu_.get() == Py_None) return;
    Object::own(PyObject_CallFunction(check_gpu_.get(), "i", gpu));
    served_ |= bit;
  }

  [[noreturn]] void raise(const Refusal& refusal) const {
    raise(PyObject_CallFunction(refusal_.get(), "Ossss", refusal.kind, name_.c_str(),
                                refusal.argument.c_str(), refusal.expected.c_str(),
                                refusal.actual.c_str()));
  }

  [[noreturn]] void raise(const Failure& failure) const {
    // A message that was cut short need not be valid UTF-8.
    const Object reason =
        Object::own(PyUnicode_DecodeUTF8(failure.reason.data(), failure.reason.size(), "replace"));
    const Object status =
        Object::own(failure.status ? PyLong_FromLong(failure.status) : Py_NewRef(Py_None));
    raise(PyObject_CallFunction(failure_.get(), "sOO", failure.export_name, reason.get(),
                                status.get()));
  }

  [[noreturn]] static void raise(PyObject* made) {
    const Object error = Object::own(made);
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(made)), made);
    throw PythonError{};
  }

  const std::string name_;
  const Table table_;
  const Invocation invocation_;
  const Object refusal_, failure_, check_gpu_, missing_;
  std::uint64_t served_ = 0;  // a bit for each GPU that check_gpu has passed
};

template <typename Body>
PyObject* for_python(Body body) {
  try {
    return body();
  } catch (const PythonError&) {
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& exception) {
    PyErr_SetString(PyExc_ValueError, exception.what());
  }
  return nullptr;
}

CheckedCall* call_in(PyObject* capsule) {
  return static_cast<CheckedCall*>(PyCapsule_GetPointer(capsule, nullptr));
}

PyObject* call(PyObject* capsule, PyObject* const* objects, Py_ssize_t count) {
  return for_python([&] {
    (*call_in(capsule))(objects, count);
    return Py_NewRef(Py_None);
  });
}

PyMethodDef call_definition = {"checked",
                               reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
                               METH_FASTCALL, nullptr};

PyObject* bind(PyObject*, PyObject* arguments) {
  const char *name, *descriptor;
  PyObject *symbol, *row, *refusal, *failure, *check_gpu, *missing;
  if (!PyArg_ParseTuple(arguments, "ssOOOOOO", &name, &descriptor, &symbol, &row, &refusal,
                        &failure, &check_gpu, &missing)) {
    return nullptr;
  }
  const auto find = [&](const char* wanted) {
    void* address = PyLong_AsVoidPtr(Object::own(PyObject_CallFunction(symbol, "s", wanted)).get());
    if (PyErr_Occurred()) throw PythonError{};
    return address;
  };
  return for_python([&] {
    auto checked = std::make_unique<CheckedCall>(name, descriptor, find, row, refusal, failure,
                                                 check_gpu, missing);
    const auto release = [](PyObject* capsule) { delete call_in(capsule); };
    const Object capsule = Object::own(PyCapsule_New(checked.get(), nullptr, release));
    checked.release();
    return PyCFunction_NewEx(&call_definition, capsule.get(), nullptr);
  });
}

PyMethodDef functions[] = {{"bind", bind, METH_VARARGS, "An export, behind its checks."}, {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                          "_checked",
                          "Checks a call's arguments by a table, and calls the export.",
                          0,
                          functions,
                          nullptr,
                          nullptr,
                          nullptr,
                          nullptr};

}  // namespace
}  // namespace kbuild

// Every std::vector refers to this, and only libstdc++ 11 and later have it. Taking theirs would
// keep each wheel with a copy of this module from systems such as RHEL 8.
namespace std {
void __throw_bad_array_new_length() { throw bad_array_new_length(); }
}  // namespace std

PyMODINIT_FUNC PyInit__checked() { return PyModuleDef_Init(&kbuild::definition); }
