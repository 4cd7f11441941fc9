#include "producer.h"

#include <unordered_map>

namespace kbuild {
namespace {

// In __dlpack__(stream=...), which reserves 0.
constexpr int kNoOrdering = -1, kLegacyDefaultStream = 1;

py::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

const DLPackExchangeAPI* exchange_api_of(py::handle type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const py::object capsule = py::getattr(type, "__dlpack_c_exchange_api__", py::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kName)) return nullptr;
  auto* api =
      static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (api && api->version.major != DLPACK_MAJOR_VERSION) api = api->prev_api;
  return reinterpret_cast<const DLPackExchangeAPI*>(api);
}

Exported opened(const char* name, const py::object& capsule, std::uint64_t unwritable) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) {
    const auto& held = *static_cast<const DLManagedTensorVersioned*>(
        PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    if (held.version.major != DLPACK_MAJOR_VERSION) {
      refuse(name, "DLPack 1", "DLPack " + std::to_string(held.version.major));
    }
    return {capsule, held.dl_tensor, !(held.flags & unwritable)};
  }
  if (!PyCapsule_IsValid(capsule.ptr(), "dltensor")) {
    refuse(name, "an unused DLPack capsule from __dlpack__", type_name(capsule));
  }
  return {capsule, *static_cast<const DLTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))};
}

bool is_on_cpu(py::handle tensor) {
  try {
    const py::object type = tensor.attr("__dlpack_device__")()[py::int_(0)];
    return type.equal(py::int_(int{kDLCPU}));
  } catch (const py::error_already_set&) {
    return false;
  }
}

[[noreturn]] void explain_failed_export(const char* name, py::handle tensor,
                                        const py::error_already_set& error) {
  if (!py::hasattr(tensor, "__dlpack__")) {
    refuse(name, "a tensor with __dlpack__", type_name(tensor));
  }
  // A CPU array fails because it was given a stream, which is not what its owner needs to hear.
  if (is_on_cpu(tensor)) refuse(name, "a tensor on a CUDA device", "one on the CPU");
  // torch follows its reason with a C++ backtrace.
  const std::string reason = py::str(error.value());
  refuse(name, "a tensor that DLPack can export",
         "one that fails with: " + reason.substr(0, reason.find('\n')));
}

// A torch.Stream may be any device's, and its id is torch's own number, not CUDA's handle.
py::object handle_of_generic_torch_stream(py::handle stream) {
  const std::string device = py::str(py::getattr(stream, "device", py::none()));
  if (device.rfind("cuda", 0) != 0) refuse("stream", "a CUDA stream", "one on device " + device);
  if (py::hasattr(stream, "native_handle")) return stream.attr("native_handle");  // recent releases
  py::dict identity;
  for (const char* key : {"stream_id", "device_index", "device_type"}) {
    identity[key] = stream.attr(key);
  }
  return py::module_::import("torch").attr("cuda").attr("Stream")(**identity).attr("cuda_stream");
}

}  // namespace

Producer& Producer::of(py::handle tensor) {
  static std::unordered_map<PyObject*, Producer> known;
  const py::handle type = py::type::handle_of(tensor);
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  // The reference keeps another type from ever taking this one's address.
  return known.emplace(type.inc_ref().ptr(), Producer(type)).first->second;
}

Producer::Producer(py::handle type)
    : exchange_(exchange_api_of(type)),
      method_(interned("__dlpack__")),
      with_version_(py::make_tuple(interned("stream"), interned("max_version")).release()),
      without_version_(py::make_tuple(interned("stream")).release()),
      max_version_(py::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION).release()) {
  for (const py::handle base : type.attr("__mro__")) {
    const std::string module = py::str(py::getattr(base, "__module__", py::none()));
    const std::string package = module.substr(0, module.find('.'));
    if (package == "torch") framework_ = Framework::kTorch;
    if (package == "cupy") framework_ = Framework::kCupy;
    // All of JAX's arrays are immutable, so its flag tells no output from any other array.
    if (package == "jax" || package == "jaxlib") unwritable_ = DLPACK_FLAG_BITMASK_IS_COPIED;
  }
}

Exported Producer::export_tensor(const char* name, py::handle tensor, Stream stream) {
  py::object capsule;
  try {
    if (exchange_ && exchange_->dltensor_from_py_object_no_sync) {
      Exported viewed{py::reinterpret_borrow<py::object>(tensor)};
      if (exchange_->dltensor_from_py_object_no_sync(tensor.ptr(), &viewed.tensor) != 0)
        throw py::error_already_set();
      return viewed;
    }
    capsule = capsule_of(tensor, stream);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    explain_failed_export(name, tensor, error);
  }
  // The capsule is borrowed, not consumed: its own destructor releases the tensor.
  return opened(name, capsule, unwritable_);
}

py::object Producer::capsule_of(py::handle tensor, Stream stream) {
  const bool has_current_stream = exchange_ || framework_ != Framework::kOther;
  const py::int_ ordering = has_current_stream ? py::int_(kNoOrdering)
                            : stream           ? py::int_(stream)
                                               : py::int_(kLegacyDefaultStream);
  PyObject* arguments[] = {tensor.ptr(), ordering.ptr(), max_version_.ptr()};
  const auto call = [&](py::handle keywords) {
    return py::reinterpret_steal<py::object>(
        PyObject_VectorcallMethod(method_.ptr(), arguments, 1, keywords.ptr()));
  };
  if (takes_max_version_) {
    if (py::object capsule = call(with_version_)) return capsule;
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) throw py::error_already_set();
    PyErr_Clear();
  }
  py::object capsule = call(without_version_);
  if (!capsule) throw py::error_already_set();
  takes_max_version_ = false;
  return capsule;
}

Stream Producer::current_stream(int device) const {
  if (exchange_) {
    void* stream = nullptr;
    if (exchange_->current_work_stream(kDLCUDA, device, &stream) != 0) {
      throw py::error_already_set();
    }
    return reinterpret_cast<Stream>(stream);
  }
  if (framework_ == Framework::kOther) return 0;
  const bool is_torch = framework_ == Framework::kTorch;
  const py::object cuda = py::module_::import(is_torch ? "torch" : "cupy").attr("cuda");
  return stream_handle(cuda.attr(is_torch ? "current_stream" : "get_current_stream")(device));
}

Stream stream_handle(py::handle stream) {
  auto handle = py::reinterpret_borrow<py::object>(stream);
  if (!PyLong_Check(stream.ptr())) {
    if (py::hasattr(stream, "cuda_stream")) {
      handle = stream.attr("cuda_stream");
    } else if (py::hasattr(stream, "__cuda_stream__")) {
      handle = stream.attr("__cuda_stream__")()[py::int_(1)];
    } else if (py::hasattr(stream, "stream_id")) {
      handle = handle_of_generic_torch_stream(stream);
    } else {
      handle = py::getattr(stream, "ptr", stream);
    }
  }
  const bool is_number = PyLong_Check(handle.ptr()) && !PyBool_Check(handle.ptr());
  const Stream value = is_number ? PyLong_AsSize_t(handle.ptr()) : 0;
  if (!is_number || PyErr_Occurred()) {
    PyErr_Clear();
    refuse("stream", "a CUDA stream, or its handle as an int",
           is_number ? py::str(handle).cast<std::string>() : type_name(stream));
  }
  return value;
}

}  // namespace kbuild
