#include "producer.h"

#include <iterator>
#include <unordered_map>

// In the stable ABI from Python 3.12, and the same in 3.11.
extern "C" PyAPI_FUNC(PyObject*)
    PyObject_VectorcallMethod(PyObject*, PyObject* const*, size_t, PyObject*);

namespace kbuild {
namespace {

// In __dlpack__(stream=...), which reserves 0.
constexpr int kNoOrdering = -1, kLegacyDefaultStream = 1;

// The parts of the calls that each tensor takes, made once for the life of the process.
struct Constants {
  static const Constants& get() {
    static const Constants constants;
    return constants;
  }

  PyObject* dlpack = PyUnicode_InternFromString("__dlpack__");
  PyObject* requires_grad = PyUnicode_InternFromString("requires_grad");
  PyObject* stream = PyUnicode_InternFromString("stream");
  PyObject* max_version = PyUnicode_InternFromString("max_version");
  PyObject* with_version = PyTuple_Pack(2, stream, max_version);
  PyObject* without_version = PyTuple_Pack(1, stream);
  PyObject* version = Py_BuildValue("II", DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION);
};

template <typename Contents>
const Contents* contents_of(PyObject* capsule, const char* name) {
  if (!PyCapsule_IsValid(capsule, name)) return nullptr;
  return static_cast<const Contents*>(PyCapsule_GetPointer(capsule, name));
}

const DLPackExchangeAPI* exchange_api_of(PyObject* type) {
  const Object capsule = attribute_if_any(type, "__dlpack_c_exchange_api__");
  auto* api = contents_of<DLPackExchangeAPIHeader>(capsule.get(), "dlpack_exchange_api");
  while (api && api->version.major != DLPACK_MAJOR_VERSION) api = api->prev_api;
  return reinterpret_cast<const DLPackExchangeAPI*>(api);
}

// The capsule is borrowed, not consumed: its own destructor releases the tensor.
Exported opened(const char* name, Object capsule, std::uint64_t unwritable) {
  if (auto* held = contents_of<DLManagedTensorVersioned>(capsule.get(), "dltensor_versioned")) {
    if (held->version.major != DLPACK_MAJOR_VERSION) {
      wrong_type(name, "DLPack 1", "DLPack " + std::to_string(held->version.major));
    }
    return {std::move(capsule), held->dl_tensor, !(held->flags & unwritable)};
  }
  auto* tensor = contents_of<DLTensor>(capsule.get(), "dltensor");
  if (!tensor) {
    wrong_type(name, "an unused DLPack capsule from __dlpack__", describe_type(capsule.get()));
  }
  return {std::move(capsule), *tensor};
}

bool is_on_cpu(PyObject* tensor) {
  try {
    const Object device = call_method(tensor, "__dlpack_device__");
    const long type = PyLong_AsLong(Object::own(PySequence_GetItem(device.get(), 0)).get());
    if (!PyErr_Occurred()) return type == kDLCPU;
  } catch (const PythonError&) {
  }
  PyErr_Clear();
  return false;
}

[[noreturn]] void explain_failed_export(const char* name, PyObject* tensor, bool for_gpu) {
  const std::string reason = take_python_error();
  if (!attribute_if_any(tensor, "__dlpack__")) {
    wrong_type(name, "a tensor with __dlpack__", describe_type(tensor));
  }
  // A CPU array fails because it was given a stream, which is not what its owner needs to hear.
  if (for_gpu && is_on_cpu(tensor))
    wrong_value(name, "a tensor on a CUDA device", "one on the CPU");
  wrong_type(name, "a tensor that DLPack can export", "one that fails with: " + reason);
}

// A torch.Stream may be any device's, and its id is torch's own number, not CUDA's handle.
Object handle_of_generic_torch_stream(PyObject* stream) {
  const Object place = attribute_if_any(stream, "device");
  const std::string device = text_of(place ? place.get() : Py_None);
  if (device.rfind("cuda", 0) != 0)
    wrong_value("stream", "a CUDA stream", "one on device " + device);
  if (Object handle = attribute_if_any(stream, "native_handle")) return handle;  // recent releases
  const Object identity = Object::own(PyDict_New()), no_arguments = Object::own(PyTuple_New(0));
  for (const char* key : {"stream_id", "device_index", "device_type"}) {
    if (PyDict_SetItemString(identity.get(), key, attribute(stream, key).get()))
      throw PythonError{};
  }
  const Object type = attribute(attribute(import_module("torch").get(), "cuda").get(), "Stream");
  const Object same = Object::own(PyObject_Call(type.get(), no_arguments.get(), identity.get()));
  return attribute(same.get(), "cuda_stream");
}

Object handle_object_of(PyObject* stream) {
  if (PyLong_Check(stream)) return Object::share(stream);
  if (Object handle = attribute_if_any(stream, "cuda_stream")) return handle;
  if (attribute_if_any(stream, "__cuda_stream__")) {
    return Object::own(PySequence_GetItem(call_method(stream, "__cuda_stream__").get(), 1));
  }
  if (attribute_if_any(stream, "stream_id")) return handle_of_generic_torch_stream(stream);
  if (Object handle = attribute_if_any(stream, "ptr")) return handle;
  return Object::share(stream);
}

}  // namespace

Producer& Producer::of(PyObject* tensor) {
  static std::unordered_map<PyObject*, Producer> known;
  static std::pair<PyObject* const, Producer>* last = nullptr;
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(tensor));
  if (last && last->first == type) return last->second;
  auto found = known.find(type);
  // The reference keeps another type from ever taking this one's address.
  if (found == known.end()) found = known.emplace(Py_NewRef(type), Producer(type)).first;
  last = &*found;
  return last->second;
}

Producer::Producer(PyObject* type) : exchange_(exchange_api_of(type)) {
  const Object bases = attribute(type, "__mro__");
  for (Py_ssize_t index = 0; index < PyTuple_Size(bases.get()); ++index) {
    const Object home = attribute_if_any(PyTuple_GetItem(bases.get(), index), "__module__");
    const std::string module = home ? text_of(home.get()) : "";
    const std::string package = module.substr(0, module.find('.'));
    if (package == "torch") framework_ = Framework::kTorch;
    if (package == "cupy") framework_ = Framework::kCupy;
    // All of JAX's arrays are immutable, so its flag tells no output from any other array.
    if (package == "jax" || package == "jaxlib") unwritable_ = DLPACK_FLAG_BITMASK_IS_COPIED;
  }
}

Exported Producer::for_gpu(const char* name, PyObject* tensor, Stream stream) {
  return export_tensor(name, tensor, &stream);
}

Exported Producer::for_cpu(const char* name, PyObject* tensor) {
  return export_tensor(name, tensor, nullptr);
}

Exported Producer::export_tensor(const char* name, PyObject* tensor, const Stream* stream) {
  try {
    const auto view = exchange_ ? exchange_->dltensor_from_py_object_no_sync : nullptr;
    if (!view) return opened(name, capsule_of(tensor, stream), unwritable_);
    Exported viewed;
    if (view(tensor, &viewed.tensor) != 0) throw PythonError{};
    return viewed;
  } catch (const PythonError&) {
    explain_failed_export(name, tensor, stream != nullptr);
  }
}

Object Producer::capsule_of(PyObject* tensor, const Stream* stream) {
  const Constants& constants = Constants::get();
  const bool has_current_stream = exchange_ || framework_ != Framework::kOther;
  const Object ordering =
      Object::own(!stream              ? Py_NewRef(Py_None)
                  : has_current_stream ? PyLong_FromLong(kNoOrdering)
                                       : PyLong_FromSize_t(*stream ?: kLegacyDefaultStream));
  // A torch from before the exchange API exports nothing that requires grad, not even a weight.
  const Object detached = requires_grad(tensor) ? call_method(tensor, "detach") : Object();
  PyObject* arguments[] = {detached ? detached.get() : tensor, ordering.get(), constants.version};
  const auto call = [&](PyObject* keywords) {
    return PyObject_VectorcallMethod(constants.dlpack, arguments, 1, keywords);
  };
  if (takes_max_version_) {
    PyObject* capsule = call(constants.with_version);
    if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError)) return Object::own(capsule);
    PyErr_Clear();
  }
  Object capsule = Object::own(call(stream ? constants.without_version : nullptr));
  takes_max_version_ = false;
  return capsule;
}

Stream Producer::current_stream(int device) const {
  if (exchange_) {
    void* stream = nullptr;
    if (exchange_->current_work_stream(kDLCUDA, device, &stream) != 0) throw PythonError{};
    return reinterpret_cast<Stream>(stream);
  }
  if (framework_ == Framework::kOther) return 0;
  const bool is_torch = framework_ == Framework::kTorch;
  const Object cuda = attribute(import_module(is_torch ? "torch" : "cupy").get(), "cuda");
  const char* function = is_torch ? "current_stream" : "get_current_stream";
  return stream_handle(Object::own(PyObject_CallMethod(cuda.get(), function, "i", device)).get());
}

bool Producer::requires_grad(PyObject* tensor) const {
  if (framework_ != Framework::kTorch) return false;
  PyObject* answer = PyObject_GetAttr(tensor, Constants::get().requires_grad);
  if (answer) return Object::own(answer).get() == Py_True;
  take_python_error();
  return false;
}

bool Producer::is_watched_by_autograd(PyObject* tensor) const {
  return requires_grad(tensor) &&
         call_method(import_module("torch").get(), "is_grad_enabled").get() == Py_True;
}

Stream stream_handle(PyObject* stream) {
  constexpr const char* kExpected = "a CUDA stream, or its handle as an int";
  const Object handle = handle_object_of(stream);
  if (!PyLong_Check(handle.get()) || PyBool_Check(handle.get())) {
    wrong_type("stream", kExpected, describe_type(stream));
  }
  const Stream value = PyLong_AsSize_t(handle.get());
  if (PyErr_Occurred()) {
    PyErr_Clear();
    wrong_value("stream", kExpected, text_of(handle.get()));
  }
  return value;
}

std::string spell_type(DLDataType type) {
  constexpr const char* kFamilies[] = {"int",    "uint",    "float", "handle",
                                       "bfloat", "complex", "bool"};
  if (type == DLDataType{kDLFloat8_e4m3fn, 8, 1}) return "float8_e4m3fn";
  if (type == DLDataType{kDLFloat8_e5m2, 8, 1}) return "float8_e5m2";
  if (type == DLDataType{kDLFloat8_e8m0fnu, 8, 1}) return "float8_e8m0fnu";
  const std::string bits = std::to_string(type.bits);
  const std::string lanes = type.lanes == 1 ? "" : "x" + std::to_string(type.lanes);
  if (type.code < std::size(kFamilies)) return kFamilies[type.code] + bits + lanes;
  return "DLPack type " + std::to_string(type.code) + " of " + bits + lanes + " bits";
}

std::string spell_device(DLDevice device) {
  if (is_cpu(device)) return "the CPU";
  if (is_cuda(device)) return "cuda:" + std::to_string(device.device_id);
  return "a device of DLPack type " + std::to_string(device.device_type);
}

}  // namespace kbuild
