// The tensors of one operation, from their export to the launch.
#pragma once

#include "linked_bundle.h"
#include "producer.h"
#include "tensor.h"

#include <optional>
#include <vector>

struct CUstream_st;

namespace kbuild {

// The first tensor decides the device and, unless the caller names one, the stream.
class Call {
 public:
  Call();  // one that only measures its tensors
  Call(const LinkedBundle& bundle, py::handle stream);

  Tensor read(const char* name, py::handle object, Types types, const Shape& shape,
              const Layout& layout = {});
  Tensor write(const char* name, py::handle object, Types types, const Shape& shape);
  // A flat workspace or scratch tensor, whose size `helper` gives.
  Tensor buffer(const char* name, py::handle object, DataType type, std::int64_t at_least,
                const char* helper);

  int device() const { return device_; }
  CUstream_st* stream() const { return reinterpret_cast<CUstream_st*>(stream_.value_or(0)); }

 private:
  struct Held {
    Object owner;
    const char* name;
    std::pair<std::uintptr_t, std::uintptr_t> span;
    bool written;
  };

  Tensor take(const char* name, py::handle object, Types types, const Shape& shape,
              const Layout& layout, bool written);
  void expect_device(const char* name, DLDevice device) const;
  void hold(Held tensor);

  const LinkedBundle* bundle_ = nullptr;
  std::vector<Held> held_;
  std::optional<Stream> stream_;
  int device_ = 0;
};

// An attribute by a literal name, which is made a Python string only once.
py::object field(py::handle record, const char* literal);

// Refuses an argument that this use of the operation would ignore.
void expect_none(const char* name, py::handle object, std::string_view why);

}  // namespace kbuild
