// Streams, events and capture. Most of these calls are the same in the runtime and the driver.
#include "api/entry.h"

namespace kbuild::gpu {
namespace {

Event& event_at(const void* handle) { return Handles<Event>::at(handle); }

void destroy_stream(void* handle) {
  require(!Handles<Stream>::at(handle).progress.is_captured(), kIllegalState);
  Handles<Stream>::remove(handle);
}

int capture_status(const Stream& stream) {
  return !stream.progress.is_captured() ? 0 : stream.progress.capture->invalidated ? 2 : 1;
}

void tell_capture(const Stream& stream, int* status, u64* number, bool wants_graph) {
  if (!(out(status) = capture_status(stream))) return;
  if (number) *number = stream.progress.capture->number;
  if (wants_graph) throw_unsupported({"looking into a graph while it is captured"});
}

}  // namespace

EXPORT int cudaStreamCreate(void** stream) {
  return runtime_call([&] { out(stream) = &create_stream(0, 0); });
}

EXPORT int cudaStreamCreateWithFlags(void** stream, u32 flags) {
  return runtime_call([&] { out(stream) = &create_stream(flags, 0); });
}

EXPORT int cuStreamCreate(void** stream, u32 flags) {
  return driver_call([&] { out(stream) = &create_stream(flags, 0); });
}

BOTH(StreamCreateWithPriority, , (void** stream, u32 flags, int priority),
     out(stream) = &create_stream(flags, priority))
BOTH(StreamDestroy, _v2, (void* stream), destroy_stream(stream))
BOTH_PER_THREAD(StreamSynchronize, (void* stream), synchronise(stream_at(stream)))
BOTH_PER_THREAD(StreamQuery, (void* stream), synchronise(stream_at(stream)))
BOTH_PER_THREAD(StreamWaitEvent, (void* stream, void* event, u32),
                wait_for_event(stream_at(stream), event_at(event)))
BOTH_PER_THREAD(StreamGetFlags, (void* stream, u32* flags), out(flags) = stream_at(stream).flags)
BOTH_PER_THREAD(StreamGetPriority, (void* stream, int* priority),
                out(priority) = stream_at(stream).priority)
BOTH_PER_THREAD(StreamGetId, (void* stream, u64* number),
                out(number) = stream_at(stream).number + 1)
BOTH_PER_THREAD(StreamGetDevice, (void* stream, int* device), stream_at(stream); out(device) = 0)
BOTH_PER_THREAD(LaunchHostFunc, (void* stream, void (*function)(void*), void* argument),
                require(function);
                submit(stream_at(stream), host_function_work([=] { function(argument); })))
BOTH_PER_THREAD(StreamAddCallback,
                (void* stream, void (*function)(void*, int, void*), void* argument, u32),
                require(function);
                submit(stream_at(stream),
                       host_function_work([=] { function(stream, kSuccess, argument); })))

EXPORT int cuStreamGetCtx(void* stream, void** context) {
  return driver_call([&] {
    stream_at(stream);
    out(context) = primary_context();
  });
}

EXPORT int cudaEventCreate(void** event) {
  return runtime_call([&] { out(event) = &Handles<Event>::add({0}); });
}

EXPORT int cudaEventCreateWithFlags(void** event, u32 flags) {
  return runtime_call([&] { out(event) = &Handles<Event>::add({flags}); });
}

EXPORT int cuEventCreate(void** event, u32 flags) {
  return driver_call([&] { out(event) = &Handles<Event>::add({flags}); });
}

BOTH(EventDestroy, _v2, (void* event), Handles<Event>::remove(event))
BOTH_PER_THREAD(EventRecord, (void* event, void* stream),
                record_event(event_at(event), stream_at(stream)))
BOTH_PER_THREAD(EventRecordWithFlags, (void* event, void* stream, u32 flags),
                if (flags) throw_unsupported({"external events"});
                record_event(event_at(event), stream_at(stream)))
BOTH(EventSynchronize, , (void* event), synchronise(event_at(event)))
BOTH(EventQuery, , (void* event), synchronise(event_at(event)))
BOTH(EventElapsedTime, _v2, (float* time, void* start, void* end),
     out(time) = milliseconds_between(event_at(start), event_at(end)))

BOTH(StreamBeginCapture, _v2, (void* stream, int mode), begin_capture(stream_at(stream), mode))
PER_THREAD(cudaStreamBeginCapture, _ptsz)
PER_THREAD(cuStreamBeginCapture_v2, _ptsz)
BOTH_PER_THREAD(StreamEndCapture, (void* stream, void** graph), out(graph) = nullptr;
                *graph = &Handles<Graph>::add(end_capture(stream_at(stream))))
BOTH_PER_THREAD(StreamIsCapturing, (void* stream, int* status),
                out(status) = capture_status(stream_at(stream)))

EXPORT int cudaStreamGetCaptureInfo(void* stream, int* status, u64* number, void* graph,
                                    void* nodes) {
  return runtime_call([&] { tell_capture(stream_at(stream), status, number, graph || nodes); });
}

PER_THREAD(cudaStreamGetCaptureInfo, _ptsz)
BOTH(ThreadExchangeStreamCaptureMode, , (Capture::Mode * mode),
     std::swap(out(mode), capture_mode_of_thread()))

}  // namespace kbuild::gpu
