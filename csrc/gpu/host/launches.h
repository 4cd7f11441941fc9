// From a call that launches a kernel to work for a stream.
#pragma once

#include "host/libraries.h"
#include "host/streams.h"

namespace kbuild::gpu {

// Laid out as cudaLaunchAttribute and CUlaunchAttribute are.
struct LaunchAttribute {
  int id;
  alignas(8) u32 value[16];
};

struct LaunchRequest {
  Dim3 grid, block;
  u64 dynamic_shared;
  const void* stream;
  void** arguments = nullptr;
  void** extra = nullptr;  // the driver's other way to give them
  bool cooperative = false;

  void apply(const LaunchAttribute* attributes, u32 count);
};

// Refuses what the GPU would.
Work launch_work(Kernel& kernel, const LaunchRequest& request);
void launch_kernel(Kernel& kernel, const LaunchRequest& request);

// Hears of each launch that the GPU accepts, and may refuse it with an error.
using LaunchWatcher = int (*)(const char* symbol, const Dim3* grid_and_block, u64 dynamic_shared,
                              const void* stream, const Extent* parameters, u32 count,
                              const u8* bytes);
inline LaunchWatcher launch_watcher = nullptr;

}  // namespace kbuild::gpu
