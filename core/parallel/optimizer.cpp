#include "parallel/optimizer.hpp"

#include <flexdist/nn.h>

#include <cmath>

#include "parallel/values.hpp"

namespace fd::parallel {
namespace {

// Only the host can know without waiting.
bool known_to_be_off(const fd_tensor* enabled) {
  return enabled != nullptr && on_host(*enabled) && *static_cast<const float*>(enabled->data) == 0;
}

}  // namespace
}  // namespace fd::parallel

// A bucket's values travel while the next bucket is updated.
template <class Work>
void fd_optimizer::change_values(fd_stream* stream, const Work& work) {
  fd::parallel::forget_gathered(set_, stream);
  for (fd::parallel::Bucket& bucket : set_.buckets) {
    if (!bucket.has_grads) continue;
    for (const Param* param : bucket.params) {
      if (!param->updated.empty()) work(*param);
    }
    if (bucket.lane->sharded) fd::parallel::spread_values(set_, bucket, stream);
  }
  fd::parallel::land_values(set_, stream);
}

void fd_optimizer::step(double lr, fd_stream* given) {
  fd::require(std::isfinite(lr) && lr >= 0, "lr is ", lr, ", but must be finite and at least 0");
  set_.require_idle();
  require_raw_values();
  fd_stream* stream = place_.stream(given);
  set_.or_abort([&] {
    // The caller may have changed a gradient that we can only read through its bucket.
    for (const Param& param : set_.params) {
      if (!param.callers_grad || param.bucket->lane->sharded || param.grad_in_order()) continue;
      place_.copy(stream, param.grad, param.grad_in_bucket());
    }
    if (check_) check_->run(stream);
    if (averages() && steps_ == 0) start_averages(stream);
    ++steps_;
    change_values(stream, [&](const Param& param) {
      update(param, lr, stream);
      if (averages()) follow_with_average(param, stream);
    });
  });
}

// What enables the parameter's update: that the gradients are finite, and that a replica used it.
const fd_tensor* fd_optimizer::gate_for(const Param& param, fd_stream* stream) {
  const fd_tensor* finite = check_ ? &check_->enabled() : nullptr;
  if (param.marked || fd::parallel::known_to_be_off(finite)) return finite;
  const fd_tensor used = fd::parallel::flat(param.bucket->lane->used, {param.flag, param.flag + 1});
  if (finite == nullptr || place_.is_host()) {
    place_.copy(stream, used, gate_);
  } else {
    const std::array both{used, *finite};
    fd::check(fd_combine(stream, both.data(), 2, FD_PROD, 0, &gate_));
  }
  return &gate_;
}

void fd_optimizer::update(const Param& param, double lr, fd_stream* stream) {
  if (!param.marked && param.bucket->lane->size == 1) return;
  const Slice& ours = slice(param);
  const fd_slice described{
      .struct_size = sizeof(fd_slice),
      .index = set_.index_of(param),
      .state_count = options_.state_count,
      .offset = param.updated.begin,
      .lr = lr,
      .weight_decay = (param.given.flags & FD_PARAM_NO_DECAY) != 0 ? 0 : options_.weight_decay,
      .grad = &param.updated_grad,
      .value = &ours.value,
      .state = options_.state_count > 0 ? ours.vectors.data() : nullptr,
      .steps = &ours.steps,
      .grad_scale = check_ && options_.clip_norm > 0 ? &check_->scale() : nullptr,
      .enabled = gate_for(param, stream),
      .stream = stream};
  if (fd::parallel::known_to_be_off(described.enabled)) return;
  if (options_.update == nullptr) return built_in_update(described);
  fd_set_last_error(FD_OK, "");
  const fd_status status = options_.update(options_.user, &described);
  if (status == FD_OK) return;
  fd::fail(status, "the update of \"", param.name, "\" failed with ", fd_status_name(status),
           fd_last_error()[0] == '\0' ? "" : ": ", fd_last_error());
}

void fd_optimizer::built_in_update(const fd_slice& slice) {
  fd_tensor grad = *slice.grad;
  if (grad.dtype != FD_F32) {
    grad = fd::parallel::flat(scratch_, {0, grad.shape[0]});
    place_.copy(slice.stream, *slice.grad, grad);
  }
  const bool sgd = options_.kind == FD_OPTIMIZER_SGD;
  const fd_update numbers{.struct_size = sizeof(fd_update),
                          .lr = slice.lr,
                          .weight_decay = slice.weight_decay,
                          .beta1 = sgd ? options_.momentum : options_.beta1,
                          .beta2 = options_.beta2,
                          .epsilon = options_.epsilon,
                          .grad_scale = slice.grad_scale,
                          .enabled = slice.enabled};
  fd::check(sgd ? fd_sgd_update(slice.stream, &numbers, &grad, slice.value, slice.state)
                : fd_adamw_update(slice.stream, &numbers, &grad, slice.value, slice.state,
                                  slice.state + 1, slice.steps));
}

// Done again at the first step, since the values may have been loaded after the optimizer was made.
void fd_optimizer::start_averages(fd_stream* stream) {
  for (const Slice& each : slices_) {
    if (!each.vectors.empty()) place_.copy(stream, each.value, each.vectors.back());
  }
}

void fd_optimizer::follow_with_average(const Param& param, fd_stream* stream) {
  const double d = std::max(options_.smoothing, 9 / (static_cast<double>(steps_) + 10));
  const fd_tensor* enabled = check_ ? &check_->enabled() : nullptr;
  const fd_tensor& value = slice(param).value;
  const fd_tensor& average = slice(param).vectors.back();
  if (place_.has_nn()) {
    fd::check(fd_average_update(stream, d, enabled, &value, &average));
  } else if (!fd::parallel::known_to_be_off(enabled)) {
    place_.axpby(stream, d, value, 1 - d, &average, average);
  }
}

void fd_optimizer::use_averages(bool use, fd_stream* given) {
  using fd::parallel::flat;
  set_.require_idle();
  if (!averages() || use == averages_in_use_) return;
  fd_stream* stream = place_.stream(given);
  set_.or_abort([&] {
    if (use && steps_ == 0) start_averages(stream);
    change_values(stream, [&](const Param& param) {
      const int64_t count = param.updated.size();
      for (int64_t start = 0; start < count; start += scratch_.shape[0]) {
        const fd::parallel::Range range{start, std::min(count, start + scratch_.shape[0])};
        const fd_tensor value = flat(slice(param).value, range);
        const fd_tensor average = flat(slice(param).vectors.back(), range);
        const fd_tensor spare = flat(scratch_, {0, range.size()});
        place_.copy(stream, value, spare);
        place_.copy(stream, average, value);
        place_.copy(stream, spare, average);
      }
    });
  });
  averages_in_use_ = use;
}

fd_step_report fd_optimizer::report() const {
  if (check_) return check_->report();
  fd::fail(FD_ERR_STATE, "the gradients are not measured; set clip_norm or FD_SKIP_NONFINITE");
}

void fd_optimizer::require_raw_values() const {
  if (!averages_in_use_) return;
  fd::fail(FD_ERR_STATE,
           "the averaged weights are in use; call fd_optimizer_use_averages with 0 first");
}
