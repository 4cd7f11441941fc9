#include <kbuild/vllm_paged_attention_ext.h>

#include "attention/attention.h"
#include "common/arguments.h"

using namespace kbuild::units;

namespace {

int status_of(Cause cause) {
  if (cause.fault == Fault::kBadArgument) return FERRUM_ATTENTION_BAD_ARGUMENT;
  return cause.fault == Fault::kNoKernel ? FERRUM_ATTENTION_NO_KERNEL : FERRUM_ATTENTION_CUDA_ERROR;
}

}  // namespace

int ferrum_vllm_paged_attention_ext(const FerrumAttentionLaunch* launch) {
  return run_export(__func__, status_of, [&] {
    require_launch_struct(launch, FERRUM_ATTENTION_ABI_VERSION,
                          FERRUM_ATTENTION_PARTITIONED | FERRUM_ATTENTION_ADDRESSED);
    paged_attention(*launch);
  });
}
