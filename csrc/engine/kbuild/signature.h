// A function's C signature as text, worked out by the compiler. A unit records it in its note
// section, and the loader compares that with the signature that it was itself compiled against.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace kbuild {

// Text of a fixed capacity, padded with NULs, that a constant expression can build.
struct Text {
  char chars[2048] = {};
  std::size_t size = 0;

  constexpr Text& operator<<(const char* more) {
    while (*more) chars[size++] = *more++;
    return *this;
  }
};

// Integers go by their width, since two names for one type must give one text.
template <typename T>
constexpr void spell(Text& text) {
  constexpr const char* kIntegers[2][4] = {{"uint8_t", "uint16_t", "uint32_t", "uint64_t"},
                                           {"int8_t", "int16_t", "int", "int64_t"}};
  if constexpr (std::is_pointer_v<T>) {
    if (std::is_const_v<std::remove_pointer_t<T>>) text << "const ";
    spell<std::remove_cv_t<std::remove_pointer_t<T>>>(text);
    text << "*";
  } else if constexpr (std::is_void_v<T>) {
    text << "void";
  } else if constexpr (std::is_same_v<T, bool>) {
    text << "bool";
  } else if constexpr (std::is_same_v<T, char>) {
    text << "char";
  } else if constexpr (std::is_floating_point_v<T>) {
    text << (sizeof(T) == sizeof(float) ? "float" : "double");
  } else if constexpr (std::is_integral_v<T>) {
    text << kIntegers[std::is_signed_v<T>][__builtin_ctz(sizeof(T))];
  } else if constexpr (std::is_enum_v<T>) {
    text << "enum";
  } else {
    text << (std::is_function_v<T> ? "function" : "struct");
  }
}

// Such as "int(const void*, float, struct*)". Only the pointer's type is used: it may be null.
template <typename Result, typename... Parameters>
constexpr Text signature_of(Result (*)(Parameters...)) {
  Text text;
  spell<Result>(text);
  text << "(";
  [[maybe_unused]] const char* separator = "";
  ((text << separator, spell<Parameters>(text), separator = ", "), ...);
  return text << ")";
}

// An ELF note whose payload is "<export> <signature>"; kbuild/bundle/note.py reads it.
template <std::size_t kLength>
struct SignatureNote {
  std::uint32_t owner_size = sizeof("kbuild");
  std::uint32_t payload_size = kLength;
  std::uint32_t type = 3;
  char owner[8] = "kbuild";
  char payload[(kLength + 3) / 4 * 4] = {};

  constexpr explicit SignatureNote(const Text& text) {
    for (std::size_t i = 0; i < kLength; ++i) payload[i] = text.chars[i];
  }
};

}  // namespace kbuild

#define KBUILD_RECORD_SIGNATURE(name)                                                              \
  constexpr kbuild::Text kbuild_text_##name = kbuild::Text{} << #name " "                          \
                                                             << kbuild::signature_of(&name).chars; \
  __attribute__((section(".note.kbuild"), used,                                                    \
                 aligned(4))) constexpr kbuild::SignatureNote<kbuild_text_##name.size>             \
  kbuild_note_##name(kbuild_text_##name)
