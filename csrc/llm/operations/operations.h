// Each group of operations adds its own methods to the Python class.
#pragma once

#include "call.h"
#include "exports.h"

#include <pybind11/stl.h>

#include <map>
#include <set>

namespace kbuild {

using namespace pybind11::literals;

// A linked bundle, with those of the built-in exports that it has.
class BuiltInBundle : public LinkedBundle {
 public:
  // `found` holds the exports while the base class links, before the member exists.
  BuiltInBundle(py::handle verified, Unserved unserved, Exports&& found = {});

  // Whether this export's unit is there, and was built with that variant.
  bool has_variant(const ExportSlot& slot, const std::string& variant) const;

  Exports exports;

 private:
  std::map<std::string, std::set<std::string>> variants_;  // by operator
};

using BundleClass = py::class_<BuiltInBundle, LinkedBundle>;

void define_attention(BundleClass& bundle);
void define_classic(BundleClass& bundle);
void define_experts(BundleClass& bundle);
void define_linear(BundleClass& bundle);
void define_typed_functions(BundleClass& bundle);

// A record type of kbuild.packing, imported when first met.
class PackingClass {
 public:
  constexpr explicit PackingClass(const char* name) : name_(name) {}
  void expect_instance(const char* argument, py::handle object);

 private:
  const char* name_;
  PyObject* type_ = nullptr;
};

// The lengths of an operation's int32 workspace and float32 scratch.
struct Sizes {
  std::int64_t workspace = 0, scratch = 0;
};

constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) {
  return (value + step - 1) / step * step;
}

inline py::object to_python(Sizes sizes) {
  return py::module_::import("kbuild.llm.kernels").attr("Sizes")(sizes.workspace, sizes.scratch);
}

// In the arguments of an export: let the unit choose.
constexpr int kAutomatic = -1;

}  // namespace kbuild
