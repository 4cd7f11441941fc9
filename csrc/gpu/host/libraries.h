// The GPU code that a program has registered or loaded. None is ever destroyed: stamps and marks
// name its instructions for as long as memory holds them.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "decode/program.h"
#include "memory/region.h"

namespace kbuild::gpu {

class Library;

struct Kernel {
  Library* library;
  std::string symbol;
  std::unique_ptr<Program> decoded = {};
  std::optional<u32> raised_shared_limit = {};
  u32 known_registers = 0;

  const Program& program();
  u32 registers();  // as ptxas allotted them, where the fatbin has machine code
  u32 most_threads();
  u32 dynamic_shared_limit();
  void raise_dynamic_shared_limit(int bytes);
  u32 blocks_per_multiprocessor(u64 threads, u64 dynamic_shared);
};

class Library {
 public:
  // `image` must stay until the library is first used.
  static Library& of_fatbin(const void* image);
  // PTX text or a fatbin, loaded at once.
  static Library& load(const void* image);

  Kernel& kernel(std::string_view symbol);
  bool has_kernel(std::string_view symbol);
  Region* variable(std::string_view symbol);
  const Module& module();

  std::map<std::string, u32, std::less<>> registers;

 private:
  void unpack();
  void place_variables();

  const void* fatbin_ = nullptr;
  bool linked_ = false;
  std::optional<Fault> failure_;
  bool loaded_ = false;
  Module module_;
  std::map<std::string, Kernel, std::less<>> kernels_;
};

// Null unless it is the address of one.
Kernel* kernel_at(const void* handle);
void forget_raised_limits();

}  // namespace kbuild::gpu
