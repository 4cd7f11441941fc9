// How the tensors of one Python type are exported, and which stream their framework is on.
#pragma once

#include "objects.h"

#include <dlpack/dlpack.h>

#include <cstdint>

constexpr bool operator==(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

namespace kbuild {

using Stream = std::uintptr_t;

struct Exported {
  Object owner;  // keeps the tensor valid, where the object itself does not
  DLTensor tensor{};
  bool writable = true;
};

class Producer {
 public:
  static Producer& of(PyObject* tensor);

  // A framework with a current stream orders its own kernels by that stream alone, and so do we:
  // waiting on events would cost time, and break a graph capture. Any other producer is told to
  // make `stream` wait for the work that it has pending on the tensor.
  Exported for_gpu(const char* name, PyObject* tensor, Stream stream);
  Exported for_cpu(const char* name, PyObject* tensor);

  // The default stream, for a framework without such a notion.
  Stream current_stream(int device) const;

  // Whether torch would want to know of a write to the tensor.
  bool is_watched_by_autograd(PyObject* tensor) const;

 private:
  enum class Framework { kTorch, kCupy, kOther };

  explicit Producer(PyObject* type);
  Exported export_tensor(const char* name, PyObject* tensor, const Stream* stream);
  Object capsule_of(PyObject* tensor, const Stream* stream);
  bool requires_grad(PyObject* tensor) const;

  const DLPackExchangeAPI* exchange_ = nullptr;
  Framework framework_ = Framework::kOther;
  // The flags that bar an output.
  std::uint64_t unwritable_ = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
  bool takes_max_version_ = true;
};

// The handle of a `stream` argument: an int, or a framework's stream object.
Stream stream_handle(PyObject* stream);

inline bool is_cpu(DLDevice device) {
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost;
}

inline bool is_cuda(DLDevice device) {
  return device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged;
}

std::string spell_type(DLDataType type);
std::string spell_device(DLDevice device);

}  // namespace kbuild
