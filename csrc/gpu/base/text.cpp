#include "base/text.h"

#include <cxxabi.h>

#include <cstdio>
#include <cstdlib>

namespace kbuild::gpu {

void Piece::append_to(std::string& whole) const {
  if (is_number_) {
    whole += std::to_string(number_);
  } else {
    whole += text_;
  }
}

std::string text(Pieces pieces) {
  std::string whole;
  for (const Piece& piece : pieces) piece.append_to(whole);
  return whole;
}

std::string text(Dim3 point) { return text({"(", point.x, ",", point.y, ",", point.z, ")"}); }

std::string hexadecimal(u64 number) {
  char digits[24];
  std::snprintf(digits, sizeof digits, "0x%llx", static_cast<unsigned long long>(number));
  return digits;
}

std::string json_string(std::string_view bytes) {
  std::string quoted = "\"";
  for (const char each : bytes) {
    if (u8(each) < ' ' || each == '"' || each == '\\') {
      char escape[8];
      std::snprintf(escape, sizeof escape, "\\u%04x", each);
      quoted += escape;
    } else {
      quoted += each;
    }
  }
  return quoted + '"';
}

std::string demangled(std::string_view symbol) {
  std::string name(symbol);
  if (!starts_with(name, "_Z")) return name;  // or `f` would become `float`
  if (char* plain = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)) {
    name = plain;
    std::free(plain);
  }
  return name;
}

}  // namespace kbuild::gpu
