// The units of a verified bundle, linked into this process.
#pragma once

#include "export.h"

#include <pybind11/stl.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace kbuild {

// Once linked, units stay for ever: a captured graph, or an address that was handed out, may
// refer to their code long after this object is gone.
class LinkedBundle {
 public:
  // By a GPU's ordinal, the facts of the UnsupportedTarget that a call on it raises.
  using Unserved = std::map<int, std::vector<std::string>>;

  using Binder = std::function<void(void* library, const KbuildDescriptor* descriptor)>;

  // Links every unit or none. `bind` sees each one while a failure can still undo it all.
  LinkedBundle(py::handle verified, Unserved unserved, const Binder& bind = {});

  void require_served(int device) const;

  // Units go by their place in the bundle.
  std::uintptr_t symbol(std::size_t unit, const std::string& name) const;
  py::object take_error(std::size_t unit) const;

 private:
  struct Unit {
    void* library;
    const KbuildDescriptor* descriptor;
  };
  std::vector<Unit> units_;
  Unserved unserved_;
};

}  // namespace kbuild
