// Stands in for torch's header: a failed check throws, and the export's boundary catches it.
#pragma once

#include <stdexcept>

#include "common/text.h"

#define STD_TORCH_CHECK(condition, ...)                                          \
  do {                                                                           \
    if (!(condition)) {                                                          \
      throw std::runtime_error(                                                  \
          kbuild::units::text("vLLM requires " #condition ". ", ##__VA_ARGS__)); \
    }                                                                            \
  } while (false)
