// How the tensors of one Python type are exported, and which stream their framework is on.
#pragma once

#include "errors.h"

#include <dlpack/dlpack.h>

namespace kbuild {

using Stream = std::uintptr_t;

struct Exported {
  py::object owner;  // keeps the tensor valid
  DLTensor tensor{};
  bool writable = true;
};

class Producer {
 public:
  static Producer& of(py::handle tensor);

  // A framework with a current stream orders its own kernels by that stream alone, and so do we:
  // waiting on events would cost time, and break a graph capture. Any other producer is told to
  // make `stream` wait for the work that it has pending on the tensor.
  Exported export_tensor(const char* name, py::handle tensor, Stream stream);

  // The default stream, for a framework without such a notion.
  Stream current_stream(int device) const;

 private:
  enum class Framework { kTorch, kCupy, kOther };

  explicit Producer(py::handle type);
  py::object capsule_of(py::handle tensor, Stream stream);

  const DLPackExchangeAPI* exchange_ = nullptr;
  // The parts of a __dlpack__ call, made once for the life of the process.
  py::handle method_, with_version_, without_version_, max_version_;
  Framework framework_ = Framework::kOther;
  // The flags that bar an output.
  std::uint64_t unwritable_ = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
  bool takes_max_version_ = true;
};

// The handle of a `stream` argument: an int, or a framework's stream object.
Stream stream_handle(py::handle stream);

}  // namespace kbuild
