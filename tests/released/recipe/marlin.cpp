#include <kbuild/error.h>

#include "stand_ins.h"

int marlin_cuda(const void*, const void*, void*, void*, int prob_m, int, int, void*, int, int,
                CUstream_st*, int, int, int, int, int) {
  if (prob_m > 0) return SUCCESS;
  kbuild_set_error(COMPLAINT);
  return FERRUM_MARLIN_BAD_SHAPE;
}

int marlin_cuda_moe(const void*, const void*, void*, void*, int, int, int, void*, const int*,
                    const int*, const int*, int, int, int, int, int, int, CUstream_st*, int, int,
                    int, int) {
  return SUCCESS;
}
