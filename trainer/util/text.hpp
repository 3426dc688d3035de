// Messages, and the small pieces of reading what people type.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace fd::trainer {

// Something that the user gave is wrong. Any other exception is a failure of the machine or of
// ours.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw InputError(cat(parts...));
}

// Runs `work`, and puts `where` in front of its InputError.
template <class Work>
auto within(std::string_view where, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    refuse(where, ": ", error.what());
  }
}

std::string formatted(const char* format, ...) __attribute__((format(printf, 1, 2)));
std::string with_commas(int64_t number);
// "1 rank", "2 ranks".
std::string counted(int64_t number, std::string_view noun);
// In quotes, shortened, and with control characters made visible.
std::string in_quotes(std::string_view text);
std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

std::string lowered(std::string_view text);
// Without the white space at its ends, Unicode's no-break and zero-width spaces included.
std::string_view trimmed(std::string_view text);
// With a plain space for each character of the white space that `trimmed` removes.
std::string with_plain_spaces(std::string_view text);
// The trimmed pieces between separators that are not empty.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

// These take the whole text or refuse it.
int64_t parse_integer(std::string_view text, int64_t least, int64_t most = INT64_MAX);
double parse_positive(std::string_view text);
double parse_non_negative(std::string_view text);

// A text file's contents as UTF-8 with "\n" for line ends. It may be UTF-16, and may have a BOM.
std::string decode_text(std::string_view bytes);

}  // namespace fd::trainer
