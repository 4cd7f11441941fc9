// The kernels of one variant of the original Marlin. Each serves both exports.
#pragma once

#include <vector_types.h>

#include "common/variant.h"

namespace kbuild::units {

// The matrices of one launch, in the 16-byte units that the kernel addresses.
struct Operands {
  const int4* a;
  const int4* b;
  int4* c;
  const int4* scales;
  int* locks;
  int m;  // with experts: the most rows that one has
  int n;
  int k;
  int full_n;  // the columns of the matrices that b and scales point into
};

// Where each expert's part of the operands lies. All zero for a plain product.
struct Experts {
  const int* row_offsets;
  const int* row_counts;
  const int* active_ids;  // null: the ids from 0 on
  int b_stride;
  int scale_stride;
  int lock_stride;
};

struct ClassicTile {
  int k;
  int n;
  int threads;
};

// All that upstream's launcher chooses from, each for 1 to 4 blocks of 16 rows.
inline constexpr ClassicTile kClassicTiles[] = {
    {128, 128, 256}, {64, 256, 256}, {64, 128, 128}, {128, 64, 128}};
inline constexpr int kClassicTileCount = sizeof(kClassicTiles) / sizeof(ClassicTile);
inline constexpr int kMaxRowBlocks = 4;
inline constexpr int kClassicStages = 4;

struct ClassicKernels {
  using Kernel = void (*)(Operands, Experts);
  Kernel by_tile_and_rows[kClassicTileCount][kMaxRowBlocks];
};

}  // namespace kbuild::units
