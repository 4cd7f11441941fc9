// One variant of the dense product.
#include "libtorch_stable/quantization/marlin/marlin_template.h"

#include "common/marlin_variant.cuh"
