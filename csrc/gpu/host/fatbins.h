// Fatbins are read by kbuild.checker.unpack, in a process of its own: Python has the readers, and
// the decompressors that they need.
#pragma once

#include <map>
#include <string>

#include "base/basics.h"

namespace kbuild::gpu {

struct Unpacked {
  std::string ptx;  // the newest that the GPU can run
  std::map<std::string, u32, std::less<>> registers;
};

// The image itself, what it wraps, or null if it is no fatbin.
const void* fatbin_in(const void* image);

// Whether its code was compiled with `-rdc`, and then linked.
bool is_linked(const void* image);
// Whether a file starts as a fatbin, and ends before that does.
bool is_cut_short(const std::string& file);
const Unpacked& unpack_fatbin(const void* fatbin);

}  // namespace kbuild::gpu
