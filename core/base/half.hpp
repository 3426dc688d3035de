// f16 and bf16, to and from f32. Narrowing rounds to the nearest even.
#pragma once

#include <flexdist/tensor.h>

namespace fd {

constexpr bool is_half(fd_dtype dtype) { return dtype == FD_F16 || dtype == FD_BF16; }

void widen_half(fd_dtype dtype, const uint16_t* in, float* out, int64_t count);
void narrow_half(fd_dtype dtype, const float* in, uint16_t* out, int64_t count);

}  // namespace fd
