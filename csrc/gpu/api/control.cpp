// What a process can ask of the virtual GPU that it runs on. kbuild.checker.inside calls these.
#include "api/entry.h"
#include "base/journal.h"
#include "base/settings.h"
#include "host/launches.h"
#include "vector/unit.h"

namespace kbuild::gpu {

// Lines of JSON, good until this thread asks again.
EXPORT const char* kbuild_gpu_findings(int claim) {
  static thread_local std::string lines;
  locked_call([&] {
    lines = journal().findings();
    if (claim) journal().claim_findings();
  });
  return lines.c_str();
}

// Unlike cudaDeviceReset, this keeps all memory.
EXPORT void kbuild_gpu_recover() {
  locked_call([] {
    sticky_error() = last_error = kSuccess;
    journal().forget_places();
    timeline().host_reaches_everything();
  });
}

EXPORT void kbuild_gpu_configure(const char* lines) {
  locked_call([&] {
    timeline().host_reaches_everything();
    settings().update(lines);
    forget_raised_limits();
  });
}

EXPORT void kbuild_gpu_watch_launches(LaunchWatcher watcher) {
  locked_call([&] { launch_watcher = watcher; });
}

EXPORT const char* kbuild_gpu_vectors() { return vector_unit().name; }

}  // namespace kbuild::gpu
