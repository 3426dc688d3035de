// DLPack's DLTensor has a frozen layout, so it is described here rather than made a dependency.
// A test compares the two.
#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/tensor.hpp"

namespace fd {
namespace {

struct DlType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  bool operator==(const DlType&) const = default;
};

struct DlTensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  DlType dtype;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};

enum : int32_t { kDlCpu = 1, kDlCuda = 2, kDlCudaHost = 3, kDlExtension = 12, kDlCudaManaged = 13 };
enum : uint8_t { kDlInt = 0, kDlUint = 1, kDlFloat = 2, kDlBfloat = 4, kDlBool = 6 };

// By fd_dtype.
constexpr DlType kDlTypes[] = {
    {kDlFloat, 32, 1}, {kDlFloat, 64, 1}, {kDlFloat, 16, 1}, {kDlBfloat, 16, 1}, {kDlInt, 8, 1},
    {kDlInt, 16, 1},   {kDlInt, 32, 1},   {kDlInt, 64, 1},   {kDlUint, 8, 1},    {kDlUint, 16, 1},
    {kDlUint, 32, 1},  {kDlUint, 64, 1},  {kDlBool, 8, 1}};

fd_device_kind kind_from_dlpack(int32_t type) {
  if (type == kDlCpu || type == kDlCudaHost) return FD_DEVICE_HOST;
  if (type == kDlCuda || type == kDlCudaManaged) return FD_DEVICE_CUDA;
  require(type == kDlExtension, "flexdist has no device for DLPack's device type ", type);
  return FD_DEVICE_SIM;
}

int32_t kind_to_dlpack(fd_device_kind kind) {
  if (kind == FD_DEVICE_HOST) return kDlCpu;
  if (kind == FD_DEVICE_CUDA) return kDlCuda;
  require(kind == FD_DEVICE_SIM, "DLPack has no device type for the device kind ", kind);
  return kDlExtension;
}

}  // namespace
}  // namespace fd

fd_status fd_tensor_from_dlpack(const void* dl_tensor, fd_tensor* tensor) {
  return fd::guard(__func__, [&] {
    fd::DlTensor dl{};
    std::memcpy(&dl, &fd::not_null(static_cast<const char*>(dl_tensor), "dl_tensor"), sizeof dl);
    const auto* type = std::ranges::find(fd::kDlTypes, dl.dtype);
    fd::require(type != std::end(fd::kDlTypes), "flexdist has no type for DLPack's code ",
                dl.dtype.code, " with ", dl.dtype.bits, " bits and ", dl.dtype.lanes, " lanes");
    fd_tensor result = fd_host_tensor(static_cast<char*>(dl.data) + dl.byte_offset, dl.ndim,
                                      dl.shape, static_cast<fd_dtype>(type - fd::kDlTypes));
    result.device_kind = fd::kind_from_dlpack(dl.device_type);
    result.device_index = fd::on_host(result) ? 0 : dl.device_id;
    if (dl.strides != nullptr && fd_tensor_count(&result) >= 0) {
      std::copy_n(dl.strides, dl.ndim, result.strides);
    }
    fd::check_tensor(&result, "dl_tensor");
    fd::not_null(tensor, "tensor") = result;
  });
}

fd_status fd_tensor_to_dlpack(const fd_tensor* tensor, void* dl_tensor) {
  return fd::guard(__func__, [&] {
    fd::check_tensor(tensor, "tensor");
    const fd::DlTensor dl{tensor->data,
                          fd::kind_to_dlpack(tensor->device_kind),
                          tensor->device_index,
                          tensor->ndim,
                          fd::kDlTypes[tensor->dtype],
                          tensor->shape,
                          tensor->strides,
                          0};
    std::memcpy(&fd::not_null(static_cast<char*>(dl_tensor), "dl_tensor"), &dl, sizeof dl);
  });
}
