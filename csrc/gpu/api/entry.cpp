#include "api/entry.h"

#include <dlfcn.h>

#include <mutex>
#include <new>

#include "base/journal.h"
#include "base/settings.h"

namespace kbuild::gpu {

Status locked_call(Action body) {
  static auto* const mutex = new std::recursive_mutex;
  const std::lock_guard lock(*mutex);
  try {
    body();
    return kSuccess;
  } catch (const Status status) {
    return status;
  } catch (const Fault& fault) {
    journal().add(fault.finding);
    return fault.status;
  } catch (const std::bad_alloc&) {
    journal().add(
        {Kind::kUnsupported, "the virtual GPU needs more memory than this machine gives it"});
    return kOutOfMemory;
  }
}

Status driver_call(Action body) {
  return locked_call([&] {
    require(settings().capability, kNoDevice);
    require(!sticky_error(), sticky_error());
    body();
  });
}

Status runtime_call(Action body) {
  if (!current_context) current_context = primary_context();
  const Status status = driver_call(body);
  return status ? last_error = status : status;
}

Status runtime_query(Action body) {
  const Status status = locked_call([&] {
    require(settings().capability, kNoDevice);
    body();
  });
  return status ? last_error = status : status;
}

int refuse_function(const char* name) {
  const Status status = locked_call([&] { throw_unsupported({"the function ", name}); });
  return starts_with(name, "cuda") ? last_error = status : status;
}

void* primary_context() {
  static char context;
  return &context;
}

void* driver_function(const char* name, int version, bool per_thread) {
  static void* const self = [] {
    Dl_info library;
    dladdr(reinterpret_cast<void*>(primary_context), &library);
    return dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  }();
  const std::string_view plain = name;
  if (!starts_with(plain, "cu") || starts_with(plain, "cuda")) return nullptr;
  // CUDA 13 gave these more parameters.
  const bool keeps_old_form =
      version < 13000 &&
      (plain == "cuCtxGetDevice" || plain == "cuCtxSynchronize" || plain == "cuCtxCreate");
  for (const char* form : {"_v4", "_v3", "_v2", ""}) {
    if (keeps_old_form && std::string_view(form) != (plain == "cuCtxCreate" ? "_v2" : "")) continue;
    for (const char* stream : {"_ptsz", "_ptds", ""}) {
      if (*stream && !per_thread) continue;
      if (void* found = dlsym(self, text({name, form, stream}).c_str())) return found;
    }
  }
  return nullptr;
}

}  // namespace kbuild::gpu
