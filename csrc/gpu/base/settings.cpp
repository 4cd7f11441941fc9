#include "base/settings.h"

#include <cstdlib>
#include <utility>

namespace kbuild::gpu {

void Settings::update(std::string_view lines) {
  const std::pair<const char*, u64*> numbers[] = {
      {"capability", &capability},
      {"multiprocessors", &multiprocessors},
      {"threads_per_multiprocessor", &threads_per_multiprocessor},
      {"blocks_per_multiprocessor", &blocks_per_multiprocessor},
      {"shared_per_multiprocessor", &shared_per_multiprocessor},
      {"memory", &memory},
      {"seed", &seed},
      {"checks", &checks},
      {"execute", &execute},
      {"limit", &limit},
      {"cores", &cores},
  };
  const std::pair<const char*, std::string*> words[] = {
      {"name", &name},       {"vectors", &vectors},         {"journal", &journal},
      {"python", &python},   {"python_path", &python_path}, {"library_path", &library_path},
      {"watched", &watched},
  };
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    const std::string_view key = line.substr(0, line.find('='));
    const std::string value(line.substr(std::min(key.size() + 1, line.size())));
    for (const auto& [known, field] : numbers) {
      if (key == known) *field = std::strtoull(value.c_str(), nullptr, 10);
    }
    for (const auto& [known, field] : words) {
      if (key == known) *field = value;
    }
  }
}

// Like all the engine's state it is never destroyed: programs call CUDA while they exit.
Settings& settings() {
  static Settings* const instance = [] {
    auto* made = new Settings;
    if (const char* lines = std::getenv("KBUILD_VIRTUAL_GPU")) made->update(lines);
    return made;
  }();
  return *instance;
}

}  // namespace kbuild::gpu
