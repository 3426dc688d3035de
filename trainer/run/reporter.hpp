// What a run prints to standard output.
#pragma once

#include "run/learner.hpp"

namespace fd::trainer {

struct Progress {
  int64_t step = 0;
  int64_t samples = 0;
  double seconds = 0;          // In steps, without reports and validation.
  std::optional<Score> train;  // Since the report before.
  std::optional<Score> valid;  // The latest.

  [[nodiscard]] double samples_per_second() const {
    return seconds > 0 ? static_cast<double>(samples) / seconds : 0;
  }
  [[nodiscard]] double seconds_left(int64_t steps) const {
    return seconds * static_cast<double>(steps - step) / static_cast<double>(step);
  }
  // Counted from 1, of the latest step.
  [[nodiscard]] int64_t epoch(const Task& task) const {
    return divide_up(step, task.batches.per_epoch());
  }
};

struct Summary {
  Progress progress;
  std::optional<double> step_ms;
  double min_seconds = 0, mean_seconds = 0, max_seconds = 0;  // Over the ranks.
  std::string model_path;                                     // Empty if nothing was saved.
  std::vector<std::string> words;
};

// This one prints nothing, as suits every rank but one.
class Reporter {
 public:
  Reporter() = default;
  Reporter(const Reporter&) = delete;
  Reporter& operator=(const Reporter&) = delete;
  virtual ~Reporter() = default;

  virtual void started(const fd_config& /*ranks*/, const fd_device_info& /*device*/,
                       const Layout& /*layout*/) {}
  virtual void loaded(const LoadReport& /*report*/) {}
  virtual void progressed(const Progress& /*progress*/) {}
  virtual void validated(const Progress& /*progress*/, const Score& /*score*/) {}
  virtual void finished(const Summary& /*summary*/) {}
};

// On a terminal the progress line is redrawn in place.
std::unique_ptr<Reporter> text_reporter(const Task& task, bool terminal);
std::unique_ptr<Reporter> json_reporter(const Task& task);

// Flushed, so that a pipe's reader sees it now.
void print_now(std::string_view text);

}  // namespace fd::trainer
