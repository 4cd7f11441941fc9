#pragma once

#include <kbuild/vllm_marlin.h>

#include "common/marlin_kernels.h"

namespace kbuild::units {

// Hands a checked product, with its group size and sms resolved, to upstream's launcher.
void launch_linear(const FerrumMarlinLaunch& product, const MarlinKernels& kernels);

}  // namespace kbuild::units
