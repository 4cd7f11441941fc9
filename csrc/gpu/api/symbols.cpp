// What the code that nvcc generates calls as a program or a library starts and ends.
#include "api/symbols.h"

#include "api/entry.h"
#include "memory/heap.h"

namespace kbuild::gpu {
namespace {

struct Registered {
  Library* library;
  const char* name;
  Kernel* kernel = nullptr;  // from its first use on
};

struct Registry {
  std::map<const void*, Registered> kernels, variables;
  std::map<void**, Registered> managed;  // where the host's code keeps each one's address
};

Registry& registry() {
  static Registry* const instance = new Registry;
  return *instance;
}

template <typename Map>
void forget_library(Map& map, const Library* library) {
  for (auto entry = map.begin(); entry != map.end();)
    entry = entry->second.library == library ? map.erase(entry) : std::next(entry);
}

Region& registered_variable(const Registered& entry) {
  Region* variable = entry.library->variable(entry.name);
  require(variable, kInvalidSymbol);
  return *variable;
}

}  // namespace

Kernel& kernel_of(const void* function) {
  if (Kernel* kernel = kernel_at(function)) return *kernel;
  const auto found = registry().kernels.find(function);
  require(found != registry().kernels.end(), kInvalidFunction);
  Registered& entry = found->second;
  if (!entry.kernel) entry.kernel = &entry.library->kernel(entry.name);
  return *entry.kernel;
}

Region& variable_of(const void* symbol) {
  const auto found = registry().variables.find(symbol);
  if (found != registry().variables.end()) return registered_variable(found->second);
  Region* managed = heap().live_at(reinterpret_cast<u64>(symbol));
  require(managed && managed->kind == Region::kManaged, kInvalidSymbol);
  return *managed;
}

EXPORT Library* __cudaRegisterFatBinary(const void* wrapper) {
  return &Library::of_fatbin(wrapper);
}

EXPORT void __cudaRegisterFatBinaryEnd(Library*) {}

EXPORT void __cudaUnregisterFatBinary(Library* library) {
  locked_call([&] {
    forget_library(registry().kernels, library);
    forget_library(registry().variables, library);
    forget_library(registry().managed, library);
  });
}

EXPORT void __cudaRegisterFunction(Library* library, const void* function, char*,
                                   const char* name) {
  locked_call([&] { registry().kernels.try_emplace(function, Registered{library, name}); });
}

EXPORT void __cudaRegisterVar(Library* library, const void* variable, char*, const char* name) {
  locked_call([&] { registry().variables.try_emplace(variable, Registered{library, name}); });
}

EXPORT void __cudaRegisterManagedVar(Library* library, void** address, char*, const char* name) {
  locked_call([&] { registry().managed[address] = {library, name}; });
}

// Before the host first uses a managed variable.
EXPORT char __cudaInitModule(Library* library) {
  return !runtime_call([&] {
    for (const auto& [address, entry] : registry().managed) {
      if (entry.library == library)
        *address = reinterpret_cast<void*>(registered_variable(entry).address);
    }
  });
}

}  // namespace kbuild::gpu
