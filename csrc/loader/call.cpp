#include "call.h"

#include <unordered_map>

namespace kbuild {

Call::Call() {
  constexpr std::size_t kMostTensors = 12;
  held_.reserve(kMostTensors);
}

Call::Call(const LinkedBundle& bundle, py::handle stream) : Call() {
  bundle_ = &bundle;
  if (!stream.is_none()) stream_ = stream_handle(stream.ptr());
}

Tensor Call::read(const char* name, py::handle object, Types types, const Shape& shape,
                  const Layout& layout) {
  return take(name, object, types, shape, layout, false);
}

Tensor Call::write(const char* name, py::handle object, Types types, const Shape& shape) {
  return take(name, object, types, shape, {}, true);
}

Tensor Call::buffer(const char* name, py::handle object, DataType type, std::int64_t at_least,
                    const char* helper) {
  const Tensor tensor = write(name, object, {type}, {"size"});
  tensor.expect_at_least(at_least, helper);
  return tensor;
}

Tensor Call::take(const char* name, py::handle object, Types types, const Shape& shape,
                  const Layout& layout, bool written) {
  Producer& producer = Producer::of(object.ptr());
  Exported exported = producer.for_gpu(name, object.ptr(), stream_.value_or(0));
  const Tensor tensor(name, exported.tensor);
  expect_device(name, exported.tensor.device);
  device_ = exported.tensor.device.device_id;
  if (bundle_ && held_.empty()) bundle_->require_served(device_);
  if (!stream_) stream_ = producer.current_stream(device_);

  tensor.expect_type(types);
  tensor.expect_shape(shape);
  tensor.expect_layout(layout);
  if (written && !exported.writable) refuse(name, "a writable tensor", "a read-only one");
  hold({std::move(exported.owner), name, tensor.span(), written});
  return tensor;
}

void Call::expect_device(const char* name, DLDevice device) const {
  if (!is_cuda(device)) {
    refuse(name, "a tensor on a CUDA device", "one on " + spell_device(device));
  }
  if (!held_.empty() && device.device_id != device_) {
    refuse(name,
           "a tensor on " + spell_device({kDLCUDA, device_}) + ", where " + held_[0].name + " is",
           "one on " + spell_device(device));
  }
}

void Call::hold(Held tensor) {
  for (const Held& other : held_) {
    const bool overlap = std::max(tensor.span.first, other.span.first) <
                         std::min(tensor.span.second, other.span.second);
    if (overlap && (tensor.written || other.written)) {
      refuse(tensor.name, "memory of its own", std::string("memory shared with ") + other.name);
    }
  }
  held_.push_back(std::move(tensor));
}

py::object field(py::handle record, const char* literal) {
  static std::unordered_map<const char*, py::handle> names;
  py::handle& name = names[literal];
  if (!name) name = PyUnicode_InternFromString(literal);
  return record.attr(name);
}

void expect_none(const char* name, py::handle object, std::string_view why) {
  if (!object.is_none()) refuse(name, "None, since " + std::string(why), type_name(object));
}

}  // namespace kbuild
