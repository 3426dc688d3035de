// The optimizers' steps.
#include "compute-cuda/launch.hpp"
#include "compute-cuda/operations.hpp"

namespace fd::cuda {
namespace {

Gate gate_of(const fd_update& update) {
  return {floats(update.enabled), floats(update.grad_scale)};
}

float single(double value) { return static_cast<float>(value); }

}  // namespace

void sgd_update(Work& work, const fd_update* update, Tensor grad, Tensor value, Tensor velocity) {
  launch(work, count_of(*value),
         Sgd{gate_of(*update), floats(grad), floats(value), floats(velocity), single(update->lr),
             single(update->weight_decay), single(update->beta1)});
}

void adamw_update(Work& work, const fd_update* update, Tensor grad, Tensor value, Tensor mean,
                  Tensor variance, Tensor steps) {
  auto* factors = work.scratch<AdamFactors>(1);
  launch(work, 1,
         AdamCount{gate_of(*update), static_cast<int64_t*>(steps->data), factors, update->lr,
                   update->beta1, update->beta2});
  launch(
      work, count_of(*value),
      AdamW{gate_of(*update), factors, floats(grad), floats(value), floats(mean), floats(variance),
            single(1 - update->lr * update->weight_decay), single(1 - update->beta1),
            single(update->beta2), single(1 - update->beta2), single(update->epsilon)});
}

void average_update(Work& work, double d, Tensor enabled, Tensor value, Tensor average) {
  launch(work, count_of(*value),
         Average{
             {floats(enabled), nullptr}, floats(value), floats(average), single(1 - d), single(d)});
}

}  // namespace fd::cuda
