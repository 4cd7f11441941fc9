// Inside a unit a failure is an exception. At an export it becomes a status and the last error.
#pragma once

#include <kbuild/error.h>

#include <cstdio>
#include <stdexcept>

#include "common/text.h"

namespace kbuild::units {

enum class Fault {
  kBadArgument,
  kNoKernel,
  // The rest name the CUDA call that failed.
  kDevice,
  kSharedMemoryQuery,
  kFunctionQuery,
  kFunctionAttribute,
  kLaunch,
};

struct Cause {
  Fault fault;
  int code = 0;  // the cudaError_t, or a status by which an export tells bad arguments apart
};

struct Failure : std::runtime_error {
  Cause cause;

  Failure(Cause cause, const std::string& message) : std::runtime_error(message), cause(cause) {}
};

template <typename... Parts>
[[noreturn]] void fail(Cause cause, const Parts&... message) {
  throw Failure(cause, text(message...));
}

template <typename... Parts>
void require(bool holds, const Parts&... message) {
  if (!holds) fail({Fault::kBadArgument}, message...);
}

// Runs the body of an export, and gives 0 or the status of its failure.
template <typename Body>
int run_export(const char* name, int (*status_of)(Cause), Body body,
               void (*record)(const char*) = kbuild_set_error) noexcept {
  const auto failed = [&](Cause cause, const std::exception& error) {
    char message[1024];
    std::snprintf(message, sizeof(message), "%s: %s", name, error.what());
    record(message);
    return status_of(cause);
  };
  try {
    body();
    return 0;
  } catch (const Failure& failure) {
    return failed(failure.cause, failure);
  } catch (const std::exception& error) {  // upstream's launcher found no kernel that fits
    return failed({Fault::kNoKernel}, error);
  }
}

template <typename Body>
void run_void_export(const char* name, Body body) noexcept {
  run_export(name, [](Cause) { return 1; }, body, kbuild_report_error);
}

}  // namespace kbuild::units
