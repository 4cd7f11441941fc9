// What every exported function shares. CUDA's headers are not needed to build this: enumerations
// are ints, handles are pointers, and the few structures are declared where they are used.
#pragma once

#include "host/streams.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

// For the macros that define a family of functions.
#define RUNTIME(name, parameters, ...)         \
  EXPORT int name parameters {                 \
    return runtime_call([&] { __VA_ARGS__; }); \
  }
#define DRIVER(name, parameters, ...)         \
  EXPORT int name parameters {                \
    return driver_call([&] { __VA_ARGS__; }); \
  }

#define BOTH(name, driver_suffix, parameters, ...) \
  RUNTIME(cuda##name, parameters, __VA_ARGS__)     \
  DRIVER(cu##name##driver_suffix, parameters, __VA_ARGS__)
#define BOTH_PER_THREAD(name, parameters, ...) \
  BOTH(name, , parameters, __VA_ARGS__)        \
  PER_THREAD(cuda##name, _ptsz)                \
  PER_THREAD(cu##name, _ptsz)

// The twin that `--default-stream per-thread` calls. A resolver spares us its parameters.
#define PER_THREAD(name, suffix)                                                \
  extern "C" decltype(&name) resolve_##name() { return with_own_stream<name>; } \
  EXPORT decltype(name) name##suffix __attribute__((ifunc("resolve_" #name)));

namespace kbuild::gpu {

// A call of a lambda, without a template's cost to compile.
class Action {
 public:
  template <typename Lambda>
  Action(const Lambda& lambda)
      : lambda_(&lambda), call_([](const void* own) { (*static_cast<const Lambda*>(own))(); }) {}

  void operator()() const { call_(lambda_); }

 private:
  const void* lambda_;
  void (*call_)(const void*);
};

// Takes the lock, and turns whatever the body throws into a status.
Status locked_call(Action body);
// These also need a GPU, and no earlier fault.
Status driver_call(Action body);
Status runtime_call(Action body);
// For what the runtime answers without a context.
Status runtime_query(Action body);

inline thread_local Status last_error = kSuccess;
inline thread_local void* current_context = nullptr;
void* primary_context();

template <auto kFunction, typename... Arguments>
int with_own_stream(Arguments... arguments) {
  default_stream_is_per_thread = true;
  const int status = kFunction(arguments...);
  default_stream_is_per_thread = false;
  return status;
}

// Where the caller wants a result.
template <typename T>
T& out(T* pointer) {
  require(pointer);
  return *pointer;
}

inline void require_device(int ordinal) { require(ordinal == 0, kInvalidDevice); }

// The driver's function of this name, in the form that this version of CUDA has; or null.
void* driver_function(const char* name, int version, bool per_thread);

}  // namespace kbuild::gpu
