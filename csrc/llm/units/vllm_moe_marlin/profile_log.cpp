// The process-wide log of the experts' launches, and the two exports that set and clear it.
#include "vllm_moe_marlin/profile_log.h"

#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "common/failure.h"
#include "vllm_moe_marlin/json.h"

namespace kbuild::units {
namespace {

constexpr unsigned kDefaultLimit = 64;

struct Log {
  std::string path;    // empty: no log
  std::string labels;  // members of a JSON object
  unsigned lines = 0;
};

std::mutex log_mutex;
Log current_log;                   // under log_mutex
std::atomic<bool> log_set{false};  // spares launches the lock while there is no log

void replace_log(Log log) {
  const std::lock_guard lock(log_mutex);
  log_set = !log.path.empty();
  current_log = std::move(log);
}

const char* or_default(const char* given, const char* otherwise) {
  return given && *given ? given : otherwise;
}

std::string label(const char* name, const char* value) {
  require(json::is_utf8(value), name, " is not UTF-8");
  return json::quoted(value);
}

std::string flags_label(const char* flags) {
  require(json::is_value(flags), "runtime_flags_json is not JSON");
  return json::on_one_line(flags);
}

unsigned line_limit() {
  const char* setting = or_default(std::getenv("FERRUM_VLLM_MOE_LOG_CONFIG_LIMIT"), "");
  unsigned limit = kDefaultLimit;  // kept if the setting is no number
  std::from_chars(setting, setting + std::strlen(setting), limit);
  return limit;
}

std::string line_for(const ExpertProduct& product, const std::string& labels) {
  return text(R"({"event":"vllm_moe_config","source":"native",)", labels, R"(,"shape":{"prob_m":)",
              product.m, R"(,"prob_n":)", product.n, R"(,"prob_k":)", product.k, R"(,"top_k":)",
              product.top_k, R"(,"block":)", product.block_size, R"(,"batch_x_topk":)",
              product.m * product.top_k, "}}\n");
}

bool append_line(const std::string& path, const std::string& line) {
  std::FILE* file = std::fopen(path.c_str(), "ae");
  if (!file) return false;
  const bool written = std::fputs(line.c_str(), file) >= 0;
  return std::fclose(file) == 0 && written;
}

}  // namespace

void log_launch(const ExpertProduct& product) {
  if (!log_set || !std::getenv("FERRUM_VLLM_MOE_LOG_CONFIG")) return;
  const std::lock_guard lock(log_mutex);
  if (!log_set || current_log.lines >= line_limit()) return;
  ++current_log.lines;
  if (!append_line(current_log.path, line_for(product, current_log.labels))) {
    // The product itself went through, so this is no error of the export's.
    const char* reason = std::strerror(errno);
    std::fprintf(stderr, "vllm_moe_marlin: the profile log is off: cannot write %s: %s\n",
                 json::quoted(current_log.path).c_str(), reason);
    log_set = false;
  }
}

}  // namespace kbuild::units

using namespace kbuild::units;

void ferrum_vllm_marlin_moe_set_profile_config(const char* path, const char* commit_sha,
                                               const char* env_hash, const char* model,
                                               int concurrency, const char* runtime_flags_json) {
  run_void_export(__func__, [&] {
    const std::string labels = text(
        R"("commit_sha":)", commit_sha && *commit_sha ? label("commit_sha", commit_sha) : "null",
        R"(,"env_hash":)", label("env_hash", or_default(env_hash, "sha256:unknown")),
        R"(,"model":)", label("model", or_default(model, "unknown")), R"(,"concurrency":)",
        concurrency > 0 ? concurrency : 1, R"(,"runtime_flags":)",
        flags_label(or_default(runtime_flags_json, "{}")));
    replace_log({or_default(path, ""), labels});
  });
}

void ferrum_vllm_marlin_moe_clear_profile_config(void) {
  run_void_export(__func__, [] { replace_log({}); });
}
