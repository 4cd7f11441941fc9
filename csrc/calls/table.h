// A declaration, as kbuild/calls/table.py lays it out. C's arguments are the first slots.
#pragma once

#include "formula.h"
#include "producer.h"
#include "scalar.h"

namespace kbuild {

constexpr int kMaxParameters = 64, kMaxSizes = 64, kMaxAxes = 8;
constexpr int kMaxSlots = kMaxParameters + kMaxSizes + kMaxParameters * kMaxAxes;
constexpr int kNoSlot = -1;

struct ScalarRule {
  std::string name;
  const ScalarType* type;
  int place;  // among Python's arguments
  int slot;
};

struct AxisRule {
  Formula extent;
  int size_slot;  // if the extent is a size that is read from the tensors
  int stride_slot;
  bool may_have_gaps;
};

struct TensorRule {
  std::string name, shape;
  int place, slot;
  int type_slot;  // of its type variable
  int alignment;  // 0 for the element's
  bool written, optional, any_rank, may_be_longer;
  std::vector<DLDataType> types;
  std::vector<AxisRule> axes;
};

// A value that must fit its type and goes into a slot; or, with no slot, a condition.
struct Step {
  Formula formula;
  std::string name;
  const ScalarType* type;
  int slot;
};

struct Table {
  explicit Table(PyObject* row);

  bool heeds_autograd, on_gpu, returns_status;
  int slot_count, stream_slot, device_slot;
  std::vector<bool> is_float;  // for each of C's arguments
  std::vector<ScalarRule> scalars;
  std::vector<TensorRule> tensors;
  std::vector<Step> steps;
};

}  // namespace kbuild
