#include "base/tensor.hpp"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "base/abi.hpp"

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::set<const float*> elements_of(const fd_tensor& t) {
  std::set<const float*> elements;
  for (int64_t i = 0; i < t.shape[0]; ++i) {
    for (int64_t j = 0; j < t.shape[1]; ++j) {
      elements.insert(static_cast<const float*>(t.data) + i * t.strides[0] + j * t.strides[1]);
    }
  }
  return elements;
}

TEST(Tensor, OverlapAgreesWithListingTheElements) {
  std::vector<float> memory(400);
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto pick = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const auto view = [&] {
    return fd_tensor{
        &memory[pick(190, 210)],     FD_F32, FD_DEVICE_HOST, 0, 2, {pick(1, 4), pick(1, 4)},
        {pick(-12, 12), pick(-3, 3)}};
  };
  for (int trial = 0; trial < 5000; ++trial) {
    const fd_tensor a = view();
    const fd_tensor b = view();
    const std::set<const float*> of_a = elements_of(a);
    const bool shared =
        std::ranges::any_of(elements_of(b), [&](auto* e) { return of_a.contains(e); });
    ASSERT_EQ(fd::overlap(a, b), shared) << "trial " << trial;
  }
}

TEST(Tensor, MalformedOnesAreRefusedWithTheReason) {
  alignas(8) char memory[16] = {};
  const auto refused = [](fd_tensor tensor, const char* reason) {
    EXPECT_THAT([&] { fd::check_output(&tensor, "x"); },
                ThrowsMessage<fd::Error>(HasSubstr(reason)));
  };
  refused(fd_host_vector(nullptr, 2, FD_F32), "null pointer");
  refused(fd_host_vector(memory, -1, FD_F32), "negative size");
  refused(fd_host_vector(memory, 1, 99), "unknown element type 99");
  refused(fd_host_vector(memory + 1, 1, FD_F32), "not aligned");
  refused(fd_host_tensor(memory, 9, nullptr, FD_F32), "9 dimensions");
  refused({memory, FD_F32, FD_DEVICE_HOST, 0, 2, {1LL << 40, 1LL << 40}, {1, 1}}, "2^56");
  refused({memory, FD_F32, FD_DEVICE_HOST, 0, 1, {2}, {0}}, "share memory");
}

TEST(Tensor, SliceIsAViewAlongAnyDimension) {
  float memory[6] = {};
  const int64_t shape[] = {2, 3};
  const fd_tensor matrix = fd_host_tensor(memory, 2, shape, FD_F32);
  fd_tensor view{};
  ASSERT_EQ(fd_tensor_slice(&matrix, -1, 1, 2, &view), FD_OK);
  EXPECT_EQ(view.data, &memory[1]);
  EXPECT_EQ(fd_tensor_count(&view), 4);
  EXPECT_EQ(fd_tensor_is_contiguous(&view), 0);
  EXPECT_EQ(fd_tensor_slice(&matrix, 1, 2, 2, &view), FD_ERR_INVALID_ARGUMENT);
}

TEST(Tensor, ConvertsToAndFromDlpack) {
#ifdef DLPACK_VERSION
  uint16_t memory[8] = {};
  int64_t shape[] = {2, 3};
  DLTensor dl{memory, {kDLCUDA, 3}, 2, {kDLBfloat, 16, 1}, shape, nullptr, 4};
  fd_tensor tensor{};
  ASSERT_EQ(fd_tensor_from_dlpack(&dl, &tensor), FD_OK) << fd_last_error();
  EXPECT_EQ(tensor.data, &memory[2]);
  EXPECT_EQ(fd::describe(tensor), "bf16[2, 3]");
  EXPECT_EQ(fd::device_text(tensor.device_kind, tensor.device_index), "cuda:3");

  dl = {};
  ASSERT_EQ(fd_tensor_to_dlpack(&tensor, &dl), FD_OK);
  EXPECT_EQ(dl.data, &memory[2]);
  EXPECT_EQ(dl.device.device_type, kDLCUDA);
  EXPECT_EQ(dl.dtype.code, kDLBfloat);
  EXPECT_THAT(std::vector(dl.strides, dl.strides + dl.ndim), testing::ElementsAre(3, 1));
  dl.dtype.lanes = 4;
  EXPECT_EQ(fd_tensor_from_dlpack(&dl, &tensor), FD_ERR_INVALID_ARGUMENT);
#else
  GTEST_SKIP() << "DLPack's header is not installed (libdlpack-dev)";
#endif
}

struct Options {
  size_t struct_size;
  int64_t first;
  int64_t second;
};

TEST(SizedStruct, AnOlderCallerGetsDefaultsAndANewerOneMustNotSetWhatWeLack) {
  struct {
    Options known;
    int64_t newer;
  } given{{offsetof(Options, second), 1, 2}, 0};
  EXPECT_EQ(fd::read_struct(&given.known, "options").first, 1);
  EXPECT_EQ(fd::read_struct(&given.known, "options").second, 0);
  given.known.struct_size = sizeof given;
  EXPECT_EQ(fd::read_struct(&given.known, "options").second, 2);
  given.newer = 1;
  const auto read = [&] { fd::read_struct(&given.known, "options"); };
  EXPECT_THAT(read, ThrowsMessage<fd::Error>(HasSubstr("newer library")));
  given.known.struct_size = 0;
  EXPECT_THAT(read, ThrowsMessage<fd::Error>(HasSubstr("set it to the struct's sizeof")));
}

}  // namespace
