#include "run/task.hpp"

#include <unistd.h>

#include <algorithm>

#include "data/words.hpp"
#include "formats/inflater.hpp"

namespace fd::trainer {
namespace {

Shape random_sample_shape(const Settings& settings) {
  if (!settings.input_shape.empty()) return settings.input_shape;
  return settings.layers[0].kind == LayerKind::kEmbedding ? Shape{kContext} : Shape{1, 100, 100};
}

// Batches in a row are adjacent samples, so to everything but the Learner they are one batch.
int64_t samples_an_update(const Settings& settings) {
  return settings.batch_size * settings.optimizer_delay;
}

Dataset load_data(const Settings& settings) {
  if (settings.data == "random") {
    const Architecture model(settings.layers, random_sample_shape(settings));
    return random_dataset(model.signature, samples_an_update(settings), settings.seed);
  }
  const std::string_view package = package_with(settings.data);
  if (!package.empty() && access(settings.data.c_str(), F_OK) != 0) {
    refuse(settings.data, " is missing; install the package ", package, ", or give --data");
  }
  return within(settings.data, [&] { return load_dataset(settings.data); });
}

std::string samples_fingerprint(const Samples& samples) {
  return cat(shape_text(samples.x.shape), " with labels of checksum ",
             checksum(samples.y.bytes.view));
}

}  // namespace

Task Task::load(const Settings& settings) {
  Dataset data = load_data(settings);
  Architecture model(settings.layers, data.train.sample_shape());
  if (data.words > 0) check_fits_words(model.signature);
  within(settings.data, [&] { check_values(data, model.signature); });

  const Batches batches{data.train.count(), samples_an_update(settings), settings.seed,
                        settings.shuffle};
  const int64_t steps = settings.steps.value_or(settings.epochs * batches.per_epoch());
  const int64_t every = settings.report_every.value_or(std::clamp<int64_t>(steps / 20, 1, 100));
  return {settings, std::move(data), std::move(model), batches, steps, every};
}

bool Task::validates_after(int64_t step) const {
  return data.valid.count() > 0 &&
         (step == steps || (!settings.steps && step % batches.per_epoch() == 0));
}

// Counted from the end, so that the last report, whose loss is the run's, is not of a few steps.
bool Task::reports_after(int64_t step) const {
  return (steps - step) % report_every == 0 || validates_after(step);
}

std::vector<std::string> Task::fingerprint() const {
  return {cat("the layers ", model.text()),
          cat("training samples ", samples_fingerprint(data.train)),
          cat("validation samples ", samples_fingerprint(data.valid)),
          cat("--batch-size ", settings.batch_size),
          settings.steps ? cat("--steps ", steps) : cat("--epochs ", settings.epochs),
          cat("--optimizer ", optimizer_name(settings.optimizer)),
          formatted("--lr %.15g", settings.lr),
          cat("--optimizer-delay ", settings.optimizer_delay),
          formatted("--momentum %.15g", settings.momentum),
          settings.weight_decay ? formatted("--weight-decay %.15g", *settings.weight_decay)
                                : "the default weight decay",
          formatted("--clip-norm %.15g", settings.clip_norm),
          formatted("--exponential-smoothing %.15g", settings.smoothing),
          cat("--seed ", settings.seed),
          cat("--report-every ", report_every),
          settings.shuffle ? "shuffling" : "--no-shuffle",
          settings.pretrained_model.empty() ? "no pretrained model" : "a pretrained model"};
}

}  // namespace fd::trainer
