// Builds messages. A string stream would need a newer libstdc++ than manylinux_2_28 has.
#pragma once

#include <string>
#include <type_traits>

namespace kbuild::units {

template <typename Part>
void append(std::string& out, const Part& part) {
  if constexpr (std::is_arithmetic_v<Part> || std::is_enum_v<Part>) {
    out += std::to_string(+part);
  } else {
    out += part;
  }
}

// Strings and numbers, joined.
template <typename... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

}  // namespace kbuild::units
