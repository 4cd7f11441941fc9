// Which file GPU code was loaded from, so that `kbuild check` credits a launch to the right bytes.
#pragma once

#include <string>

namespace kbuild::gpu {

// The name of the watched file that has the same bytes as the library at this address, or empty.
std::string watched_file_at(const void* address);

}  // namespace kbuild::gpu
