#include "run/learner.hpp"

#include <algorithm>
#include <utility>

namespace fd::trainer {

Learner::Learner(fd_group* group, const Task& task, const Weights& weights)
    : group_(group),
      compute_(weights.compute()),
      most_rows_(task.most_rows(fd_size(group))),
      feeder_(compute_, task.model.signature, most_rows_),
      stage_(task.model, weights),
      activations_(compute_, stage_, most_rows_, Activations::Use::kTraining),
      totals_(compute_, {2}, FD_F64) {
  check(fd_fill(compute_.stream, 0, &totals_.tensor()));
  auto reducing = flexdist::sized<fd_reducer_options>();
  reducing.op = FD_SUM;
  reducer_ = flexdist::make<flexdist::Reducer>(fd_reducer_new, weights.set(), &reducing);
  auto optimizing = flexdist::sized<fd_optimizer_options>();
  optimizing.kind = task.settings.optimizer;
  optimizer_ = flexdist::make<flexdist::Optimizer>(fd_optimizer_new, weights.set(), &optimizing);
}

// Each sample's gradient is divided by the whole batch's size, so the ranks' plain sum is the mean,
// however unequal their shares are.
void Learner::step(const Samples& samples, const Selection& batch, double lr) {
  const double scale = 1 / static_cast<double>(batch.count);
  forward(samples, batch.share(group_), scale, &activations_.output().grad);
  check(fd_reducer_begin(reducer_.get(), 1));
  stage_.backward(compute_.stream, activations_, 0, reducer_.get());
  check(fd_reducer_finish(reducer_.get(), compute_.stream));
  check(fd_optimizer_step(optimizer_.get(), lr, compute_.stream));
  samples_ += batch.count;
}

void Learner::forward(const Samples& samples, const Selection& rows, double scale,
                      const fd_tensor* grad) {
  const Batch batch = feeder_.load(samples, rows);
  stage_.forward(compute_.stream, batch.x, activations_);
  check(fd_cross_entropy(compute_.stream, &activations_.output().value, &batch.y, scale,
                         &totals_.tensor(), grad));
}

Score Learner::score() {
  std::array<double, 2> totals{};
  const fd_tensor on_host = flexdist::host_vector(totals);
  check(fd_copy(compute_.stream, &totals_.tensor(), &on_host));
  check(fd_fill(compute_.stream, 0, &totals_.tensor()));
  compute_.synchronize();
  check(fd_all_reduce(group_, &on_host, FD_SUM, nullptr));
  const auto count = static_cast<double>(samples_);
  return {totals[0] / count, totals[1] / count, std::exchange(samples_, 0)};
}

Score Learner::validate(const Samples& samples) {
  const Selection mine = Selection{.count = samples.count()}.share(group_);
  for (int64_t first = 0; first < mine.count; first += most_rows_) {
    forward(samples, mine.part(first, std::min(most_rows_, mine.count - first)), 1, nullptr);
  }
  samples_ = samples.count();
  return score();
}

}  // namespace fd::trainer
