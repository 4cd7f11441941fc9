// Calling an export whose C type is known only at run time.
#pragma once

#include "cuda_runtime.h"
#include "table.h"

#include <kbuild/loader_hooks.h>

namespace kbuild {

class Invocation {
 public:
  Invocation(const Table& table, const FindSymbol& find, const char* name, const char* descriptor);

  // Runs without the GIL, on the given GPU. Throws Failure.
  void run(const Value* slots, std::optional<int> gpu) const;

 private:
  std::optional<Failure> guarded(const Value* slots, std::optional<int> gpu) const;
  std::string spell_status(int status) const;
  int call(const Value* slots) const;

  const char* name_;
  void* address_;
  const LoaderHooks* hooks_;
  CudaRuntime runtime_;
  bool returns_status_;
  std::vector<int> places_;  // of each argument in a Frame
  int word_count_;
};

}  // namespace kbuild
