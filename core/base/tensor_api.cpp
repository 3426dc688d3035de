#include "base/error.hpp"
#include "base/tensor.hpp"

fd_tensor fd_host_vector(void* data, int64_t count, fd_dtype dtype) {
  return {data, dtype, FD_DEVICE_HOST, 0, 1, {count}, {1}};
}

fd_tensor fd_host_tensor(void* data, int32_t ndim, const int64_t* shape, fd_dtype dtype) {
  const fd_tensor like{data, dtype, FD_DEVICE_HOST, 0, ndim};
  if (ndim < 0 || ndim > FD_MAX_DIMS) return like;
  if (shape == nullptr && ndim > 0) return fd_host_vector(data, -1, dtype);
  return fd::contiguous_like(like, data, {shape, static_cast<size_t>(ndim)});
}

int64_t fd_tensor_count(const fd_tensor* tensor) {
  if (tensor == nullptr || tensor->ndim < 0 || tensor->ndim > FD_MAX_DIMS) return -1;
  int64_t count = 1;
  for (const int64_t size : fd::shape_of(*tensor)) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return -1;
  }
  return count;
}

int fd_tensor_is_contiguous(const fd_tensor* tensor) {
  return fd_tensor_count(tensor) >= 0 && fd::is_contiguous(*tensor) ? 1 : 0;
}

fd_status fd_tensor_slice(const fd_tensor* tensor, int32_t dim, int64_t start, int64_t length,
                          fd_tensor* view) {
  return fd::guard(__func__, [&] {
    fd::check_tensor(tensor, "tensor");
    fd::require(dim >= -tensor->ndim && dim < tensor->ndim, "a tensor of ", tensor->ndim,
                " dimensions has no dimension ", dim);
    if (dim < 0) dim += tensor->ndim;
    const int64_t size = tensor->shape[dim];
    fd::require(start >= 0 && length >= 0 && start <= size && length <= size - start, length,
                " indices from ", start, " don't fit dimension ", dim, ", whose size is ", size);
    fd::not_null(view, "view") = fd::slice(*tensor, dim, start, length);
  });
}

int64_t fd_dtype_size(fd_dtype dtype) { return fd::is_dtype(dtype) ? fd::size_of(dtype) : 0; }

const char* fd_dtype_name(fd_dtype dtype) {
  static constexpr const char* kNames[] = {"f32", "f64", "f16", "bf16", "i8",  "i16", "i32",
                                           "i64", "u8",  "u16", "u32",  "u64", "bool"};
  return fd::is_dtype(dtype) ? kNames[dtype] : "unknown";
}

const char* fd_op_name(fd_op op) {
  static constexpr const char* kNames[] = {"sum", "prod", "min", "max",
                                           "avg", "band", "bor", "bxor"};
  return op >= FD_SUM && op <= FD_BXOR ? kNames[op] : "unknown";
}
