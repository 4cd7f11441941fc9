// One variant of the experts' product.
#include "libtorch_stable/moe/marlin_moe_wna16/marlin_template.h"

#include "common/marlin_variant.cuh"
