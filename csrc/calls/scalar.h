// The arguments that are passed by value.
#pragma once

#include "formula.h"
#include "objects.h"

namespace kbuild {

struct ScalarType {
  static const ScalarType& named(const std::string& name);

  // The argument as a slot holds it. Refuses one that does not fit.
  Value read(const std::string& argument, PyObject* object) const;

  bool holds(Value value) const { return lowest <= value && value <= highest; }
  std::string spell_range() const;

  const char* name;
  int float_bits;  // 0 for an integer
  Value lowest, highest;
};

}  // namespace kbuild
