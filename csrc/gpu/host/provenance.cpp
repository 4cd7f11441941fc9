#include "host/provenance.h"

#include <dirent.h>
#include <dlfcn.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "base/settings.h"

namespace kbuild::gpu {
namespace {

bool have_equal_bytes(const std::string& first, const std::string& second) {
  using File = std::unique_ptr<FILE, int (*)(FILE*)>;
  const File one(std::fopen(first.c_str(), "re"), std::fclose);
  const File other(std::fopen(second.c_str(), "re"), std::fclose);
  if (!one || !other) return false;
  for (char mine[4096], theirs[sizeof mine];;) {
    const size_t count = std::fread(mine, 1, sizeof mine, one.get());
    if (std::fread(theirs, 1, sizeof theirs, other.get()) != count) return false;
    if (count == 0) return std::feof(one.get()) && std::feof(other.get());
    if (std::memcmp(mine, theirs, count)) return false;
  }
}

std::string watched_copy_of(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(settings().watched.c_str()), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (have_equal_bytes(path, settings().watched + '/' + entry->d_name)) return entry->d_name;
  }
  return {};
}

}  // namespace

std::string watched_file_at(const void* address) {
  Dl_info library;
  struct stat file;
  if (settings().watched.empty() || !dladdr(address, &library) || stat(library.dli_fname, &file)) {
    return {};
  }
  // A library registers one fatbin for each of its sources.
  static auto* const known = new std::map<std::tuple<dev_t, ino_t, time_t, long>, std::string>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] =
      known->try_emplace({file.st_dev, file.st_ino, file.st_ctim.tv_sec, file.st_ctim.tv_nsec});
  if (is_new) entry->second = watched_copy_of(library.dli_fname);
  return entry->second;
}

}  // namespace kbuild::gpu
