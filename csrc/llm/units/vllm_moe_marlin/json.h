// Enough JSON to keep every line of the profile log valid, whatever its labels hold.
#pragma once

#include <string>
#include <string_view>

namespace kbuild::units::json {

bool is_utf8(std::string_view bytes);

// Whether this is exactly one JSON value, nested at most 64 deep.
bool is_value(std::string_view source);

std::string quoted(std::string_view raw);

// A JSON value without its line breaks, which can only stand between tokens.
std::string on_one_line(std::string value);

}  // namespace kbuild::units::json
