#include "vllm_moe_marlin/json.h"

#include <algorithm>
#include <cstdio>

namespace kbuild::units::json {
namespace {

constexpr int kMaxDepth = 64;
constexpr std::string_view kDigits = "0123456789";

// RFC 8259's grammar. Each method consumes what it names, and says whether that was there.
class Recogniser {
 public:
  explicit Recogniser(std::string_view source) : rest_(source) {}

  bool document() { return value(0) && rest_.empty(); }

 private:
  bool word(std::string_view expected) {
    if (rest_.substr(0, expected.size()) != expected) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  bool one_of(std::string_view choices) {
    if (rest_.empty() || choices.find(rest_.front()) == choices.npos) return false;
    rest_.remove_prefix(1);
    return true;
  }

  bool some_of(std::string_view choices) {
    bool any = false;
    while (one_of(choices)) any = true;
    return any;
  }

  bool spaces() {
    some_of(" \t\r\n");
    return true;
  }

  bool number() {
    word("-");
    if (!word("0") && !some_of(kDigits)) return false;
    if (word(".") && !some_of(kDigits)) return false;
    if (!one_of("eE")) return true;
    one_of("+-");
    return some_of(kDigits);
  }

  bool escape() {
    const auto hex = [&] { return one_of("0123456789abcdefABCDEF"); };
    return one_of("\"\\/bfnrt") || (word("u") && hex() && hex() && hex() && hex());
  }

  bool rest_of_string() {
    while (!word("\"")) {
      if (rest_.empty() || static_cast<unsigned char>(rest_.front()) < ' ') return false;
      if (!word("\\")) {
        rest_.remove_prefix(1);
      } else if (!escape()) {
        return false;
      }
    }
    return true;
  }

  bool key() { return spaces() && word("\"") && rest_of_string() && spaces() && word(":"); }

  bool rest_of_container(std::string_view closer, int depth) {
    if (depth > kMaxDepth) return false;
    if (spaces() && word(closer)) return true;
    do {
      if ((closer == "}" && !key()) || !value(depth)) return false;
    } while (word(","));
    return word(closer);
  }

  bool bare_value(int depth) {
    if (word("{")) return rest_of_container("}", depth + 1);
    if (word("[")) return rest_of_container("]", depth + 1);
    if (word("\"")) return rest_of_string();
    return word("true") || word("false") || word("null") || number();
  }

  bool value(int depth) { return spaces() && bare_value(depth) && spaces(); }

  std::string_view rest_;
};

}  // namespace

bool is_utf8(std::string_view bytes) {
  constexpr char32_t kLeast[] = {0, 0x80, 0x800, 0x10000};  // by the count of following bytes
  for (std::size_t at = 0; at < bytes.size();) {
    const unsigned char lead = bytes[at++];
    if (lead < 0x80) continue;
    if (lead < 0xC0 || lead >= 0xF8) return false;
    const int following = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    char32_t point = lead & (0x3F >> following);
    for (int i = 0; i < following; ++i, ++at) {
      if (at == bytes.size() || (bytes[at] & 0xC0) != 0x80) return false;
      point = point << 6 | (bytes[at] & 0x3F);
    }
    const bool surrogate = point >= 0xD800 && point <= 0xDFFF;
    if (point < kLeast[following] || point > 0x10FFFF || surrogate) return false;
  }
  return true;
}

bool is_value(std::string_view source) { return is_utf8(source) && Recogniser(source).document(); }

std::string quoted(std::string_view raw) {
  std::string out = "\"";
  for (const unsigned char byte : raw) {
    if (byte < ' ' || byte == '"' || byte == '\\') {
      char escape[sizeof("\\u0000")];
      std::snprintf(escape, sizeof(escape), "\\u%04x", byte);
      out += escape;
    } else {
      out += static_cast<char>(byte);
    }
  }
  return out + '"';
}

std::string on_one_line(std::string value) {
  std::replace_if(value.begin(), value.end(), [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return value;
}

}  // namespace kbuild::units::json
