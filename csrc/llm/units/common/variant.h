// The variants that a unit was built with. Each variant's object file adds itself when the library
// is loaded, so any subset of them links, and adding one recompiles nothing else.
#pragma once

namespace kbuild::units {

template <typename Kernels>
struct Variant {
  static inline const Variant* first = nullptr;

  const char* name;
  Kernels kernels;
  const Variant* next;

  Variant(const char* name, const Kernels& kernels) : name(name), kernels(kernels), next(first) {
    first = this;
  }
  Variant(const Variant&) = delete;
};

}  // namespace kbuild::units
