#pragma once

#include <pybind11/pybind11.h>

namespace kbuild {

// Adds the hand-written operations, which are compiled into this module from another folder.
void define_operations(pybind11::module_& module);

}  // namespace kbuild
