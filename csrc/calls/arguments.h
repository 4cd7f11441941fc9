// The arguments of one declared call, from Python's objects to the values that C is given.
#pragma once

#include "view.h"

#include <optional>

namespace kbuild {

// The first tensor decides the device and, unless the caller names one, the stream.
class Arguments {
 public:
  explicit Arguments(const Table& table);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;
  ~Arguments();

  // Throws Refusal. The stream, if one is declared, comes last. `missing` stands for no argument.
  void read(PyObject* const* objects, PyObject* missing);

  const Value* slots() const { return slots_; }
  std::optional<int> gpu() const { return gpu_; }

 private:
  void read_tensor(const TensorRule& rule, PyObject* object);
  void expect_device(const TensorRule& rule, DLDevice device);
  void read_type(const TensorRule& rule, DLDataType type);
  void read_sizes(const View& view);
  void expect_own_memory(const View& view) const;
  void take(const Step& step);
  int source_of(const Formula& formula) const;
  void expect_shape(const View& view) const;
  [[noreturn]] void refuse_extent(const View& view, const AxisRule& axis, Value expected) const;

  const Table& table_;
  std::optional<int> gpu_;
  std::optional<Stream> stream_;
  Value slots_[kMaxSlots];
  // For each slot: 1 + the index of the view that its value comes from, or 0.
  std::uint8_t sources_[kMaxSlots];
  int view_count_ = 0;
  union {  // so that only those in use are constructed
    View views_[kMaxParameters];
  };
};

}  // namespace kbuild
