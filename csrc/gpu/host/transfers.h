// The host's calls that allocate, copy and fill memory.
#pragma once

#include "host/streams.h"
#include "memory/region.h"

namespace kbuild::gpu {

// Rows of bytes, in planes.
struct Box {
  u64 width, height = 1, depth = 1;
};

struct Pitched {
  u64 address;
  u64 row = 0, plane = 0;  // from one to the next
};

enum Direction { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice, kInferred };

Work copy_work(Pitched to, Pitched from, Box box, int direction, bool host_waits);
// `pattern` has `unit` bytes.
Work fill_work(Pitched to, u32 pattern, u32 unit, Box box);

void copy_and_wait(Pitched to, Pitched from, Box box, int direction);
void copy_in_stream(Pitched to, Pitched from, Box box, int direction, Stream& stream);

u64 allocate_memory(Region::Kind kind, u64 size);
u64 allocate_in_stream(u64 size, Stream& stream);
void free_memory(u64 address, bool of_host);
void free_in_stream(u64 address, Stream& stream);
void register_host_memory(void* memory, u64 size);
void unregister_host_memory(void* memory);

inline u64 address_of(const void* pointer) { return reinterpret_cast<u64>(pointer); }
inline void* pointer_to(u64 address) { return reinterpret_cast<void*>(address); }

}  // namespace kbuild::gpu
