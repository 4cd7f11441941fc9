// PTX as tokens, and its constant expressions.
#pragma once

#include <string_view>

#include "base/finding.h"

namespace kbuild::gpu {

struct Token {
  enum Kind { kEnd, kName, kDirective, kNumber, kString, kPunctuation };

  Kind kind = kEnd;
  std::string_view text;
  u32 line = 0;
};

class Lexer {
 public:
  Lexer(std::string_view source, u32 first_line);

  const Token& peek() const { return next_; }
  Token take();
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  std::string_view take(Token::Kind kind, const char* what);

  i64 integer_expression();
  u32 small_number();  // a count, a size or a line

  // At a `{`: passes over all up to its `}`, and gives what lies between.
  std::string_view skip_braces();

  [[noreturn]] void expected(std::string_view what) const;

 private:
  void advance();
  bool skip_comment();
  void skip_string();
  i64 binary(int weakest, int depth);
  i64 unary(int depth);
  char at(size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }

  std::string_view source_;
  size_t position_ = 0;
  u32 line_;
  Token next_;
};

}  // namespace kbuild::gpu
