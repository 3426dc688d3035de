#include "util/text.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdarg>
#include <cstdio>

namespace fd::trainer {
namespace {

constexpr std::string_view kUtf8Bom = "\xEF\xBB\xBF";
constexpr std::string_view kSpaces[] = {" ",  "\t",       "\r",           "\n",           "\f",
                                        "\v", "\xC2\xA0", "\xE2\x80\x8B", "\xE3\x80\x80", kUtf8Bom};

template <class Number>
std::optional<Number> read_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

void append_utf8(std::string& text, uint32_t code) {
  constexpr uint32_t kLead[] = {0, 0xC0, 0xE0, 0xF0};
  int tail = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  text += static_cast<char>(kLead[tail] | code >> (6 * tail));
  while (tail-- > 0) text += static_cast<char>(0x80 | (code >> (6 * tail) & 0x3F));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) {
    const uint32_t first = static_cast<uint8_t>(bytes[at]);
    const uint32_t second = static_cast<uint8_t>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

std::string formatted(const char* format, ...) {
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  return text;
}

std::string with_commas(int64_t number) {
  std::string text = std::to_string(number);
  for (auto at = std::ssize(text) - 3; at > int{number < 0}; at -= 3) text.insert(at, 1, ',');
  return text;
}

std::string counted(int64_t number, std::string_view noun) {
  return cat(with_commas(number), " ", noun, number == 1 ? "" : "s");
}

std::string in_quotes(std::string_view text) {
  size_t length = 80;
  while (length < 83 && length < text.size() && (text[length] & 0xC0) == 0x80) ++length;  // UTF-8
  std::string shown = "'";
  for (const char c : text.substr(0, length)) {
    const auto code = static_cast<uint8_t>(c);
    shown += code < 0x20 || code == 0x7F ? formatted("\\x%02x", code) : std::string(1, c);
  }
  return shown + (text.size() > length ? "...'" : "'");
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string_view trimmed(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string with_plain_spaces(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const auto* space = std::find_if(std::begin(kSpaces), std::end(kSpaces),
                                     [&](std::string_view one) { return text.starts_with(one); });
    const bool found = space != std::end(kSpaces);
    plain += found ? ' ' : text[0];
    text.remove_prefix(found ? space->size() : 1);
  }
  return plain;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, at), text.size());
    const std::string_view piece = trimmed(text.substr(at, end - at));
    if (!piece.empty()) pieces.push_back(piece);
    at = end + 1;
  }
  return pieces;
}

int64_t parse_integer(std::string_view text, int64_t least, int64_t most) {
  const auto value = read_number<int64_t>(trimmed(text));
  if (!value || *value < least || *value > most) {
    refuse(in_quotes(text), " is not a whole number from ", least, " to ",
           most == INT64_MAX ? "2^63 - 1" : with_commas(most));
  }
  return *value;
}

double parse_positive(std::string_view text) {
  const auto value = read_number<double>(trimmed(text));
  if (!value || !std::isfinite(*value) || *value <= 0) {
    refuse(in_quotes(text), " is not a number above 0, such as 0.5 or 1e-3");
  }
  return *value;
}

double parse_non_negative(std::string_view text) {
  const auto value = read_number<double>(trimmed(text));
  if (!value || !std::isfinite(*value) || *value < 0) {
    refuse(in_quotes(text), " is not a number of 0 or more, such as 0.5 or 1e-3");
  }
  return *value;
}

std::string decode_text(std::string_view bytes) {
  std::string converted;
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    converted = from_utf16(bytes, bytes[0] == '\xFE');
    bytes = converted;
  }
  if (bytes.starts_with(kUtf8Bom)) bytes.remove_prefix(kUtf8Bom.size());
  if (bytes.find('\0') != std::string_view::npos) {
    refuse("it has zero bytes, so it is not text; if it should be, save it as UTF-8");
  }
  std::string text;
  text.reserve(bytes.size());
  char previous = 0;
  for (const char c : bytes) {
    if (c != '\n' || previous != '\r') text += c == '\r' ? '\n' : c;
    previous = c;
  }
  return text;
}

}  // namespace fd::trainer
