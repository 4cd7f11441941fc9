// The runtime knows a kernel or a variable by the address of its stand-in in the host's code.
#pragma once

#include "host/libraries.h"

namespace kbuild::gpu {

Kernel& kernel_of(const void* function);
Region& variable_of(const void* symbol);

}  // namespace kbuild::gpu
