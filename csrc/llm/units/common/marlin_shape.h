// Marlin's rule for shapes, for the units and for the operations that call them.
#pragma once

#include <cstdint>

namespace kbuild {

// Whether a [K, N] product fits one of the two families of tiles.
constexpr bool fits_tiles(std::int64_t k, std::int64_t n) {
  return k > 0 && n > 0 && ((k % 128 == 0 && n % 64 == 0) || (k % 64 == 0 && n % 128 == 0));
}

}  // namespace kbuild
