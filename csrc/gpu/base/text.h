// Putting messages together.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/basics.h"

namespace kbuild::gpu {

// A part of a message. It is not a template's argument, so that each use compiles to little.
class Piece {
 public:
  Piece(const char* text) : text_(text) {}
  Piece(std::string_view text) : text_(text) {}
  Piece(const std::string& text) : text_(text) {}
  template <typename Integer, typename = std::enable_if_t<std::is_integral_v<Integer>>>
  Piece(Integer number) : number_(number), is_number_(true) {}

  void append_to(std::string& whole) const;

 private:
  std::string_view text_;
  i64 number_ = 0;
  bool is_number_ = false;
};

using Pieces = std::initializer_list<Piece>;

std::string text(Pieces pieces);
std::string text(Dim3 point);
std::string hexadecimal(u64 number);
std::string json_string(std::string_view bytes);
std::string demangled(std::string_view symbol);

inline bool starts_with(std::string_view whole, std::string_view start) {
  return whole.substr(0, start.size()) == start;
}

inline bool contains(std::string_view whole, std::string_view part) {
  return whole.find(part) != whole.npos;
}

}  // namespace kbuild::gpu
