#include <kbuild/error.h>

#include "stand_ins.h"

// Writes the count of products to c, which here is host memory.
void ferrum_marlin_mm(const FerrumMarlinLaunch* launch) {
  if (launch->struct_size != sizeof *launch) {
    return kbuild_report_error("ferrum_marlin_mm: another struct");
  }
  *static_cast<int*>(launch->c) = launch->prob_m * launch->prob_n * launch->prob_k;
}

void ferrum_marlin_mm_f16_u4b8(const void*, const void*, void*, void*, void*, void*, void*, void*,
                               void*, int, int, int, int, void*, bool, bool, int, int, int,
                               CUstream_st*, int, int, int, bool, bool) {}

int ferrum_vllm_gptq_marlin_repack(const void*, const void*, void*, int, int, int num_bits, int,
                                   int, CUstream_st*) {
  if (num_bits == 4) return FERRUM_REPACK_OK;
  kbuild_set_error("ferrum_vllm_gptq_marlin_repack: not 4 bits");
  return FERRUM_REPACK_BAD_BITS;
}

int ferrum_block_fp8_group128_repack(const void*, void*, int, int, CUstream_st*) { return 0; }

int ferrum_block_fp8_group128_scales(const void*, void*, int, int, CUstream_st*) { return 0; }
