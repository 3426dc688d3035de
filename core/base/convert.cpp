#include "base/convert.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/half.hpp"
#include "base/tensor.hpp"

namespace fd {
namespace {

// Calls `body` with a value of the C type that stores a `dtype`, which is not a half.
template <class Body>
void with_stored_type(fd_dtype dtype, Body&& body) {
  switch (dtype) {
    case FD_F32:
      return body(float{});
    case FD_F64:
      return body(double{});
    case FD_I8:
      return body(int8_t{});
    case FD_I16:
      return body(int16_t{});
    case FD_I32:
      return body(int32_t{});
    case FD_I64:
      return body(int64_t{});
    case FD_U16:
      return body(uint16_t{});
    case FD_U32:
      return body(uint32_t{});
    case FD_U64:
      return body(uint64_t{});
    default:
      return body(uint8_t{});
  }
}

template <class To, class From>
To convert_value(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

// Rounds to the neighbour with an odd last bit, after which rounding again to a half gives what
// rounding once would have.
float round_to_odd(long double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (std::abs(nearest) > std::abs(value)) --bits;
  return std::bit_cast<float>(bits | 1);
}

// `Wide` holds every value of the source exactly.
template <class Wide>
void convert_through(const void* in, fd_dtype from, void* out, fd_dtype to, int64_t count) {
  Wide values[kConvertBlock];
  with_stored_type(from, [&]<class T>(T) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an i8 is a number, and keeps its sign.
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<Wide>(static_cast<const T*>(in)[i]);
  });
  if (to == FD_BOOL) {
    for (int64_t i = 0; i < count; ++i) static_cast<uint8_t*>(out)[i] = values[i] != 0 ? 1 : 0;
  } else if (is_half(to)) {
    float floats[kConvertBlock];
    for (int64_t i = 0; i < count; ++i) floats[i] = round_to_odd(values[i]);
    narrow_half(to, floats, static_cast<uint16_t*>(out), count);
  } else {
    with_stored_type(to, [&]<class T>(T) {
      for (int64_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = convert_value<T>(values[i]);
    });
  }
}

}  // namespace

void convert_block(const void* in, fd_dtype from, void* out, fd_dtype to, int64_t count) {
  if (is_half(from)) {
    const auto* halves = static_cast<const uint16_t*>(in);
    if (to == FD_F32) return widen_half(from, halves, static_cast<float*>(out), count);
    float floats[kConvertBlock];
    widen_half(from, halves, floats, count);
    return convert_block(floats, FD_F32, out, to, count);
  }
  if (from == FD_F32 && is_half(to)) {
    return narrow_half(to, static_cast<const float*>(in), static_cast<uint16_t*>(out), count);
  }
  if (is_float(from)) return convert_through<double>(in, from, out, to, count);
  if (from == FD_U64) return convert_through<uint64_t>(in, from, out, to, count);
  convert_through<int64_t>(in, from, out, to, count);
}

}  // namespace fd
