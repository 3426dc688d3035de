// Building and taking apart short strings.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace fd {

// The shortest text that reads back as `value`.
std::string number_text(double value);

template <class T>
void append(std::string& text, const T& piece) {
  if constexpr (std::is_same_v<T, char> || std::is_convertible_v<T, std::string_view>) {
    text += piece;
  } else if constexpr (std::is_floating_point_v<T>) {
    text += number_text(piece);
  } else {
    text += std::to_string(+piece);
  }
}

// Joins strings and numbers.
template <class... Pieces>
std::string cat(const Pieces&... pieces) {
  std::string text;
  (append(text, pieces), ...);
  return text;
}

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);
std::string join(std::span<const std::string> pieces, std::string_view separator);

// The whole of the text, blanks aside, as a number.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_number(std::string_view text);

// "rank 3" or "ranks 1, 2 and 5"; a long list is cut short.
std::string ranks_text(std::span<const int> ranks);

// A hash that is the same in every process and release.
uint64_t hash_bytes(const void* data, size_t size, uint64_t seed = 0);

}  // namespace fd
