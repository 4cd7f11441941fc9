#include "base/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "base/settings.h"

namespace kbuild::gpu {
namespace {

std::string json_or_null(const std::string& value) {
  return value.empty() ? "null" : json_string(value);
}

}  // namespace

void Journal::add(const Finding& finding) {
  const std::string place =
      text({R"("kind":")", name_of(finding.kind), R"(","kernel":)", json_or_null(finding.kernel),
            R"(,"file":)", json_or_null(finding.file), R"(,"line":)",
            finding.file.empty() ? Piece("null") : Piece(finding.line)});
  // With no kernel involved, it is the message that tells one call from another.
  if (!places_.insert(finding.kernel.empty() ? place + finding.message : place).second) return;
  const std::string object =
      text({"{", place, R"(,"message":)", json_string(finding.message), "}"});
  findings_ += object + '\n';
  append({R"("type":"found","finding":)", object});
}

void Journal::add_launch(std::string_view symbol, std::string_view target, std::string_view library,
                         u64 warp_instructions) {
  append({R"("type":"launched","symbol":)", json_string(symbol), R"(,"target":)",
          json_string(target), R"(,"library":)", json_string(library), R"(,"warp_instructions":)",
          warp_instructions});
}

void Journal::claim_findings() {
  if (!findings_.empty()) append({R"("type":"claimed")"});
  findings_.clear();
  places_.clear();
}

void Journal::append(Pieces fields) {
  if (settings().journal.empty()) return;
  if (process_.empty()) {  // a number alone may be used again
    process_ = text({getpid(), "@", std::chrono::steady_clock::now().time_since_epoch().count()});
  }
  const std::string line = text({"{", text(fields), R"(,"process":")", process_, "\"}\n"});
  // Opened each time, since a program may close descriptors that it does not know.
  const int file = open(settings().journal.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0 || write(file, line.data(), line.size()) != ssize_t(line.size())) {
    std::perror("the virtual GPU cannot write its report");
    std::abort();  // or a finding would be lost
  }
  close(file);
}

Journal& journal() {
  static Journal* const instance = new Journal;
  return *instance;
}

}  // namespace kbuild::gpu
