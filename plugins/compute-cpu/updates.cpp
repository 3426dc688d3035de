// Norms and fused updates. An element's result doesn't depend on how its tensor is cut up.
#include <cmath>
#include <numeric>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "compute-cpu/kernels.hpp"
#include "compute-cpu/loops.hpp"
#include "compute-cpu/views.hpp"

namespace fd::cpu {
namespace {

// The moments of a weight that gets no gradient decay into denormals, on which x86 processors can
// be many times slower. In this scope they count as zero.
class DenormalsFlushed {
 public:
  DenormalsFlushed(const DenormalsFlushed&) = delete;
  DenormalsFlushed& operator=(const DenormalsFlushed&) = delete;
#if defined(__x86_64__)
  DenormalsFlushed() { _mm_setcsr(before_ | kFlushToZero | kDenormalsAreZero); }
  ~DenormalsFlushed() { _mm_setcsr(before_); }

 private:
  static constexpr unsigned kFlushToZero = 0x8000, kDenormalsAreZero = 0x40;
  unsigned before_ = _mm_getcsr();
#else
  DenormalsFlushed() = default;
#endif
};

template <class Body>
void for_each_with_state(Workers& workers, int64_t count, const Body& body) {
  workers.share(count, 2, [&](int64_t begin, int64_t end) {
    [[maybe_unused]] const DenormalsFlushed flushed;
    for_each_index(begin, end, body);
  });
}

float scalar_or_one(Tensor scalar) { return scalar == nullptr ? 1 : *data_of(scalar); }

double sum_of_squares(const float* x, int64_t count) {
  constexpr int kSums = 32;  // The same on every vector path, and so are the result's bits.
  double total = 0;
  vectorised([=, &total](auto) FD_INLINE {
    double sums[kSums] = {};
    int64_t at = 0;
    for (; at + kSums <= count; at += kSums) {
      for (int i = 0; i < kSums; ++i) sums[i] += double{x[at + i]} * x[at + i];
    }
    total = std::accumulate(sums, sums + kSums, 0.0);
    for (; at < count; ++at) total += double{x[at]} * x[at];
  });
  return total;
}

}  // namespace

void sum_squares(Workers& workers, Tensor x, Tensor out, fd_nn_flags flags) {
  const int64_t count = count_of(*x);
  const int parts = workers.parts(count, count / kElementsGrain);
  thread_local Workspace<double> workspace;
  double* const partials = workspace.reserve(parts);
  workers.split(count, parts, [&](int part, int64_t begin, int64_t end) {
    partials[part] = sum_of_squares(data_of(x) + begin, end - begin);
  });
  double& total = *data_of<double>(out);
  total = std::accumulate(partials, partials + parts, (flags & FD_NN_ACCUMULATE) != 0 ? total : 0);
}

void sgd_update(Workers& workers, const fd_update* update, Tensor grad, Tensor value,
                Tensor velocity) {
  if (scalar_or_one(update->enabled) == 0) return;
  const float scale = scalar_or_one(update->grad_scale);
  const auto lr = static_cast<float>(update->lr);
  const auto decay = static_cast<float>(update->weight_decay);
  const auto momentum = static_cast<float>(update->beta1);
  const float* g = data_of(grad);
  float* w = data_of(value);
  float* v = data_of(velocity);
  const auto gradient = [=](int64_t i) FD_INLINE {
    return decay == 0 ? g[i] * scale : g[i] * scale + decay * w[i];
  };
  if (v == nullptr) {
    for_each_index(workers, count_of(*value),
                   [=](int64_t i) FD_INLINE { w[i] -= lr * gradient(i); });
    return;
  }
  for_each_with_state(workers, count_of(*value), [=](int64_t i) FD_INLINE {
    const float step = momentum * v[i] + gradient(i);
    v[i] = step;
    w[i] -= lr * step;
  });
}

void adamw_update(Workers& workers, const fd_update* update, Tensor grad, Tensor value, Tensor mean,
                  Tensor variance, Tensor steps) {
  if (scalar_or_one(update->enabled) == 0) return;
  const auto step = static_cast<double>(++*data_of<int64_t>(steps));
  const float scale = scalar_or_one(update->grad_scale);
  const auto kept = static_cast<float>(1 - update->lr * update->weight_decay);
  const auto mean_rate = static_cast<float>(1 - update->beta1);
  const auto beta2 = static_cast<float>(update->beta2);
  const auto variance_rate = static_cast<float>(1 - update->beta2);
  const auto step_size = static_cast<float>(update->lr / (1 - std::pow(update->beta1, step)));
  const auto unbias = static_cast<float>(1 / std::sqrt(1 - std::pow(update->beta2, step)));
  const auto epsilon = static_cast<float>(update->epsilon);
  const float* g = data_of(grad);
  float* w = data_of(value);
  float* m = data_of(mean);
  float* v = data_of(variance);
  for_each_with_state(workers, count_of(*value), [=](int64_t i) FD_INLINE {
    const float gradient = g[i] * scale;
    const float first = m[i] + mean_rate * (gradient - m[i]);
    const float second = beta2 * v[i] + variance_rate * gradient * gradient;
    m[i] = first;
    v[i] = second;
    w[i] = w[i] * kept - step_size * first / (std::sqrt(second) * unbias + epsilon);
  });
}

void average_update(Workers& workers, double d, Tensor enabled, Tensor value, Tensor average) {
  if (scalar_or_one(enabled) != 0) axpby(workers, 1 - d, average, d, value, average);
}

}  // namespace fd::cpu
