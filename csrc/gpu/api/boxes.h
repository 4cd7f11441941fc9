// CUDA's structures for memory of three dimensions.
#pragma once

#include "host/transfers.h"

namespace kbuild::gpu {

struct PitchedPointer {
  void* pointer;
  size_t pitch, width, height;
};

struct Copy3d {
  struct End {
    void* array;
    size_t x, y, z;
    PitchedPointer memory;

    Pitched place() const {
      if (array) throw_unsupported({"CUDA arrays"});
      const u64 plane = memory.pitch * memory.height;
      return {address_of(memory.pointer) + x + y * memory.pitch + z * plane, memory.pitch, plane};
    }
  };

  End from, to;
  Box box;
  int direction;
};

}  // namespace kbuild::gpu
