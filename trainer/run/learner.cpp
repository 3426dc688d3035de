#include "run/learner.hpp"

#include <cmath>
#include <utility>

#include "run/job.hpp"
#include "run/sampler.hpp"

namespace fd::trainer {
namespace {

// A skipped update changes nothing, so after this many it is the weights that are at fault.
constexpr int64_t kMostSkippedInARow = 20;

Layout plan_together(fd_group* world, const Task& task) {
  Layout layout;
  together(world, [&] { layout = layout_of(task, fd_size(world)); });
  return layout;
}

fd_optimizer_options optimizer_options(const Settings& settings) {
  auto options = flexdist::sized<fd_optimizer_options>();
  options.kind = settings.optimizer;
  options.flags = FD_SKIP_NONFINITE;
  options.momentum = settings.momentum;
  options.clip_norm = settings.clip_norm;
  options.smoothing = settings.smoothing;
  // To the library 0 means the default, and a negative number none.
  if (settings.weight_decay)
    options.weight_decay = *settings.weight_decay > 0 ? *settings.weight_decay : -1;
  return options;
}

}  // namespace

Layout layout_of(const Task& task, int ranks) {
  return Layout::plan(task.model, task.settings.layout, ranks,
                      std::min(task.settings.batch_size, task.data.train.count()));
}

Learner::Learner(fd_group* world, const Compute& compute, const Task& task)
    : compute_(compute),
      worker_(world, compute, task.model, plan_together(world, task), task.settings.seed),
      tally_(compute) {
  together(world, [&] {
    auto reducing = flexdist::sized<fd_reducer_options>();
    reducing.op = FD_SUM;
    reducer_ = flexdist::make<flexdist::Reducer>(fd_reducer_new, weights().set(), &reducing);
    const fd_optimizer_options optimizing = optimizer_options(task.settings);
    optimizer_ =
        flexdist::make<flexdist::Optimizer>(fd_optimizer_new, weights().set(), &optimizing);
  });
}

void Learner::step(const Samples& samples, const Selection& batch, double lr) {
  tally_.close_batch(worker_.run(samples, batch, tally_.totals(), reducer_.get()));
  check(fd_optimizer_step(optimizer(), lr, compute_.stream));
  samples_ += batch.count;
  ++steps_;
}

// Tensor-parallel ranks all compute the same loss.
Tally::Sums Learner::take_sums() {
  return tally_.take(worker_.grid().world(), worker_.grid().point().tensor == 0);
}

Score Learner::score() {
  const Tally::Sums sums = take_sums();
  auto report = flexdist::sized<fd_step_report>();
  check(fd_optimizer_report(optimizer(), &report));
  const int64_t skipped = report.skipped_steps - std::exchange(skipped_, report.skipped_steps);
  skipped_in_a_row_ = skipped == std::exchange(steps_, 0) ? skipped_in_a_row_ + skipped : 0;
  // Reading the weights refuses those that are not finite.
  if (report.skipped != 0) weights().read_all([](const NamedShape&, std::span<const float>) {});
  if (skipped_in_a_row_ >= kMostSkippedInARow) {
    throw SharedError(cat("training has diverged: the last ", skipped_in_a_row_,
                          " updates had gradients that were not finite; try a lower --lr"));
  }
  return {sums.loss / sums.rows, sums.right / sums.rows, std::exchange(samples_, 0), skipped};
}

Score Learner::validate(const Samples& samples) {
  use_averages(true);
  tally_.close_batch(worker_.run(samples, {.count = samples.count()}, tally_.totals(), nullptr));
  use_averages(false);
  const Tally::Sums sums = take_sums();
  return {sums.rows_left_out > 0 ? NAN : sums.loss / sums.rows, sums.right / sums.rows,
          samples.count()};
}

std::vector<std::string> Learner::draw_words(uint64_t seed, int64_t count) {
  use_averages(true);
  std::vector<std::string> words = Sampler(worker_, seed, 1).draw(0, count);
  use_averages(false);
  return words;
}

void Learner::use_averages(bool use) {
  check(fd_optimizer_use_averages(optimizer(), use ? 1 : 0, compute_.stream));
}

}  // namespace fd::trainer
