// The fused optimizers.
#pragma once

#include "grid.hpp"

namespace fd::cuda {

// fd_update's elements on the device. Either may be null.
struct Gate {
  const float* enabled;
  const float* grad_scale;

  [[nodiscard]] FD_HD bool closed() const { return enabled != nullptr && *enabled == 0; }
  [[nodiscard]] FD_HD float scale() const { return grad_scale != nullptr ? *grad_scale : 1.0F; }
};

struct Sgd {
  static constexpr int kThreads = 1;
  Gate gate;
  const float* grad;
  float* value;
  float* velocity;  // Or null.
  float lr, weight_decay, momentum;

  FD_HD void operator()(int64_t i) const {
    if (gate.closed()) return;
    const float old = value[i];
    float step = grad[i] * gate.scale();
    if (weight_decay != 0) step += weight_decay * old;
    if (velocity != nullptr) {
      step += momentum * velocity[i];
      velocity[i] = step;
    }
    value[i] = old - lr * step;
  }
};

struct AdamFactors {
  float step_size;  // lr / (1 - beta1^t)
  float root;       // sqrt(1 - beta2^t)
};

// One item, ahead of AdamW, whose threads could not all read a count that one of them raises.
struct AdamCount {
  static constexpr int kThreads = 1;
  Gate gate;
  int64_t* steps;
  AdamFactors* factors;
  double lr, beta1, beta2;

  FD_HD void operator()(int64_t /*item*/) const {
    if (gate.closed()) return;
    const auto t = static_cast<double>(++*steps);
    *factors = {static_cast<float>(lr / (1 - pow(beta1, t))),
                static_cast<float>(sqrt(1 - pow(beta2, t)))};
  }
};

struct AdamW {
  static constexpr int kThreads = 1;
  Gate gate;
  const AdamFactors* factors;
  const float* grad;
  float* value;
  float* mean;
  float* variance;
  float keep, rest1, beta2, rest2, epsilon;  // keep = 1 - lr * weight decay; rest = 1 - beta.

  FD_HD void operator()(int64_t i) const {
    if (gate.closed()) return;
    const float g = grad[i] * gate.scale();
    const float m = mean[i] + rest1 * (g - mean[i]);
    const float v = beta2 * variance[i] + rest2 * g * g;
    value[i] = value[i] * keep - factors->step_size * (m / (sqrtf(v) / factors->root + epsilon));
    mean[i] = m;
    variance[i] = v;
  }
};

struct Average {
  static constexpr int kThreads = 1;
  Gate gate;
  const float* value;
  float* average;
  float keep, take;

  FD_HD void operator()(int64_t i) const {
    if (!gate.closed()) average[i] = keep * average[i] + take * value[i];
  }
};

}  // namespace fd::cuda
