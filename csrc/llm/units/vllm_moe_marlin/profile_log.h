#pragma once

#include "vllm_moe_marlin/launcher.h"

namespace kbuild::units {

// Appends a line to the profile log, if one is set and the environment asks for it.
void log_launch(const ExpertProduct& product);

}  // namespace kbuild::units
