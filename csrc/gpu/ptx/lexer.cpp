#include "ptx/lexer.h"

#include <charconv>

namespace kbuild::gpu {
namespace {

constexpr int kDeepestExpression = 64;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_name_character(char c) {
  return is_digit(c) || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$';
}

int precedence(std::string_view spelling) {
  if (spelling == "*" || spelling == "/") return 6;
  if (spelling == "+" || spelling == "-") return 5;
  if (spelling == "<<" || spelling == ">>") return 4;
  return spelling == "&" ? 3 : spelling == "^" ? 2 : spelling == "|" ? 1 : 0;
}

}  // namespace

Lexer::Lexer(std::string_view source, u32 first_line) : source_(source), line_(first_line) {
  advance();
}

Token Lexer::take() {
  const Token taken = next_;
  advance();
  return taken;
}

bool Lexer::accept(std::string_view spelling) {
  if (next_.text != spelling) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view spelling) {
  if (!accept(spelling)) expected(text({"`", spelling, "`"}));
}

std::string_view Lexer::take(Token::Kind kind, const char* what) {
  if (next_.kind != kind) expected(what);
  return take().text;
}

void Lexer::expected(std::string_view what) const {
  if (next_.kind == Token::kEnd)
    throw_invalid_ptx(next_.line, {"expected ", what, ", but it ends"});
  throw_invalid_ptx(next_.line, {"expected ", what, ", not `", next_.text.substr(0, 60), "`"});
}

bool Lexer::skip_comment() {
  if (at(position_) != '/') return false;
  if (at(position_ + 1) == '/') {
    position_ = std::min(source_.find('\n', position_), source_.size());
    return true;
  }
  if (at(position_ + 1) != '*') return false;
  const size_t end = source_.find("*/", position_ + 2);
  if (end == source_.npos) throw_invalid_ptx(line_, {"a comment is not closed"});
  for (; position_ < end + 2; ++position_) line_ += source_[position_] == '\n';
  return true;
}

void Lexer::skip_string() {
  for (++position_; at(position_) != '"'; position_ += at(position_) == '\\' ? 2 : 1) {
    if (!at(position_) || at(position_) == '\n')
      throw_invalid_ptx(line_, {"a string is not closed"});
  }
  ++position_;
}

void Lexer::advance() {
  do {
    for (; position_ < source_.size() && u8(at(position_)) <= ' '; ++position_) {
      line_ += at(position_) == '\n';
    }
  } while (skip_comment());

  const size_t start = position_;
  const char first = at(start);
  Token::Kind kind = Token::kPunctuation;
  if (start == source_.size()) {
    kind = Token::kEnd;
  } else if (first == '"') {
    kind = Token::kString;
    skip_string();
  } else if (first == '.' || first == '%' || is_name_character(first)) {
    kind = first == '.' ? Token::kDirective : is_digit(first) ? Token::kNumber : Token::kName;
    const bool decimal = kind == Token::kNumber && (first != '0' || at(start + 1) == '.');
    for (++position_;; ++position_) {
      const char c = at(position_);
      const bool signs_exponent =
          decimal && (c == '+' || c == '-') && (at(position_ - 1) | 32) == 'e';
      if (c == ':' && at(position_ + 1) == ':') {
        ++position_;
      } else if (!is_name_character(c) && !signs_exponent && (c != '.' || first == '.')) {
        break;
      }
    }
  } else {
    position_ += (first == '<' || first == '>') && at(start + 1) == first ? 2 : 1;
  }
  next_ = {kind, source_.substr(start, position_ - start), line_};
}

std::string_view Lexer::skip_braces() {
  if (next_.text != "{") expected("`{`");
  const size_t start = position_;
  for (int depth = 1; depth;) {
    if (position_ >= source_.size()) throw_invalid_ptx(next_.line, {"a `{` is not closed"});
    const char c = source_[position_];
    if (c == '"') {
      skip_string();
    } else if (c != '/' || !skip_comment()) {
      depth += (c == '{') - (c == '}');
      line_ += c == '\n';
      ++position_;
    }
  }
  const std::string_view inside = source_.substr(start, position_ - 1 - start);
  advance();
  return inside;
}

i64 Lexer::integer_expression() { return binary(1, 0); }

u32 Lexer::small_number() {
  const u32 line = next_.line;
  const i64 value = integer_expression();
  if (value < 0 || value > INT32_MAX) throw_invalid_ptx(line, {value, " is out of range"});
  return u32(value);
}

i64 Lexer::binary(int weakest, int depth) {
  u64 left = unary(depth);
  for (int strength; (strength = precedence(next_.text)) >= weakest;) {
    const Token sign = take();
    const u64 right = binary(strength + 1, depth + 1);
    switch (sign.text[0]) {
      case '*': left *= right; break;
      case '+': left += right; break;
      case '-': left -= right; break;
      case '&': left &= right; break;
      case '^': left ^= right; break;
      case '|': left |= right; break;
      case '<': left <<= right & 63; break;
      case '>': left = i64(left) >> (right & 63); break;
      default:
        if (right == 0) throw_invalid_ptx(sign.line, {"a division by zero"});
        left = i64(right) == -1 ? -left : i64(left) / i64(right);
    }
  }
  return left;
}

i64 Lexer::unary(int depth) {
  if (depth > kDeepestExpression) throw_invalid_ptx(next_.line, {"an expression nests too deeply"});
  if (accept("-")) return -u64(unary(depth + 1));
  if (accept("+")) return unary(depth + 1);
  if (accept("~")) return ~unary(depth + 1);
  if (accept("WARP_SZ")) return kLanes;
  if (accept("(")) {
    const i64 value = binary(1, depth + 1);
    expect(")");
    return value;
  }
  if (next_.kind != Token::kNumber) expected("a number");
  std::string_view digits = next_.text;
  if (digits.back() == 'U') digits.remove_suffix(1);
  int base = 10;
  if (digits.size() > 1 && digits[0] == '0') {
    base = (digits[1] | 32) == 'x' ? 16 : (digits[1] | 32) == 'b' ? 2 : 8;
    digits.remove_prefix(base == 8 ? 1 : 2);
  }
  u64 value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end()) expected("an integer of at most 64 bits");
  advance();
  return value;
}

}  // namespace kbuild::gpu
