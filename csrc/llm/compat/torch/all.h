// Stands in for torch's header: its check macro, and the standard headers that come with it.
#pragma once

#include <torch/headeronly/util/Exception.h>

#include <cassert>
#include <cfloat>
#include <cstdint>

#define TORCH_CHECK STD_TORCH_CHECK
