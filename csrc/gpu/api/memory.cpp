// Allocating, copying and filling, through the runtime and the driver.
#include "api/boxes.h"
#include "api/entry.h"
#include "api/symbols.h"
#include "host/transfers.h"
#include "memory/heap.h"

namespace kbuild::gpu {
namespace {

constexpr u64 kPitchUnit = 512;

struct Location {
  int type, id;
};

struct PointerAttributes {
  enum { kUnregistered, kHost, kDevice, kManaged };

  int type, device;
  const void *device_pointer, *host_pointer;
};

Pitched at(const void* pointer, u64 pitch = 0) { return {address_of(pointer), pitch}; }

Pitched in_symbol(const void* symbol, u64 offset, u64 size) {
  const Region& variable = variable_of(symbol);
  if (!variable.holds(variable.address + offset, size)) {
    throw Fault{{Kind::kOutOfBounds, text({"a copy takes ", size, " bytes at ",
                                           variable.describe_byte(variable.address + offset)})},
                kInvalidValue};
  }
  return {variable.address + offset};
}

void fill(Pitched to, u32 pattern, u32 unit, Box box, const void* stream) {
  submit(stream_at(stream), fill_work(to, pattern, unit, box));
}

void allocate_into(void** pointer, Region::Kind kind, u64 size) {
  out(pointer) = pointer_to(allocate_memory(kind, size));
}

void allocate_rows(void** pointer, size_t* pitch, u64 width, u64 rows) {
  u64 size;
  require(!__builtin_mul_overflow(out(pitch) = round_up(width, kPitchUnit), rows, &size),
          kOutOfMemory);
  allocate_into(pointer, Region::kDevice, size);
}

void allocate_for_driver(void** pointer, Region::Kind kind, u64 size) {
  require(current_context, kInvalidContext);
  require(size);
  allocate_into(pointer, kind, size);
}

const Region& region_at(const void* pointer) {
  const Region* region = heap().live_at(address_of(pointer));
  require(region);
  return *region;
}

void* mapped(void* host) {
  require(region_at(host).host_can_reach());
  return host;
}

PointerAttributes attributes_of(const void* pointer) {
  const Region* region = heap().live_at(address_of(pointer));
  if (!region) return {PointerAttributes::kUnregistered, -2, nullptr, pointer};
  if (!region->host_can_reach()) return {PointerAttributes::kDevice, 0, pointer, nullptr};
  return {region->kind == Region::kManaged ? PointerAttributes::kManaged : PointerAttributes::kHost,
          0, pointer, pointer};
}

void tell_pointer_attribute(void* value, int attribute, const void* pointer) {
  const Region& region = region_at(pointer);
  const PointerAttributes known = attributes_of(pointer);
  const auto give = [&](auto answer) {
    std::memcpy(&out(static_cast<char*>(value)), &answer, sizeof answer);
  };
  switch (attribute) {
    case 1: return give(primary_context());
    case 2: return give(known.type == PointerAttributes::kHost ? 1 : 2);
    case 3: return give(known.device_pointer);
    case 4: return give(known.host_pointer);
    case 8: return give(int{region.kind == Region::kManaged});
    case 9: return give(known.device);
    case 11: return give(region.address);
    case 12: return give(region.size);
    default: throw_unsupported({"attribute ", attribute, " of a pointer"});
  }
}

void* default_pool() {
  static char pool;
  return &pool;
}

}  // namespace

EXPORT int cudaMalloc(void** pointer, size_t size) {
  return runtime_call([&] { allocate_into(pointer, Region::kDevice, size); });
}

EXPORT int cudaMallocManaged(void** pointer, size_t size, u32) {
  return runtime_call([&] { allocate_into(pointer, Region::kManaged, size); });
}

EXPORT int cudaMallocHost(void** pointer, size_t size) {
  return runtime_call([&] { allocate_into(pointer, Region::kPinned, size); });
}

EXPORT int cudaHostAlloc(void** pointer, size_t size, u32) {
  return runtime_call([&] { allocate_into(pointer, Region::kPinned, size); });
}

EXPORT int cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  return runtime_call([&] { allocate_rows(pointer, pitch, width, height); });
}

EXPORT int cudaMalloc3D(PitchedPointer* made, Box box) {
  return runtime_call([&] {
    out(made) = {nullptr, 0, box.width, box.height};
    allocate_rows(&made->pointer, &made->pitch, box.width, box.height * box.depth);
  });
}

EXPORT int cudaMallocAsync(void** pointer, size_t size, void* stream) {
  return runtime_call(
      [&] { out(pointer) = pointer_to(allocate_in_stream(size, stream_at(stream))); });
}

EXPORT int cudaMallocFromPoolAsync(void** pointer, size_t size, void*, void* stream) {
  return runtime_call(
      [&] { out(pointer) = pointer_to(allocate_in_stream(size, stream_at(stream))); });
}

EXPORT int cudaFree(void* pointer) {
  return runtime_call([&] { free_memory(address_of(pointer), false); });
}

EXPORT int cudaFreeHost(void* pointer) {
  return runtime_call([&] { free_memory(address_of(pointer), true); });
}

EXPORT int cudaFreeAsync(void* pointer, void* stream) {
  return runtime_call([&] { free_in_stream(address_of(pointer), stream_at(stream)); });
}

EXPORT int cudaHostRegister(void* memory, size_t size, u32) {
  return runtime_call([&] { register_host_memory(memory, size); });
}

EXPORT int cudaHostUnregister(void* memory) {
  return runtime_call([&] { unregister_host_memory(memory); });
}

EXPORT int cudaHostGetDevicePointer(void** pointer, void* host, u32) {
  return runtime_call([&] { out(pointer) = mapped(host); });
}

EXPORT int cudaPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  return runtime_call([&] { out(attributes) = attributes_of(pointer); });
}

EXPORT int cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return runtime_call([&] { out(pointer) = pointer_to(variable_of(symbol).address); });
}

EXPORT int cudaGetSymbolSize(size_t* size, const void* symbol) {
  return runtime_call([&] { out(size) = variable_of(symbol).size; });
}

// Nothing is pooled, and nothing migrates.

EXPORT int cudaDeviceGetDefaultMemPool(void** pool, int device) {
  return runtime_call([&] {
    require_device(device);
    out(pool) = default_pool();
  });
}

EXPORT int cudaDeviceGetMemPool(void** pool, int device) {
  return runtime_call([&] {
    require_device(device);
    out(pool) = default_pool();
  });
}

EXPORT int cudaMemPoolCreate(void** pool, const void*) {
  return runtime_call([&] { out(pool) = default_pool(); });
}

EXPORT int cudaMemPoolDestroy(void*) {
  return runtime_call([&] {});
}

EXPORT int cudaMemPoolSetAttribute(void*, int, void*) {
  return runtime_call([&] {});
}

EXPORT int cudaMemPoolTrimTo(void*, size_t) {
  return runtime_call([&] {});
}

EXPORT int cudaMemPrefetchAsync(const void* pointer, size_t, Location, u32, void* stream) {
  return runtime_call([&] {
    region_at(pointer);
    stream_at(stream);
  });
}

EXPORT int cudaMemAdvise(const void* pointer, size_t, int, Location) {
  return runtime_call([&] { region_at(pointer); });
}

EXPORT int cudaStreamAttachMemAsync(void* stream, void* pointer, size_t, u32) {
  return runtime_call([&] {
    region_at(pointer);
    stream_at(stream);
  });
}

EXPORT int cudaMemcpy(void* to, const void* from, size_t size, int direction) {
  return runtime_call([&] { copy_and_wait(at(to), at(from), {size}, direction); });
}

EXPORT int cudaMemcpyAsync(void* to, const void* from, size_t size, int direction, void* stream) {
  return runtime_call(
      [&] { copy_in_stream(at(to), at(from), {size}, direction, stream_at(stream)); });
}

EXPORT int cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                        size_t width, size_t height, int direction) {
  return runtime_call(
      [&] { copy_and_wait(at(to, to_pitch), at(from, from_pitch), {width, height}, direction); });
}

EXPORT int cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                             size_t width, size_t height, int direction, void* stream) {
  return runtime_call([&] {
    copy_in_stream(at(to, to_pitch), at(from, from_pitch), {width, height}, direction,
                   stream_at(stream));
  });
}

EXPORT int cudaMemcpy3D(const Copy3d* copy) {
  return runtime_call([&] {
    require(copy);
    copy_and_wait(copy->to.place(), copy->from.place(), copy->box, copy->direction);
  });
}

EXPORT int cudaMemcpy3DAsync(const Copy3d* copy, void* stream) {
  return runtime_call([&] {
    require(copy);
    copy_in_stream(copy->to.place(), copy->from.place(), copy->box, copy->direction,
                   stream_at(stream));
  });
}

EXPORT int cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device, size_t size) {
  return runtime_call([&] {
    require_device(to_device | from_device);
    copy_and_wait(at(to), at(from), {size}, kDeviceToDevice);
  });
}

EXPORT int cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                               size_t size, void* stream) {
  return runtime_call([&] {
    require_device(to_device | from_device);
    copy_in_stream(at(to), at(from), {size}, kDeviceToDevice, stream_at(stream));
  });
}

EXPORT int cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset,
                              int direction) {
  return runtime_call(
      [&] { copy_and_wait(in_symbol(symbol, offset, size), at(from), {size}, direction); });
}

EXPORT int cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset,
                                int direction) {
  return runtime_call(
      [&] { copy_and_wait(at(to), in_symbol(symbol, offset, size), {size}, direction); });
}

EXPORT int cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size, size_t offset,
                                   int direction, void* stream) {
  return runtime_call([&] {
    copy_in_stream(in_symbol(symbol, offset, size), at(from), {size}, direction, stream_at(stream));
  });
}

EXPORT int cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t size, size_t offset,
                                     int direction, void* stream) {
  return runtime_call([&] {
    copy_in_stream(at(to), in_symbol(symbol, offset, size), {size}, direction, stream_at(stream));
  });
}

EXPORT int cudaMemset(void* to, int byte, size_t size) {
  return runtime_call([&] { fill(at(to), byte, 1, {size}, nullptr); });
}

EXPORT int cudaMemsetAsync(void* to, int byte, size_t size, void* stream) {
  return runtime_call([&] { fill(at(to), byte, 1, {size}, stream); });
}

EXPORT int cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height) {
  return runtime_call([&] { fill(at(to, pitch), byte, 1, {width, height}, nullptr); });
}

EXPORT int cudaMemset2DAsync(void* to, size_t pitch, int byte, size_t width, size_t height,
                             void* stream) {
  return runtime_call([&] { fill(at(to, pitch), byte, 1, {width, height}, stream); });
}

EXPORT int cudaMemset3DAsync(PitchedPointer to, int byte, Box box, void* stream) {
  return runtime_call([&] {
    fill({address_of(to.pointer), to.pitch, to.pitch * to.height}, byte, 1, box, stream);
  });
}

EXPORT int cudaMemset3D(PitchedPointer to, int byte, Box box) {
  return cudaMemset3DAsync(to, byte, box, nullptr);
}

EXPORT int cuMemAlloc_v2(void** pointer, size_t size) {
  return driver_call([&] { allocate_for_driver(pointer, Region::kDevice, size); });
}

EXPORT int cuMemAllocManaged(void** pointer, size_t size, u32) {
  return driver_call([&] { allocate_for_driver(pointer, Region::kManaged, size); });
}

EXPORT int cuMemAllocHost_v2(void** pointer, size_t size) {
  return driver_call([&] { allocate_for_driver(pointer, Region::kPinned, size); });
}

EXPORT int cuMemHostAlloc(void** pointer, size_t size, u32) {
  return driver_call([&] { allocate_for_driver(pointer, Region::kPinned, size); });
}

EXPORT int cuMemAllocPitch_v2(void** pointer, size_t* pitch, size_t width, size_t height, u32) {
  return driver_call([&] { allocate_rows(pointer, pitch, width, height); });
}

EXPORT int cuMemAllocAsync(u64* address, size_t size, void* stream) {
  return driver_call([&] { out(address) = allocate_in_stream(size, stream_at(stream)); });
}

EXPORT int cuMemFree_v2(u64 address) {
  return driver_call([&] { free_memory(address, false); });
}

EXPORT int cuMemFreeHost(u64 address) {
  return driver_call([&] { free_memory(address, true); });
}

EXPORT int cuMemFreeAsync(u64 address, void* stream) {
  return driver_call([&] { free_in_stream(address, stream_at(stream)); });
}

EXPORT int cuMemHostRegister_v2(void* memory, size_t size, u32) {
  return driver_call([&] { register_host_memory(memory, size); });
}

EXPORT int cuMemHostUnregister(void* memory) {
  return driver_call([&] { unregister_host_memory(memory); });
}

EXPORT int cuMemHostGetDevicePointer_v2(void** pointer, void* host, u32) {
  return driver_call([&] { out(pointer) = mapped(host); });
}

EXPORT int cuMemGetAddressRange_v2(u64* base, size_t* size, void* pointer) {
  return driver_call([&] {
    if (base) *base = region_at(pointer).address;
    if (size) *size = region_at(pointer).size;
  });
}

EXPORT int cuPointerGetAttribute(void* value, int attribute, void* pointer) {
  return driver_call([&] { tell_pointer_attribute(value, attribute, pointer); });
}

#define DRIVER_COPY(name, async_name, direction)                                                \
  DRIVER(name, (u64 to, u64 from, size_t size), copy_and_wait({to}, {from}, {size}, direction)) \
  DRIVER(async_name, (u64 to, u64 from, size_t size, void* stream),                             \
         copy_in_stream({to}, {from}, {size}, direction, stream_at(stream)))                    \
  PER_THREAD(name, _ptds)                                                                       \
  PER_THREAD(async_name, _ptsz)
DRIVER_COPY(cuMemcpy, cuMemcpyAsync, kInferred)
DRIVER_COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, kHostToDevice)
DRIVER_COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, kDeviceToHost)
DRIVER_COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, kDeviceToDevice)

#define DRIVER_FILL(name, async_name, Unit)                                \
  DRIVER(name, (u64 to, Unit value, size_t count),                         \
         fill({to}, value, sizeof value, {count * sizeof value}, nullptr)) \
  DRIVER(async_name, (u64 to, Unit value, size_t count, void* stream),     \
         fill({to}, value, sizeof value, {count * sizeof value}, stream))  \
  PER_THREAD(name, _ptds)                                                  \
  PER_THREAD(async_name, _ptsz)
DRIVER_FILL(cuMemsetD8_v2, cuMemsetD8Async, u8)
DRIVER_FILL(cuMemsetD16_v2, cuMemsetD16Async, u16)
DRIVER_FILL(cuMemsetD32_v2, cuMemsetD32Async, u32)

PER_THREAD(cudaMallocAsync, _ptsz)
PER_THREAD(cudaMallocFromPoolAsync, _ptsz)
PER_THREAD(cudaFreeAsync, _ptsz)
PER_THREAD(cudaMemPrefetchAsync, _ptsz)
PER_THREAD(cudaMemcpy, _ptds)
PER_THREAD(cudaMemcpyAsync, _ptsz)
PER_THREAD(cudaMemcpy2D, _ptds)
PER_THREAD(cudaMemcpy2DAsync, _ptsz)
PER_THREAD(cudaMemcpy3D, _ptds)
PER_THREAD(cudaMemcpy3DAsync, _ptsz)
PER_THREAD(cudaMemcpyToSymbol, _ptds)
PER_THREAD(cudaMemcpyToSymbolAsync, _ptsz)
PER_THREAD(cudaMemcpyFromSymbol, _ptds)
PER_THREAD(cudaMemcpyFromSymbolAsync, _ptsz)
PER_THREAD(cudaMemset, _ptds)
PER_THREAD(cudaMemsetAsync, _ptsz)
PER_THREAD(cudaMemset2D, _ptds)
PER_THREAD(cudaMemset2DAsync, _ptsz)
PER_THREAD(cudaMemset3D, _ptds)
PER_THREAD(cudaMemset3DAsync, _ptsz)
PER_THREAD(cudaStreamAttachMemAsync, _ptsz)
PER_THREAD(cuMemAllocAsync, _ptsz)
PER_THREAD(cuMemFreeAsync, _ptsz)

}  // namespace kbuild::gpu
