// What the imitated GPU says of itself.
#pragma once

#include <string_view>

#include "base/basics.h"

namespace kbuild::gpu {

constexpr int kCudaVersion = 13000;
constexpr u32 kMostThreads = 1024, kRegisterFile = 64 << 10;
constexpr u32 kDefaultShared = 48 << 10, kReservedShared = 1 << 10;
constexpr Dim3 kLargestBlock = {1024, 1024, 64}, kLargestGrid = {INT32_MAX, 65535, 65535};
constexpr char kUuid[16] = "kbuild virtual";

u32 shared_of_a_block();  // that a kernel may ask for
bool runs_target(std::string_view target);
u32 number_of_target(std::string_view target);

// By the number that the runtime and the driver both give it.
int device_attribute(int attribute);

// CUDA 13's cudaDeviceProp.
void fill_properties(void* properties);

}  // namespace kbuild::gpu
