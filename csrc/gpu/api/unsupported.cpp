// Every function of CUDA that no other file defines.
namespace kbuild::gpu {

int refuse_function(const char* name);

}  // namespace kbuild::gpu

#define UNSUPPORTED(name)                                              \
  extern "C" __attribute__((weak, visibility("default"))) int name() { \
    return kbuild::gpu::refuse_function(#name);                        \
  }
#include "unsupported_names.inc"
