// Conversions between element types, by the rules of fd_copy.
#pragma once

#include <flexdist/tensor.h>

namespace fd {

constexpr int64_t kConvertBlock = 512;

// At most kConvertBlock adjacent elements.
void convert_block(const void* in, fd_dtype from, void* out, fd_dtype to, int64_t count);

}  // namespace fd
