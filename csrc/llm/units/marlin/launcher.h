#pragma once

#include <kbuild/marlin.h>

#include "marlin/kernels.h"

namespace kbuild::units {

struct ClassicProduct {
  Operands operands;
  int group_size;
  int device;
  CUstream_st* stream;
  int thread_k;
  int thread_n;
  int sms;
  int slabs = 1;  // how many times 64 rows one launch may take
  Experts experts = {};
  int expert_count = 1;
};

// How many columns the tile has that upstream chooses for this shape.
int automatic_tile_width(int m, int n, int k);

// Hands a checked product, with its group size and sms resolved, to upstream's launcher.
void launch_classic(const ClassicProduct& product, const ClassicKernels& kernels);

}  // namespace kbuild::units
